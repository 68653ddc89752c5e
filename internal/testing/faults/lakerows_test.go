package faults

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
)

// keeptil replaces the files of three tables, so there the things are rows. Each row is up to three things.
const (
	readable  = "readable "   // the newest snapshot reads it
	inHistory = "in history " // a file that the catalog names has it
	stored    = "stored "     // any file has it
)

// isOfRows reports whether a file is of one of those tables.
var isOfRows = regexp.MustCompile(`^main/(refunds|events|visits)/`).MatchString

// refunds is the table whose deleted rows are purged.
func refunds() (rows []sample.Row) {
	for id := range int64(6) {
		rows = append(rows, sample.Row{ID: id, Customer: fmt.Sprint("refund-", id)})
	}
	return rows
}

func isRefunded(r sample.Row) bool { return r.ID%2 == 1 }

// eventDays are the ages of the rows that a rule deletes after 100 days.
var eventDays = []int{300, 60, 200, 70, 250}

func events() (rows []sample.Row) {
	for _, days := range eventDays {
		rows = append(rows, sample.Row{ID: int64(days), Customer: fmt.Sprint("event-", days), Cents: daysAgo(days).Unix()})
	}
	return rows
}

// visits is the table from which a person is erased.
func visits() (rows []sample.Row) {
	for _, p := range everybody {
		rows = append(rows,
			sample.Row{ID: int64(p), Customer: p.mark("old"), Cents: daysAgo(400).Unix()},
			sample.Row{ID: int64(p), Customer: p.mark("new"), Cents: daysAgo(5).Unix()})
	}
	return rows
}

// describeRows takes the age of the deletions from refunds.
func (l *lake) describeRows(deletedDays int) {
	files := l.sample.Files()
	note := func(rule, item, name string) {
		l.add(true, name)
		l.inFile[[2]string{rule, item}] = append(l.inFile[[2]string{rule, item}], name)
	}
	var purged []string
	for _, row := range refunds() {
		name := row.Customer
		if !l.has(purging) || !isRefunded(row) {
			l.add(false, readable+name, inHistory+name, stored+name)
			continue
		}
		note("compact", "table/main.refunds", inHistory+name)
		note("files", files["refunds"][0], stored+name)
		purged = append(purged, inHistory+name, stored+name)
	}
	if l.has(erasing) {
		l.people.keys = "personal: [{table: visits, find: {user: id}}]"
		l.people.earlierRules = "rows: [{name: visits, table: visits, time: {column: cents, as: seconds}, older_than: 1y, archive: {to: cold}}]"
		l.people.dump = l.dump
	}
	if !l.has(purging) {
		return
	}
	l.rules += "\ncompact: {erase_deleted: 26d}\nrows: [{name: events, table: events, time: {column: cents, as: seconds}, older_than: 100d" + l.archive() + "}]"
	// The files that a purge replaces are not in its plan.
	l.needsTwoRuns = true
	l.hold.covers = append(l.hold.covers, purged...)
	l.promise("compact", "deleted", 26).covers(deletedDays, purged...)
	oldEvents := l.promise("events", "created", 100+26)
	for i, row := range events() {
		name := row.Customer
		l.add(false, inHistory+name, stored+name)
		oldEvents.covers(eventDays[i], stored+name)
		if eventDays[i] < 100 {
			l.add(false, readable+name)
			continue
		}
		note("events", files["events"][0], readable+name)
		l.toArchive = append(l.toArchive, readable+name)
	}
	l.archived = func(r retention.Record) string {
		var data struct{ Row struct{ Customer string } }
		must(l.t, json.Unmarshal(r.Data, &data))
		return readable + data.Row.Customer
	}
}

// readParquet reads the columns that a type has.
func readParquet[T any](l *lake, key string) ([]T, error) {
	file, err := l.sample.Bucket.Read(l.ctx(), l.sample.Data.Key+key)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	return parquet.Read[T](bytes.NewReader(content), int64(len(content)))
}

// storedRows has the text of each row in the three tables' data files, by the file's name.
func (l *lake) storedRows(keys []string) (map[string][]string, error) {
	byFile := map[string][]string{}
	for _, key := range keys {
		if !isOfRows(key) || path.Ext(key) != ".parquet" || strings.HasSuffix(key, "-delete.parquet") {
			continue
		}
		rows, err := readParquet[struct {
			Customer string `parquet:"customer"`
		}](l, key)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		for _, row := range rows {
			byFile[path.Base(key)] = append(byFile[path.Base(key)], row.Customer)
		}
	}
	return byFile, nil
}

// readRows follows the catalog as the DuckLake specification says.
func (l *lake) readRows(keys []string) (names []string, err error) {
	byFile, err := l.storedRows(keys)
	if err != nil {
		return nil, err
	}
	add := func(sort, text string) { addIf(!anyMark.MatchString(text), &names, sort+text) }
	for _, texts := range byFile {
		for _, text := range texts {
			add(stored, text)
		}
	}
	type dataFile struct {
		path, deletes string
		isCurrent     bool
	}
	files, err := sqldb.All(l.ctx(), l.sample.DB, func(f *dataFile) []any { return []any{&f.path, &f.deletes, &f.isCurrent} }, fmt.Sprintf(
		`SELECT f.path, coalesce(d.path, ''), f.end_snapshot IS NULL FROM %s f LEFT JOIN %s d ON d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL`,
		l.sample.Name("data_file"), l.sample.Name("delete_file")))
	if err != nil {
		return nil, err
	}
	keyOf := func(name string) string {
		at := slices.IndexFunc(keys, func(key string) bool { return path.Base(key) == path.Base(name) })
		if at < 0 {
			names = append(names, "the catalog's row for the missing file "+name)
			return ""
		}
		return keys[at]
	}
	type deletion struct {
		Position int64 `parquet:"pos"`
	}
	for _, f := range files {
		var deleted []deletion
		if keyOf(f.path) != "" && f.deletes != "" {
			deleted, err = readParquet[deletion](l, keyOf(f.deletes))
		}
		if err != nil {
			return nil, err
		}
		for position, text := range byFile[path.Base(f.path)] {
			add(inHistory, text)
			if f.isCurrent && !slices.Contains(deleted, deletion{int64(position)}) {
				add(readable, text)
			}
		}
	}
	return names, nil
}

// dump has the rows of all files, and the bytes of the local ones, such as a catalog with its statistics.
func (l *lake) dump() (string, error) {
	keys, err := l.listFiles()
	if err != nil {
		return "", err
	}
	byFile, err := l.storedRows(keys)
	if err != nil {
		return "", err
	}
	raw, err := dumpFiles(l.dir)
	return fmt.Sprint(byFile) + raw, err
}
