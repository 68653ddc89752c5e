package ducklake

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// maxSnapshotsNamed bounds the keepers of a dropped table, which can be in every snapshot of a busy lake.
const maxSnapshotsNamed = 20

// table explains the table that has a name, or else the last one that had it.
func (x explainer) table(ctx context.Context, tx catalog.Tx, name string, holds retention.Holds) (retention.Explanation, error) {
	e := retention.Explanation{Standing: retention.Gone, Rules: x.config.RuleNames()}
	named := slices.DeleteFunc(slices.Clone(x.tables), func(t catalog.Table) bool { return !strings.EqualFold(t.FullName(), name) })
	slices.SortStableFunc(named, func(a, b catalog.Table) int { return int(a.Begin - b.Begin) })
	folder, err := x.folderOf(ctx, tx, name, named)
	if err != nil {
		return e, err
	}
	inFolder := func(address string) bool { return folder != "" && strings.HasPrefix(address, folder) }
	e.In = func(stage string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool {
			return inFolder(string(item.ID)) || stage == StageCompact && strings.EqualFold(string(item.ID), tablePrefix+name)
		})
	}
	if len(named) > 0 {
		if err := x.describeTable(ctx, tx, x.latest[named[len(named)-1].ID], name, &e); err != nil {
			return e, err
		}
	}

	var files int
	var last time.Time
	var keepers []retention.Keeper
	fileHolds := x.fileHolds(holds, x.tables)
	err = tx.EachQueued(ctx, -1, func(q catalog.Queued) error {
		if place, unreachable := x.storage.locate(q.Path); unreachable == nil && inFolder(place.String()) {
			if files++; q.Since.After(last) {
				last = q.Since
			}
			if s := sightingOf(fileHolds.apply(retention.Item{}, place)); s.Hold+s.Pin != "" {
				keepers = []retention.Keeper{{Kind: "hold", Name: s.Hold + s.Pin}}
			}
		}
		return nil
	})
	if files > 0 {
		e.Details = append(e.Details, fmt.Sprintf("files of %s in the deletion queue: %d, the last since %s", folder, files, retention.FormatTime(last)))
	}
	if files > 0 && e.Standing == retention.Gone {
		e.Standing, e.KeptBy = retention.Unreferenced, append(keepers, retention.Keeper{Kind: "rule", Name: keyGrace, Until: x.afterGrace(last)})
		e.Earliest = lastOf(e.KeptBy, x.now)
	}
	return e, err
}

// folderOf gives the address of a table's own folder, if it has one. For a table that the catalog has forgotten,
// it is where DuckLake puts one of that name, unless another table is there.
func (x explainer) folderOf(ctx context.Context, tx catalog.Tx, name string, named catalog.Tables) (string, error) {
	schema, table, _ := strings.Cut(name, ".")
	dir := catalog.Path{Text: schema + "/" + table + "/", Relative: true}
	schemas, err := tx.Schemas(ctx)
	for _, s := range schemas {
		if strings.EqualFold(s.Name, schema) {
			dir = catalog.Path{Relative: true}.Join(s.Dir).Join(catalog.Path{Text: table + "/", Relative: true})
		}
	}
	if len(named) > 0 {
		dir = named[len(named)-1].Dir
	} else if slices.ContainsFunc(x.tables, func(t catalog.Table) bool { return t.Dir == dir }) {
		return "", err
	}
	if place, unreachable := x.storage.locate(dir); unreachable == nil && place != x.storage.root {
		return place.String(), err
	}
	return "", err
}

func (x explainer) describeTable(ctx context.Context, tx catalog.Tx, table catalog.Table, name string, e *retention.Explanation) error {
	if !strings.EqualFold(table.FullName(), name) {
		e.Details = append(e.Details, "it was renamed to "+table.FullName())
	}
	rows := slices.DeleteFunc(slices.Clone(x.tables), func(t catalog.Table) bool { return t.ID != table.ID })
	var in []int
	for i, s := range x.snapshots {
		if slices.ContainsFunc(rows, func(t catalog.Table) bool { return t.Has(s.ID) }) {
			in = append(in, i)
		}
	}
	for _, h := range x.holds {
		keeper := retention.Keeper{Kind: "hold", Name: h.Name}
		if !slices.Contains(e.KeptBy, keeper) && (slices.Contains(h.tables, table) || slices.ContainsFunc(in, func(i int) bool { return h.covers(x.snapshots[i]) })) {
			e.KeptBy = append(e.KeptBy, keeper)
		}
	}
	if table.End == catalog.Current {
		e.Standing, e.KeptBy = retention.Live, append(e.KeptBy, retention.Keeper{Kind: "snapshot", Name: snapshotName(x.snapshots[len(x.snapshots)-1].ID)})
		return x.describeDeleted(ctx, tx, table, e)
	}

	e.Standing = retention.Expired
	e.Time, _ = x.timeOf(table.End)
	var snapshots []retention.Keeper
	for _, i := range in {
		snapshots = append(snapshots, retention.Keeper{Kind: "snapshot", Name: snapshotName(x.snapshots[i].ID), Until: lastOf(x.keepers(i), x.now)})
	}
	if len(in) > 0 { // an obligation keeps the last of them longest
		e.KeptBy = append(e.KeptBy, x.obligations(in[len(in)-1])...)
	}
	e.Earliest = x.afterGrace(lastOf(slices.Concat(e.KeptBy, snapshots), x.now))
	e.KeptBy = append(e.KeptBy, snapshots[max(len(snapshots)-maxSnapshotsNamed, 0):]...)
	e.Details = append(e.Details, fmt.Sprintf("it was dropped in %s; snapshots that still have it: %d", snapshotName(table.End), len(snapshots)))
	return nil
}

// describeDeleted says what a live table still stores of its past.
func (x explainer) describeDeleted(ctx context.Context, tx catalog.Tx, table catalog.Table, e *retention.Explanation) error {
	backlog, err := tx.Backlog(ctx, table.ID, catalog.Current-1, 0)
	if err != nil {
		return err
	}
	if backlog.Deleted() && x.job.Compact != nil && x.job.Compact.erases() {
		e.Details = append(e.Details, "it still stores deleted rows, and a run will rewrite it without them")
	} else if backlog.Deleted() {
		e.Details = append(e.Details, "it still stores deleted rows, which only "+keyErase+" removes from a live file")
	}
	files, first := 0, int64(catalog.Current)
	err = tx.EachFile(ctx, x.tables, catalog.DataFile, -1, func(f catalog.File) error {
		if f.TableID == table.ID && f.End != catalog.Current {
			files, first = files+1, min(first, f.End)
		}
		return nil
	})
	if at, _ := x.timeOf(first); files > 0 {
		e.Details = append(e.Details, fmt.Sprintf("data files that only older snapshots have: %d, the first of which had left by %s", files, retention.FormatTime(at)))
	}
	return err
}
