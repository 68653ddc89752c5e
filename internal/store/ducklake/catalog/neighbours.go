package catalog

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Find returns, for each lake in a database that exists, the schema to open it with. That is empty where the address says all.
func Find(ctx context.Context, address sqldb.Address) ([]string, error) {
	db, err := address.Open(ctx, false)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	schemas, err := db.SchemasWith(ctx, metadataTable)
	if err == nil && address.Dialect == sqldb.MySQL { // the others are databases of their own
		current, err := db.CurrentSchema(ctx)
		if !slices.Contains(schemas, current) {
			return nil, err
		}
		return []string{""}, err
	}
	if slices.Equal(schemas, []string{"main"}) && address.Dialect == sqldb.DuckDB {
		schemas[0] = ""
	}
	return schemas, err
}

// Siblings names the other schemas of the database that have a lake, whether or not this user may read them.
func (c *Catalog) Siblings(ctx context.Context) ([]string, error) {
	schemas, err := c.db.AllSchemasWith(ctx, metadataTable)
	return slices.DeleteFunc(schemas, func(schema string) bool { return schema == c.Schema }), err
}

// Fingerprint tells one catalog, reached by two addresses, from a catalog and its copy.
type Fingerprint struct {
	// Lake is the Identity, which a copy shares.
	Lake string `json:"lake"`
	// Database is the catalog's file, or what its server calls it. Only a copy of the whole server shares it.
	Database string `json:"database"`
	// Server tells such copies apart. It does not last, and so is never stored.
	Server string `json:"-"`
}

// Fingerprint reads it.
func (t Tx) Fingerprint(ctx context.Context) (f Fingerprint, err error) {
	f.Lake, err = t.Identity(ctx)
	if err != nil {
		return f, err
	}
	switch t.Address.Dialect {
	case sqldb.Postgres:
		err = t.q.QueryRowContext(ctx, `SELECT oid || '/' || $1::regclass::oid, extract(epoch FROM pg_postmaster_start_time())::text
			FROM pg_database WHERE datname = current_database()`, t.table("metadata")).Scan(&f.Database, &f.Server)
	case sqldb.MySQL:
		err = t.q.QueryRowContext(ctx, "SELECT concat(@@hostname, ':', @@port, '/', ?)", t.Schema).Scan(&f.Database)
	case sqldb.SQLite, sqldb.DuckDB:
		f.Database, err = filepath.EvalSymlinks(t.Address.File)
	}
	return f, err
}

// EachOutside visits the files that may lie outside the data path. isInside tells whether a table's folder is within it.
func (c *Catalog) EachOutside(ctx context.Context, isInside func(Table) bool, visit func(File) error) error {
	return c.Read(ctx, func(t Tx) error {
		tables, err := t.Tables(ctx)
		if err != nil {
			return err
		}
		outside := []int64{-1} // a list must not be empty
		for _, table := range tables {
			if !isInside(table) {
				outside = append(outside, table.ID)
			}
		}
		where := fmt.Sprintf("NOT path_is_relative OR path LIKE '%%..%%' OR table_id IN (%s)", sqldb.IDList(outside))
		for _, kind := range FileKinds {
			if err := t.eachFile(ctx, tables, kind, where, visit); err != nil {
				return err
			}
		}
		return nil
	})
}
