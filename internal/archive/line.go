package archive

import (
	"bytes"
	"encoding/json"

	quickjson "github.com/segmentio/encoding/json"

	"github.com/keeptil/keeptil/internal/retention"
)

// lineJSON is a retention.Record in plain types. quickjson is slow with a TextMarshaler, and does not know omitzero.
type lineJSON struct {
	ID     string          `json:"id"`
	Name   string          `json:"name"`
	Parent string          `json:"parent,omitempty"`
	Time   string          `json:"time,omitempty"`
	Seq    uint64          `json:"seq,omitempty"`
	Data   json.RawMessage `json:"data"`
}

// appendLine writes a record as one line of JSON. encoding/json is too slow for that: see BenchmarkLine.
func appendLine(line []byte, r retention.Record) ([]byte, error) {
	at, err := retention.TimeText(r.Time)
	if err != nil {
		return nil, err
	}
	data, err := checkedData(r.Data)
	if err != nil {
		return nil, err
	}
	plain := lineJSON{ID: r.ID.Text(), Name: r.Name.Text(), Parent: r.Parent.Text(), Time: at, Seq: r.Seq, Data: data}
	line, err = quickjson.Append(line, &plain, quickjson.TrustRawMessage)
	return append(line, '\n'), err
}

// checkedData returns the data on one line. Data that could not be read back must fail here, before its item is deleted.
func checkedData(data json.RawMessage) (json.RawMessage, error) {
	if len(data) < shallow && bytes.IndexByte(data, '\n') < 0 && quickjson.Valid(data) {
		return data, nil
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, data)
	return compact.Bytes(), err
}

// shallow is a length at which JSON cannot nest deeper than encoding/json reads, which quickjson does not check.
const shallow = 19_000
