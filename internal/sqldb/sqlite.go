package sqldb

import (
	"context"
	"database/sql"
	"net/url"
	"os"
	"slices"
	"strings"

	_ "modernc.org/sqlite" // the driver
)

// OpenSQLite opens a file that exists, by its absolute path. A writer takes the lock as
// its transaction begins, so that it waits for other writers instead of failing halfway.
func OpenSQLite(ctx context.Context, path string, write bool, pragmas ...string) (*DB, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(pragmas, func(pragma string) bool { return strings.HasPrefix(pragma, "busy_timeout") }) {
		pragmas = append(pragmas, "busy_timeout(30000)")
	}
	query := url.Values{"mode": {"ro"}, "_pragma": pragmas}
	if write {
		query.Set("mode", "rw")
		query.Set("_txlock", "immediate")
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String())
	if err != nil {
		return nil, err
	}
	return Connect(ctx, db, SQLite, path)
}
