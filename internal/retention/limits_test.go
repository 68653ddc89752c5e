package retention

import (
	"strings"
	"testing"
)

func TestLimits(t *testing.T) {
	all := Limits{MaxPercent: new(Percent(40)), MaxItems: new(int64(4)), MaxBytes: new(ByteSize(100))}
	for _, c := range []struct {
		limits  Limits
		due     Tally
		covered int64
		want    string
	}{
		{Limits{}, Tally{Items: 1e9, Unsized: true}, 1e9, ""},
		{all, Tally{Items: 4, Bytes: 100}, 10, ""},
		{all, Tally{}, 0, ""},
		{all, Tally{Items: 4}, 9, "4 of 9 items are due (44.4%), over max_percent 40"},
		{all, Tally{Items: 1}, 0, "1 of 1 items are due (100.0%), over max_percent 40"},
		{all, Tally{Items: 5, Bytes: 101}, 99, "5 items are due, over max_items 4; 101 bytes are due, over max_bytes 100"},
		{all, Tally{Items: 1, Unsized: true}, 99, "the size of what is due is unknown, so it may be over max_bytes 100"},
	} {
		got := strings.Join(c.limits.Exceeded(c.due, c.covered), "; ")
		if got != c.want {
			t.Errorf("%+v of %d gives %q, not %q", c.due, c.covered, got, c.want)
		}
	}
}

func TestSizesAndPercentages(t *testing.T) {
	const refused = -1
	for text, want := range map[string]ByteSize{
		"1_000_000": 1e6, "500MB": 500e6, "1.5 GiB": 3 << 29, "2gb": 2e9, "0": 0, "0.125 kB": 125,
		"1,5 GB": refused, "1.000": refused, "1.000 MB": refused, "1.5": refused, "-1": refused, "lots": refused, "9 EiB": refused,
	} {
		got := ByteSize(refused)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == refused) {
			t.Errorf("size %q is %d (%v)", text, got, err)
		}
	}
	for text, want := range map[string]Percent{"40": 40, " 40 % ": 40, "0.5": 0.5, "101": refused, "-1": refused, "NaN": refused, "0,5": refused} {
		got := Percent(refused)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == refused) {
			t.Errorf("percentage %q is %v (%v)", text, got, err)
		}
	}
}
