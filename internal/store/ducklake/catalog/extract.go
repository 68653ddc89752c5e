package catalog

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/duckfile"
)

// Extract is a private copy of what a catalog says of one table. DuckDB compacts the table in the copy, where it
// meets no other writer, and CarryOver then makes the same changes in the catalog itself.
//
// The rows travel in text files, so that this needs no cgo, and DuckDB needs neither a driver nor a password for the catalog.
type Extract struct {
	table int64
	base  Head
	// nextRowID is the table's, at the base.
	nextRowID int64
	dir       string
	tables    []extractedTable
}

// extractedTable is one of the catalog's tables in an extract.
type extractedTable struct {
	// name is without the prefix.
	name    string
	columns []extractedColumn
	rows    int64
	// longest is the length of the longest line in its file.
	longest int
}

type extractedColumn struct {
	name string
	// source is the expression that reads it in the catalog's database.
	source string
	// duckType is its type in the copy.
	duckType string
	// binary is set for a value that is bytes, and not the text of a value.
	binary bool
}

// Extract writes the copy of one view of the catalog to dir.
func (c *Catalog) Extract(ctx context.Context, table int64, dir string) (*Extract, error) {
	e := &Extract{table: table, dir: dir}
	return e, c.Read(ctx, func(t Tx) (err error) {
		if t.Address.Dialect == sqldb.Postgres { // a server can be set to round floats
			if err := t.execAll(ctx, "SET LOCAL extra_float_digits = 3"); err != nil {
				return err
			}
		}
		e.base, err = t.Head(ctx)
		if err != nil {
			return err
		}
		query := fmt.Sprintf("SELECT coalesce(max(next_row_id), 0) FROM %s WHERE table_id = %d", t.table("table_stats"), table)
		if err := t.q.QueryRowContext(ctx, query).Scan(&e.nextRowID); err != nil {
			return err
		}
		names, err := t.tablesToExtract(ctx, table)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := e.add(ctx, t, name); err != nil {
				return fmt.Errorf("copy %s%s: %w", tablePrefix, name, err)
			}
		}
		return nil
	})
}

// tablesToExtract leaves out the inlined rows and deletes of other tables.
func (t Tx) tablesToExtract(ctx context.Context, table int64) ([]string, error) {
	all, err := t.allTables(ctx)
	if err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(all, func(name string) bool {
		return isInlinedRows(name) || strings.HasPrefix(name, inlinedDeletes) && name != deletesOf(table)
	})
	if !t.has("inlined_data_tables") {
		return names, nil
	}
	inlined, err := sqldb.Column[string](ctx, t.q, fmt.Sprintf("SELECT DISTINCT table_name FROM %s WHERE table_id = %d", t.table("inlined_data_tables"), table))
	for _, name := range inlined {
		names = append(names, strings.TrimPrefix(name, tablePrefix))
	}
	return names, err
}

// allTables also names those that this user may not read. A copy without a table of inlined deletes would bring their rows back.
func (t Tx) allTables(ctx context.Context) (names []string, err error) {
	if t.Address.Dialect == sqldb.Postgres {
		return sqldb.Column[string](ctx, t.q, `SELECT substr(relname, $1) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE nspname = $2 AND starts_with(relname, $3) AND relkind IN ('r', 'p', 'v', 'f')`, len(tablePrefix)+1, t.Schema, tablePrefix)
	}
	columns, err := t.listColumns(ctx)
	for name := range columns {
		names = append(names, name)
	}
	return names, err
}

func isInlinedRows(name string) bool {
	return strings.HasPrefix(name, inlinedRows) && name != "inlined_data_tables"
}

func (e *Extract) add(ctx context.Context, t Tx, name string) error {
	stored, err := t.storedColumns(ctx, name)
	if err != nil {
		return err
	}
	table := extractedTable{name: name}
	if isInlinedRows(name) {
		table.columns, err = t.inlinedColumns(ctx, e.table, name, stored)
		if err != nil {
			return err
		}
	} else {
		for _, column := range stored {
			table.columns = append(table.columns, t.catalogColumn(column))
		}
	}
	file, err := os.Create(e.rowsFile(len(e.tables)))
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	err = table.write(ctx, t, e.condition(table), out)
	e.tables = append(e.tables, table)
	return errors.Join(err, out.Flush(), file.Close())
}

