package sqldb

import "testing"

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

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"lake.ducklake", "ducklake:sqlite:a.db", "postgres://u:p@h/d", "ducklake:postgres:dbname=a", "sqlite://a", "mysql://h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var a Address
		if a.UnmarshalText([]byte(text)) != nil {
			return
		}
		inFile := a.Dialect == SQLite || a.Dialect == DuckDB
		if a.Dialect == "" || inFile != (a.File != "") || inFile != a.URL.IsZero() {
			t.Errorf("%q is a %q catalog in the file %q, at %q", text, a.Dialect, a.File, a.URL)
		}
	})
}
