package ducklake

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
)

// erasureFindings reports what an erasure has yet to take from one table.
type erasureFindings struct {
	*parts
	table *erasableTable
	purge *purge.Table
	// obstacles stop the erasure of anything in the table.
	obstacles []retention.Keeper
	// leaving has, for explain, when each part of the deleted rows leaves history. A zero time is never.
	leaving []time.Time
}

// reportErasable reports the deleted rows and dropped columns of a lake that erases. It returns the ids of the files that it has dealt with.
func (p *parts) reportErasable(ctx context.Context, tx catalog.Tx) (reported map[int64]bool, err error) {
	rules, err := p.newErasureRules(ctx, tx, p.snapshotRules)
	if err != nil {
		return nil, err
	}
	reported = map[int64]bool{}
	for _, table := range lastNames(p.tables) {
		if !p.isAsked(table.ID) {
			continue
		}
		t, err := rules.readTable(ctx, tx, table)
		if err != nil {
			return nil, err
		}
		e := &erasureFindings{parts: p, table: t, purge: purge.NewTable(t.Layout, p.storage)}
		if !p.autoCompacts(table) {
			e.obstacles = []retention.Keeper{retention.Doubt("the lake's auto_compact option")}
		}
		p.readFooters(ctx, e.purge, t.toRewrite(func(remains) bool { return true })...)
		for _, f := range t.files {
			reported[f.ID] = true
			e.reportFile(ctx, f)
		}
		for _, inlined := range t.inlined {
			e.reportInlined(inlined)
		}
		e.reportStatistics()
		e.explain()
	}
	return reported, nil
}

// applyOwnHolds is applyHolds for data that can be erased. The hold on another table keeps snapshots, but not what this one
// has deleted. So only the holds that name a snapshot count, and the one on its own table, which may be empty.
func (r snapshotRules) applyOwnHolds(f *retention.Finding, onTable string, readable, stored catalog.Span) {
	r.held.kept = r.held.named
	r.applyHolds(f, readable, stored)
	if onTable != "" && !r.run.Holds.Cover(f.Names...) {
		f.Keepers = append(f.Keepers, retention.Neighbour(onTable, "table"))
	}
}

// keep gives a finding all that keeps some remains in history. Only the snapshots in readable have all that the finding stands for.
func (e *erasureFindings) keep(f retention.Finding, r remains, readable catalog.Span) retention.Finding {
	if r.isNeighbour() {
		f.Keepers = append(f.Keepers, retention.Neighbour(r.heldBy.hold, "file"))
	} else if r.heldBy.name != "" {
		f.Names = append(slices.Clip(f.Names), retention.Name{Text: r.heldBy.name})
	}
	e.applyOwnHolds(&f, e.table.heldTables[e.table.Table.ID], readable, r.Span)
	f.Keepers = slices.Concat(f.Keepers, e.obstacles, e.table.waits(r))
	f.Standing = retention.Expired
	return f
}

// sooner chooses between two ways in which the same data goes.
func (e *erasureFindings) sooner(byErasure, byExpiry retention.Finding) retention.Finding {
	erased, expired := retention.FreeAt(byErasure.Keepers, e.run.Now), retention.FreeAt(byExpiry.Keepers, e.run.Now)
	if !expired.IsZero() && (erased.IsZero() || expired.Before(erased)) {
		return byExpiry
	}
	return byErasure
}

// inFile is the finding of some remains in a file, which go once it has been replaced or has expired, and has waited in the queue.
func (e *erasureFindings) inFile(ctx context.Context, ref reference, f *erasableFile, r remains, readable catalog.Span, obstacles []retention.Keeper) retention.Finding {
	stored := e.within(ref.table, f.Span)
	finding := e.files.released(ref, e.lifeOfStored(readable, stored))
	finding.Names = slices.Concat(finding.Names[1:], finding.Names[:1]) // the table's name goes first
	finding = e.keep(finding, r, readable)
	finding.Keepers = slices.Concat(e.withGrace(append(finding.Keepers, obstacles...)), e.storage.Versioning(ctx, ref.place).Keepers())
	if stored.End != catalog.Current {
		finding = e.sooner(finding, e.storedFile(ctx, ref, readable, stored))
	}
	finding.Rules = e.rules(StageCompact, StageSnapshots)
	written, _ := e.timeOf(f.Begin)
	return dated(finding, written, r.deleted.Unix(), !r.isExact)
}

