package dagster

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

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
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	d := &database{file: filepath.Base(path), tables: map[string][]string{}}
	// A connection that cannot write leaves behind the -wal and -shm files that it makes, and if
	// they are another user's they lock Dagster out. One that can write folds a -wal into the file as it closes.
	switch writable := mayWrite(path, info); {
	case s.write && !writable:
		return nil, fmt.Errorf("%s or its folder is read-only; %s", path, asDagster)
	case s.write:
		d.DB, err = sqldb.OpenSQLite(ctx, path, true, "secure_delete(1)")
	case hasWAL(path):
		d.DB, err = sqldb.OpenSQLite(ctx, path, false, "query_only(1)")
	case writable:
		d.DB, err = sqldb.OpenSQLite(ctx, path, true, "query_only(1)")
	default:
		err = d.openUnlocked(ctx, path, info)
	}
	if err != nil {
		return nil, err
	}
	d.SetMaxOpenConns(1)
	if _, err := d.ExecContext(ctx, fmt.Sprintf("PRAGMA busy_timeout = %d", s.LockTimeout.Fixed.Milliseconds())); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

const asDagster = "run keeptil as Dagster's user, with write access"

// mayWrite has root, too, respect a file that was made read-only.
func mayWrite(path string, info fs.FileInfo) bool {
	return info.Mode()&0o222 != 0 && unix.Access(path, unix.W_OK) == nil && unix.Access(filepath.Dir(path), unix.W_OK) == nil
}

// openUnlocked reads a file without SQLite's locks, which would need new files beside it. That is sound only while nobody writes.
func (d *database) openUnlocked(ctx context.Context, path string, before fs.FileInfo) error {
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&immutable=1"}).String())
	if err != nil {
		return err
	}
	d.stillSound = func() error {
		if now, err := os.Stat(path); err == nil && stampOf(now) != stampOf(before) {
			return fmt.Errorf("%s changed while it was read, and a read-only file cannot be locked; %s", path, asDagster)
		}
		return nil
	}
	d.DB, err = sqldb.Connect(ctx, db, sqldb.SQLite, path)
	return err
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

// ownerOf names the run that a log belongs to, unless it is one that runs share.
func ownerOf(file string) (run string, own bool) {
	return strings.TrimSuffix(file, ".db"), scopeOf(file) == "runs" && file != consolidatedFile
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
	return stampOf(info)
}

func stampOf(info fs.FileInfo) string { return fmt.Sprint(info.Size(), "@", info.ModTime().UnixNano()) }
