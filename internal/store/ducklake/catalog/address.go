package catalog

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Address says where a catalog is: in a file or on a server.
type Address struct {
	Dialect sqldb.Dialect
	File    string
	URL     retention.URL
}

var connectionString = regexp.MustCompile(`(?i)^(postgres|postgresql|mysql|md|quack):|\b(password|passwd|dbname|host)=`)

// UnmarshalText also takes the ducklake: that DuckDB's ATTACH puts in front.
func (a *Address) UnmarshalText(text []byte) (err error) {
	rest := strings.TrimPrefix(strings.TrimSpace(string(text)), "ducklake:")
	*a = Address{File: rest}
	for _, dialect := range []sqldb.Dialect{sqldb.SQLite, sqldb.DuckDB} {
		if file, found := strings.CutPrefix(rest, string(dialect)+":"); found {
			*a = Address{Dialect: dialect, File: file}
		}
	}
	switch {
	case a.Dialect != "" && strings.HasPrefix(a.File, "//"):
		return errors.New("is ambiguous: write sqlite:PATH or duckdb:PATH, without the //")
	case a.File == "":
		return errors.New("names no file")
	case a.Dialect != "":
	case strings.Contains(rest, "://"):
		a.File = ""
		if a.URL, err = retention.ParseURL(strings.Replace(rest, "postgres:postgres", "postgres", 1)); err == nil {
			a.Dialect, err = sqldb.DialectOf(a.URL)
		}
	case connectionString.MatchString(rest):
		return errors.New("a catalog on a server is written as a URL: postgres://USER:PASSWORD@HOST/DATABASE or mysql://USER:PASSWORD@HOST/DATABASE")
	case slices.Contains([]string{".sqlite", ".sqlite3"}, strings.ToLower(filepath.Ext(rest))):
		a.Dialect = sqldb.SQLite
	default:
		a.Dialect = sqldb.DuckDB
	}
	return err
}

// From returns the address with a relative file resolved from dir.
func (a Address) From(dir string) Address {
	if a.File != "" && !filepath.IsAbs(a.File) {
		a.File = filepath.Join(dir, a.File)
	} else if a.File != "" {
		a.File = filepath.Clean(a.File)
	}
	return a
}

// String leaves out the credentials.
func (a Address) String() string { return a.File + a.URL.String() }

// Secrets implements retention.Sensitive.
func (a Address) Secrets() []string { return a.URL.Secrets() }
