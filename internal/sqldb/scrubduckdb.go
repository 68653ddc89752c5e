package sqldb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retry"
)

const (
	// copyName is the name by which statements refer to the new file.
	copyName = "scrubbed"
	// copySuffix ends the name of the folder, beside the file, in which the new one is made.
	copySuffix = ".keeptil-scrub"
	// duckDBHeaderBytes is the part that says that a file is DuckDB's. It is only read when the file is opened.
	duckDBHeaderBytes = 4096
)

// ScrubDuckDB puts a fresh copy in the place of the file that db has open to write. db is closed afterwards, whatever happens.
//
// DuckDB cannot scrub a file in place: it keeps deleted rows in live blocks, and never clears a free one. The file's lock is held
// throughout, so no commit can come between the copy and the rename. A crash leaves the old file or the new one, each whole.
func (db *DB) ScrubDuckDB(ctx context.Context, path string) (err error) {
	path, err = filepath.EvalSymlinks(path)
	if err == nil {
		err = retry.Do(ctx, whileInUse, func() error { return reserveDuckDB(path) })
	}
	if err != nil {
		return errors.Join(err, db.Close())
	}
	// Closing any descriptor of a file drops all of this process's locks on it, so these stay open until DuckDB has let go.
	var locked []*os.File
	defer func() {
		err = errors.Join(err, db.Close())
		for _, file := range locked {
			err = errors.Join(err, file.Close())
		}
		openDuckDBs.Lock()
		defer openDuckDBs.Unlock()
		delete(openDuckDBs.reserved, path)
	}()
	lock := func(path string) (*os.File, error) {
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		locked = append(locked, file)
		return file, unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	}
	old, err := lock(path)
	if err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	}

	// Only we can enter the folder, so nobody reads the copy before it has the old file's permissions.
	folder := path + copySuffix
	if err := errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	copyPath := filepath.Join(folder, "copy")
	if err := db.copyDuckDB(ctx, copyPath); err != nil {
		return fmt.Errorf("copy %s: %w", path, err)
	}
	// The new file is locked too. Else a writer could start its write-ahead log, and DuckDB would remove that as it closes the old file.
	fresh, err := lock(copyPath)
	if err != nil {
		return err
	}
	return replaceDuckDB(old, fresh)
}

// reserveDuckDB keeps the rest of this process out of a file that has only one user.
func reserveDuckDB(path string) error {
	openDuckDBs.Lock()
	defer openDuckDBs.Unlock()
	shared := openDuckDBs.byPath[path]
	switch {
	case shared == nil || !shared.write:
		return fmt.Errorf("%s is not open to write", path)
	case shared.users > 1:
		return retry.Busy(fmt.Errorf("another store or command has %s open", path))
	}
	openDuckDBs.reserved[path] = true
	return nil
}

// copyDuckDB writes all of the database to a new file of the same format, which the same releases of DuckDB can read.
func (db *DB) copyDuckDB(ctx context.Context, path string) error {
	if err := ExecAll(ctx, db, "CHECKPOINT "+DuckDBName); err != nil {
		return err
	}
	var version string
	var blockSize int64
	err := db.QueryRowContext(ctx, `SELECT tags['storage_version'], block_size FROM duckdb_databases() JOIN pragma_database_size() USING (database_name)
		WHERE database_name = ?`, DuckDBName).Scan(&version, &blockSize)
	if err != nil {
		return err
	}
	version, _, _ = strings.Cut(strings.TrimSuffix(version, "+"), " ") // it is the oldest release that reads the file, as in v1.0.0+
	err = ExecAll(ctx, db,
		fmt.Sprintf("ATTACH %s AS %s (TYPE duckdb, STORAGE_VERSION %s, BLOCK_SIZE %d)", Literal(path), copyName, Literal(version), blockSize),
		"COPY FROM DATABASE "+DuckDBName+" TO "+copyName, "CHECKPOINT "+copyName, "DETACH "+copyName,
		fmt.Sprintf("ATTACH %s AS %s (TYPE duckdb, READ_ONLY)", Literal(path), copyName))
	if err != nil {
		return err
	}
	want, wantErr := db.summarize(ctx, DuckDBName)
	got, gotErr := db.summarize(ctx, copyName)
	if err := errors.Join(wantErr, gotErr, ExecAll(ctx, db, "DETACH "+copyName)); err != nil {
		return err
	}
	if !slices.Equal(want, got) {
		return errors.New("the copy differs from the original")
	}
	return nil
}

// summarize lists what a database has, with a count and a checksum of each table's rows.
func (db *DB) summarize(ctx context.Context, database string) ([]string, error) {
	lines, err := Column[string](ctx, db, `SELECT concat_ws(' ', schema_name, name) FROM (
		SELECT database_name, schema_name, 'schema' AS name FROM duckdb_schemas()
		UNION ALL SELECT database_name, schema_name, view_name FROM duckdb_views()
		UNION ALL SELECT database_name, schema_name, index_name FROM duckdb_indexes()
		UNION ALL SELECT database_name, schema_name, sequence_name FROM duckdb_sequences()
		UNION ALL SELECT database_name, schema_name, concat_ws(' ', table_name, constraint_text) FROM duckdb_constraints()
		UNION ALL SELECT database_name, schema_name, concat_ws(' ', table_name, column_name, data_type) FROM duckdb_columns()
	) WHERE database_name = ? ORDER BY 1`, database)
	if err != nil {
		return nil, err
	}
	tables, err := All(ctx, db, func(name *[2]string) []any { return []any{&name[0], &name[1]} },
		"SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = ? ORDER BY 1, 2", database)
	if err != nil {
		return nil, err
	}
	for _, name := range tables {
		table := DuckDB.Quote(name[0]) + "." + DuckDB.Quote(name[1])
		var rows string
		query := "SELECT concat_ws(' ', count(*), sum(hash(keeptil_row))) FROM " + database + "." + table + " keeptil_row"
		if err := db.QueryRowContext(ctx, query).Scan(&rows); err != nil {
			return nil, err
		}
		lines = append(lines, table+" "+rows)
	}
	return lines, nil
}

// replaceDuckDB renames one locked file over another.
func replaceDuckDB(old, fresh *os.File) error {
	path := old.Name()
	if err := errors.Join(takeAfter(old, fresh), fresh.Sync()); err != nil {
		return err
	}
	// The old file's log would be replayed into the new one.
	log, err := os.Stat(path + ".wal")
	if err == nil && log.Size() > 0 {
		return fmt.Errorf("%s still has a write-ahead log", path)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := os.Rename(fresh.Name(), path); err != nil {
		return err
	}
	if err := folder.Sync(); err != nil {
		return err
	}
	// A program that opened the old file just before the rename gets its lock once we let go. Without a header it fails, and commits nothing there.
	_, err = old.WriteAt(make([]byte, duckDBHeaderBytes), 0)
	return err
}

// takeAfter fails unless the new file can be to every user what the old one was.
func takeAfter(old, fresh *os.File) error {
	info, err := old.Stat()
	if err != nil {
		return err
	}
	stat, _ := info.Sys().(*syscall.Stat_t) // it is, on every system that keeptil is built for
	if stat.Nlink != 1 {
		return fmt.Errorf("%s has another hard link, which would keep the old bytes", old.Name())
	}
	err = blob.CopyAccess(fresh, old.Name())
	if errors.Is(err, blob.ErrOwnerRefused) {
		return fmt.Errorf("%w, so run keeptil as that user", err)
	}
	return err
}
