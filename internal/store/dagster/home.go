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

func (s *store) runsPath() string { return filepath.Join(s.Home, "history", "runs.db") }

func (s *store) inIndex(err error) error {
	return s.inShared(filepath.Join(s.logDir(), indexFile), err)
}

func (s *store) openHome(ctx context.Context) (err error) {
	if _, err := os.Stat(s.logDir()); err != nil {
		return fmt.Errorf("%s is not the home of a SQLite instance, the folder that holds history/runs: %w", s.Home, err)
	}
	s.runs, err = s.openFile(ctx, s.runsPath())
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

// sharedFiles lists the logs that can have the events of all runs.
func (s *store) sharedFiles() []string {
	if s.Home == "" {
		return []string{""}
	}
	return []string{consolidatedFile, indexFile}
}

func (s *store) eachSharedLog(ctx context.Context, work func(eventLog) error) error {
	for _, file := range s.sharedFiles() {
		if err := s.withLog(ctx, file, work); err != nil {
			return err
		}
	}
	return nil
}

// withLog runs work on one event log. It skips a file that went with its run, or that Dagster has yet to set up.
// The failure of a run's own file is a fileError, so work must mark as foreign what fails elsewhere.
func (s *store) withLog(ctx context.Context, file string, work func(eventLog) error) error {
	switch {
	case s.Home == "" && file == "":
		return work(s.centralLog())
	case s.Home == "" || !isLogFile(file):
		return fmt.Errorf("%q is not an event log of this store", file)
	}
	path := filepath.Join(s.logDir(), file)
	err := s.withFile(ctx, file, path, work)
	_, own := ownerOf(file)
	switch {
	case err == nil || isForeign(ctx, err):
		return err
	case own:
		return fileError{file, path, err}
	}
	return fmt.Errorf("%s: %w", path, err)
}

func (s *store) withFile(ctx context.Context, file, path string, work func(eventLog) error) (err error) {
	owner, own := ownerOf(file)
	// SQLite would take a file of no bytes for a new database, and delete the -wal file beside it.
	if info, err := os.Stat(path); own && err == nil && info.Size() == 0 {
		return s.checkIsNew(ctx, owner, true)
	}
	db := s.central
	if file != indexFile {
		db, err = s.openFile(ctx, path)
	}
	if db == nil {
		return err
	}
	if file != indexFile {
		defer func() { err = errors.Join(err, db.Close()) }()
	}
	ready, err := db.Has(ctx, eventsTable)
	if err == nil {
		err = checkLength(ctx, db, path)
	}
	switch {
	case err != nil:
		return err
	case ready:
		return work(logIn(db, file))
	case own:
		return s.checkIsNew(ctx, owner, false)
	}
	return errNoEventsTable
}
