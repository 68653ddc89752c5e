package sqldb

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
)

// DuckDBName is the name by which statements refer to an open DuckDB file.
const DuckDBName = "lake"

// lockWait outlasts a short job that has the file, and not a session that someone left open.
const lockWait = 5 * time.Second

// ErrNoCgo is what a build without cgo answers.
var ErrNoCgo = errors.New("this keeptil was built without cgo, and cannot open a DuckDB file; build it with CGO_ENABLED=1")

// HasDuckDB reports whether this build can open DuckDB files. That takes cgo, and a package that imports the driver.
func HasDuckDB() bool { return slices.Contains(sql.Drivers(), "duckdb") }

type duckDBInstance struct {
	db    *DB
	write bool
	users int
}

// DuckDB's file lock only keeps out other processes. Within ours, all users of a file must share one instance.
var openDuckDBs = struct {
	sync.Mutex
	byPath map[string]*duckDBInstance
	// reserved are the files that are being replaced.
	reserved map[string]bool
}{byPath: map[string]*duckDBInstance{}, reserved: map[string]bool{}}

// OpenDuckDB opens the file at an absolute path. With write, it makes one that does not exist.
func OpenDuckDB(ctx context.Context, path string, write bool) (*DB, error) {
	if !HasDuckDB() {
		return nil, ErrNoCgo
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	whileBusy := retry.Policy{First: lockWait / 25, Longest: lockWait / 25, Within: lockWait, While: retry.IsBusy}
	return retry.Value(ctx, whileBusy, func() (*DB, error) { return openDuckDBOnce(ctx, path, write) })
}

func openDuckDBOnce(ctx context.Context, path string, write bool) (*DB, error) {
	openDuckDBs.Lock()
	defer openDuckDBs.Unlock()
	if openDuckDBs.reserved[path] {
		return nil, retry.Busy(fmt.Errorf("%s is being scrubbed", path))
	}
	shared := openDuckDBs.byPath[path]
	if shared == nil {
		db, err := attachDuckDB(ctx, path, write)
		if err != nil && strings.Contains(err.Error(), "Could not set lock") {
			return nil, retry.Busy(fmt.Errorf("another program has %s open, and DuckDB lets only one in: %w", path, err))
		}
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", path, err)
		}
		shared = &duckDBInstance{db: db, write: write}
		openDuckDBs.byPath[path] = shared
	}
	if write && !shared.write {
		return nil, retry.Busy(fmt.Errorf("%s is being read, and DuckDB lets no writer in meanwhile", path))
	}
	shared.users++
	return &DB{DB: shared.db.DB, Dialect: DuckDB, release: sync.OnceValue(func() error { return releaseDuckDB(path) })}, nil
}

// attachDuckDB goes through an empty database, since the driver would read a ? in the path as the start of options.
func attachDuckDB(ctx context.Context, path string, write bool) (*DB, error) {
	db, err := sql.Open("duckdb", "?autoinstall_known_extensions=false&autoload_known_extensions=false")
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, fmt.Sprintf("ATTACH %s AS %s (TYPE duckdb, READ_ONLY %t)", Literal(path), DuckDBName, !write)); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &DB{DB: db, Dialect: DuckDB}, nil
}

// Literal makes a string of any text, for the statements that take no parameters.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// releaseDuckDB lets go of a file for one of its users.
func releaseDuckDB(path string) error {
	openDuckDBs.Lock()
	defer openDuckDBs.Unlock()
	shared := openDuckDBs.byPath[path]
	shared.users--
	if shared.users > 0 {
		return nil
	}
	delete(openDuckDBs.byPath, path)
	return shared.db.Close()
}
