package sqldb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/keeptil/keeptil/internal/config"
)

// Address says where a database is: in a file or on a server.
type Address struct {
	Dialect Dialect
	File    string
	// URL starts with the name of its dialect, in whatever form the address was written.
	URL config.URL
	// unprefixed is set until From has seen what sort of file this is.
	unprefixed bool
}

// UnmarshalText takes a path, a URL or a string of keywords, as DuckDB's ATTACH, libpq, SQLAlchemy and JDBC write them.
// What it refuses may have a password, so that is neither quoted nor kept.
func (a *Address) UnmarshalText(text []byte) (err error) {
	*a, err = parseAddress(string(text))
	if err != nil {
		*a = Address{}
	}
	return err
}

// fileDialects remembers the dialect of each file that an address has named.
// Closing any descriptor of a file drops all of this process's locks on it, so a file that may be open is never sniffed.
var fileDialects = struct {
	sync.Mutex
	byPath map[string]Dialect
}{byPath: map[string]Dialect{}}

// From returns the address with a relative file resolved from dir. Like DuckDB, it knows a SQLite file that has no prefix by its first bytes.
func (a Address) From(dir string) Address {
	if a.File == "" {
		return a
	}
	if !filepath.IsAbs(a.File) {
		a.File = filepath.Join(dir, a.File)
	}
	a.File = filepath.Clean(a.File)
	target, _ := filepath.EvalSymlinks(a.File) // a file that is missing is reported when it is opened
	target = cmp.Or(target, a.File)

	fileDialects.Lock()
	defer fileDialects.Unlock()
	known := fileDialects.byPath[target]
	if a.unprefixed && known != "" {
		a.Dialect = known
	} else if a.unprefixed {
		a, _ = a.Sniff()
	}
	a.unprefixed = false
	fileDialects.byPath[target] = a.Dialect
	return a
}

// secretName matches what DuckLake takes for the name of a secret.
var secretName = regexp.MustCompile(`^\w+$`)

// Stat fails for a file that is not there.
func (a Address) Stat() (fs.FileInfo, error) {
	info, err := os.Stat(a.File)
	if errors.Is(err, fs.ErrNotExist) && a.Dialect == DuckDB && secretName.MatchString(filepath.Base(a.File)) {
		return nil, fmt.Errorf("%w. If that is the name of a secret: %w", err, errSecret)
	}
	return info, err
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
