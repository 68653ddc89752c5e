package sqldb

import "testing"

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
