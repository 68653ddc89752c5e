package ducklake

import (
	"slices"
	"strconv"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

const tablePrefix = "table/"

// tableName ignores case, as DuckDB does. It has no time, and so is in every period until one is put on it.
func tableName(id int64, fullName string) retention.Name {
	return retention.Name{Text: tablePrefix + fullName, Pin: "table:" + strconv.FormatInt(id, 10), IgnoreCase: true}
}

// namesOfTables gives each table's names, the latest first.
func namesOfTables(tables catalog.Tables) map[int64]retention.Names {
	names := map[int64]retention.Names{}
	for _, table := range slices.Backward(tables) {
		names[table.ID] = append(names[table.ID], tableName(table.ID, table.FullName()))
	}
	return names
}

// holds are the legal holds with the tables that they name.
type holds struct {
	all   retention.Holds
	names map[int64]retention.Names
	// tables are those that a hold matches under any of their names, or did when it was placed. They are in the catalog's order.
	tables []heldTable
}

type heldTable struct {
	id int64
	// life is the snapshots that have the table, under any name.
	life catalog.Span
	// holds match it, whatever their periods.
	holds []retention.Hold
}

func resolveHolds(all retention.Holds, tables catalog.Tables) holds {
	hs := holds{all: all, names: namesOfTables(tables)}
	histories := tables.Histories()
	for _, table := range tables {
		rows := histories[table.ID]
		if table != rows[0] {
			continue
		}
		matching := all.Matching(hs.names[table.ID]...)
		if len(matching) > 0 {
			life := catalog.Span{Begin: table.Begin, End: rows[len(rows)-1].End}
			hs.tables = append(hs.tables, heldTable{id: table.ID, life: life, holds: matching})
		}
	}
	return hs
}

// onTables names a hold for each table that one matches, or that is in one of the snapshots which a pattern itself names.
func (hs holds) onTables(tables catalog.Tables, snapshots []catalog.Snapshot) map[int64]string {
	names := map[int64]string{}
	held := hs.onSnapshots(snapshots)
	for _, table := range tables {
		for _, named := range held.within(held.named, table.Span, 1) {
			names[table.ID] = named.hold.Name
		}
	}
	for _, table := range hs.tables {
		names[table.id] = table.holds[0].Name
	}
	return names
}

// onExpired has, for each table, the holds that would keep one of its snapshots if that had not expired.
// Only these can keep a file or a row that no snapshot has. A hold without a period is always among them.
func (hs holds) onExpired(expired expiredSpans) map[int64][]retention.Hold {
	byTable := map[int64][]retention.Hold{}
	for _, table := range hs.tables {
		for _, hold := range table.holds {
			if expired.mayBeIn(hold, table.life) {
				byTable[table.id] = append(byTable[table.id], hold)
			}
		}
	}
	return byTable
}

// onDeadRows names a hold for each table whose dead inlined rows must stay.
func (hs holds) onDeadRows(expired expiredSpans) map[int64]string {
	names := map[int64]string{}
	for table, holds := range hs.onExpired(expired) {
		names[table] = holds[0].Name
	}
	return names
}

// mayHaveBeenCurrent keeps what no snapshot has any more, and nothing dates well enough.
func mayHaveBeenCurrent(hold string) retention.Keeper {
	return retention.Doubt("it may have been current in the period of hold " + hold + ", whose snapshots have expired")
}
