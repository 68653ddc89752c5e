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
