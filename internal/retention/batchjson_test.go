package retention

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// Both ways, the quick code must agree with encoding/json, which reads and writes the same formats.
func FuzzBatchJSON(f *testing.F) {
	f.Add("plain", "", "", int64(0), int64(0), "")
	f.Add("\xff\x00", "v\"\n<", "", int64(1_700_000_000_123_456_789), int64(7), "{\n \"ids\": \"1..3\"}")
	f.Add("base64:YQ==", "\u2028😀", "hold a", int64(-1), int64(-1), "[1]")
	f.Add("\\", "\xff", "", int64(1), int64(1), "{")
	f.Fuzz(func(t *testing.T, id, version, reason string, nanos, count int64, data string) {
		full := Item{ID: ID(id), Version: version, Time: time.Unix(0, nanos).In(time.FixedZone("", 3600)), Count: count, Bytes: &count, Reason: reason}
		if data != "" {
			full.Data = json.RawMessage(data)
		}
		batch := Batch{Rule: version, Covered: count, Facts: map[string]string{"a": reason}, Items: []Item{full, {ID: "bare"}, full.Block(reason)}}
		ours, err := batch.Encode()
		theirs, refused := json.Marshal(batch)
		if (err != nil) != (refused != nil) {
			t.Fatalf("Encode gave %v, and encoding/json %v", err, refused)
		} else if err != nil {
			return
		}
		var want Batch
		if err := json.Unmarshal(theirs, &want); err != nil || bytes.ContainsRune(ours, '\n') {
			t.Fatalf("%v, or more than a line: %s", err, ours)
		}
		sameValue := cmp.Transformer("escaped", func(data json.RawMessage) string {
			text, _ := json.Marshal(data)
			return string(text)
		})
		for _, text := range [][]byte{ours, theirs} {
			got, err := DecodeBatch(text)
			clear(text)
			diff := cmp.Diff(want, got, sameValue)
			if diff != "" || err != nil {
				t.Error(err, diff)
			}
		}
	})
}

func TestEncodeKnowsEveryFieldOfAnItem(t *testing.T) {
	fields := reflect.TypeFor[Item]().NumField()
	if fields != 8 {
		t.Errorf("Item has %d fields: add the new one to itemJSON and FuzzBatchJSON", fields)
	}
}

// Saved plans and item lists have this form.
func TestTheStoredFormOfABatch(t *testing.T) {
	const stored = `{"rule":"old","scope":"s","items":[{"id":"a"},` +
		`{"id":"base64:/w==","version":"v","time":"2030-01-02T03:04:05.000000006Z","count":2,"bytes":0,"data":{"ids":"1..2"}},` +
		`{"id":"c","status":"held","reason":"hold h"}]}`
	batch := Batch{Rule: "old", Scope: "s", Items: []Item{
		{ID: "a"},
		{ID: "\xff", Version: "v", Time: time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC), Count: 2, Bytes: new(int64), Data: []byte(`{"ids":"1..2"}`)},
		Item{ID: "c"}.Hold("h"),
	}}
	text, err := batch.Encode()
	if string(text) != stored || err != nil {
		t.Errorf("it is written as %s (%v)", text, err)
	}
	read, err := DecodeBatch([]byte(stored))
	diff := cmp.Diff(batch, read)
	if diff != "" || err != nil {
		t.Error(err, diff)
	}
}

func TestEncodeRefusesWhatCouldNotBeReadBack(t *testing.T) {
	for _, item := range []Item{{Time: time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC)}, {Data: []byte("{")}, {Data: []byte("{}{}")}, {Data: []byte(" ")}} {
		if text, err := (Batch{Items: []Item{item}}).Encode(); err == nil {
			t.Errorf("it wrote %s", text)
		}
	}
}

// An apply writes each item twice and reads it once. With encoding/json, Redis and MongoDB would take over 10% more CPU time.
func BenchmarkBatchJSON(b *testing.B) {
	var batch Batch
	for i := range int64(1000) {
		batch.Items = append(batch.Items, Item{ID: "threads/65a1f0c2e4b0a1b2c3d4e5f6", Time: time.Unix(1_790_000_000+i, 0).UTC(), Bytes: &i})
	}
	text, err := json.Marshal(batch)
	if err != nil {
		b.Fatal(err)
	}
	for name, work := range map[string]func() error{
		"write/fast":     func() error { _, err := batch.Encode(); return err },
		"write/standard": func() error { _, err := json.Marshal(batch); return err },
		"read/fast":      func() error { _, err := DecodeBatch(text); return err },
		"read/standard":  func() error { return json.Unmarshal(text, new(Batch)) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := work(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
