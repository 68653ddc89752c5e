package sqlrows

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

var errBusy = errors.New("another session is vacuuming, indexing or locking it")

// vacuum is for PostgreSQL.
func (t Table) vacuum(ctx context.Context) error {
	// For a user who may not vacuum the table, PostgreSQL skips it and reports success.
	var allowed bool
	err := t.QueryRowContext(ctx, `SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE')
		OR CASE WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(c.oid, 'MAINTAIN') ELSE false END
		FROM pg_class c, pg_database WHERE c.oid = $1::text::regclass AND datname = current_database()`, t.quotedName()).Scan(&allowed)
	if err != nil {
		return err
	}
	if !allowed {
		return fmt.Errorf("only the owner of %s can vacuum it", t.Name)
	}
	// VACUUM cannot run in a transaction, where our lock timeout is set, and SKIP_LOCKED skips in silence. So wait for its lock first.
	err = t.Write(ctx, "LOCK TABLE "+t.quotedName()+" IN SHARE UPDATE EXCLUSIVE MODE")
	if retention.IsTransient(err) {
		return fmt.Errorf("%s was not vacuumed, because %w", t.Name, errBusy)
	}
	if err != nil {
		return err
	}
	_, err = t.ExecContext(ctx, "VACUUM (ANALYZE, SKIP_LOCKED) "+t.quotedName())
	return err
}

// optimize is for MySQL, which puts a failure in the result's rows. ANALYZE refreshes the size that it reports.
func (t Table) optimize(ctx context.Context) error {
	for _, command := range []string{"OPTIMIZE TABLE ", "ANALYZE TABLE "} {
		err := t.Each(ctx, func(rows *sql.Rows) error {
			var table, operation, level, text string
			err := rows.Scan(&table, &operation, &level, &text)
			if err == nil && strings.EqualFold(level, "error") {
				return fmt.Errorf("%s%s: %s", command, t.Name, text)
			}
			return err
		}, command+t.quotedName())
		if err != nil {
			return err
		}
	}
	return nil
}

// VacuumFile rewrites the table's SQLite file, and returns what the file then takes. Its other writers wait meanwhile.
func (t Table) VacuumFile(ctx context.Context) (Space, error) {
	if _, err := t.ExecContext(ctx, "VACUUM"); err != nil {
		return Space{}, err
	}
	return t.Space(ctx)
}
