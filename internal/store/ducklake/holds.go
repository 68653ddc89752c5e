package ducklake

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

const (
	tablePrefix = "table/"
	// markerPrefix starts the key of a hold's row in the metadata table. DuckDB ignores keys that it does not know.
	markerPrefix = "keeptil_hold_"
)

// hold is a legal hold with the tables that it names.
type hold struct {
	retention.Hold
	// tables has every row of each table that matches under any of its names, or did when the hold was placed.
	tables catalog.Tables
}

type holds []hold

func tablePin(id int64) string { return "table:" + strconv.FormatInt(id, 10) }

func resolveHolds(all retention.Holds, tables catalog.Tables) holds {
	var resolved holds
	for _, h := range all {
		matched, glob := map[int64]bool{}, h.Match.IgnoringCase() // as DuckDB's names do
		for _, table := range tables {
			if h.Pinned(tablePin(table.ID)) || glob.Match(tablePrefix+table.FullName()) {
				matched[table.ID] = true
			}
		}
		resolved = append(resolved, hold{h, slices.DeleteFunc(slices.Clone(tables), func(t catalog.Table) bool { return !matched[t.ID] })})
	}
	return resolved
}

// covers counts every snapshot in which a held table exists, since snapshots span the lake.
func (h hold) covers(s catalog.Snapshot) bool {
	return h.Spans(s.Time) && (h.Match.Match(snapshotName(s.ID)) || slices.ContainsFunc(h.tables, func(t catalog.Table) bool { return t.Has(s.ID) }))
}

func (hs holds) onSnapshot(s catalog.Snapshot) (name string, held bool) {
	for _, h := range hs {
		if h.covers(s) {
			return h.Name, true
		}
	}
	return "", false
}

func (hs holds) tableIDs() map[int64]bool {
	ids := map[int64]bool{}
	for _, h := range hs {
		for _, table := range h.tables {
			ids[table.ID] = true
		}
	}
	return ids
}

// onTables names a hold for each table that is held, or is in a snapshot that the pattern itself names.
func (hs holds) onTables(tables catalog.Tables, snapshots []catalog.Snapshot) map[int64]string {
	names := map[int64]string{}
	for _, h := range hs {
		var held []int64
		for _, s := range snapshots {
			if h.Spans(s.Time) && h.Match.Match(snapshotName(s.ID)) {
				held = append(held, s.ID)
			}
		}
		for _, table := range tables {
			if table.HasAny(held) || slices.Contains(h.tables, table) {
				names[table.ID] = h.Name
			}
		}
	}
	return names
}

// fileHolds attributes files that no snapshot has any more, which only their folder can do.
type fileHolds struct {
	// held names a hold by a held table's folder, and is empty for the folder of another table.
	held map[blob.Place]string
	// exact names a hold on one table, and open a hold that could mean tables that the catalog has forgotten.
	exact, open string
}

func (l *Lake) fileHolds(all retention.Holds, tables catalog.Tables) fileHolds {
	f := fileHolds{held: map[blob.Place]string{}}
	if len(all) == 0 {
		return f
	}
	assign := func(tables catalog.Tables, name string) {
		for _, table := range tables {
			// In format 0.1 all tables share the data path, which then says nothing about those that are not held.
			if dir, err := l.storage.locate(table.Dir); err == nil && (name != "" || dir != l.storage.root) {
				f.held[dir] = name
			}
		}
	}
	assign(tables, "")
	for _, h := range resolveHolds(all, tables) {
		assign(h.tables, h.Name)
		if h.Match.IsLiteral() && len(h.Pins) > 0 && len(h.tables) > 0 {
			f.exact = h.Name
		} else if len(h.Pins) > 0 || h.Match.MayMatchUnder(tablePrefix) || strings.HasPrefix(strings.ToLower(h.Match.Prefix()), tablePrefix) {
			f.open = h.Name
		}
	}
	return f
}

func (f fileHolds) apply(item retention.Item, place blob.Place) retention.Item {
	if f.exact == "" && f.open == "" {
		return item
	}
	for end := len(place.Key); end >= 0; end = strings.LastIndex(place.Key[:end], "/") {
		if name, known := f.held[place.At(place.Key[:end]).AsFolder()]; name != "" {
			return item.Hold(name)
		} else if known && byDuckLake(place.Key) {
			return item
		}
	}
	name := f.open
	if name == "" && !byDuckLake(place.Key) { // an added file can be any table's, wherever it lies
		name = f.exact
	}
	if name != "" {
		return item.Block("its table is not known, and hold " + name + " may cover it")
	}
	return item
}

// Resolve implements retention.Holder.
func (l *Lake) Resolve(ctx context.Context, run retention.Run, h retention.Hold) (match retention.Match, err error) {
	err = l.catalog.Read(ctx, func(tx catalog.Tx) error {
		snapshots, err := tx.Snapshots(ctx)
		if err != nil {
			return err
		}
		tables, err := tx.Tables(ctx)
		resolved := resolveHolds(retention.Holds{h}, tables)[0]
		for _, table := range resolved.tables {
			match.Pins = append(match.Pins, tablePin(table.ID))
		}
		for _, s := range snapshots {
			if resolved.covers(s) {
				match.Tally.Count(retention.Item{})
			}
		}
		return err
	})
	if match.Pins = slices.Compact(match.Pins); match.Tally.Items == 0 {
		run.Infof("hold_pattern", "in a DuckLake a pattern names snapshot/ID or table/SCHEMA.TABLE")
	}
	run.Warnf("checkpoint_ignores_holds", "DuckDB's own CHECKPOINT, expire_snapshots and cleanup functions ignore holds: stop any job that runs them on this lake")
	return match, err
}

// Enforce implements retention.Holder.
func (l *Lake) Enforce(ctx context.Context, _ retention.Run, h retention.Hold) error {
	markers, err := l.Markers(ctx)
	if err != nil || slices.Contains(markers, retention.Marker{ID: h.ID, Name: h.Name}) {
		return err
	}
	return l.catalog.Write(ctx, func(tx catalog.Tx) error {
		return tx.SetOption(ctx, catalog.Option{Key: markerPrefix + h.ID, Value: h.Name})
	})
}

// Lift implements retention.Holder.
func (l *Lake) Lift(ctx context.Context, _ retention.Run, h retention.Hold) error {
	return l.catalog.Write(ctx, func(tx catalog.Tx) error { return tx.RemoveOption(ctx, markerPrefix+h.ID, catalog.Scope{}) })
}

// Markers implements retention.Holder.
func (l *Lake) Markers(ctx context.Context) (markers []retention.Marker, err error) {
	options, err := catalog.Get(ctx, l.catalog, catalog.Tx.Options)
	for _, option := range options {
		if id, isMarker := strings.CutPrefix(option.Key, markerPrefix); isMarker {
			markers = append(markers, retention.Marker{ID: id, Name: option.Value})
		}
	}
	return markers, err
}
