package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Column is a column of one of the lake's tables, or a member of a nested one, under one name and type.
// A rename or a change of type leaves several with one ID, which is also its field id in the files.
type Column struct {
	ID, Parent int64
	Span
	Name string
	// Type is DuckLake's name for it, in small letters.
	Type string
	// Default is what it reads as in the rows that were written before it was added.
	Default sql.NullString
}

// NoParent is the parent of a column that is no member of another.
const NoParent = -1

// Columns are a table's, in the table's order.
type Columns []Column

// Columns reads all that a table has had.
func (t Tx) Columns(ctx context.Context, table int64) (Columns, error) {
	columns, err := sqldb.All(ctx, t.q, func(c *Column) []any { return []any{&c.ID, &c.Parent, &c.Begin, &c.End, &c.Name, &c.Type, &c.Default} },
		fmt.Sprintf("SELECT column_id, coalesce(parent_column, %d), %s, column_name, column_type, initial_default FROM %s WHERE table_id = %d ORDER BY column_order, 3",
			NoParent, spanColumns, t.table("column"), table))
	for i := range columns {
		columns[i].Type = strings.ToLower(columns[i].Type)
	}
	return columns, err
}

// At returns the columns of one snapshot.
func (cs Columns) At(snapshot int64) Columns {
	return storekit.Filter(cs, func(c Column) bool { return c.Has(snapshot) })
}

// Named finds a top-level column in any letter case, among those of one snapshot.
func (cs Columns) Named(name string) (Column, bool) {
	at := slices.IndexFunc(cs, func(c Column) bool { return c.Parent == NoParent && strings.EqualFold(c.Name, name) })
	if at < 0 {
		return Column{}, false
	}
	return cs[at], true
}

// Find is Named for a name that the user gave.
func (cs Columns) Find(name string) (Column, error) {
	column, found := cs.Named(name)
	if !found {
		return column, fmt.Errorf("it has no column %q%s", name, retention.Suggest(name, storekit.Map(cs.TopLevel(), func(c Column) string { return c.Name })))
	}
	return column, nil
}

// TopLevel leaves out the members of nested columns.
func (cs Columns) TopLevel() Columns {
	return storekit.Filter(cs, func(c Column) bool { return c.Parent == NoParent })
}

// Outermost is the top-level column that has one as a member, among those of one snapshot.
func (cs Columns) Outermost(column Column) Column {
	at := slices.IndexFunc(cs, func(c Column) bool { return c.ID == column.Parent && c.ID < column.ID })
	if at < 0 {
		return column
	}
	return cs.Outermost(cs[at])
}

// Lives gives each column its last name and type, and the span of all its versions.
func (cs Columns) Lives() map[int64]Column {
	lives := map[int64]Column{}
	for _, c := range cs {
		if other, seen := lives[c.ID]; seen {
			span := Span{min(c.Begin, other.Begin), max(c.End, other.End)}
			if other.End > c.End {
				c = other
			}
			c.Span = span
		}
		lives[c.ID] = c
	}
	// A member goes with its parent, whose id is lower.
	for _, c := range cs {
		life := lives[c.ID]
		for above, nested := lives[life.Parent]; nested && above.ID < c.ID && above.Parent < above.ID; above, nested = lives[above.Parent] {
			life.End = min(life.End, above.End)
		}
		lives[c.ID] = life
	}
	return lives
}

// NameMapping says which column a field of an added file is. Such a file has no field ids.
type NameMapping struct {
	// ID and Parent number the mapping's own entries.
	ID, Parent int64
	Name       string
	Column     int64
	// FromPath is set for a column that is not in the file, but in the name of one of its folders.
	FromPath bool
}

// NameMappings reads a table's, by their id.
func (t Tx) NameMappings(ctx context.Context, table int64) (map[int64][]NameMapping, error) {
	mappings := map[int64][]NameMapping{}
	if !t.has("name_mapping") {
		return mappings, nil
	}
	return mappings, sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var id int64
		var m NameMapping
		err := rows.Scan(&id, &m.ID, &m.Parent, &m.Name, &m.Column, &m.FromPath)
		mappings[id] = append(mappings[id], m)
		return err
	}, fmt.Sprintf(`SELECT mapping_id, column_id, coalesce(parent_column, %d), source_name, target_field_id, coalesce(%s, FALSE) FROM %s
		WHERE mapping_id IN (SELECT mapping_id FROM %s WHERE table_id = %d) ORDER BY 1, 2`,
		NoParent, t.columnOr("name_mapping", "is_partition", "FALSE"), t.table("name_mapping"), t.table("column_mapping"), table))
}

// Layout is what it takes to read a table's files, and to write others in their place.
type Layout struct {
	// Table has its last name.
	Table    Table
	Columns  Columns
	Mappings map[int64][]NameMapping
	// Partitions has the columns of each partitioning that the table has had.
	Partitions map[int64][]int64
	Inlined    []InlinedTable
}

// Layout reads it.
func (t Tx) Layout(ctx context.Context, table Table) (l Layout, err error) {
	l = Layout{Table: table, Partitions: map[int64][]int64{}}
	l.Columns, err = t.Columns(ctx, table.ID)
	if err != nil {
		return l, err
	}
	l.Mappings, err = t.NameMappings(ctx, table.ID)
	if err != nil {
		return l, err
	}
	l.Inlined, err = t.inlinedTablesOf(ctx, table.ID, l.Columns)
	if err != nil {
		return l, err
	}
	return l, sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var partition, column int64
		err := rows.Scan(&partition, &column)
		l.Partitions[partition] = append(l.Partitions[partition], column)
		return err
	}, fmt.Sprintf("SELECT partition_id, column_id FROM %s WHERE table_id = %d", t.table("partition_column"), table.ID))
}
