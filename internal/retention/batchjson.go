package retention

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/parquet-go/jsonlite"
	quickjson "github.com/segmentio/encoding/json"
)

// Encode writes the batch as one line of JSON, without the line's end. Every item is written to the plan
// and again to the audit log, and encoding/json would take as long over that as most stores do.
func (b Batch) Encode() ([]byte, error) {
	text, err := json.Marshal(b.With(nil))
	if err != nil || len(b.Items) == 0 {
		return text, err
	}
	text = append(text[:len(text)-len("}")], `,"items":[`...)
	for i := range b.Items {
		start := len(text)
		if text, err = b.Items[i].appendJSON(text); err != nil {
			return nil, err
		}
		if text = append(text, ','); i == 0 { // items are much of a size
			text = slices.Grow(text, min(len(text)-start, 256)*len(b.Items)*9/8)
		}
	}
	return append(text[:len(text)-len(",")], "]}"...), nil
}

func (i *Item) appendJSON(to []byte) (_ []byte, err error) {
	if i.Status != Due || i.Reason != "" { // the rare ones
		text, err := json.Marshal(i)
		return append(to, text...), err
	}
	to = i.ID.AppendJSON(append(to, `{"id":`...))
	if i.Version != "" {
		to = jsonlite.AppendQuote(append(to, `,"version":`...), i.Version)
	}
	if !i.Time.IsZero() {
		if to, err = i.Time.AppendText(append(to, `,"time":"`...)); err != nil {
			return nil, err
		}
		to = append(to, '"')
	}
	if i.Count != 0 {
		to = strconv.AppendInt(append(to, `,"count":`...), i.Count, 10)
	}
	if i.Bytes != nil {
		to = strconv.AppendInt(append(to, `,"bytes":`...), *i.Bytes, 10)
	}
	if len(i.Data) > 0 {
		withData := bytes.NewBuffer(append(to, `,"data":`...))
		err = json.Compact(withData, i.Data)
		to = withData.Bytes()
	}
	return append(to, '}'), err
}

// DecodeBatch reads a batch's JSON, and keeps none of the text's memory.
func DecodeBatch(text []byte) (batch Batch, err error) {
	err = quickjson.Unmarshal(text, &batch)
	return batch, err
}
