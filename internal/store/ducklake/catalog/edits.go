package catalog

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Edits are what DuckDB changed in an extract.
type Edits struct {
	table int64
	base  Head
	// newFiles is how many file ids DuckDB used.
	newFiles int64
	// newRowIDs is set if it used row ids too.
	newRowIDs bool
	tables    []tableEdits
}

// tableEdits replace the rows of a catalog's table that have some keys.
type tableEdits struct {
	extractedTable
	// removed are the keys whose rows were changed or removed, and added are the rows that are new or take their place.
	removed []int64
	added   [][]any
}

var statisticsTables = []string{"table_stats", "table_column_stats"}

// key is the column by which the table's rows are replaced. It is empty for a table whose rows are only compared.
func (table extractedTable) key() string {
	switch {
	case table.name == string(DeleteFile):
		return DeleteFile.idColumn()
	case table.name == queueTable || slices.Contains(perDataFile, table.name):
		return DataFile.idColumn()
	case slices.Contains(statisticsTables, table.name):
		return "table_id"
	case table.name == "snapshot":
		return "snapshot_id"
	}
	return ""
}

func (table extractedTable) isInlined() bool {
	return isInlinedRows(table.name) || strings.HasPrefix(table.name, inlinedDeletes)
}

func (e *Extract) editsFile() string { return filepath.Join(e.dir, "edits.csv") }

