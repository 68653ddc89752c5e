package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Qualify gives a table's name in statements. SQLite has no schemas, and a MySQL schema is a database of its own.
func (d Dialect) Qualify(schema, table string) string {
	switch d {
	case SQLite:
		return d.Quote(table)
	case DuckDB:
		return DuckDBName + "." + d.Quote(schema) + "." + d.Quote(table)
	default:
		return d.Quote(schema) + "." + d.Quote(table)
	}
}

// CurrentSchema is the one in which a table's bare name is looked up. It is empty where there is none.
func (db *DB) CurrentSchema(ctx context.Context) (schema string, err error) {
	switch db.Dialect {
	case MySQL:
		err = db.QueryRowContext(ctx, "SELECT DATABASE()").Scan(&schema)
	case Postgres, DuckDB:
		err = db.QueryRowContext(ctx, "SELECT coalesce(current_schema(), '')").Scan(&schema)
	case SQLite:
	}
	return schema, err
}

// SchemasWith lists, in order, the schemas in which this user can see a table of that name. In SQLite that is the empty schema.
func (db *DB) SchemasWith(ctx context.Context, table string) ([]string, error) {
	args := Args{Dialect: db.Dialect}
	name := args.Add(table)
	query := "SELECT table_schema FROM information_schema.tables WHERE table_name = " + name + " ORDER BY 1"
	if db.Dialect == SQLite {
		query = "SELECT '' FROM sqlite_master WHERE name = " + name
	}
	return Column[string](ctx, db, query, args.Values...)
}

// AllSchemasWith is SchemasWith for this database alone, and with the schemas that this user may not read. MySQL and SQLite have none.
func (db *DB) AllSchemasWith(ctx context.Context, table string) ([]string, error) {
	switch db.Dialect {
	case Postgres:
		return Column[string](ctx, db, "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = $1 AND relkind = 'r' ORDER BY 1", table)
	case DuckDB:
		return Column[string](ctx, db, "SELECT table_schema FROM information_schema.tables WHERE table_name = ? AND table_catalog = ? ORDER BY 1", table, DuckDBName)
	default:
		return nil, nil
	}
}

// ColumnsOfTables has the columns, in order, of each table that this user can see and whose name starts with a prefix. It is by the rest of the name.
func (d Dialect) ColumnsOfTables(ctx context.Context, q Querier, schema, prefix string) (map[string][]string, error) {
	args := Args{Dialect: d}
	query := "SELECT m.name, p.name FROM sqlite_master m, pragma_table_info(m.name) p WHERE m.type = 'table' ORDER BY p.cid"
	if d != SQLite {
		query = fmt.Sprintf("SELECT table_name, column_name FROM information_schema.columns WHERE table_name LIKE %s AND table_schema = %s", args.Add(prefix+"%"), args.Add(schema))
		if d == DuckDB {
			query += " AND table_catalog = " + args.Add(DuckDBName)
		}
		query += " ORDER BY ordinal_position"
	}
	columns := map[string][]string{}
	return columns, Each(ctx, q, func(rows *sql.Rows) error {
		var table, column string
		err := rows.Scan(&table, &column)
		if name, wanted := strings.CutPrefix(table, prefix); wanted { // to LIKE, a _ in the prefix is any character
			columns[name] = append(columns[name], column)
		}
		return err
	}, query, args.Values...)
}

// AllTables lists the keys of ColumnsOfTables, and on PostgreSQL also the tables that this user may not read.
func (d Dialect) AllTables(ctx context.Context, q Querier, schema, prefix string) ([]string, error) {
	if d == Postgres {
		return Column[string](ctx, q, `SELECT substr(relname, $1) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE nspname = $2 AND starts_with(relname, $3) AND relkind IN ('r', 'p', 'v', 'f')`, len(prefix)+1, schema, prefix)
	}
	columns, err := d.ColumnsOfTables(ctx, q, schema, prefix)
	return slices.Collect(maps.Keys(columns)), err
}

// ColumnTypes asks the table itself, so one that this user may not read is an error. Its name must be quoted already.
func ColumnTypes(ctx context.Context, q Querier, table string) ([]*sql.ColumnType, error) {
	rows, err := q.QueryContext(ctx, "SELECT * FROM "+table+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	rows.Next() // PostgreSQL reports a missing grant only now
	return columns, errors.Join(err, rows.Err())
}
