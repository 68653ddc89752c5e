package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// inlinedTable holds rows of a lake's table in the catalog itself.
type inlinedTable struct {
	tableID int64
	// name is without the prefix.
	name string
}

const (
	inlinedRows    = "inlined_data_"
	inlinedDeletes = "inlined_delete_"
)

// inlinedTables only returns tables that exist and are named as such, so that a wrong row cannot make us drop another.
func (t Tx) inlinedTables(ctx context.Context) ([]inlinedTable, error) {
	if !t.has("inlined_data_tables") {
		return nil, nil
	}
	listed, err := sqldb.All(ctx, t.q, func(i *inlinedTable) []any { return []any{&i.tableID, &i.name} },
		"SELECT DISTINCT table_id, table_name FROM "+t.table("inlined_data_tables"))
	var found []inlinedTable
	for _, inlined := range listed {
		inlined.name = strings.TrimPrefix(inlined.name, tablePrefix)
		if strings.HasPrefix(inlined.name, fmt.Sprint(inlinedRows, inlined.tableID, "_")) && t.has(inlined.name) {
			found = append(found, inlined)
		}
	}
	return found, err
}

func deletesOf(table int64) string { return inlinedDeletes + strconv.FormatInt(table, 10) }

// reclaimInlined removes dead inlined rows, and inlined deletes whose files were released.
// It returns the statements that drop the inlined tables of gone tables.
func (t Tx) reclaimInlined(ctx context.Context, gone []int64, released map[int64][]int64, held map[int64]string, bound int64) (drops []string, err error) {
	all, err := t.inlinedTables(ctx)
	if err != nil {
		return nil, err
	}
	for _, inlined := range all {
		if slices.Contains(gone, inlined.tableID) {
			// Emptied first, so that no row outlasts a crash before MySQL's separate commit of the drop.
			drops = append(drops, "DROP TABLE "+t.table(inlined.name))
			err = sqldb.ExecAll(ctx, t.q, "DELETE FROM "+t.table(inlined.name))
		} else if held[inlined.tableID] == "" && t.has(inlined.name, "begin_snapshot", "end_snapshot") {
			err = sqldb.ExecAll(ctx, t.q, t.deleteDead(inlined.name, bound))
		}
		if err != nil {
			return nil, err
		}
	}
	for _, table := range slices.Sorted(maps.Keys(released)) {
		if err := t.deleteBy(ctx, "file_id", released[table], deletesOf(table)); err != nil {
			return nil, err
		}
	}
	for _, table := range gone {
		if t.has(deletesOf(table)) {
			drops = append(drops, "DROP TABLE "+t.table(deletesOf(table)))
		}
	}
	return drops, nil
}
