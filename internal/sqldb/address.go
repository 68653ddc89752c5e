package sqldb

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
)

// Address says where a database is: in a file or on a server.
type Address struct {
	Dialect Dialect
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

// UnmarshalText takes a path or a URL, with the prefixes that DuckDB's ATTACH puts in front. A file with no prefix is DuckDB's, unless its name says SQLite.
func (a *Address) UnmarshalText(text []byte) (err error) {
	defer func() {
		if err != nil { // what was refused may have a password, and must not be shown as a file's name
			*a = Address{}
		}
	}()
	rest := strings.TrimPrefix(strings.TrimSpace(string(text)), "ducklake:")
	*a = Address{File: rest}
	for _, dialect := range []Dialect{SQLite, DuckDB} {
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
			a.Dialect, err = DialectOf(a.URL)
		}
	case LooksLikeServer(a.File):
		return errors.New("a database on a server is written as a URL: postgres://USER:PASSWORD@HOST/DATABASE or mysql://USER:PASSWORD@HOST/DATABASE")
	case a.Dialect != "":
	case slices.Contains([]string{".sqlite", ".sqlite3"}, strings.ToLower(filepath.Ext(rest))):
		a.Dialect = SQLite
	default:
		a.Dialect = DuckDB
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

// Sniff is for an address that may be anything. It knows a file by its first bytes, since a database can have any name.
func (a Address) Sniff() (_ Address, isDatabase bool) {
	if a.File == "" {
		return a, true
	}
	file, err := os.Open(a.File)
	if err != nil {
		return a, false
	}
	defer file.Close()
	var start [16]byte
	_, err = io.ReadFull(file, start[:])
	a.Dialect = DuckDB
	if string(start[:]) == "SQLite format 3\x00" {
		a.Dialect = SQLite
	}
	return a, err == nil && (a.Dialect == SQLite || string(start[8:12]) == "DUCK")
}

// Open connects. With write, it makes a DuckDB file that does not exist.
func (a Address) Open(ctx context.Context, write bool) (*DB, error) {
	switch a.Dialect {
	case DuckDB:
		return OpenDuckDB(ctx, a.File, write)
	case SQLite:
		return OpenSQLite(ctx, a.File, write, "secure_delete(ON)") // or a deleted row would stay readable in the file
	default:
		return OpenServer(ctx, a.URL)
	}
}
