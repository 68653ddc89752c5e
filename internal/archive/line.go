package archive

import (
	"bytes"
	"encoding/json"
	"strconv"

	quickjson "github.com/segmentio/encoding/json"

	"github.com/keeptil/keeptil/internal/retention"
)

// appendLine writes a record as one line of JSON. encoding/json took longer over that than it takes to read a stream.
func appendLine(line []byte, r retention.Record) (_ []byte, err error) {
	line = r.ID.AppendJSON(append(line, `{"id":`...))
	line = r.Name.AppendJSON(append(line, `,"name":`...))
	if r.Parent != "" {
		line = r.Parent.AppendJSON(append(line, `,"parent":`...))
	}
	if !r.Time.IsZero() {
		if line, err = r.Time.AppendText(append(line, `,"time":"`...)); err != nil {
			return nil, err
		}
		line = append(line, '"')
	}
	if r.Seq != 0 {
		line = strconv.AppendUint(append(line, `,"seq":`...), r.Seq, 10)
	}
	line = append(line, `,"data":`...)
	// Data that could not be read back must fail here, before its item is deleted.
	if len(r.Data) < shallow && bytes.IndexByte(r.Data, '\n') < 0 && quickjson.Valid(r.Data) {
		return append(append(line, r.Data...), "}\n"...), nil
	}
	compact := bytes.NewBuffer(line)
	err = json.Compact(compact, r.Data)
	return append(compact.Bytes(), "}\n"...), err
}

// shallow is a length at which JSON cannot nest deeper than encoding/json reads, which quickjson does not check.
const shallow = 19_000
