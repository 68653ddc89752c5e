package retention

import (
	"bytes"
	"encoding/json"
	"time"

	quickjson "github.com/segmentio/encoding/json"
)

// Every item is written to the plan, read back, and written to the audit log. encoding/json would take
// about as long over that as some stores do to delete it, so this file uses a faster library. See BenchmarkBatchJSON.

// itemJSON is an Item in plain types. The library is slow with a TextMarshaler, and does not know omitzero.
type itemJSON struct {
	ID      string          `json:"id"`
	Version string          `json:"version,omitempty"`
	Time    string          `json:"time,omitempty"`
	Count   int64           `json:"count,omitempty"`
	Bytes   *int64          `json:"bytes,omitempty"`
	Status  Status          `json:"status,omitempty"`
	Reason  string          `json:"reason,omitempty"`
	Data    json.RawMessage `json:"data,omitempty"`
}

// batchJSON hides the batch's own Items behind their plain form.
type batchJSON struct {
	Batch
	Items []itemJSON `json:"items,omitempty"`
}

// Encode writes the batch as one line of JSON, without the line's end.
func (b Batch) Encode() (text []byte, err error) {
	plain := batchJSON{Batch: b.With(nil), Items: make([]itemJSON, len(b.Items))}
	plain.Data, err = compactJSON(b.Data)
	if err != nil {
		return nil, err
	}
	for i := range b.Items {
		plain.Items[i], err = b.Items[i].plain()
		if err != nil {
			return nil, err
		}
	}
	const usualItemSize = 100
	text = make([]byte, 0, usualItemSize*(len(b.Items)+1))
	return quickjson.Append(text, &plain, quickjson.SortMapKeys|quickjson.TrustRawMessage)
}

func (i *Item) plain() (itemJSON, error) {
	plain := itemJSON{ID: i.ID.Text(), Version: i.Version, Count: i.Count, Bytes: i.Bytes, Status: i.Status, Reason: i.Reason}
	var err error
	plain.Time, err = timeText(i.Time)
	if err != nil {
		return plain, err
	}
	plain.Data, err = compactJSON(i.Data)
	return plain, err
}

// compactJSON checks a value, and puts it on one line.
func compactJSON(value json.RawMessage) (json.RawMessage, error) {
	if len(value) == 0 {
		return nil, nil
	}
	const usualDataSize = 4000 // and too short to nest deeper than encoding/json reads
	if len(value) <= usualDataSize && !bytes.ContainsAny(value, " \t\r\n") && quickjson.Valid(value) {
		return value, nil
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, value)
	return compact.Bytes(), err
}

// timeText spells a time as JSON does, and the zero time as "". It refuses a time that could not be read back.
func timeText(t time.Time) (string, error) {
	if t.IsZero() {
		return "", nil
	}
	text, err := t.AppendText(make([]byte, 0, len(time.RFC3339Nano)))
	return string(text), err
}

// DecodeBatch reads a batch's JSON, and keeps none of the text's memory.
func DecodeBatch(text []byte) (batch Batch, err error) {
	err = quickjson.Unmarshal(text, &batch)
	return batch, err
}
