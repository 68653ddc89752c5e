package state

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// A released migration is never edited: a change is a new file.
//
//go:embed migrations/*.sql
var migrations embed.FS

// applicationID is "ktil". It tells a state from any other SQLite file, such as a lake's catalog.
const applicationID = 0x6b74696c

func migrate(ctx context.Context, db *sqldb.DB, files fs.FS) error {
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return err
	}
	return db.InTx(ctx, nil, func(tx *sql.Tx) error {
		var version, application, tables int
		err := tx.QueryRowContext(ctx, `SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)
			FROM pragma_user_version, pragma_application_id`).Scan(&version, &application, &tables)
		switch {
		case err != nil:
			return err
		case application != applicationID && tables > 0 || version < 0:
			return errors.New("this database is not a keeptil state")
		case version > len(names):
			return fmt.Errorf("it has format %d, newer than the %d that this keeptil knows; upgrade keeptil", version, len(names))
		case version == len(names):
			return nil
		}
		for _, name := range names[version:] {
			script, err := fs.ReadFile(files, name)
			if err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, string(script)); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		_, err = tx.ExecContext(ctx, fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", applicationID, len(names)))
		return err
	})
}
