package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/duckfile"
)

const tablePrefix = "ducklake_"

const queueTable = "files_scheduled_for_deletion"

// coreTables are in every format. Without one, we could not tell what is in use.
var coreTables = []string{"metadata", "snapshot", "snapshot_changes", "schema", "table", "data_file", "delete_file", queueTable}

func (c *Catalog) probe(ctx context.Context) error {
	if c.Address.Dialect == sqldb.SQLite && c.Schema != "" {
		return errors.New("a SQLite catalog has no schemas, so leave the metadata schema out")
	}
	if c.Address.Dialect != sqldb.SQLite {
		if err := c.findSchema(ctx); err != nil {
			return err
		}
	}
	if err := c.readColumns(ctx); err != nil {
		return err
	}
	for _, name := range coreTables {
		if !c.has(name) {
			return fmt.Errorf("it is not a whole DuckLake catalog: there is no table %s%s that this user can read", tablePrefix, name)
		}
	}
	options, err := Get(ctx, c, Tx.Options)
	c.Format, _ = options.Global("version")
	return err
}

// findSchema takes the schema that was asked for, else the database's default one, else the only one with a lake.
func (c *Catalog) findSchema(ctx context.Context) error {
	lakes, err := sqldb.Column[string](ctx, c.db, "SELECT table_schema FROM information_schema.tables WHERE table_name = 'ducklake_metadata' ORDER BY 1")
	if err != nil {
		return err
	}
	// A MySQL schema is the database, which the URL has named.
	chosen := c.Schema != "" || c.Address.Dialect == sqldb.MySQL || strings.Contains(c.Address.URL.String(), "search_path")
	if c.Schema == "" {
		query := "SELECT coalesce(current_schema(), '')"
		if c.Address.Dialect == sqldb.MySQL {
			query = "SELECT DATABASE()"
		}
		if err := c.db.QueryRowContext(ctx, query).Scan(&c.Schema); err != nil {
			return err
		}
	}
	switch {
	case slices.Contains(lakes, c.Schema):
	case len(lakes) == 1 && !chosen:
		c.Schema = lakes[0]
	case len(lakes) == 0 || c.Address.Dialect == sqldb.MySQL:
		return errors.New("it is not a DuckLake catalog: there is no table ducklake_metadata that this user can read")
	default:
		return fmt.Errorf("schema %q has no lake; set metadata_schema (or --metadata-schema) to one of %q", c.Schema, lakes)
	}
	return nil
}

func (c *Catalog) readColumns(ctx context.Context) (err error) {
	c.columns, err = Tx{c, c.db}.listColumns(ctx)
	return err
}

func (t Tx) listColumns(ctx context.Context) (map[string][]string, error) {
	args := t.args()
	query := "SELECT m.name, p.name FROM sqlite_master m, pragma_table_info(m.name) p WHERE m.type = 'table' ORDER BY p.cid"
	if t.Address.Dialect != sqldb.SQLite {
		query = "SELECT table_name, column_name FROM information_schema.columns WHERE table_name LIKE 'ducklake%' AND table_schema = " + args.Add(t.Schema)
		if t.Address.Dialect == sqldb.DuckDB {
			query += " AND table_catalog = '" + duckfile.Database + "'"
		}
		query += " ORDER BY ordinal_position"
	}
	columns := map[string][]string{}
	return columns, sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var table, column string
		err := rows.Scan(&table, &column)
		if name, ours := strings.CutPrefix(table, tablePrefix); ours {
			columns[name] = append(columns[name], column)
		}
		return err
	}, query, args.Values...)
}

// has reports whether a table exists and has the given columns.
func (c *Catalog) has(table string, columns ...string) bool {
	found := c.columns[table]
	return found != nil && !slices.ContainsFunc(columns, func(column string) bool { return !slices.Contains(found, column) })
}

// columnOr gives a column where the format has it, and else another expression.
func (c *Catalog) columnOr(table, column, otherwise string) string {
	if c.has(table, column) {
		return c.quote(column)
	}
	return otherwise
}

// asText is for UUIDs, which each driver returns in its own way.
func (c *Catalog) asText(column string) string {
	if c.Address.Dialect == sqldb.MySQL {
		return "CAST(" + column + " AS CHAR)"
	}
	return "CAST(" + column + " AS VARCHAR)"
}
