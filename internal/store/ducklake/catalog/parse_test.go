package catalog

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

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

func TestChangesWithOddNames(t *testing.T) {
	got := ParseChanges(`created_table:"main"."a,b:""c""",inserted_into_table:10,inserted_into_table:9,created_schema:"x y",from_the_future:1`)
	want := Changes{"tables_created": {`main."a,b:""c"""`}, "tables_inserted_into": {"9", "10"}, "schemas_created": {"x y"}, "from_the_future": {"1"}}
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Error(diff)
	}
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"lake.ducklake": "duckdb lake.ducklake", " ducklake:sqlite:a b.db": "sqlite a b.db", "lake.SQLITE": "sqlite lake.SQLITE",
		"ducklake:postgres:postgresql://u:p@h/d": "postgres ", "mysql://u@h/d": "mysql ",
		"sqlite://x": "", "sqlite:": "", "postgres:dbname=x": "", "oracle://h/d": "",
	} {
		var a Address
		if err := a.UnmarshalText([]byte(text)); (err != nil) != (want == "") || err == nil && string(a.Dialect)+" "+a.File != want {
			t.Errorf("%q gives %+v and %v, not %q", text, a, err, want)
		}
	}
}
