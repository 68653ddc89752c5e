package catalog

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Address says where a catalog is: in a file or on a server.
type Address struct {
	Dialect sqldb.Dialect
	File    string
	URL     config.URL
}

var serverForms = regexp.MustCompile(`(?is)` + strings.Join([]string{
	`^(postgres|postgresql|mysql|mariadb|md|motherduck|quack):`,           // DuckDB's prefixes
	`(^|[\s?&;:'"])(host|hostaddr|port|user|dbname|database|service)\s*=`, // libpq's key=value
	`(password|passwd|pwd|token|secret|secret_access_key|accountkey)\s*=`,
}, "|"))

// LooksLikeServer reports whether text that should be a path reads like a server's address, which can have a password in it.
func LooksLikeServer(path string) bool {
	return strings.Contains(path, "://") || config.HasCredentials(path) || serverForms.MatchString(path)
}

// UnmarshalText also takes the ducklake: that DuckDB's ATTACH puts in front.
func (a *Address) UnmarshalText(text []byte) (err error) {
	defer func() {
		if err != nil { // what was refused may have a password, and must not be shown as a file's name
			*a = Address{}
		}
	}()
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
	case a.Dialect == "" && strings.Contains(rest, "://"):
		a.File = ""
		a.URL, err = config.ParseURL(strings.Replace(rest, "postgres:postgres", "postgres", 1))
		if err == nil {
			a.Dialect, err = sqldb.DialectOf(a.URL)
		}
	case LooksLikeServer(a.File):
		return errors.New("a catalog on a server is written as a URL: postgres://USER:PASSWORD@HOST/DATABASE or mysql://USER:PASSWORD@HOST/DATABASE")
	case a.Dialect != "":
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

// WithoutSecrets gives text that UnmarshalText reads back. It has the user's name only where that came without a secret.
func (a Address) WithoutSecrets() string {
	switch {
	case a.File != "":
		return string(a.Dialect) + ":" + a.File
	case len(a.Secrets()) > 0:
		return a.URL.String()
	}
	return a.URL.Reveal()
}

// Secrets implements config.Sensitive.
func (a Address) Secrets() []string { return a.URL.Secrets() }
