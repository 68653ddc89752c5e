package sample

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"
)

// Row is a row of every table. DuckLake finds a column by its field id.
type Row struct {
	ID       int64  `parquet:"id,id(1)"`
	Customer string `parquet:"customer,id(2)"`
	Cents    int64  `parquet:"cents,id(3)"`
}

// deletion is a row of a delete file.
type deletion struct {
	Path     string `parquet:"file_path,id(2147483646)"`
	Position int64  `parquet:"pos,id(2147483645)"`
}

type dataFile struct {
	id      int64
	key     string
	rows    []Row
	deleted []deletion
	// deleteKey is that of its delete file, if it has one.
	deleteKey string
}

// bounds has each column's least value, and then its greatest.
type bounds []Row

func (b bounds) with(rows []Row) bounds {
	rows = slices.Concat(b, rows)
	low, high := rows[0], rows[0]
	for _, r := range rows {
		low = Row{min(low.ID, r.ID), min(low.Customer, r.Customer), min(low.Cents, r.Cents)}
		high = Row{max(high.ID, r.ID), max(high.Customer, r.Customer), max(high.Cents, r.Cents)}
	}
	return bounds{low, high}
}

func (b bounds) text() [][2]string {
	return [][2]string{{fmt.Sprint(b[0].ID), fmt.Sprint(b[1].ID)}, {b[0].Customer, b[1].Customer}, {fmt.Sprint(b[0].Cents), fmt.Sprint(b[1].Cents)}}
}

// Parquet encodes rows.
func Parquet[T any](rows []T) ([]byte, error) {
	var content bytes.Buffer
	err := parquet.Write(&content, rows)
	return content.Bytes(), err
}

type written struct {
	id, size, footer int64
	name, key        string
}

func write[T any](c *Commit, t *table, suffix string, rows []T) written {
	w := written{id: c.nextFile, name: "ducklake-" + uuid.NewString() + suffix + ".parquet"}
	c.nextFile++
	content, err := Parquet(rows)
	w.key = "main/" + t.dir + w.name
	if err == nil {
		w.size, w.footer = int64(len(content)), int64(binary.LittleEndian.Uint32(content[len(content)-8:]))
		err = c.put(w.key, content)
	}
	c.fail(err)
	return w
}

// Insert adds a file of at least one row to a table, which it makes if need be.
func (c *Commit) Insert(name string, rows ...Row) {
	t := c.table(name)
	w := write(c, t, "", rows)
	c.insert("data_file", w.id, t.id, c.Snapshot, nil, nil, w.name, true, "parquet", len(rows), w.size, w.footer, t.rows)
	for i, ends := range bounds(nil).with(rows).text() {
		c.insert("file_column_stats", w.id, t.id, i+1, nil, len(rows), 0, ends[0], ends[1])
	}
	t.files = append(t.files, &dataFile{id: w.id, key: w.key, rows: rows})
	t.rows, t.bytes, t.bounds = t.rows+int64(len(rows)), t.bytes+w.size, t.bounds.with(rows)
	c.saveStatistics(t)
	c.changed("inserted_into_table:", t.id)
}

// Delete deletes rows. A file that loses all of its rows ends, and one that loses some gets a new delete file.
func (c *Commit) Delete(name string, chosen func(Row) bool) {
	t := c.table(name)
	t.files = slices.DeleteFunc(t.files, func(f *dataFile) bool {
		before := len(f.deleted)
		for position, row := range f.rows {
			gone := deletion{c.Data.At(c.Data.Key + f.key).String(), int64(position)}
			if chosen(row) && !slices.Contains(f.deleted, gone) {
				f.deleted = append(f.deleted, gone)
			}
		}
		if len(f.deleted) == before {
			return false
		}
		c.noteDeleted(f)
		c.end("data_file_id", f.id, "delete_file")
		if len(f.deleted) == len(f.rows) {
			c.end("data_file_id", f.id, "data_file")
			return true
		}
		slices.SortFunc(f.deleted, func(a, b deletion) int { return int(a.Position - b.Position) })
		w := write(c, t, "-delete", f.deleted)
		f.deleteKey = w.key
		c.insert("delete_file", w.id, t.id, c.Snapshot, nil, f.id, w.name, true, "parquet", len(f.deleted), w.size, w.footer)
		return false
	})
	c.changed("deleted_from_table:", t.id)
}

// Replace swaps all of a table's rows for others.
func (c *Commit) Replace(name string, rows ...Row) {
	c.Delete(name, func(Row) bool { return true })
	c.Insert(name, rows...)
}

// Files lists what the newest snapshot reads, from the data path on, by table.
func (l *Lake) Files() map[string][]string {
	files := map[string][]string{}
	for name, t := range l.tables {
		files[name] = nil
		for _, f := range t.files {
			files[name] = append(files[name], f.key)
			if f.deleteKey != "" {
				files[name] = append(files[name], f.deleteKey)
			}
		}
	}
	return files
}