func (e *erasureFindings) reportFile(ctx context.Context, f *erasableFile) {
	ref := e.files.reference(f.ID, f.Path)
	ref.table = e.table.Table.ID
	if !e.isThere(ref) {
		return
	}
	var obstacles []retention.Keeper
	if len(f.all()) > 0 && !e.table.goesWhole(f) {
		if err := e.obstacleTo(ctx, e.purge, f.FileState); err != nil {
			obstacles = []retention.Keeper{retention.Doubt(fmt.Sprintf("the file %q, since %v", ref.place, err))}
		}
	}
	stored := e.within(ref.table, f.Span)
	e.reportWhole(ctx, ref, f, stored)
	for _, id := range slices.Sorted(maps.Keys(f.columns)) {
		r := f.columns[id]
		readable := catalog.Span{Begin: f.lastInsert, End: min(r.End, f.FirstDelete(), stored.End)}
		e.report(e.inFile(ctx, ref, f, r, readable, obstacles), droppedValues)
	}
	complete := catalog.Span{Begin: f.lastInsert, End: min(f.FirstDelete(), stored.End)}
	if len(f.heldRows) > 0 {
		e.report(e.inFile(ctx, ref, f, f.heldRows[0], complete, nil), "")
	}
	if len(f.rows) > 0 {
		sort := ""
		if stored.End == catalog.Current {
			sort = deletedRows
		}
		e.report(e.inFile(ctx, ref, f, f.rows[0], complete, obstacles), sort)
		for _, r := range []remains{f.rows[0], f.rows[len(f.rows)-1]} {
			e.noteLeaving(e.keep(retention.Finding{Names: e.owners.names[ref.table], Keepers: obstacles}, r, r.Span))
		}
		return
	}
	written, _ := e.timeOf(f.Begin)
	rows := dated(e.storedFile(ctx, ref, complete, stored), written, 0, false)
	rows.Rules = e.rules(StageCompact, StageSnapshots)
	switch {
	case stored.End == catalog.Current:
		rows = e.live(rows)
	case len(f.heldRows) > 0 && f.emptiedAt != catalog.Current:
		return
	case e.table.isOfUnknownFate(f):
		rows.Times.Deleted, _ = e.bounds(f.End)
		rows.MayBeYounger = []retention.Start{retention.FromDeleted}
		rows.Keepers = append(rows.Keepers, retention.Doubt(fmt.Sprintf("the file %q, since "+unknownFate, ref.place, f.End)))
	default: // its rows live on in a successor, which tells when they are deleted
		rows.Current = true
	}
	e.report(rows, "")
}

// reportWhole reports a file to the files rule.
func (e *erasureFindings) reportWhole(ctx context.Context, ref reference, f *erasableFile, stored catalog.Span) {
	whole := e.storedFile(ctx, ref, stored, stored)
	if f.emptiedAt != catalog.Current {
		r := e.table.rowsDeletedAt(f, f.emptiedAt)
		if f.held != nil && len(f.rows) == 0 {
			r.heldBy = f.held.by
		}
		whole = e.inFile(ctx, ref, f, r, stored, nil)
	}
	dates := e.table.datesOf(f)
	written, _ := e.timeOf(f.Begin)
	whole = dated(whole, written, dates.Left, dates.LeftInexact)
	whole.Rules, whole.Bytes = []string{StageFiles}, &f.Size
	if stored.End == catalog.Current {
		e.report(e.live(whole), "")
	} else {
		e.report(whole, oldFiles)
	}
}

