package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

const tablePrefix = "ducklake_"

// metadataTable shows that a schema has a lake.
const metadataTable = tablePrefix + "metadata"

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
	lakes, err := c.db.SchemasWith(ctx, metadataTable)
	if err != nil {
		return err
	}
	// A MySQL schema is the database, which the URL has named.
	chosen := c.Schema != "" || c.Address.Dialect == sqldb.MySQL || strings.Contains(c.Address.URL.String(), "search_path")
	if c.Schema == "" {
		c.Schema, err = c.db.CurrentSchema(ctx)
		if err != nil {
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
	c.columns, err = Tx{Catalog: c, q: c.db}.listColumns(ctx)
	return err
}

func (t Tx) listColumns(ctx context.Context) (map[string][]string, error) {
	return t.Address.Dialect.ColumnsOfTables(ctx, t.q, t.Schema, tablePrefix)
}

// refreshColumns learns of the inlined tables that writers have made. PostgreSQL is slow to list columns, so there it first looks for a new name.
func (t Tx) refreshColumns(ctx context.Context) error {
	if t.Address.Dialect == sqldb.Postgres {
		names, err := t.Address.Dialect.AllTables(ctx, t.q, t.Schema, tablePrefix)
		slices.Sort(names)
		if err != nil || slices.Equal(names, slices.Sorted(maps.Keys(t.columns))) {
			return err
		}
	}
	columns, err := t.listColumns(ctx)
	if err == nil {
		t.columns = columns
	}
	return err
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
