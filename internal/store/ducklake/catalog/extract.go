package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/sqldb/duckcli"
)

// Extract is a private copy of what a catalog says of one table. DuckDB compacts the table in the copy, where it
// meets no other writer, and CarryOver then makes the same changes in the catalog itself.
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
	name string
	duckcli.Rows
}

// Extract writes the copy of one view of the catalog to dir.
func (c *Catalog) Extract(ctx context.Context, table int64, dir string) (*Extract, error) {
	e := &Extract{table: table, dir: dir}
	return e, c.Read(ctx, func(t Tx) (err error) {
		if t.Address.Dialect == sqldb.Postgres { // a server can be set to round floats
			if err := sqldb.ExecAll(ctx, t.q, "SET LOCAL extra_float_digits = 3"); err != nil {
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
	// One that this user may not read must fail the copy: without a table of inlined deletes, their rows would come back.
	all, err := t.Address.Dialect.AllTables(ctx, t.q, t.Schema, tablePrefix)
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

func isInlinedRows(name string) bool {
	return strings.HasPrefix(name, inlinedRows) && name != "inlined_data_tables"
}

func (e *Extract) add(ctx context.Context, t Tx, name string) error {
	stored, err := sqldb.ColumnTypes(ctx, t.q, t.table(name))
	if err != nil {
		return err
	}
	table := extractedTable{name: name}
	if isInlinedRows(name) {
		table.Columns, err = t.inlinedColumns(ctx, e.table, name, stored)
		if err != nil {
			return err
		}
	} else {
		for _, column := range stored {
			table.Columns = append(table.Columns, t.catalogColumn(column))
		}
	}
	err = table.Dump(ctx, t.q, t.table(name), e.condition(table), filepath.Join(e.dir, fmt.Sprint("rows-", len(e.tables), ".csv")))
	e.tables = append(e.tables, table)
	return err
}

var booleanColumns = []string{"path_is_relative", "contains_null", "contains_nan", "nulls_allowed", "is_partition"}

// catalogColumn goes by the name where it must, since SQLite and MySQL keep several of these types as text or numbers.
func (t Tx) catalogColumn(stored *sql.ColumnType) duckcli.Column {
	column := duckcli.Column{Name: stored.Name(), Source: t.quote(stored.Name()), Type: "VARCHAR"}
	switch {
	case slices.Contains(booleanColumns, column.Name):
		column.Type = "BOOLEAN"
	case column.Name == "snapshot_time" || column.Name == "schedule_start":
		column.Type = "TIMESTAMPTZ"
	case strings.HasSuffix(column.Name, "_uuid"):
		column.Type = "UUID"
	case strings.Contains(strings.ToUpper(stored.DatabaseTypeName()), "INT"):
		column.Type = "BIGINT"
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
	return slices.IndexFunc(table.Columns, func(c duckcli.Column) bool { return c.Name == column })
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
	statements := []string{fmt.Sprintf("ATTACH %s AS %s (TYPE duckdb)", sqldb.Literal(e.File()), CopyName)}
	for _, table := range e.tables {
		statements = append(statements, table.Load(table.before())...)
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s AS FROM %s", table.after(), table.before()))
	}
	return append(statements, "DETACH "+CopyName)
}
