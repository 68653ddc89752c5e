package ducklake

import (
	"cmp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// owners tells which table a file is of. For an orphan, and a file that another program queued, only its folder can.
type owners struct {
	root  blob.Place
	names map[int64]retention.Names
	// folders has the tables in each folder. A renamed table keeps its folder, and a new table can then share it.
	folders map[blob.Place][]int64
	// held names a hold for each table that has one.
	held map[int64]string
	// onOneTable names a hold on one known table, and onAnyTable one that could mean a table that nothing remembers.
	onOneTable, onAnyTable string
}

func (l *Lake) newOwners(all retention.Holds, tables catalog.Tables) owners {
	holds := resolveHolds(all, tables)
	o := owners{root: l.storage.root, names: namesOfTables(tables), folders: map[blob.Place][]int64{}, held: holds.onTables(tables, nil)}
	for _, table := range tables {
		folder, err := l.storage.locate(table.Dir)
		if err == nil && !slices.Contains(o.folders[folder], table.ID) {
			o.folders[folder] = append(o.folders[folder], table.ID)
		}
	}
	for _, h := range holds {
		if h.Match.IsLiteral() && len(h.Pins) > 0 && len(h.tables) > 0 {
			o.onOneTable = h.Name
		} else if mayNameTables(h.Hold) {
			o.onAnyTable = h.Name
		}
	}
	return o
}

// around lists the tables whose folders a file is in. isSure is set if it must be of one of them.
// That is never so for a file that was added to the lake, since any table can add a file from anywhere.
func (o owners) around(place blob.Place) (tables []int64, isSure bool) {
	for end := len(place.Key); end >= 0; end = strings.LastIndex(place.Key[:end], "/") {
		folder := place.At(place.Key[:end]).AsFolder()
		tables = append(tables, o.folders[folder]...)
		// In format 0.1 all tables share the data path, and so did those that are forgotten.
		if len(o.folders[folder]) > 0 && folder != o.root && byDuckLake(place.Key) {
			return tables, true
		}
	}
	return tables, false
}

// attribute gives a file's finding the names of its table, and the holds that keep it without naming it. table is 0 where it is not known.
func (o owners) attribute(f *retention.Finding, place blob.Place, table int64) {
	around, isSure := o.around(place)
	candidates := around
	if table != 0 {
		candidates = []int64{table}
		isSure = byDuckLake(place.Key)
	}
	isHeld := func(id int64) bool { return o.held[id] != "" }
	surelyHeld := len(candidates) > 0 && !slices.ContainsFunc(candidates, func(id int64) bool { return !isHeld(id) })
	for _, id := range candidates {
		if surelyHeld || !isHeld(id) {
			f.Names = append(f.Names, o.names[id]...)
		}
	}

	mayCover := o.onAnyTable
	if !byDuckLake(place.Key) {
		mayCover = cmp.Or(mayCover, o.onOneTable)
	}
	heldNeighbour := slices.IndexFunc(around, isHeld)
	switch {
	case surelyHeld:
	case heldNeighbour >= 0:
		f.Keepers = append(f.Keepers, retention.Neighbour(o.held[around[heldNeighbour]], "folder"))
	case !isSure && mayCover != "":
		f.Keepers = append(f.Keepers, retention.Doubt("its table is not known, and hold "+mayCover+" may cover it"))
	}
}

// named finds the tables whose last name is the given one, or else those that had it once.
func (o owners) named(name string) map[int64]bool {
	last, former := map[int64]bool{}, map[int64]bool{}
	for id, names := range o.names {
		if names.Own().Is(name) {
			last[id] = true
		} else if names.Has(name) {
			former[id] = true
		}
	}
	if len(last) > 0 {
		return last
	}
	return former
}
