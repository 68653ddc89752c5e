package sqlrows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Catalog is a database's tables, with their columns, keys and foreign keys. It has no views, and no partitions, whose rows are their table's.
type Catalog struct {
	Tables []*Relation
	// Schema is where a name without one is looked up.
	Schema  string
	dialect sqldb.Dialect
	byName  map[[2]string]*Relation
	// links are the foreign keys as they were read.
	links []linkRow
}

type columnRow struct {
	schema, table, obstacle string
	plain, partitioned      bool
	Field
}

type keyRow struct {
	schema, table, index, column string
	primary                      bool
}

type linkRow struct{ name, childSchema, child, childColumn, parentSchema, parent, parentColumn string }

// NoKey is the Obstacle of a table whose rows cannot be told apart.
const NoKey = "has no primary key, and no unique index whose columns are NOT NULL"

// ReadCatalog reads what the database says of itself, and no user data.
func (d *DB) ReadCatalog(ctx context.Context) (*Catalog, error) {
	schema, err := d.CurrentSchema(ctx)
	if d.Dialect == sqldb.SQLite {
		schema = "main"
	}
	c := &Catalog{Schema: schema, dialect: d.Dialect, byName: map[[2]string]*Relation{}}
	if err == nil {
		err = d.View(ctx, func(tx Tx) error {
			for _, read := range []func(context.Context, Tx) error{c.readColumns, c.readKeys, c.readForeignKeys} {
				if err := read(ctx, tx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err != nil {
		return nil, fmt.Errorf("read the list of tables: %w", err)
	}
	return c, nil
}

// Table returns the one with exactly this name, or nil.
func (c *Catalog) Table(schema, name string) *Relation { return c.byName[c.fold(schema, name)] }

func (c *Catalog) fold(schema, name string) [2]string {
	if c.dialect == sqldb.SQLite {
		name = strings.ToLower(name)
	}
	return [2]string{schema, name}
}

func (c *Catalog) readColumns(ctx context.Context, tx Tx) error {
	rows, err := sqldb.All(ctx, tx, func(r *columnRow) []any {
		return []any{&r.schema, &r.table, &r.obstacle, &r.plain, &r.partitioned, &r.Name, &r.Type, &r.cast, &r.Nullable, &r.Generated, &r.IgnoreCase, &r.stampsUpdates}
	}, catalogQueries[c.dialect].columns)
	for _, row := range rows {
		if row.table == markerTable {
			continue
		}
		t := c.Table(row.schema, row.table)
		if t == nil {
			t = &Relation{Dialect: c.dialect, Schema: row.schema, Name: row.table, Obstacle: row.obstacle, Plain: row.plain, isPartitioned: row.partitioned}
			c.byName[c.fold(t.Schema, t.Name)] = t
			c.Tables = append(c.Tables, t)
		}
		name, _, _ := strings.Cut(row.Type, "(")
		row.Type = strings.ToLower(strings.TrimSpace(name))
		row.class = classOf(c.dialect, row.Type)
		t.Fields = append(t.Fields, &row.Field)
	}
	return err
}

func (c *Catalog) readKeys(ctx context.Context, tx Tx) error {
	rows, err := sqldb.All(ctx, tx, func(r *keyRow) []any { return []any{&r.schema, &r.table, &r.index, &r.primary, &r.column} }, catalogQueries[c.dialect].keys)
	if err != nil {
		return err
	}
	for _, index := range runsOf(rows, func(r keyRow) [3]string { return [3]string{r.schema, r.table, r.index} }) {
		t := c.Table(index[0].schema, index[0].table)
		if t == nil || t.Key != nil {
			continue
		}
		key, onExpression := t.FieldsNamed(storekit.Map(index, func(r keyRow) string { return r.column }))
		nullable := storekit.Filter(key, func(f *Field) bool { return f.Nullable })
		if onExpression != nil || len(nullable) > 0 && !index[0].primary {
			continue
		}
		var nulls []int
		if len(nullable) > 0 { // SQLite lets a primary key have nulls, and they are not unique
			nulls, err = sqldb.Column[int](ctx, tx, "SELECT 1 FROM "+t.SQL()+" WHERE "+strings.Join(storekit.Map(nullable, t.Column), " IS NULL OR ")+" IS NULL LIMIT 1")
		}
		if err != nil {
			return err
		}
		if len(nulls) > 0 {
			t.Obstacle = "has rows whose primary key is null"
		} else {
			t.Key = key
		}
	}
	for _, t := range c.Tables {
		if t.Key == nil {
			t.Obstacle = cmp.Or(t.Obstacle, NoKey)
		}
	}
	return nil
}

// runsOf cuts a list wherever the id changes.
func runsOf[T any, ID comparable](list []T, id func(T) ID) (runs [][]T) {
	for i, element := range list {
		if i == 0 || id(element) != id(list[i-1]) {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], element)
	}
	return runs
}

func (c *Catalog) readLinks(ctx context.Context, tx Tx) ([]linkRow, error) {
	return sqldb.All(ctx, tx, func(r *linkRow) []any {
		return []any{&r.name, &r.childSchema, &r.child, &r.childColumn, &r.parentSchema, &r.parent, &r.parentColumn}
	}, catalogQueries[c.dialect].foreignKeys)
}

func (c *Catalog) readForeignKeys(ctx context.Context, tx Tx) (err error) {
	c.links, err = c.readLinks(ctx, tx)
	// A table of another MySQL database is known only by its name.
	table := func(schema, name string) *Relation {
		return cmp.Or(c.Table(schema, name), &Relation{Dialect: c.dialect, Schema: schema, Name: name})
	}
	for _, columns := range runsOf(c.links, func(r linkRow) [3]string { return [3]string{r.childSchema, r.child, r.name} }) {
		first := columns[0]
		fk := &ForeignKey{Child: table(first.childSchema, first.child), Parent: table(first.parentSchema, first.parent)}
		for _, column := range columns {
			fk.ChildColumns = append(fk.ChildColumns, column.childColumn)
			fk.ParentColumns = append(fk.ParentColumns, column.parentColumn)
		}
		fk.Child.References = append(fk.Child.References, fk)
		fk.Parent.Referrers = append(fk.Parent.Referrers, fk)
	}
	return err
}

// CheckUnchanged fails if a foreign key has come or gone since the catalog was read. A new one could cascade.
func (c *Catalog) CheckUnchanged(ctx context.Context, tx Tx) error {
	links, err := c.readLinks(ctx, tx)
	if err == nil && !slices.Equal(links, c.links) {
		return errors.New("the database's foreign keys changed during the run; the next run goes by the new ones")
	}
	return err
}

// Find looks a table up as the database would.
func (c *Catalog) Find(name TableName) (*Relation, error) {
	schema, table := name.resolve(c.dialect, c.Schema)
	found := c.Table(schema, table)
	if found == nil {
		return nil, fmt.Errorf("there is no table %s.%s (a view or a partition does not count)%s",
			schema, table, retention.Suggest(schema+"."+name.table.text, storekit.Map(c.Tables, (*Relation).PolicyName)))
	}
	return found, nil
}
