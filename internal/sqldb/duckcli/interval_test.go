package duckcli

import "testing"

func TestIntervalsReadAsInDuckDB(t *testing.T) {
	for text, want := range map[string]string{
		"90 days": "90d", "1 week": "7d", "1 year 2 months": "1y 2mo", "1 mon": "1mo", "1 quarter": "3mo", "7d": "7d", "1w": "7d",
		"1h30m": "1h 30min", "1.5 days": "1d 12h", "12:00:00": "12h", "2 days 03:00:00": "2d 3h", "1m": "1min", "0 seconds": "0s",
		// DuckDB refuses the first two, and would put the cutoff in the future for the next two.
		"P7D": "", "7": "", "-1 day": "", "1 day ago": "", "soon": "",
	} {
		got, err := ParseInterval(text)
		if (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q gives %s and %v, not %q", text, got, err, want)
		}
	}
}

func FuzzInterval(f *testing.F) {
	f.Add("1 year 2.5 days 03:00:00")
	f.Add("99999999999999999999 weeks")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseInterval(text); err == nil && (d.Months < 0 || d.Fixed < 0) {
			t.Errorf("%q is negative: %s", text, d)
		}
	})
}
