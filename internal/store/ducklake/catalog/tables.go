package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Path is a stored path. Once resolved through its schema and table, Relative means relative to the data path.
// One that is not Relative need not be absolute: DuckDB reads it from its working directory.
type Path struct {
	Text     string
	Relative bool
}

// Join appends a part as plain text, or replaces all if the part is not relative.
func (p Path) Join(part Path) Path {
	if !part.Relative {
		return part
	}
	return Path{p.Text + part.Text, p.Relative}
}

// Schema is a schema of the lake.
type Schema struct {
	ID   int64
	UUID string
	Span
	Name string
	Dir  Path
}

// pathColumns scans into a Path. Format 0.1 has none on schemas and tables.
func (c *Catalog) pathColumns(table string) string {
	return fmt.Sprintf("coalesce(%s, ''), coalesce(%s, TRUE)", c.columnOr(table, "path", "''"), c.columnOr(table, "path_is_relative", "TRUE"))
}

// Schemas returns all that the catalog remembers, by id.
func (t Tx) Schemas(ctx context.Context) ([]Schema, error) {
	return sqldb.All(ctx, t.q, func(s *Schema) []any {
		return []any{&s.ID, &s.UUID, &s.Begin, &s.End, &s.Name, &s.Dir.Text, &s.Dir.Relative}
	},
		fmt.Sprintf("SELECT schema_id, %s, %s, schema_name, %s FROM %s ORDER BY 1", t.Address.Dialect.AsText("schema_uuid"), spanColumns, t.pathColumns("schema"), t.table("schema")))
}

// Identity is the random UUID of the first schema, which the lake got when it was made. Expire never removes that row.
func (t Tx) Identity(ctx context.Context) (string, error) {
	schemas, err := t.Schemas(ctx)
	if err == nil && len(schemas) == 0 {
		err = errors.New("the catalog has no schema at all")
	}
	if err != nil {
		return "", err
	}
	return schemas[0].UUID, nil
}

// Table is a table under one name. A rename leaves several with one ID. Memos store it as JSON, by these field names.
type Table struct {
	ID   int64
	UUID string
	Span
	SchemaID     int64
	Schema, Name string
	Dir          Path
}

// FullName is SCHEMA.TABLE.
func (t Table) FullName() string { return t.Schema + "." + t.Name }

// Tables are all the table rows that a catalog has, by id and then by age.
type Tables []Table

// Tables reads them.
func (t Tx) Tables(ctx context.Context) (Tables, error) {
	schemas, err := t.Schemas(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := sqldb.All(ctx, t.q, func(r *Table) []any {
		return []any{&r.ID, &r.UUID, &r.Begin, &r.End, &r.SchemaID, &r.Name, &r.Dir.Text, &r.Dir.Relative}
	}, fmt.Sprintf("SELECT table_id, %s, %s, schema_id, table_name, %s FROM %s ORDER BY 1, 3", t.Address.Dialect.AsText("table_uuid"), spanColumns, t.pathColumns("table"), t.table("table")))
	for i, table := range tables {
		at := slices.IndexFunc(schemas, func(s Schema) bool { return s.ID == table.SchemaID })
		if at < 0 {
			return nil, errors.Join(err, fmt.Errorf("table %q is in schema %d, which the catalog lacks", table.Name, table.SchemaID))
		}
		tables[i].Schema, tables[i].Dir = schemas[at].Name, Path{Relative: true}.Join(schemas[at].Dir).Join(table.Dir)
	}
	return tables, err
}

// Histories returns each table's rows, oldest first.
func (ts Tables) Histories() map[int64][]Table {
	return storekit.GroupBy(ts, func(t Table) int64 { return t.ID })
}

// dirs has each table's folder, by its id.
func (ts Tables) dirs() (map[int64]Path, error) {
	dirs := map[int64]Path{}
	for _, table := range ts {
		dir, seen := dirs[table.ID]
		if seen && dir != table.Dir {
			return nil, fmt.Errorf("table %s has two folders, %q and %q, so its files cannot be placed", table.FullName(), dir.Text, table.Dir.Text)
		}
		dirs[table.ID] = table.Dir
	}
	return dirs, nil
}

// At returns the tables of one snapshot.
func (ts Tables) At(snapshot int64) Tables {
	return storekit.Filter(ts, func(t Table) bool { return t.Has(snapshot) })
}

// Live returns the tables of the newest snapshot.
func (ts Tables) Live() Tables { return ts.At(Current - 1) }

// SeenBy returns the ids of the tables that exist, under any name, in one of the snapshots.
func (ts Tables) SeenBy(snapshots []int64) map[int64]bool {
	seen := map[int64]bool{}
	for _, table := range ts {
		if table.End == Current || table.HasAny(snapshots) {
			seen[table.ID] = true
		}
	}
	return seen
}
