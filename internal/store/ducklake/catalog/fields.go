package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Latest has each column once, under its last name, in the table's order. Dropped ones are among them.
func (cs Columns) Latest() (latest Columns) {
	lives := cs.Lives()
	for _, c := range cs {
		life, isFirst := lives[c.ID]
		if isFirst {
			latest = append(latest, life)
		}
		delete(lives, c.ID)
	}
	return latest
}

// Element is what a list has, through any lists in between. For any other column it is that column.
func (cs Columns) Element(column Column) Column {
	at := slices.IndexFunc(cs, func(c Column) bool { return c.Parent == column.ID && c.ID > column.ID })
	if column.Type != "list" || at < 0 {
		return column
	}
	return cs.Element(cs[at])
}

// IsNested reports whether a column has members or elements.
func (c Column) IsNested() bool { return c.Type == "list" || c.Type == "struct" || c.Type == "map" }

// EverNamed finds the ids of all the columns that have had a name, in any letter case. A dot leads to a member.
func (cs Columns) EverNamed(name string) []int64 {
	return slices.Compact(slices.Sorted(slices.Values(cs.namedIn(NoParent, strings.ToLower(name)))))
}

func (cs Columns) namedIn(parent int64, name string) (ids []int64) {
	for _, c := range cs {
		rest, isOnPath := strings.CutPrefix(name, strings.ToLower(c.Name))
		switch {
		case c.Parent != parent || !isOnPath:
		case rest == "":
			ids = append(ids, c.ID)
		case rest[0] == '.':
			ids = append(ids, cs.namedIn(cs.Element(c).ID, rest[1:])...)
		}
	}
	return ids
}

// Paths lists each way in which a column has been named, from its outermost column on. A list's element has no name.
func (cs Columns) Paths(id int64) (paths [][]string) {
	for _, c := range cs {
		if c.ID != id {
			continue
		}
		above := [][]string{nil}
		parent := slices.IndexFunc(cs, func(p Column) bool { return p.ID == c.Parent && p.ID < c.ID })
		if parent >= 0 {
			above = cs.Paths(c.Parent)
		}
		for _, path := range above {
			if parent < 0 || cs[parent].Type != "list" {
				path = append(slices.Clip(path), c.Name)
			}
			paths = append(paths, path)
		}
	}
	slices.SortFunc(paths, slices.Compare)
	return slices.CompactFunc(paths, slices.Equal)
}

// NotNullColumns returns the ids of the columns in which a table's newest snapshot allows no null.
func (t Tx) NotNullColumns(ctx context.Context, table int64) ([]int64, error) {
	return sqldb.Column[int64](ctx, t.q, fmt.Sprintf("SELECT column_id FROM %s WHERE table_id = %d AND end_snapshot IS NULL AND NOT nulls_allowed", t.table("column"), table))
}

// TableBounds has, by column, the least and the greatest value that a table's statistics record.
func (t Tx) TableBounds(ctx context.Context, table int64) (map[int64][]string, error) {
	bounds := map[int64][]string{}
	return bounds, sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var column int64
		var least, greatest string
		err := rows.Scan(&column, &least, &greatest)
		bounds[column] = []string{least, greatest}
		return err
	}, fmt.Sprintf("SELECT column_id, coalesce(min_value, ''), coalesce(max_value, '') FROM %s WHERE table_id = %d", t.table("table_column_stats"), table))
}
