package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// Right is a privilege on a table, by its name in GRANT.
type Right string

// The rights.
const (
	Select Right = "SELECT"
	Insert Right = "INSERT"
	Update Right = "UPDATE"
	Delete Right = "DELETE"
)

// Lack is what a user may not do to a table.
type Lack struct {
	Rights []Right
	// ReadOnly is set where no grant would let the user write. It names the cause, such as "the server".
	ReadOnly string
}

// List gives the rights as GRANT takes them.
func (l Lack) List() string {
	var names []string
	for _, right := range l.Rights {
		names = append(names, string(right))
	}
	return strings.Join(names, ", ")
}

// Warn tells a plan's reader of the lack, if there is one. tables names those that have it.
func (l Lack) Warn(run retention.Run, tables string) {
	switch {
	case l.ReadOnly != "":
		run.Warnf("rights", "`apply` will fail, since %s is read-only for this user. Run it where the database can be written.", l.ReadOnly)
	case len(l.Rights) > 0:
		run.Warnf("rights", "`apply` will fail, since this user lacks %s on %s. Grant that, or run `apply` as a user who has it.", l.List(), tables)
	}
}

// Lacks tells which of the wanted rights the user does not have on a table, and changes nothing. The names are not quoted, and schema may be empty.
// Where the server cannot tell, nothing is lacking: for a table that does not exist, or a right on only some columns.
func (db *DB) Lacks(ctx context.Context, schema, table string, wanted ...Right) (lack Lack, err error) {
	for _, right := range wanted {
		var denied bool
		var readOnly string
		switch db.Dialect {
		case Postgres:
			denied, readOnly, err = db.postgresDenies(ctx, schema, table, right)
		case MySQL:
			denied, readOnly, err = db.mysqlDenies(ctx, schema, table, right)
		case SQLite, DuckDB:
			readOnly, err = db.readOnlyFile(ctx)
		}
		if err != nil {
			return Lack{}, fmt.Errorf("check the right to %s on %s: %w", right, table, err)
		}
		if readOnly != "" && right != Select {
			denied = true
			lack.ReadOnly = readOnly
		}
		if denied {
			lack.Rights = append(lack.Rights, right)
		}
	}
	return lack, nil
}

const theServer = "the server"

func (db *DB) postgresDenies(ctx context.Context, schema, table string, right Right) (denied bool, readOnly string, err error) {
	granted := "has_any_column_privilege"
	if right == Delete {
		granted = "has_table_privilege"
	}
	var isReadOnly bool
	err = db.QueryRowContext(ctx, `SELECT NOT (has_schema_privilege(n.oid, 'USAGE') AND `+granted+`(c.oid, $3::text)), current_setting('transaction_read_only')::bool
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relname = $2::text AND (nspname = $1::text OR $1::text = '' AND pg_table_is_visible(c.oid))`, schema, table, string(right)).Scan(&denied, &isReadOnly)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return false, "", nil
	case isReadOnly:
		return denied, theServer, err
	}
	return denied, "", err
}

// mysqlProbes are explained, and never run. The server checks them as it would the real statements, with the session's roles,
// which information_schema leaves out. It checks the right to the table before it finds that the column is made up.
var mysqlProbes = map[Right]string{
	Select: "EXPLAIN SELECT 1 FROM %s WHERE 0",
	Insert: "EXPLAIN INSERT INTO %s (keeptil_no_column) VALUES (NULL)",
	Update: "EXPLAIN UPDATE %s SET keeptil_no_column = NULL WHERE 0",
	Delete: "EXPLAIN DELETE FROM %s WHERE 0",
}

// MySQL's numbers for the errors of a probe.
const (
	mysqlDatabaseDenied      = 1044
	mysqlOptionPrevents      = 1290
	mysqlReadOnlyTransaction = 1792
	mysqlReadOnlyMode        = 1836
)

func (db *DB) mysqlDenies(ctx context.Context, schema, table string, right Right) (denied bool, readOnly string, err error) {
	name := MySQL.Quote(table)
	if schema != "" {
		name = MySQL.Qualify(schema, table)
	}
	err = Each(ctx, db, func(*sql.Rows) error { return nil }, fmt.Sprintf(mysqlProbes[right], name))
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return false, "", err
	}
	switch refusal.Number {
	case mysqlTableDenied, mysqlDatabaseDenied:
		return true, "", nil
	case mysqlOptionPrevents, mysqlReadOnlyTransaction, mysqlReadOnlyMode:
		return false, theServer, nil
	}
	return false, "", nil
}

// readOnlyFile names the database's file, or the folder in which its log goes, if this user may not write there.
func (db *DB) readOnlyFile(ctx context.Context) (string, error) {
	query := "SELECT file FROM pragma_database_list WHERE name = 'main'"
	if db.Dialect == DuckDB {
		query = "SELECT path FROM duckdb_databases() WHERE database_name = " + Literal(DuckDBName)
	}
	var path string
	if err := db.QueryRowContext(ctx, query).Scan(&path); err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", err
	case blob.Unwritable(path) || info.Mode()&0o222 == 0: // root could write it, and is not meant to
		return "the file " + path, nil
	case blob.Unwritable(filepath.Dir(path)):
		return "the folder " + filepath.Dir(path), nil
	}
	return "", nil
}
