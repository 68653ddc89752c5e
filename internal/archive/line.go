package archive

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"

	quickjson "github.com/segmentio/encoding/json"

	"github.com/keeptil/keeptil/internal/retention"
)

// appendLine writes a record as one line of JSON, by hand. By reflection it would slow the archiving of a stream: see BenchmarkLine.
func appendLine(line []byte, r retention.Record) ([]byte, error) {
	data, err := checkedData(r.Data)
	if err != nil {
		return nil, err
	}
	line = r.ID.AppendJSON(append(line, `{"id":`...))
	line = r.Name.AppendJSON(append(line, `,"name":`...))
	if r.Parent != "" {
		line = r.Parent.AppendJSON(append(line, `,"parent":`...))
	}
	if !r.Time.IsZero() {
		line, err = r.Time.AppendText(append(line, `,"time":"`...))
		if err != nil {
			return nil, err
		}
		line = append(line, '"')
	}
	if r.Seq != 0 {
		line = strconv.AppendUint(append(line, `,"seq":`...), r.Seq, 10)
	}
	line = append(line, `,"data":`...)
	line = append(line, data...)
	return append(line, "}\n"...), nil
}

// storedRecord is one line of a segment.
type storedRecord struct {
	retention.Record
	// In a merged segment, these are from the manifest of the segment that first had the record.
	PartArchivedAt time.Time `json:"archived_at"`
	PartOldestItem time.Time `json:"oldest_item"`
}

func (r storedRecord) appendTo(line []byte) ([]byte, error) {
	line, err := appendLine(line, r.Record)
	if err != nil || r.PartArchivedAt.IsZero() {
		return line, err
	}
	line = bytes.TrimSuffix(line, []byte("}\n"))
	line = appendTime(line, `,"archived_at":"`, r.PartArchivedAt)
	if !r.PartOldestItem.IsZero() {
		line = appendTime(line, `,"oldest_item":"`, r.PartOldestItem)
	}
	return append(line, "}\n"...), nil
}

func appendTime(line []byte, key string, at time.Time) []byte {
	return append(at.UTC().AppendFormat(append(line, key...), time.RFC3339Nano), '"')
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
