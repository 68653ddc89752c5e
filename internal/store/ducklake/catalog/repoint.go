package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// fileEdit gives a file's row another id and another file. The columns that it does not name stay as they are.
type fileEdit struct {
	oldID, newID int64
	numbers      map[string]int64
	texts        map[string]string
	nulls        []string
}

func newFileEdit(oldID, newID int64, f NewFile) fileEdit {
	e := fileEdit{oldID: oldID, newID: newID}
	e.numbers = map[string]int64{"file_size_bytes": f.Size, "footer_size": f.FooterSize}
	e.texts = map[string]string{"path": f.Path}
	if f.Key == "" {
		e.nulls = []string{"encryption_key"}
	} else {
		e.texts["encryption_key"] = f.Key.Reveal()
	}
	return e
}

func (e fileEdit) columns() []string {
	return slices.Concat(slices.Collect(maps.Keys(e.numbers)), slices.Collect(maps.Keys(e.texts)), e.nulls)
}

// value is SQL, and empty for a column that stays.
func (e fileEdit) value(column string, args *sqldb.Args) string {
	if number, has := e.numbers[column]; has {
		return strconv.FormatInt(number, 10)
	}
	if text, has := e.texts[column]; has {
		return args.Add(text)
	}
	if slices.Contains(e.nulls, column) {
		return "NULL"
	}
	return ""
}

// editsInStatement bounds a CASE, which a database goes through for each row.
const editsInStatement = 100

// repoint makes many edits in one statement, since the lake's writers wait for the commit.
func (t Tx) repoint(ctx context.Context, kind FileKind, edits ...fileEdit) error {
	for some := range slices.Chunk(edits, editsInStatement) {
		id, args := kind.idColumn(), t.args()
		settings := []string{"path_is_relative = TRUE"}
		set := func(column string, valueOf func(fileEdit) string) {
			var cases strings.Builder
			for _, e := range some {
				value := valueOf(e)
				if value != "" {
					fmt.Fprintf(&cases, " WHEN %d THEN %s", e.oldID, value)
				}
			}
			settings = append(settings, fmt.Sprintf("%s = CASE %s%s ELSE %[1]s END", column, id, &cases))
		}
		columns := slices.Concat(storekit.Map(some, fileEdit.columns)...)
		slices.Sort(columns)
		for _, column := range slices.Compact(columns) {
			set(column, func(e fileEdit) string { return e.value(column, args) })
		}
		// The id comes last, since in MySQL each setting sees those before it.
		set(id, func(e fileEdit) string { return strconv.FormatInt(e.newID, 10) })
		oldIDs := storekit.Map(some, func(e fileEdit) int64 { return e.oldID })
		statement := fmt.Sprintf("UPDATE %s SET %s WHERE %s IN (%s)", t.table(string(kind)), strings.Join(settings, ", "), id, sqldb.IDList(oldIDs))
		if err := t.changeExactly(ctx, len(some), statement, args.Values...); err != nil {
			return err
		}
	}
	return nil
}
