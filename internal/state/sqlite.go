package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// The application id tells a state ("ktil") and one that was moved ("ktmv") from any other SQLite file, such as a lake's catalog.
const (
	applicationID = 0x6b74696c
	movedID       = 0x6b746d76
)

// sqlite is the path of a state file. The key, the plans and the locks are files beside it.
type sqlite string

// Exists reports whether there is a SQLite state at path yet.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Open opens the SQLite state at an absolute path, creating and migrating it as needed.
func Open(ctx context.Context, path string) (*DB, error) { return openSQLite(ctx, path, false) }

func openSQLite(ctx context.Context, path string, evenIfMoved bool) (d *DB, err error) {
	defer func() { err = failed(path, err) }()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// SQLite does not wait for a rival when it switches a new file to WAL.
	setup := flock.New(path + ".lock")
	if err := setup.Lock(); err != nil {
		return nil, err
	}
	defer setup.Close()
	// SQLite would make the file readable by all, and item lists may be personal.
	if !Exists(path) {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return nil, err
		}
	}
	// FULL makes an intent survive a power cut; secure_delete makes an expired item list really go.
	db, err := sqldb.OpenSQLite(ctx, path, true, "synchronous(FULL)", "secure_delete(ON)")
	if err != nil {
		return nil, err
	}
	d = &DB{db: db, backend: sqlite(path), name: path, dir: filepath.Dir(path)}
	err = d.migrate(ctx, migrations)
	if _, moved := errors.AsType[MovedError](err); err == nil || moved && evenIfMoved {
		_, err = db.ExecContext(ctx, "PRAGMA journal_mode = WAL")
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return d, nil
}

// begin stops a process that had the file open before it was moved. The driver has taken the write lock.
func (sqlite) begin(ctx context.Context, t Tx, _ bool) error {
	var application int
	if err := t.q.QueryRowContext(ctx, `PRAGMA application_id`).Scan(&application); err != nil || application != movedID {
		return err
	}
	var moved MovedError
	if err := t.q.QueryRowContext(ctx, `SELECT destination FROM moved`).Scan(&moved.To); err != nil {
		return err
	}
	return moved
}

func (sqlite) markMoved(ctx context.Context, t Tx, to string) error {
	if err := t.exec(ctx, fmt.Sprintf(`PRAGMA application_id = %d; CREATE TABLE IF NOT EXISTS moved (destination TEXT NOT NULL); DELETE FROM moved`, movedID)); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO moved VALUES ($1)`, to)
}

func (sqlite) now() string { return `CAST(unixepoch('subsec') * 1000000 AS INTEGER)` }

func (s sqlite) format(ctx context.Context, t Tx) (format int, err error) {
	if err := s.begin(ctx, t, true); err != nil {
		return 0, err
	}
	var application, tables int
	err = t.q.QueryRowContext(ctx, `SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)
		FROM pragma_user_version, pragma_application_id`).Scan(&format, &application, &tables)
	if err == nil && application != applicationID && tables > 0 {
		err = errForeign
	}
	return format, err
}

func (sqlite) upgrade(ctx context.Context, t Tx, script string, format int) error {
	if err := t.exec(ctx, script); err != nil {
		return err
	}
	return t.exec(ctx, fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", applicationID, format))
}

// lockFile is a file that a holder keeps locked. The kernel drops the lock when the process dies.
type lockFile struct{ lock *flock.Flock }

func (s sqlite) lockPath(holder string) string { return string(s) + "." + holder + ".lock" }

func (s sqlite) takeLivenessLock(_ context.Context, holder string) (livenessLock, error) {
	file := lockFile{flock.New(s.lockPath(holder))}
	return file, file.lock.Lock()
}

func (lockFile) keep(context.Context) error { return nil }

func (f lockFile) end(leasesGone bool) error {
	if leasesGone { // else the unlocked file is what tells the next run that we are gone
		_ = os.Remove(f.lock.Path()) // a rival may have reaped it
	}
	return f.lock.Close()
}

func (s sqlite) dead(_ context.Context, _ Tx, holder string) (bool, error) {
	lock := flock.New(s.lockPath(holder), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryLock()
	return err == nil && free && os.Remove(lock.Path()) == nil, nil
}
