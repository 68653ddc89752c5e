package sample

import (
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/keeptil/keeptil/internal/sqldb"
)

type table struct {
	id        int64
	uuid, dir string
	files     []*dataFile
	// These only grow, as the extension's own statistics do.
	rows, bytes int64
	bounds      bounds
}

// columns are those of Row.
var columns = [][2]string{{"id", "int64"}, {"customer", "varchar"}, {"cents", "int64"}}

// Tables names the tables of the newest snapshot.
func (l *Lake) Tables() []string { return slices.Sorted(maps.Keys(l.tables)) }

func (c *Commit) changeSchema() {
	if !c.schemaChanged {
		c.schemaChanged = true
		c.schemaVersion++
	}
}

func (c *Commit) name(t *table, name string) {
	c.changeSchema()
	c.tables[name] = t
	c.insert("table", t.id, t.uuid, c.Snapshot, nil, 0, name, t.dir, true)
	c.insert("schema_versions", c.Snapshot, c.schemaVersion, t.id)
	c.changed(`created_table:"main".`, sqldb.DuckDB.Quote(name))
}

// table makes one that does not exist.
func (c *Commit) table(name string) *table {
	if t, exists := c.tables[name]; exists {
		return t
	}
	t := &table{id: c.nextCatalogID, uuid: uuid.NewString(), dir: name + "/"}
	c.nextCatalogID++
	c.name(t, name)
	for i, column := range columns {
		c.insert("column", i+1, c.Snapshot, nil, t.id, i+1, column[0], column[1], nil, "NULL", true, nil, "literal", "duckdb")
	}
	return t
}

// Rename gives a table a name that is free. It keeps its folder.
func (c *Commit) Rename(from, to string) {
	t := c.table(from)
	delete(c.tables, from)
	c.end("table_id", t.id, "table")
	c.name(t, to)
}

// Drop drops a table.
func (c *Commit) Drop(name string) {
	t := c.table(name)
	delete(c.tables, name)
	for _, f := range t.files {
		c.noteDeleted(f)
	}
	c.changeSchema()
	c.end("table_id", t.id, "table", "column", "data_file", "delete_file")
	c.changed("dropped_table:", t.id)
}

func (c *Commit) saveStatistics(t *table) {
	for _, table := range []string{"table_stats", "table_column_stats"} {
		c.exec(fmt.Sprintf("DELETE FROM %s WHERE table_id = %d", c.Name(table), t.id))
	}
	c.insert("table_stats", t.id, t.rows, t.rows, t.bytes)
	for i, ends := range t.bounds.text() {
		c.insert("table_column_stats", t.id, i+1, false, nil, ends[0], ends[1])
	}
}
