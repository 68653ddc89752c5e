package state

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
)

// A released migration is never edited: a change is a new file. Each runs on both databases,
// so it keeps to the SQL that they share, and to the types TEXT, BIGINT, BOOLEAN and BLOB.
//
//go:embed migrations/*.sql
var migrations embed.FS

var errForeign = errors.New("this database is not a keeptil state")

func (d *DB) migrate(ctx context.Context, files fs.FS) error {
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return err
	}
	return d.inTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, func(t Tx) error {
		format, err := d.backend.format(ctx, t)
		switch {
		case err != nil:
			return err
		case format < 0:
			return errForeign
		case format > len(names):
			return fmt.Errorf("it has format %d, newer than the %d that this keeptil knows; upgrade keeptil", format, len(names))
		}
		for i, name := range names[format:] {
			script, err := fs.ReadFile(files, name)
			if err == nil {
				err = d.backend.upgrade(ctx, t, string(script), format+i+1)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	})
}