// inCatalog is the finding of inlined remains, which wait in no queue.
func (e *erasureFindings) inCatalog(r remains) retention.Finding {
	names := e.lifeOfStored(r.Span, r.Span).dateNames(e.owners.names[e.table.Table.ID], e.run.Holds)
	f := e.keep(retention.Finding{Names: names, Rules: e.rules(StageCompact, StageSnapshots), Part: true}, r, r.Span)
	written, _ := e.timeOf(r.Begin)
	return dated(f, written, r.deleted.Unix(), !r.isExact)
}

func (e *erasureFindings) reportInlined(inlined erasableInlined) {
	for span, rows := range inlined.rows {
		f := e.inCatalog(e.table.inlinedRemains(span))
		f.Count = int64(len(rows))
		f = e.sooner(f, e.inlinedFinding(catalog.InlinedRows{TableID: e.table.Table.ID, Span: span, Count: f.Count}))
		e.noteLeaving(f)
		e.report(f, deadInlined)
	}
	for _, r := range inlined.heldRows {
		e.report(e.inCatalog(r), deadInlined)
	}
	for column, r := range inlined.columns {
		f := e.inCatalog(r)
		if column.Parent != catalog.NoParent {
			f.Keepers = append(f.Keepers, retention.Doubt(fmt.Sprintf(nestedInlined, column.Name)))
		}
		e.report(f, droppedValues)
	}
}

// reportStatistics reports values whose rows have expired. Those rows were deleted no earlier than the first of all that is remembered to have left.
func (e *erasureFindings) reportStatistics() {
	if !e.table.hasStaleStatistics {
		return
	}
	var earliest time.Time
	note := func(at time.Time) {
		if earliest.IsZero() || at.Before(earliest) {
			earliest = at
		}
	}
	for _, dates := range e.history.files {
		if dates.Table == e.table.Table.ID && dates.Deleted != 0 && !dates.DeletedInexact {
			note(fromUnix(dates.Deleted))
		}
	}
	// Inlined rows leave no memo of their own.
	if len(e.table.Inlined) > 0 {
		for _, memo := range e.deletions.lastSaved() {
			note(time.UnixMicro(memo.Snapshots[0][1]).UTC())
		}
	}
	f := e.keep(retention.Finding{Names: slices.Clip(e.owners.names[e.table.Table.ID]), Rules: e.rules(StageCompact, StageSnapshots), Part: true}, remains{}, catalog.Span{})
	f.Times.Deleted, f.MayBeYounger = earliest, []retention.Start{retention.FromDeleted}
	e.report(f, staleBounds)
}

func (e *erasureFindings) noteLeaving(f retention.Finding) {
	if e.asked == nil {
		return
	}
	at := retention.FreeAt(f.Keepers, e.run.Now)
	if e.run.Holds.Cover(f.Names...) {
		at = time.Time{}
	}
	e.leaving = append(e.leaving, at)
}

// explain says when the table's deleted rows go.
func (e *erasureFindings) explain() {
	dates := slices.DeleteFunc(slices.Clone(e.leaving), time.Time.IsZero)
	if len(dates) > 0 {
		first, last := slices.MinFunc(dates, time.Time.Compare), slices.MaxFunc(dates, time.Time.Compare)
		text := "its deleted rows can leave history on " + retention.FormatTime(last)
		if first.Before(last) {
			text = fmt.Sprintf("its deleted rows can leave history from %s, and the last of them on %s", retention.FormatTime(first), retention.FormatTime(last))
		}
		gone := retention.FreeAt(e.grace(e.run, last), last)
		if gone.After(last) {
			text += "; the files that have them can be deleted on " + retention.FormatTime(gone)
		}
		e.details = append(e.details, text)
	}
	if len(dates) < len(e.leaving) {
		e.details = append(e.details, "some of its deleted rows have no date on which they go, as things stand")
	}
}
