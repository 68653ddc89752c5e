package sqlrows

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// FileOptions say how to open a SQLite file.
type FileOptions struct {
	Write       bool
	LockTimeout time.Duration
	// Owner is the application that the file belongs to, for error messages.
	Owner string
}

func (o FileOptions) advice() string {
	return "run keeptil as " + o.Owner + "'s user, with write access"
}

// OpenFile opens a SQLite file that an application may be using. A reader leaves no trace, and a writer overwrites what it deletes.
//
// A reader has to choose its mode with care. A read-only connection leaves behind the -wal and -shm files that it makes, and
// if they are another user's they lock the application out. A connection that can write folds a -wal into the file as it closes.
func OpenFile(ctx context.Context, path string, options FileOptions) (*DB, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	d := &DB{columns: map[string][]string{}}
	timeout := fmt.Sprintf("busy_timeout(%d)", options.LockTimeout.Milliseconds())
	writable := mayWrite(path, info)
	switch {
	case options.Write && !writable:
		return nil, fmt.Errorf("%s or its folder is read-only; %s", path, options.advice())
	case options.Write:
		d.DB, err = sqldb.OpenSQLite(ctx, path, true, "secure_delete(1)", timeout)
	case hasWAL(path):
		d.DB, err = sqldb.OpenSQLite(ctx, path, false, "query_only(1)", timeout)
	case writable:
		d.DB, err = sqldb.OpenSQLite(ctx, path, true, "query_only(1)", timeout)
	default:
		d.DB, err = openUnlocked(ctx, path)
		d.checkUnchanged = func() error {
			if now, err := os.Stat(path); err == nil && stampOf(now) != stampOf(info) {
				return fmt.Errorf("%s changed while it was read, and a read-only file cannot be locked; %s", path, options.advice())
			}
			return nil
		}
	}
	if err != nil {
		return nil, contended(err)
	}
	d.SetMaxOpenConns(1)
	return d, nil
}

// mayWrite makes root, too, respect a file that was made read-only.
func mayWrite(path string, info fs.FileInfo) bool {
	return info.Mode()&0o222 != 0 && !blob.Unwritable(path) && !blob.Unwritable(filepath.Dir(path))
}

// openUnlocked reads a file without SQLite's locks, which would need new files beside it. That is sound only while nobody writes.
func openUnlocked(ctx context.Context, path string) (*sqldb.DB, error) {
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&immutable=1"}).String())
	if err != nil {
		return nil, err
	}
	return sqldb.Connect(ctx, db, sqldb.SQLite, path)
}

func hasWAL(path string) bool {
	_, err := os.Stat(path + "-wal")
	return !errors.Is(err, fs.ErrNotExist)
}

// FileStamp changes whenever a SQLite file does. It is empty where that cannot be told without opening the file.
func FileStamp(path string) string {
	if hasWAL(path) {
		return ""
	}
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return stampOf(info)
}

func stampOf(info fs.FileInfo) string { return fmt.Sprint(info.Size(), "@", info.ModTime().UnixNano()) }

// EmptyLog moves SQLite's write-ahead log into the file and empties it, since until then both can have deleted rows. It does nothing on a server.
func (d *DB) EmptyLog(ctx context.Context) error {
	if d.Dialect != sqldb.SQLite {
		return nil
	}
	var blocked bool
	var frames, moved int
	err := d.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&blocked, &frames, &moved)
	if err == nil && blocked {
		return errors.New("an open transaction still reads the write-ahead log")
	}
	return err
}
