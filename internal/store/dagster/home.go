package dagster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// A SQLite instance has a file of events for each run, and an index with a second copy of asset and run events.
// Its consolidated storage has one file for all.
const (
	indexFile        = "index.db"
	consolidatedFile = "event_log.db"
)

func (s *store) logDir() string { return filepath.Join(s.Home, "history", "runs") }

func (s *store) openHome(ctx context.Context) (err error) {
	if _, err := os.Stat(s.logDir()); err != nil {
		return fmt.Errorf("%s is not the home of a SQLite instance, the folder that holds history/runs: %w", s.Home, err)
	}
	if s.runs, err = s.openFile(ctx, filepath.Join(s.Home, "history", "runs.db")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if s.central, err = s.openFile(ctx, filepath.Join(s.logDir(), indexFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s *store) openFile(ctx context.Context, path string) (*database, error) {
	writable, pragma := true, "secure_delete(1)"
	if !s.write {
		// A read-only connection cannot remove the -wal and -shm files that it makes, and
		// one that can write would fold an existing -wal into the file as it closes.
		writable, pragma = !hasWAL(path), "query_only(1)"
	}
	db, err := sqldb.OpenSQLite(ctx, path, writable, pragma)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if _, err := db.ExecContext(ctx, fmt.Sprintf("PRAGMA busy_timeout = %d", s.LockTimeout.Fixed.Milliseconds())); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &database{DB: db, file: filepath.Base(path), tables: map[string][]string{}}, nil
}

func hasWAL(path string) bool {
	_, err := os.Stat(path + "-wal")
	return !errors.Is(err, fs.ErrNotExist)
}

// files lists the event logs, the index last. A server has one, with no name.
func (s *store) files() ([]string, error) {
	if s.Home == "" {
		return []string{""}, nil
	}
	entries, err := os.ReadDir(s.logDir())
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if name := entry.Name(); isLogFile(name) && name != indexFile && !entry.IsDir() {
			files = append(files, name)
		}
	}
	return append(files, indexFile), nil
}

// isLogFile leaves out the ._ files that macOS adds to a copied folder.
func isLogFile(name string) bool {
	return strings.HasSuffix(name, ".db") && !strings.HasPrefix(name, "._") && filepath.Base(name) == name
}

// withLog runs work on one event log. It skips a file that went with its run, or that Dagster has yet to set up.
func (s *store) withLog(ctx context.Context, file string, work func(*database) error) (err error) {
	log := s.central
	switch {
	case s.Home == "" && file == "":
		return work(log)
	case s.Home == "" || !isLogFile(file):
		return fmt.Errorf("%q is not an event log of this store", file)
	case file != indexFile:
		if log, err = s.openFile(ctx, filepath.Join(s.logDir(), file)); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, log.Close()) }()
	}
	ready, err := log.has(ctx, "event_logs")
	if ready {
		err = work(log)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(s.logDir(), file), err)
	}
	return nil
}

// fileStamp changes whenever a file does. It is empty where that cannot be told without opening it.
func (s *store) fileStamp(file string) string {
	path := filepath.Join(s.logDir(), file)
	if s.Home == "" || hasWAL(path) {
		return ""
	}
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), "@", info.ModTime().UnixNano())
}
