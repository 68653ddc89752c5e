package retention

import (
	"bytes"
	"encoding/json"
	"strconv"
	"testing"
)

func FuzzLimits(f *testing.F) {
	for _, seed := range []string{"40%", "NaN", "1e2", "1.5 GiB", "1_000", "1,5GB", "1.000MB", "16EiB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var share Percent
		inRange := share.UnmarshalText([]byte(text)) != nil || share >= 0 && share <= 100
		if !inRange {
			t.Errorf("%q is %v percent", text, share)
		}
		var size, again ByteSize
		if size.UnmarshalText([]byte(text)) != nil {
			return
		}
		// Up to 2^53, a float holds every whole number.
		if err := again.UnmarshalText(strconv.AppendInt(nil, int64(size), 10)); err != nil || size < 0 || size < 1<<53 && again != size {
			t.Errorf("%q is %d bytes, which reads back as %d (%v)", text, size, again, err)
		}
	})
}

func FuzzBytesSurviveJSON(f *testing.F) {
	for _, seed := range []string{"", "text", "\xff\x00", "base64:", "base64:YQ=="} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var again Bytes
		_ = again.UnmarshalText(data) // it may refuse, and must not panic
		text, err := json.Marshal(Bytes(data))
		if err == nil {
			err = json.Unmarshal(text, &again)
		}
		if err != nil || !bytes.Equal(again, data) {
			t.Errorf("%q came back as %q (%v)", data, again, err)
		}
	})
}

// FuzzHoldPatterns expects a pattern to hold its own text, and the index of holds to agree with asking each one.
func FuzzHoldPatterns(f *testing.F) {
	f.Add("a[b", "*:7", "user:7")
	f.Add(`a\*[0-9]?`, "a*b*c", "a*1x")
	f.Fuzz(func(t *testing.T, first, second, name string) {
		var holds []Hold
		for _, text := range []string{first, second} {
			pattern, err := ParsePattern(text)
			if err != nil {
				return
			}
			holds = append(holds, Hold{Name: text, Match: pattern})
		}
		index := NewHolds(holds...)
		for _, text := range []string{first, second, name} {
			_, got := index.Covering(Name{Text: text})
			want := text == first || text == second || holds[0].Covers(Name{Text: text}) || holds[1].Covers(Name{Text: text})
			if got != want {
				t.Errorf("under holds on %q and %q, %q is held: %v", first, second, text, got)
			}
		}
	})
}
