package ducklake_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
)

// plainReader reads a local lake by DuckLake's specification, with parquet-go's own reader. It shares nothing with the code that rewrites files.
type plainReader struct {
	t *testing.T
	dump
	// dir is where the data path data/ lies.
	dir string
}

const (
	rowIDField    = "2147483540"
	snapshotField = "2147483539"
	positionField = "2147483645"
)

// number takes a null for the end of all snapshots.
func (r row) number(column string) int64 {
	n, err := strconv.ParseInt(r[column], 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return n
}

func (r row) isIn(snapshot int64) bool {
	return r.number("begin_snapshot") <= snapshot && snapshot < r.number("end_snapshot")
}

func (d dump) where(table, column, value string) []row {
	return slices.DeleteFunc(slices.Clone(d[table]), func(r row) bool { return r[column] != value })
}

func (p plainReader) pathOf(file row) string {
	table := p.where("table", "table_id", file["table_id"])[0]
	path := "data/"
	for _, part := range []row{p.where("schema", "schema_id", table["schema_id"])[0], table, file} {
		if part["path_is_relative"] == "0" {
			path = ""
		}
		path += part["path"]
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(p.dir, path)
}

// rowsOf gives each row's values by field id. It also checks what the catalog says of the file.
func (p plainReader) rowsOf(file row) (rows []row) {
	content, err := os.ReadFile(p.pathOf(file))
	must(p.t, err)
	opened, err := parquet.OpenFile(bytes.NewReader(content), int64(len(content)))
	must(p.t, err)
	equal(p.t, "the size and the rows of "+file["path"], []string{file["file_size_bytes"], cmp.Or(file["record_count"], file["delete_count"])},
		[]string{fmt.Sprint(len(content)), fmt.Sprint(opened.NumRows())})
	var fields []string
	for _, path := range opened.Schema().Columns() {
		field := fmt.Sprint(opened.Root().Column(path[0]).ID())
		for _, entry := range p.where("name_mapping", "mapping_id", file["mapping_id"]) {
			if entry["source_name"] == path[0] {
				field = entry["target_field_id"]
			}
		}
		fields = append(fields, field)
	}
	reader := parquet.NewReader(opened)
	for buffer := make([]parquet.Row, 1); ; {
		n, err := reader.ReadRows(buffer)
		if n == 0 && err == io.EOF { //nolint:errorlint // it is never wrapped
			return rows
		} else if n == 0 {
			p.t.Fatal(err)
		}
		r := row{}
		for _, value := range buffer[0] {
			r[fields[value.Column()]] += value.String()
		}
		rows = append(rows, r)
	}
}

// at returns the rows of all tables in a snapshot, by TABLE_ID/ROW_ID.
func (p plainReader) at(snapshot int64) map[string]row {
	all := map[string]row{}
	for _, table := range p.dump["table"] {
		id := table["table_id"]
		if !table.isIn(snapshot) {
			continue
		}
		for _, file := range p.where("data_file", "table_id", id) {
			if file.isIn(snapshot) {
				p.addFile(all, file, snapshot)
			}
		}
		for _, inlined := range p.where("inlined_data_tables", "table_id", id) {
			for _, r := range p.dump[strings.TrimPrefix(inlined["table_name"], "ducklake_")] {
				if r.isIn(snapshot) {
					all[id+"/"+r["row_id"]] = row{"inlined": r["begin_snapshot"]}
				}
			}
		}
	}
	return all
}

func (p plainReader) addFile(all map[string]row, file row, snapshot int64) {
	isLater := func(r row) bool { return r[snapshotField] != "" && r.number(snapshotField) > snapshot }
	deleted := map[int64]bool{}
	for _, deletes := range p.where("delete_file", "data_file_id", file["data_file_id"]) {
		if deletes.isIn(snapshot) {
			for _, r := range p.rowsOf(deletes) {
				deleted[r.number(positionField)] = !isLater(r)
			}
		}
	}
	for _, r := range p.where("inlined_delete_"+file["table_id"], "file_id", file["data_file_id"]) {
		deleted[r.number("row_id")] = deleted[r.number("row_id")] || r.isIn(snapshot)
	}
	for position, r := range p.rowsOf(file) {
		if deleted[int64(position)] || isLater(r) {
			continue
		}
		key := file["table_id"] + "/" + cmp.Or(r[rowIDField], fmt.Sprint(file.number("row_id_start")+int64(position)))
		if all[key] != nil {
			p.t.Fatalf("snapshot %d has row %s twice", snapshot, key)
		}
		delete(r, rowIDField)
		delete(r, snapshotField)
		all[key] = r
	}
}

// history has the rows of every snapshot.
func (d database) history(t *testing.T, dir string) map[int64]map[string]row {
	p := plainReader{t, d.dump(), dir}
	all := map[int64]map[string]row{}
	for _, snapshot := range p.dump["snapshot"] {
		all[snapshot.number("snapshot_id")] = p.at(snapshot.number("snapshot_id"))
	}
	return all
}

// idsAt lists the first column of a sample lake's rows, in all its tables.
func (w *world) idsAt(t *testing.T, snapshot int64) (ids []int64) {
	for r := range maps.Values(plainReader{t, w.dump(), w.dir}.at(snapshot)) {
		ids = append(ids, r.number("1"))
	}
	return slices.Sorted(slices.Values(ids))
}
