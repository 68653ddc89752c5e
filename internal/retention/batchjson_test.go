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
			if diff := cmp.Diff(want, got, sameValue); diff != "" || err != nil {
				t.Error(err, diff)
			}
		}
	})
}

func TestEncodeKnowsEveryFieldOfAnItem(t *testing.T) {
	if fields := reflect.TypeFor[Item]().NumField(); fields != 8 {
		t.Errorf("Item has %d fields: teach appendJSON and FuzzBatchJSON the new one", fields)
	}
}
