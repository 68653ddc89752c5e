package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/duckfile"
)

// CopyTo writes one consistent view of the catalog to a new file, and opens that for writing.
// The file is SQLite for a SQLite catalog, and DuckDB for all others.
func (c *Catalog) CopyTo(ctx context.Context, file string) (*Catalog, error) {
	address, schema := Address{Dialect: c.Address.Dialect, File: file}, c.Schema
	var err error
	switch c.Address.Dialect {
	case sqldb.SQLite:
		_, err = c.db.ExecContext(ctx, "VACUUM INTO ?", file)
	case sqldb.DuckDB:
		err = Tx{c, c.db}.execAll(ctx, "ATTACH "+duckfile.Literal(file)+" AS backup (TYPE duckdb, READ_ONLY false)",
			"COPY FROM DATABASE "+duckfile.Database+" TO backup", "DETACH backup")
	case sqldb.Postgres, sqldb.MySQL:
		address.Dialect, schema = sqldb.DuckDB, "main"
		err = c.convert(ctx, address)
	}
	if err != nil {
		return nil, fmt.Errorf("copy the catalog: %w", err)
	}
	return Open(ctx, address, schema, true)
}

func (c *Catalog) convert(ctx context.Context, address Address) error {
	to := &Catalog{Address: address, Schema: "main", write: true}
	if err := to.connect(ctx); err != nil {
		return err
	}
	return errors.Join(to.db.InTx(ctx, nil, func(tx *sql.Tx) error {
		return c.Read(ctx, func(from Tx) error {
			tables, err := from.listColumns(ctx)
			for _, name := range slices.Sorted(maps.Keys(tables)) {
				if err == nil {
					err = from.copyTable(ctx, name, Tx{to, tx})
				}
			}
			return err
		})
	}), to.Close())
}

// duckTypes has the servers' types that DuckDB calls something else.
var duckTypes = map[string]string{
	"BYTEA": "BLOB", "LONGBLOB": "BLOB", "MEDIUMBLOB": "BLOB", "VARBINARY": "BLOB", "TEXT": "VARCHAR", "LONGTEXT": "VARCHAR",
	"MEDIUMTEXT": "VARCHAR", "JSON": "VARCHAR", "JSONB": "VARCHAR", "DATETIME": "TIMESTAMP",
}

func (t Tx) copyTable(ctx context.Context, name string, to Tx) error {
	textColumns, err := t.inlinedText(ctx, name)
	if err != nil {
		return err
	}
	rows, err := t.q.QueryContext(ctx, "SELECT * FROM "+t.table(name))
	if err != nil {
		return err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	var columns, definitions, sorts []string
	for _, column := range types {
		sort := t.duckType(column, strings.HasPrefix(name, inlinedRows), textColumns)
		columns, sorts = append(columns, column.Name()), append(sorts, sort)
		definitions = append(definitions, to.quote(column.Name())+" "+sort)
	}
	// Writers find their conflicts by a clash of keys.
	if slices.Contains([]string{"snapshot", "snapshot_changes", "schema", "data_file", "delete_file"}, name) {
		definitions[0] += " PRIMARY KEY"
	}
	err = to.execAll(ctx, "CREATE TABLE "+to.table(name)+" ("+strings.Join(definitions, ", ")+")")
	var pending [][]any
	for err == nil && rows.Next() {
		row, into := make([]any, len(columns)), make([]any, len(columns))
		for i := range row {
			into[i] = &row[i]
		}
		err = rows.Scan(into...)
		for i, value := range row {
			if text, raw := value.([]byte); raw && sorts[i] != "BLOB" {
				row[i] = string(text)
			}
		}
		pending = append(pending, row)
		if err == nil && len(pending) == argsAtOnce {
			err, pending = to.insert(ctx, name, columns, pending), nil
		}
	}
	return errors.Join(err, rows.Err(), to.insert(ctx, name, columns, pending))
}

func (t Tx) duckType(column *sql.ColumnType, inlined bool, textColumns []string) string {
	sort := strings.TrimPrefix(column.DatabaseTypeName(), "UNSIGNED ")
	if other, differs := duckTypes[sort]; differs {
		sort = other
	}
	precision, scale, _ := column.DecimalSize()
	switch {
	case sort == "BLOB" && slices.Contains(textColumns, column.Name()):
		return "VARCHAR"
	case sort == "NUMERIC" || sort == "DECIMAL":
		return fmt.Sprintf("DECIMAL(%d, %d)", precision, scale)
	case t.Address.Dialect == sqldb.MySQL && sort == "TIMESTAMP" && !inlined:
		return "TIMESTAMPTZ"
	case t.Address.Dialect == sqldb.MySQL && sort == "TINYINT" && !inlined:
		return "BOOLEAN"
	case sort != "BLOB" && strings.HasPrefix(column.DatabaseTypeName(), "UNSIGNED "):
		return "U" + strings.Replace(sort, "MEDIUMINT", "INT", 1)
	}
	return sort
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
		if err := t.execAll(ctx, statement); err != nil {
			return err
		}
	}
	if err := t.SetOption(ctx, Option{Key: "data_path", Value: dataPath}); err != nil {
		return err
	}
	return t.execAll(ctx, "DELETE FROM "+t.table(queueTable))
}
