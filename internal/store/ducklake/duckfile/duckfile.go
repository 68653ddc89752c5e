// Package duckfile opens DuckDB database files. It is the only package that needs cgo.
package duckfile

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Database is the name by which statements refer to the file.
const Database = "lake"

// lockWait outlasts a short job that has the file, and not a session that someone left open.
const lockWait = 5 * time.Second

// ErrNoCgo is what a build without cgo answers.
var ErrNoCgo = errors.New("this keeptil was built without cgo, and cannot open a DuckDB file; build it with CGO_ENABLED=1")

// Available reports whether this build can open DuckDB files.
func Available() bool { return slices.Contains(sql.Drivers(), "duckdb") }

// File is one user's handle on a database.
type File struct {
	*sqldb.DB
	path string
}

type instance struct {
	db    *sqldb.DB
	write bool
	users int
}

// DuckDB's file lock only keeps out other processes. Within ours, all users of a file must share one instance.
var open = struct {
	sync.Mutex
	byPath map[string]*instance
}{byPath: map[string]*instance{}}

// Open opens the file at an absolute path. With write, it makes one that does not exist.
func Open(ctx context.Context, path string, write bool) (*File, error) {
	if !Available() {
		return nil, ErrNoCgo
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	whileBusy := retry.Policy{First: lockWait / 25, Longest: lockWait / 25, Within: lockWait, While: func(err error) bool { return errors.As(err, &busyError{}) }}
	return retry.Value(ctx, whileBusy, func() (*File, error) { return openOnce(ctx, path, write) })
}

// busyError says that someone else has the file, and may soon let go of it.
type busyError struct{ error }

func (e busyError) Unwrap() error { return e.error }

func openOnce(ctx context.Context, path string, write bool) (*File, error) {
	open.Lock()
	defer open.Unlock()
	shared := open.byPath[path]
	if shared == nil {
		db, err := attach(ctx, path, write)
		if err != nil && strings.Contains(err.Error(), "Could not set lock") {
			return nil, busyError{fmt.Errorf("another program has %s open, and DuckDB lets only one in: %w", path, err)}
		}
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", path, err)
		}
		shared = &instance{db: db, write: write}
		open.byPath[path] = shared
	}
	if write && !shared.write {
		return nil, busyError{fmt.Errorf("%s is being read, and DuckDB lets no writer in meanwhile", path)}
	}
	shared.users++
	return &File{DB: shared.db, path: path}, nil
}

// attach goes through an empty database, since the driver would read a ? in the path as the start of options.
func attach(ctx context.Context, path string, write bool) (*sqldb.DB, error) {
	db, err := sql.Open("duckdb", "?autoinstall_known_extensions=false&autoload_known_extensions=false")
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, fmt.Sprintf("ATTACH %s AS %s (TYPE duckdb, READ_ONLY %t)", Literal(path), Database, !write)); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &sqldb.DB{DB: db, Dialect: sqldb.DuckDB}, nil
}

// Literal makes a string of any text, for the statements that take no parameters.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// Close lets go of the file.
func (f *File) Close() error {
	open.Lock()
	defer open.Unlock()
	shared := open.byPath[f.path]
	shared.users--
	if shared.users > 0 {
		return nil
	}
	delete(open.byPath, f.path)
	return shared.db.Close()
}
