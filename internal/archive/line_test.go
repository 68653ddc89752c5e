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
		read.Data, record.Data = got.Bytes(), want.Bytes()
		if !reflect.DeepEqual(read, record) {
			t.Fatalf("%q reads as %+v, not %+v", line, read, record)
		}
	})
}

// Readers tell copies of one record by a digest of its data, so those bytes go in as they are.
func TestTheStoredFormOfALine(t *testing.T) {
	const data = `{"a": "<\u0041` + "\u2028" + `"}`
	for want, record := range map[string]retention.Record{
		`{"id":"1","name":"<n>","data":` + data + "}\n": {ID: "1", Name: "<n>", Data: []byte(data)},
		`{"id":"base64:/w==","name":"n","parent":"p","time":"2030-01-02T03:04:05.000000006Z","seq":7,"data":{}}` + "\n": {
			ID: "\xff", Name: "n", Parent: "p", Time: time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC), Seq: 7, Data: []byte("{\n}"),
		},
	} {
		line, err := appendLine(nil, record)
		if string(line) != want || err != nil {
			t.Errorf("got %q (%v), want %q", line, err, want)
		}
	}
	if line, err := appendLine(nil, retention.Record{Time: time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC), Data: []byte("{}")}); err == nil {
		t.Errorf("%s could not be read back", line)
	}
}

// With encoding/json, archiving a stream would take about a third more CPU time.
func BenchmarkLine(b *testing.B) {
	record := retention.Record{
		ID: "EVENTS/123456@1790000000000000000", Name: "EVENTS/events.thread.123456", Time: time.Unix(1_790_000_000, 0).UTC(), Seq: 123456,
		Data: []byte(`{"stream":"EVENTS","subject":"events.thread.123456","payload":"` + strings.Repeat("lorem ipsum ", 17) + `"}`),
	}
	line := make([]byte, 0, 1000)
	for name, write := range map[string]func() ([]byte, error){
		"fast":     func() ([]byte, error) { return appendLine(line, record) },
		"standard": func() ([]byte, error) { return json.Marshal(record) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := write(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