// Compare gives the statements with which DuckDB writes down what has changed in the copy, which must be attached as CopyName.
//
// A line has a table's index, a sign and values. "-" has a key that was removed, and "+" a row that was added.
// "!" has the number of rows that are left in a table without a key, and is only there if the table changed.
func (e *Extract) Compare() []string {
	var statements, lines []string
	for i, table := range e.tables {
		before, after, key := table.before(), table.after(), table.key()
		difference := fmt.Sprintf("((FROM %s EXCEPT ALL FROM %s) UNION ALL (FROM %[2]s EXCEPT ALL FROM %[1]s))", before, after)
		switch {
		// The catalog gets changes of our own wording, and keeps the empty inlined tables that DuckDB drops: a writer may be reading them.
		case table.name == "snapshot_changes" || table.name == "inlined_data_tables":
		case table.isInlined():
			statements = append(statements, fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s AS FROM %s LIMIT 0", after, before))
			fallthrough
		case key == "":
			lines = append(lines, fmt.Sprintf("SELECT '%d ! ' || (SELECT count(*) FROM %s) WHERE EXISTS %s", i, after, difference))
		default:
			var values []string
			for _, column := range table.Columns {
				values = append(values, fmt.Sprintf("coalesce('x' || hex(CAST(%s AS VARCHAR)), '-')", sqldb.DuckDB.Quote(column.Name)))
			}
			changed := fmt.Sprintf("%s IN (SELECT %[1]s FROM %s)", key, difference)
			lines = append(lines,
				fmt.Sprintf("SELECT DISTINCT '%d - ' || %s FROM %s WHERE %s", i, key, before, changed),
				fmt.Sprintf("SELECT concat_ws(' ', '%d +', %s) FROM %s WHERE %s", i, strings.Join(values, ", "), after, changed))
		}
	}
	return append(statements, fmt.Sprintf("COPY (%s) TO %s (FORMAT csv, HEADER false)", strings.Join(lines, " UNION ALL "), sqldb.Literal(e.editsFile())))
}

// Edits reads what Compare wrote. It is nil if DuckDB found nothing to do.
func (e *Extract) Edits() (*Edits, error) {
	file, err := os.Open(e.editsFile())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	edits := &Edits{table: e.table, base: e.base}
	for _, table := range e.tables {
		edits.tables = append(edits.tables, tableEdits{extractedTable: table})
	}
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, math.MaxInt)
	for lines.Scan() {
		if err := edits.read(strings.Fields(lines.Text())); err != nil {
			return nil, err
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(edits.tables, tableEdits.changed) {
		return nil, nil
	}
	statistics := edits.of("table_stats")
	edits.newRowIDs = slices.ContainsFunc(statistics.added, func(row []any) bool { return statistics.number(row, "next_row_id") != e.nextRowID })
	return edits, edits.takeSnapshot()
}

func (table tableEdits) changed() bool { return len(table.removed)+len(table.added) > 0 }

var errUnreadableEdit = errors.New("DuckDB's account of its changes cannot be read")

// allRows stands for every row of an inlined table among the removed keys.
const allRows = -1

func (e *Edits) read(words []string) error {
	if len(words) < 3 {
		return errUnreadableEdit
	}
	index, err := strconv.Atoi(words[0])
	if err != nil || index < 0 || index >= len(e.tables) {
		return errUnreadableEdit
	}
	table, sign, values := &e.tables[index], words[1], words[2:]
	switch {
	case sign == "+":
		row, err := table.parseRow(values)
		table.added = append(table.added, row)
		return err
	case sign == "-":
		key, err := strconv.ParseInt(values[0], 10, 64)
		table.removed = append(table.removed, key)
		return err
	case table.isInlined() && values[0] == "0":
		table.removed = []int64{allRows}
		return nil
	}
	return fmt.Errorf("this DuckDB changes %s%s in a way that keeptil cannot carry over", tablePrefix, table.name)
}

func (table extractedTable) parseRow(words []string) ([]any, error) {
	if len(words) != len(table.Columns) {
		return nil, errUnreadableEdit
	}
	row := make([]any, len(words))
	for i, word := range words {
		if word == "-" {
			continue
		}
		text, err := hex.DecodeString(word[1:])
		if err != nil {
			return nil, errUnreadableEdit
		}
		switch table.Columns[i].Type {
		case "BIGINT":
			row[i], err = strconv.ParseInt(string(text), 10, 64)
		case "BOOLEAN":
			row[i], err = strconv.ParseBool(string(text))
		default:
			row[i] = string(text)
		}
		if err != nil {
			return nil, errUnreadableEdit
		}
	}
	return row, nil
}

// takeSnapshot takes DuckDB's snapshot out of the edits, since the swap makes its own.
func (e *Edits) takeSnapshot() error {
	snapshots := e.of("snapshot")
	if len(snapshots.removed) > 0 || len(snapshots.added) != 1 {
		return errors.New("this DuckDB does not compact in one snapshot, which keeptil cannot carry over")
	}
	snapshot := snapshots.added[0]
	if snapshots.number(snapshot, "schema_version") != e.base.SchemaVersion || snapshots.number(snapshot, "next_catalog_id") != e.base.NextCatalogID {
		return errors.New("this DuckDB changes the schema when it compacts, which keeptil cannot carry over")
	}
	e.newFiles = snapshots.number(snapshot, "next_file_id") - e.base.NextFileID
	snapshots.added = nil
	return nil
}

// of returns the edits of a table that every extract has.
func (e *Edits) of(name string) *tableEdits {
	return &e.tables[slices.IndexFunc(e.tables, func(table tableEdits) bool { return table.name == name })]
}

// number is 0 for NULL.
func (table extractedTable) number(row []any, column string) int64 {
	n, _ := row[table.index(column)].(int64)
	return n
}

// Written returns the files that DuckDB wrote, with only their paths and sizes. dir is the table's folder.
func (e *Edits) Written(dir Path) (files []File) {
	for _, kind := range FileKinds {
		table := e.of(string(kind))
		for _, row := range table.added {
			if table.number(row, kind.idColumn()) < e.base.NextFileID {
				continue
			}
			var path Path
			path.Text, _ = row[table.index("path")].(string)
			path.Relative, _ = row[table.index("path_is_relative")].(bool)
			files = append(files, File{Kind: kind, Path: dir.Join(path), Size: table.number(row, "file_size_bytes")})
		}
	}
	return files
}
