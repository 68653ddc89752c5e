package dagster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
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
	s.runs, err = s.openFile(ctx, filepath.Join(s.Home, "history", "runs.db"))
	if err == nil {
		s.central, err = s.openFile(ctx, filepath.Join(s.logDir(), indexFile))
	}
	return err
}

// openFile returns nil for a file that is not there.
func (s *store) openFile(ctx context.Context, path string) (*sqlrows.DB, error) {
	db, err := sqlrows.OpenFile(ctx, path, sqlrows.FileOptions{Write: s.write, LockTimeout: s.LockTimeout.Fixed, Owner: "Dagster"})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return db, err
}

// centralLog is a server's only log, or a SQLite instance's index.
func (s *store) centralLog() eventLog {
	if s.Home == "" {
		return logIn(s.central, "")
	}
	return logIn(s.central, indexFile)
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
		name := entry.Name()
		if isLogFile(name) && name != indexFile && !entry.IsDir() {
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
func (s *store) withLog(ctx context.Context, file string, work func(eventLog) error) (err error) {
	db := s.central
	switch {
	case s.Home == "" && file == "":
		return work(s.centralLog())
	case s.Home == "" || !isLogFile(file):
		return fmt.Errorf("%q is not an event log of this store", file)
	case file != indexFile:
		db, err = s.openFile(ctx, filepath.Join(s.logDir(), file))
		if db == nil {
			return err
		}
		defer func() { err = errors.Join(err, db.Close()) }()
	}
	ready, err := db.Has(ctx, eventsTable)
	if ready {
		err = work(logIn(db, file))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(s.logDir(), file), err)
	}
	return nil
}
