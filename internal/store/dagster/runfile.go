package dagster

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// fileOf names a run's own file. A run on a server has none, and nor has one whose id is no plain name.
func (s *store) fileOf(run string) (file string, own bool) {
	file = run + ".db"
	_, own = ownerOf(file)
	return file, own && s.Home != "" && isLogFile(file)
}

// removeFileOf removes a deleted run's file if that has no event left. Dagster itself only empties such files.
func (s *store) removeFileOf(ctx context.Context, run string) error {
	file, own := s.fileOf(run)
	if !own {
		return nil
	}
	last := int64(-1)
	err := s.withLog(ctx, file, func(log eventLog) (err error) {
		last, err = log.LastID(ctx)
		return err
	})
	if err != nil || last >= 0 {
		return err
	}
	path := filepath.Join(s.logDir(), file)
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fileError{file, path, err}
		}
	}
	return nil
}

// recreateFile gives a restore the file of a run that is gone. It has the index's tables and version, as all of Dagster's have.
func (s *store) recreateFile(ctx context.Context, file string) error {
	path := filepath.Join(s.logDir(), file)
	_, own := ownerOf(file)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || !own || !isLogFile(file) || s.Home == "" || s.central == nil {
		return nil // withLog says what is wrong with such a file
	}
	schema, err := sqlrows.Column[string](ctx, s.central, "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite%' ORDER BY type <> 'table', rowid")
	if err != nil {
		return err
	}
	versioned, err := s.central.Has(ctx, "alembic_version")
	var versions []string
	if versioned {
		versions, err = sqlrows.Column[string](ctx, s.central, "SELECT version_num FROM alembic_version")
	}
	if err != nil {
		return err
	}
	index, err := os.Stat(filepath.Join(s.logDir(), indexFile))
	if err != nil {
		return err
	}
	// The file gets its name only when it is whole, so that a crash leaves none that looks damaged.
	partial := path + ".partial"
	if err := os.WriteFile(partial, nil, index.Mode().Perm()); err != nil {
		return err
	}
	db, err := sqldb.OpenSQLite(ctx, partial, true, "journal_mode(wal)")
	if err != nil {
		return err
	}
	err = db.InTx(ctx, nil, func(tx *sql.Tx) error {
		err := sqldb.ExecAll(ctx, tx, schema...)
		for i := 0; err == nil && i < len(versions); i++ {
			_, err = tx.ExecContext(ctx, "INSERT INTO alembic_version (version_num) VALUES (?)", versions[i])
		}
		return err
	})
	err = errors.Join(err, db.Close())
	if err == nil {
		err = os.Link(partial, path) // unlike a rename, this replaces no file that Dagster has made meanwhile
	}
	return errors.Join(err, os.Remove(partial))
}
