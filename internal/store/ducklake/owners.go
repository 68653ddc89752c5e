package ducklake

import (
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// owners tells which table a file is of. For an orphan, and a file that another program queued, only its folder can.
type owners struct {
	holds
	root blob.Place
	// folders has the tables in each folder. A renamed table keeps its folder, and a new table can then share it.
	folders map[blob.Place][]int64
	// onExpired has each table's holds, and inExpired all holds, that may have lost a snapshot to an expiry.
	onExpired map[int64][]retention.Hold
	inExpired retention.Holds
	// onSomeTable are the holds that can name a table, and onAnyTable those of them that could mean one that nothing remembers.
	onSomeTable, onAnyTable []tableHold
}

// tableHold is a hold that may cover a file whose table is not known.
type tableHold struct {
	retention.Hold
	inExpired bool
}

func (l *Lake) newOwners(all retention.Holds, tables catalog.Tables, expired expiredSpans) owners {
	o := owners{holds: resolveHolds(all, tables), root: l.storage.root, folders: map[blob.Place][]int64{}}
	o.onExpired = o.holds.onExpired(expired)
	o.inExpired = all.Where(func(h retention.Hold) bool { return expired.mayBeIn(h, wholeHistory) })
	known := map[string]bool{}
	for _, table := range tables {
		known[strings.ToLower(tablePrefix+table.FullName())] = true
		folder, err := l.storage.locate(table.Dir)
		if err == nil && !slices.Contains(o.folders[folder], table.ID) {
			o.folders[folder] = append(o.folders[folder], table.ID)
		}
	}
	for _, h := range all.All() {
		if !mayNameTables(h) {
			continue
		}
		hold := tableHold{Hold: h, inExpired: expired.mayBeIn(h, wholeHistory)}
		o.onSomeTable = append(o.onSomeTable, hold)
		text := h.Match.String()
		isPasted := known[strings.ToLower(text)] && !strings.ContainsAny(text, "*?")
		isOnOneTable := len(h.Pins) > 0 && (isPasted || h.Match.IsLiteral() && known[strings.ToLower(h.Match.Prefix())])
		if !isOnOneTable {
			o.onAnyTable = append(o.onAnyTable, hold)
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

// attribute gives a file's finding its names, and the holds that keep it without naming it. table is 0 where it is not known.
func (o owners) attribute(f *retention.Finding, place blob.Place, table int64, life life) {
	around, isSure := o.around(place)
	candidates := around
	if table != 0 {
		candidates = []int64{table}
		isSure = byDuckLake(place.Key)
	}
	holdOn := func(id int64) (retention.Hold, bool) { return o.all.Covering(life.dateNames(o.names[id], o.all)...) }
	isHeld := func(id int64) bool {
		_, held := holdOn(id)
		return held
	}
	surelyHeld := len(candidates) > 0 && !slices.ContainsFunc(candidates, func(id int64) bool { return !isHeld(id) })
	address := retention.Names{{Text: place.String()}}
	f.Names = life.dateNames(address, o.all)
	for _, id := range candidates {
		if surelyHeld || !isHeld(id) {
			f.Names = append(f.Names, life.dateNames(o.names[id], o.all)...)
		}
	}
	if surelyHeld || o.all.Len() == 0 {
		return
	}

	for _, id := range around {
		hold, held := holdOn(id)
		if held {
			f.Keepers = append(f.Keepers, retention.Neighbour(hold.Name, "folder"))
			return
		}
	}
	hold, mayBe := o.mayBeOfPeriod(address, slices.Concat(candidates, around), life)
	if mayBe && !hold.Covers(f.Names...) {
		f.Keepers = append(f.Keepers, mayHaveBeenCurrent(hold.Name))
		return
	}
	if isSure {
		return
	}
	mayCover := o.onAnyTable
	if !byDuckLake(place.Key) {
		mayCover = o.onSomeTable
	}
	for _, hold := range mayCover {
		if !life.surely.isEmpty() && life.surely.meets(hold.Hold) || hold.inExpired && life.atMost.meets(hold.Hold) {
			f.Keepers = append(f.Keepers, retention.Doubt("its table is not known, and hold "+hold.Name+" may cover it"))
			return
		}
	}
}

// mayBeOfPeriod finds a hold on a file or on one of some tables, in whose period the file can have been current.
// While a period has all of its snapshots there is none, since they show every file that was.
func (o owners) mayBeOfPeriod(address retention.Names, tables []int64, life life) (retention.Hold, bool) {
	for _, id := range tables {
		i := slices.IndexFunc(o.onExpired[id], life.atMost.meets)
		if i >= 0 {
			return o.onExpired[id][i], true
		}
	}
	return o.inExpired.Covering(life.atMost.on(address)...)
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
