package ducklake

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	tablePrefix = "table/"
	// markerPrefix starts the key of a hold's row in the metadata table. DuckDB ignores keys that it does not know.
	markerPrefix = "keeptil_hold_"
)

// tableName ignores case, as DuckDB does. It has no time, so a hold's period only narrows which snapshots are held.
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

// hold is a legal hold with the tables that it names.
type hold struct {
	retention.Hold
	// tables has every row of each table that matches under any of its names, or did when the hold was placed.
	tables catalog.Tables
}

type holds []hold

func resolveHolds(all retention.Holds, tables catalog.Tables) (resolved holds) {
	names := namesOfTables(tables)
	for _, h := range all.All() {
		isHeld := func(t catalog.Table) bool { return h.Covers(names[t.ID]...) }
		resolved = append(resolved, hold{h, storekit.Filter(tables, isHeld)})
	}
	return resolved
}

// names reports whether the pattern itself names a snapshot.
func (h hold) names(s catalog.Snapshot) bool {
	return h.Covers(retention.Name{Text: snapshotName(s.ID), Time: s.Time})
}

// keeps also counts every snapshot in which a held table exists, since snapshots span the lake.
func (h hold) keeps(s catalog.Snapshot) bool {
	return h.names(s) || h.Spans(s.Time) && slices.ContainsFunc(h.tables, func(t catalog.Table) bool { return t.Has(s.ID) })
}

func (hs holds) onSnapshot(s catalog.Snapshot) (name string, held bool) {
	for _, h := range hs {
		if h.keeps(s) {
			return h.Name, true
		}
	}
	return "", false
}

// onTables names a hold for each table that is held, or is in one of the snapshots that a pattern itself names.
func (hs holds) onTables(tables catalog.Tables, snapshots []catalog.Snapshot) map[int64]string {
	names := map[int64]string{}
	for _, h := range hs {
		named := idsOf(snapshots, h.names)
		for _, table := range tables {
			if table.HasAny(named) || slices.Contains(h.tables, table) {
				names[table.ID] = h.Name
			}
		}
	}
	return names
}

func idsOf(snapshots []catalog.Snapshot, chosen func(catalog.Snapshot) bool) (ids []int64) {
	for _, s := range snapshots {
		if chosen(s) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

func checkHold(_ context.Context, run retention.Run, h retention.Hold) error {
	if !h.Match.MayMatchUnder(snapshotPrefix) && !mayNameTables(h) {
		run.Infof("hold_pattern", "in a DuckLake a pattern names snapshot/ID or table/SCHEMA.TABLE")
	}
	run.Warnf("checkpoint_ignores_holds", "DuckDB's own CHECKPOINT, expire_snapshots and cleanup functions ignore holds: stop any job that runs them on this lake")
	return nil
}

func mayNameTables(h retention.Hold) bool {
	return len(h.Pins) > 0 || h.Match.MayMatchUnder(tablePrefix) || strings.HasPrefix(strings.ToLower(h.Match.Prefix()), tablePrefix)
}

func (l *Lake) addMarker(ctx context.Context, _ retention.Run, h retention.Hold) error {
	markers, err := l.markers(ctx)
	if err != nil || slices.Contains(markers, retention.Marker{ID: h.ID, Name: h.Name}) {
		return err
	}
	return l.catalog.Write(ctx, func(tx catalog.Tx) error {
		return tx.SetOption(ctx, catalog.Option{Key: markerPrefix + h.ID, Value: h.Name})
	})
}

func (l *Lake) removeMarker(ctx context.Context, _ retention.Run, h retention.Hold) error {
	return l.catalog.Write(ctx, func(tx catalog.Tx) error { return tx.RemoveOption(ctx, markerPrefix+h.ID, catalog.Scope{}) })
}

func (l *Lake) markers(ctx context.Context) ([]retention.Marker, error) {
	options, err := catalog.Get(ctx, l.catalog, catalog.Tx.Options)
	values := map[string]string{}
	for _, option := range options {
		values[option.Key] = option.Value
	}
	return storekit.MarkersIn(values, markerPrefix), err
}
