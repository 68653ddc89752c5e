package archive

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// A line must read back as one from encoding/json would, and be refused when that would be.
func FuzzLine(f *testing.F) {
	for _, data := range []string{
		`{"a":[1,-2.5e3,null,true,"\u00e9\n"]}`, "{\n \"a\": 1\n}", `{"a":1,}`, `{"a":01}`, `{"a":"\x"}`, "{\"a\":\"\t\"}", `{"a":1}{}`, `{"a"`, `"\\"`, `"\"`, " ",
		strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001),
	} {
		f.Add("a/1", "", int64(0), uint64(0), []byte(data))
	}
	for _, name := range []string{"\xff", "base64:YQ==", "<é \u2028\"\\\n\x00\x7f>"} {
		f.Add(name, name, int64(1_790_000_000_000_000_120), uint64(1<<63), []byte("{}"))
	}
	f.Fuzz(func(t *testing.T, name, parent string, nanos int64, seq uint64, data []byte) {
		record := retention.Record{ID: retention.ID(name + "#"), Name: retention.ID(name), Parent: retention.ID(parent), Seq: seq, Data: data}
		if nanos != 0 {
			record.Time = time.Unix(0, nanos).UTC()
		}
		line, err := appendLine(nil, record)
		if (err == nil) != json.Valid(data) {
			t.Fatalf("%q gave %v", data, err)
		} else if err != nil {
			return
		}
		var read retention.Record
		if err := json.Unmarshal(line, &read); err != nil || bytes.IndexByte(line, '\n') != len(line)-1 {
			t.Fatalf("%q is not one line of JSON: %v", line, err)
		}
		var got, want bytes.Buffer
		if json.Compact(&got, read.Data) != nil || json.Compact(&want, data) != nil {
			t.Fatalf("%q has no data", line)
		}
		if read.Data, record.Data = got.Bytes(), want.Bytes(); !reflect.DeepEqual(read, record) {
			t.Fatalf("%q reads as %+v, not %+v", line, read, record)
		}
	})
}
