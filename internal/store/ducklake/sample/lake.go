// Package sample writes small DuckLakes that DuckDB can open, for the demo and for tests.
package sample

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// Lake is a lake with one schema, main, and its only writer.
type Lake struct {
	DB *sqldb.DB
	// Schema holds the catalog's tables; empty for the database's default.
	Schema string
	// Data is the data path, in Bucket.
	Data   blob.Place
	Bucket blob.Bucket

	// FirstDeleted has, by a data file's key, when the first of its rows was deleted or its table was dropped.
	FirstDeleted map[string]time.Time

	// Snapshot is the newest.
	Snapshot                               int64
	schemaVersion, nextCatalogID, nextFile int64
	tables                                 map[string]*table
}

// Name gives the SQL name of ducklake_<table>.
func (l *Lake) Name(table string) string {
	name := l.DB.Dialect.Quote("ducklake_" + table)
	if l.Schema != "" {
		name = l.DB.Dialect.Quote(l.Schema) + "." + name
	}
	if l.DB.Dialect == sqldb.DuckDB {
		name = sqldb.DuckDBName + "." + name
	}
	return name
}

// Create makes the catalog and its first snapshot. dataPath is how the catalog is to spell Data.
func (l *Lake) Create(ctx context.Context, dataPath string, at time.Time) error {
	l.Snapshot, l.nextCatalogID, l.tables = -1, 1, map[string]*table{}
	l.FirstDeleted = map[string]time.Time{}
	return l.Commit(ctx, at, func(c *Commit) {
		for table, columns := range layout {
			c.exec("CREATE TABLE " + l.Name(table) + " (" + columnList(l.DB.Dialect, columns) + ")")
		}
		for key, value := range map[string]string{"version": "1.0", "created_by": "keeptil", "data_path": dataPath, "encrypted": "false"} {
			c.insert("metadata", key, value)
		}
		c.insert("schema", 0, uuid.NewString(), 0, nil, "main", "main/", true)
		c.changed(`created_schema:"main"`)
	})
}

// Commit is one snapshot in the making. After its first error, it does nothing more.
type Commit struct {
	*Lake
	At time.Time

	statement     func(text string, args ...any) error
	put           func(key string, content []byte) error
	changes       []string
	schemaChanged bool
	err           error
}

// Commit makes a snapshot of what work does. A lake whose commit failed cannot be used again.
func (l *Lake) Commit(ctx context.Context, at time.Time, work func(*Commit)) error {
	return l.DB.InTx(ctx, nil, func(tx *sql.Tx) error {
		l.Snapshot++
		c := &Commit{Lake: l, At: at}
		c.statement = func(text string, args ...any) error {
			_, err := tx.ExecContext(ctx, text, args...)
			return err
		}
		c.put = func(key string, content []byte) error { return l.Put(ctx, key, content) }
		work(c)
		c.insert("snapshot", l.Snapshot, catalog.TimeValue(l.DB.Dialect, at), l.schemaVersion, l.nextCatalogID, l.nextFile)
		c.insert("snapshot_changes", l.Snapshot, strings.Join(c.changes, ","))
		return c.err
	})
}

// Put writes a file under the data path, and does not tell the catalog.
func (l *Lake) Put(ctx context.Context, key string, content []byte) error {
	return l.Bucket.Create(ctx, l.Data.Key+key, strings.NewReader(string(content)))
}

func (c *Commit) fail(err error) { c.err = errors.Join(c.err, err) }

func (c *Commit) exec(text string, args ...any) {
	if c.err == nil {
		c.fail(c.statement(text, args...))
	}
}

// insert leaves the columns after the given ones NULL.
func (c *Commit) insert(table string, values ...any) {
	args, marks := sqldb.Args{Dialect: c.DB.Dialect}, strings.Fields(layout[table])
	for i := range marks {
		marks[i] = "NULL"
		if i < len(values) && values[i] != nil {
			marks[i] = args.Add(values[i])
		}
	}
	c.exec("INSERT INTO "+c.Name(table)+" VALUES ("+strings.Join(marks, ", ")+")", args.Values...)
}

// end closes the current rows that have an id.
func (c *Commit) end(column string, id int64, tables ...string) {
	for _, table := range tables {
		c.exec(fmt.Sprintf("UPDATE %s SET end_snapshot = %d WHERE %s = %d AND end_snapshot IS NULL", c.Name(table), c.Snapshot, column, id))
	}
}

func (c *Commit) changed(what ...any) { c.changes = append(c.changes, fmt.Sprint(what...)) }

func (c *Commit) noteDeleted(f *dataFile) {
	if c.FirstDeleted[f.key].IsZero() {
		c.FirstDeleted[f.key] = c.At
	}
}