func (t Tx) storedColumns(ctx context.Context, name string) ([]*sql.ColumnType, error) {
	rows, err := t.q.QueryContext(ctx, "SELECT * FROM "+t.table(name)+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	return columns, errors.Join(err, rows.Err())
}

var booleanColumns = []string{"path_is_relative", "contains_null", "contains_nan", "nulls_allowed", "is_partition"}

// catalogColumn goes by the name where it must, since SQLite and MySQL keep several of these types as text or numbers.
func (t Tx) catalogColumn(stored *sql.ColumnType) extractedColumn {
	column := extractedColumn{name: stored.Name(), source: t.quote(stored.Name()), duckType: "VARCHAR"}
	switch {
	case slices.Contains(booleanColumns, column.name):
		column.duckType = "BOOLEAN"
	case column.name == "snapshot_time" || column.name == "schedule_start":
		column.duckType = "TIMESTAMPTZ"
	case strings.HasSuffix(column.name, "_uuid"):
		column.duckType = "UUID"
	case strings.Contains(strings.ToUpper(stored.DatabaseTypeName()), "INT"):
		column.duckType = "BIGINT"
	}
	return column
}

// condition selects the rows that the copy needs.
func (e *Extract) condition(table extractedTable) string {
	switch {
	case table.name == "snapshot":
		return fmt.Sprintf("snapshot_id = %d", e.base.ID)
	case table.name == "snapshot_changes" || table.name == queueTable:
		return "1 = 0"
	case !isInlinedRows(table.name) && table.index("table_id") >= 0:
		return fmt.Sprintf("table_id = %d OR table_id IS NULL", e.table)
	}
	return "1 = 1"
}

func (table extractedTable) index(column string) int {
	return slices.IndexFunc(table.columns, func(c extractedColumn) bool { return c.name == column })
}

// write gives each row a line. A value is x and its bytes in hex, which no text can break, or nothing for NULL.
func (table *extractedTable) write(ctx context.Context, t Tx, where string, out *bufio.Writer) error {
	sources := make([]string, len(table.columns))
	values := make([]sql.NullString, len(table.columns))
	into := make([]any, len(table.columns))
	for i, column := range table.columns {
		sources[i], into[i] = column.source, &values[i]
	}
	var line []byte
	return sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		line = line[:0]
		for _, value := range values {
			if value.Valid {
				line = hex.AppendEncode(append(line, 'x'), []byte(value.String))
			}
			line = append(line, ',')
		}
		line[len(line)-1] = '\n'
		table.rows++
		table.longest = max(table.longest, len(line))
		_, err := out.Write(line)
		return err
	}, fmt.Sprintf("SELECT %s FROM %s WHERE %s", strings.Join(sources, ", "), t.table(table.name), where))
}

func (e *Extract) rowsFile(index int) string {
	return filepath.Join(e.dir, fmt.Sprint("rows-", index, ".csv"))
}

// File is the DuckDB file that Load makes.
func (e *Extract) File() string { return filepath.Join(e.dir, "copy.duckdb") }

// CopyName is the name by which Compare's statements refer to File.
const CopyName = "keeptil_copy"

// before and after are DuckDB's names for a table as it was extracted, and in the copy.
func (table extractedTable) before() string {
	return "temp." + sqldb.DuckDB.Quote("before_"+table.name)
}

func (table extractedTable) after() string {
	return CopyName + ".main." + sqldb.DuckDB.Quote(tablePrefix+table.name)
}

// Load gives the statements with which DuckDB makes File. It leaves the file detached.
func (e *Extract) Load() []string {
	statements := []string{fmt.Sprintf("ATTACH %s AS %s (TYPE duckdb)", duckfile.Literal(e.File()), CopyName)}
	for i, table := range e.tables {
		var definitions, fields, values []string
		for j, column := range table.columns {
			value := fmt.Sprintf("unhex(substr(c%d, 2))", j)
			if !column.binary {
				value = fmt.Sprintf("CAST(decode(%s) AS %s)", value, column.duckType)
			}
			definitions = append(definitions, sqldb.DuckDB.Quote(column.name)+" "+column.duckType)
			fields = append(fields, fmt.Sprintf("'c%d': 'VARCHAR'", j))
			values = append(values, value)
		}
		statements = append(statements, fmt.Sprintf("CREATE TEMPORARY TABLE %s (%s)", table.before(), strings.Join(definitions, ", ")))
		if table.rows > 0 {
			statements = append(statements, fmt.Sprintf(
				"INSERT INTO %s SELECT %s FROM read_csv(%s, auto_detect = false, header = false, delim = ',', max_line_size = %d, columns = {%s})",
				table.before(), strings.Join(values, ", "), duckfile.Literal(e.rowsFile(i)), table.longest+1<<16, strings.Join(fields, ", ")))
		}
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s AS FROM %s", table.after(), table.before()))
	}
	return append(statements, "DETACH "+CopyName)
}
