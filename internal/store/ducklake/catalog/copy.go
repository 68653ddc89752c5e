package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// CopyTo writes one consistent view of the catalog to a new file, and opens that for writing.
// The file is SQLite for a SQLite catalog, and DuckDB for all others.
func (c *Catalog) CopyTo(ctx context.Context, file string) (*Catalog, error) {
	address, schema := sqldb.Address{Dialect: c.Address.Dialect, File: file}, c.Schema
	var err error
	switch c.Address.Dialect {
	case sqldb.SQLite:
		_, err = c.db.ExecContext(ctx, "VACUUM INTO ?", file)
	case sqldb.DuckDB:
		err = sqldb.ExecAll(ctx, c.db, "ATTACH "+sqldb.Literal(file)+" AS backup (TYPE duckdb, READ_ONLY false)",
			"COPY FROM DATABASE "+sqldb.DuckDBName+" TO backup", "DETACH backup")
	case sqldb.Postgres, sqldb.MySQL:
		address.Dialect, schema = sqldb.DuckDB, "main"
		err = c.convert(ctx, address)
	}
	if err != nil {
		return nil, fmt.Errorf("copy the catalog: %w", err)
	}
	return Open(ctx, address, schema, true)
}

func (c *Catalog) convert(ctx context.Context, address sqldb.Address) error {
	to := &Catalog{Address: address, Schema: "main", write: true}
	if err := to.connect(ctx); err != nil {
		return err
	}
	return errors.Join(to.db.InTx(ctx, nil, func(tx *sql.Tx) error {
		return c.Read(ctx, func(from Tx) error {
			tables, err := from.listColumns(ctx)
			for _, name := range slices.Sorted(maps.Keys(tables)) {
				if err == nil {
					err = from.copyTable(ctx, name, Tx{Catalog: to, q: tx})
				}
			}
			return err
		})
	}), to.Close())
}

func (t Tx) copyTable(ctx context.Context, name string, to Tx) error {
	textColumns, err := t.inlinedText(ctx, name)
	if err != nil {
		return err
	}
	// In the catalog's own tables, MySQL has these in place of the types that it lacks.
	standsFor := map[string]string{"TIMESTAMP": "TIMESTAMPTZ", "TINYINT": "BOOLEAN"}
	typeOf := func(column *sql.ColumnType) string {
		duckType := sqldb.DuckDBType(column)
		switch {
		case duckType == "BLOB" && slices.Contains(textColumns, column.Name()):
			return "VARCHAR"
		case t.Address.Dialect == sqldb.MySQL && !strings.HasPrefix(name, inlinedRows):
			return cmp.Or(standsFor[strings.TrimPrefix(duckType, "U")], duckType)
		}
		return duckType
	}
	// Writers find their conflicts by a clash of keys.
	hasKey := slices.Contains([]string{"snapshot", "snapshot_changes", "schema", "data_file", "delete_file"}, name)
	return sqldb.TableCopy{From: t.table(name), To: to.table(name), TypeOf: typeOf, FirstIsKey: hasKey}.Run(ctx, t.q, to.q)
}

// inlinedText names the text columns of an inlined table, which PostgreSQL stores as bytes.
func (t Tx) inlinedText(ctx context.Context, name string) ([]string, error) {
	var table int64
	if _, err := fmt.Sscanf(name, inlinedRows+"%d_", &table); err != nil {
		return nil, nil //nolint:nilerr // it is not an inlined table
	}
	return sqldb.Column[string](ctx, t.q, fmt.Sprintf("SELECT column_name FROM %s WHERE table_id = %d AND column_type IN ('varchar', 'json')", t.table("column"), table))
}

// Rehome points a copy at its own data path, so that nothing done to it can reach the original's files.
// Folders and files that lay elsewhere move under it. It also empties the queue.
func (t Tx) Rehome(ctx context.Context, dataPath string) error {
	for _, table := range []string{"schema", "table", "data_file", "delete_file"} {
		if !t.has(table, "path") {
			continue
		}
		// The old path stays in the new one, since an added file's partition values are read from it.
		statement := fmt.Sprintf(`UPDATE %s SET path = '_external/' || %s_id || '/' || ltrim(replace(replace(path, '://', '/'), '..', '__'), '/'),
			path_is_relative = TRUE WHERE path <> '' AND (NOT path_is_relative OR path LIKE '%%../%%')`, t.table(table), table)
		if err := sqldb.ExecAll(ctx, t.q, statement); err != nil {
			return err
		}
	}
	if err := t.SetOption(ctx, Option{Key: "data_path", Value: dataPath}); err != nil {
		return err
	}
	return sqldb.ExecAll(ctx, t.q, "DELETE FROM "+t.table(queueTable))
}
