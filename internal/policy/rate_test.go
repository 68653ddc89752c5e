package policy

import (
	"testing"
	"time"
)

func TestRates(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"500": 2 * time.Second, " 500 / S ": 2 * time.Second, "30_000/min": 2 * time.Second, "1000 per hour": time.Hour,
		"0": 0, "-5/s": 0, "5/m": 0, "1.5/s": 0, "1,000/s": 0, "5MB/s": 0, "/s": 0, "5/": 0,
	} {
		var rate Rate
		if err := rate.UnmarshalText([]byte(text)); (err != nil) != (want == 0) || err == nil && rate.TimeFor(1000) != want {
			t.Errorf("%q gives %+v (%v)", text, rate, err)
		}
	}
}
