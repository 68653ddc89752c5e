package ducklake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// listing is what storage has. An open lake makes it once, since prove asks about each rule in turn.
type listing struct {
	*inventory
	folders *folders
	orphans []blob.Object
	// former are the findings of the data paths that the lake had before.
	former []retention.Finding
	// empty are the partition folders that have no file.
	empty []blob.Tree
	held  *heldInLooseFiles
}

func (l *Lake) list(ctx context.Context, run retention.Run) (*listing, error) {
	if l.inspected != nil {
		return l.inspected, nil
	}
	inv, err := l.listStorage(ctx, run)
	if err != nil {
		return nil, err
	}
	listed := &listing{inventory: inv}
	listed.folders, err = inv.readFolders(ctx)
	if err != nil {
		return nil, err
	}
	listed.orphans = slices.DeleteFunc(inv.strays, func(file blob.Object) bool { return !inv.isOrphan(listed.folders, file) })
	listed.held, err = inv.readHeldFiles(ctx, run, listed.orphans)
	if err != nil {
		return nil, err
	}
	listed.former, _, err = l.lookAtFormerDataPaths(ctx, run)
	if err != nil {
		return nil, err
	}
	listed.empty, err = l.emptyPartitions(ctx, run, nil)
	if err != nil {
		return nil, err
	}
	l.inspected = listed
	return listed, nil
}

// parts reports the files and inlined rows of an inspection.
type parts struct {
	inspection
	files *fileRules
	// details are further sentences for explain.
	details []string
	// For a query by name, first is the first finding that has the name, and counts has how many there are of each sort.
	first  retention.Names
	counts map[string]int64
}

// The sorts of part, as explain counts them.
const (
	deletedRows   = "live files in which it still stores deleted rows"
	deadInlined   = "deleted rows that the catalog itself still stores"
	droppedValues = "places in which it still stores the values of a dropped column"
	staleBounds   = "sets of statistics that may have a value of a row that is gone"
	oldFiles      = "files that only older snapshots have"
	queuedFiles   = "files in the deletion queue"
	orphanFiles   = "orphaned files"
	oldVersions   = "deleted files of which the bucket keeps old versions"
	unattributed  = "files of forgotten tables, which may be its own"
)

func (in inspection) reportParts(ctx context.Context, tx catalog.Tx, listed *listing) error {
	p := &parts{inspection: in, counts: map[string]int64{}}
	p.files = &fileRules{inventory: listed.inventory, run: in.run, history: in.history, owners: in.owners, held: listed.held}
	for _, file := range listed.orphans {
		p.reportUnreferenced(ctx, p.files.orphan(listed.folders, file), in.storage.root.At(file.Key), orphanFiles)
	}
	deadline := in.query.Deadline
	if deadline != nil && (deadline.Rule == "" || deadline.Rule == StageOrphans) {
		return p.reportOldVersions(ctx)
	}
	for _, f := range listed.former {
		f.Rules = in.job.rulesOnData()
		in.found(f)
	}
	for _, tree := range listed.empty {
		in.found(in.emptyFolder(in.run, tree, false))
	}
	if err := in.reportFreePages(ctx, tx); err != nil {
		return err
	}
	isAnswered, err := p.reportRows(ctx, tx)
	if err != nil {
		return err
	}
	if isAnswered { // an old version's rows are not read, so it is only known that they are no younger than the file
		rule, _ := p.job.rowRule(deadline.Rule)
		p.reportOnlyTableOf(rule)
		return p.reportOldVersions(ctx)
	}
	if err := p.reportStored(ctx, tx); err != nil {
		return err
	}
	if err := tx.EachInlined(ctx, p.reportInlined); err != nil {
		return err
	}
	err = tx.EachQueued(ctx, func(q catalog.Queued) error {
		p.reportQueued(ctx, p.files.queuedReference(q))
		return nil
	})
	err = errors.Join(err, p.reportOldVersions(ctx))
	if in.query.Name != "" {
		in.found(p.summary(ctx))
	}
	return err
}

func (p *parts) report(f retention.Finding, sort string) {
	if p.query.Name != "" && p.query.Selects(f) {
		p.counts[sort] += max(f.Count, 1)
		if p.first == nil {
			p.first = f.Names
		}
	}
	p.found(f)
}

// summary has explain's details. It takes the names of a part, so that it is folded with the parts and does not hide them.
func (p *parts) summary(ctx context.Context) retention.Finding {
	f := retention.Finding{Names: p.first, Standing: retention.Gone}
	isInCatalog := slices.ContainsFunc(p.tables, func(t catalog.Table) bool { return p.asked[t.ID] && p.owners.names[t.ID].Own().Is(p.query.Name) })
	isFormerName := !isInCatalog && slices.ContainsFunc(p.tables, func(t catalog.Table) bool { return p.asked[t.ID] })
	switch {
	case isFormerName:
		f.Names = retention.Names{{}, {Text: p.query.Name}}
	case isInCatalog || p.first == nil:
		f.Names = retention.Named(p.query.Name, time.Time{})
	}
	if p.asked != nil {
		f.Rules = p.rules(StageCompact, StageSnapshots, StageFiles)
	}
	for _, sort := range []string{deletedRows, deadInlined, droppedValues, staleBounds, oldFiles, queuedFiles, orphanFiles, oldVersions, unattributed} {
		if p.counts[sort] > 0 {
			f.Details = append(f.Details, fmt.Sprintf("%s: %d", sort, p.counts[sort]))
		}
	}
	f.Details = append(f.Details, p.details...)
	for _, keeper := range p.storage.Versioning(ctx, p.storage.root).Keepers() {
		f.Details = append(f.Details, "deleted files can stay in "+keeper.Name)
	}
	return f
}

// isThere takes a file that could not be looked for, or that is newer than the listing, to be there.
func (p *parts) isThere(ref reference) bool {
	u, named := p.files.files[ref.digest]
	return u.found() || !named || ref.unreachable != nil
}

// dated gives a finding its times. Rows keep their age when they are copied to a new file, so a file's own start is never exact.
func dated(f retention.Finding, written time.Time, deleted int64, inexact bool) retention.Finding {
	f.Times = retention.Times{Created: written, LastActivity: written, Deleted: fromUnix(deleted)}
	f.MayBeOlder = []retention.Start{retention.FromCreated, retention.FromLastActivity}
	if inexact {
		f.MayBeOlder = append(f.MayBeOlder, retention.FromDeleted)
	}
	return f
}

func (p *parts) reportStored(ctx context.Context, tx catalog.Tx) error {
	firstDeletes, err := tx.FirstDeletes(ctx, p.tables)
	if err != nil {
		return err
	}
	lastInserts, err := tx.LastInserts(ctx)
	if err != nil {
		return err
	}
	var reported map[int64]bool
	if p.job.Erase != nil {
		reported, err = p.reportErasable(ctx, tx)
		if err != nil {
			return err
		}
	}
	return tx.EachFileOf(ctx, p.tables, p.asked, func(file catalog.File) error {
		if !reported[file.ID] {
			p.reportFile(ctx, file, firstDeletes.Of(file.ID), lastInserts[file.ID])
		}
		return nil
	})
}

// reportFile reports a file as a whole, which the files rule is about, and its deleted rows, which stay until the whole file goes.
func (p *parts) reportFile(ctx context.Context, file catalog.File, firstDelete, lastInsert int64) {
	ref := p.files.reference(file.ID, file.Path)
	ref.table = file.TableID
	if !p.isThere(ref) {
		return
	}
	span := p.within(file.TableID, file.Span)
	dates := p.datesOfStored(catalog.Stored{ID: file.ID, TableID: file.TableID, Span: span, FirstDelete: firstDelete}, p.newest().ID)
	written, _ := p.timeOf(file.Begin)
	isLive := span.End == catalog.Current

	whole := dated(p.storedFile(ctx, ref, span, span), written, dates.Left, dates.LeftInexact)
	whole.Rules = []string{StageFiles}
	whole.Bytes = &file.Size
	if isLive {
		p.report(p.live(whole), "")
	} else {
		p.report(whole, oldFiles)
	}
	if file.Kind == catalog.DeleteFile {
		return
	}

	// Only the snapshots between its last insert and its first delete read all of its rows.
	complete := catalog.Span{Begin: max(span.Begin, lastInsert), End: min(firstDelete, span.End)}
	rows := dated(p.storedFile(ctx, ref, complete, span), written, dates.Deleted, dates.DeletedInexact)
	rows.Rules = p.rules(StageCompact, StageSnapshots)
	switch {
	case !isLive:
		p.report(rows, "")
	case dates.Deleted == 0:
		p.report(p.live(rows), "")
	default:
		rows.Keepers = append(rows.Keepers, retention.Doubt("a live file that nothing rewrites"))
		p.report(rows, deletedRows)
	}
}

// storedFile is the finding of data in a file that the catalog has, as it will be once the file has left its table.
func (p *parts) storedFile(ctx context.Context, ref reference, readable, stored catalog.Span) retention.Finding {
	f := p.files.released(ref, p.lifeOfStored(readable, stored))
	// The table's name goes before the file's address.
	f.Names = slices.Concat(f.Names[1:], f.Names[:1])
	f.Standing = retention.Expired
	p.applyHolds(&f, readable, stored)
	f.Keepers = slices.Concat(f.Keepers, p.withGrace(p.keepersOfSpan(stored)), p.storage.Versioning(ctx, ref.place).Keepers())
	return f
}

func (p *parts) live(f retention.Finding) retention.Finding {
	f.Standing = retention.Live
	f.Current = true
	f.Keepers = []retention.Keeper{p.inUse()}
	return f
}

func (p *parts) reportInlined(rows catalog.InlinedRows) {
	isLive := p.within(rows.TableID, rows.Span).End == catalog.Current
	switch {
	case !p.isAsked(rows.TableID):
	case isLive:
		p.report(p.inlinedFinding(rows), "")
	case p.job.Erase == nil: // else they are reported with all that is to be erased
		p.report(p.inlinedFinding(rows), deadInlined)
	}
}

// inlinedFinding is that of rows in the catalog itself. They go with their last snapshot, and wait in no queue.
func (p *parts) inlinedFinding(rows catalog.InlinedRows) retention.Finding {
	span := p.within(rows.TableID, rows.Span)
	written, _ := p.timeOf(span.Begin)
	names := p.lifeOfStored(span, span).dateNames(p.owners.names[rows.TableID], p.run.Holds)
	f := retention.Finding{Names: names, Rules: p.rules(StageCompact, StageSnapshots), Count: rows.Count, Part: true}
	p.applyHolds(&f, span, span)
	if span.End == catalog.Current {
		return p.live(dated(f, written, 0, false))
	}
	deleted, exact := p.timeOf(span.End)
	f.Standing = retention.Expired
	f.Keepers = append(f.Keepers, p.keepersOfSpan(span)...)
	// An expiry leaves all of a table's dead rows, or none.
	holds := p.owners.onExpired[rows.TableID]
	if len(holds) > 0 && !p.run.Holds.Cover(f.Names...) {
		f.Keepers = append(f.Keepers, retention.Neighbour(holds[0].Name, "table"))
	}
	return dated(f, written, deleted.Unix(), !exact)
}

func (p *parts) reportQueued(ctx context.Context, ref reference) {
	if !p.isThere(ref) {
		return
	}
	dates := p.datesOfQueued(ref.id, ref.place.Key, ref.queued)
	f := p.files.queued(ref)
	f.Keepers = append(f.Keepers, p.grace(p.run, ref.queued)...)
	p.reportDeparted(ctx, f, ref.place, queuedFile{dates, ref.queued.Unix()}, p.files.sizeOf(ref), queuedFiles)
}

// queuedFile is what is known of a file that has entered the queue.
type queuedFile struct {
	fileDates
	Queued int64 `json:"queued"`
}

// reportDeparted reports a file that has left its table, and its rows.
func (p *parts) reportDeparted(ctx context.Context, f retention.Finding, place blob.Place, dates queuedFile, size int64, sort string) {
	whole := dated(f, fromUnix(dates.Written), dates.Left, dates.LeftInexact)
	whole.Rules = []string{StageFiles}
	whole.Bytes = &size
	// Of a file that left between two times, only the later can show that it is overdue, and only the earlier that it is not.
	deadline := p.query.Deadline
	if dates.LeftAfter != 0 && deadline != nil && !whole.Times.Deleted.Before(deadline.Cutoff) {
		whole = dated(whole, fromUnix(dates.Written), dates.LeftAfter, false)
		whole.MayBeYounger = []retention.Start{retention.FromDeleted}
	}
	p.reportUnreferenced(ctx, whole, place, sort)
	if !isDeleteFile(place.Key) {
		if dates.PassedOn { // its rows were in a successor until now, which answers for those that it has lost
			dates.Deleted, dates.DeletedInexact = dates.Queued, false
		}
		rows := dated(f, fromUnix(dates.Written), dates.Deleted, dates.DeletedInexact)
		rows.Rules = p.rules(StageCompact, StageSnapshots)
		p.reportUnreferenced(ctx, rows, place, "")
	}
}

// reportUnreferenced reports a queued or orphaned file. A table that nothing remembers is not gone while there is a file that could be its own.
func (p *parts) reportUnreferenced(ctx context.Context, f retention.Finding, place blob.Place, sort string) {
	_, isSure := p.owners.around(place)
	switch {
	case p.asked == nil:
	case len(p.asked) == 0 && (len(f.Names) == 1 || !isSure):
		f.Names = append(slices.Clip(f.Names), retention.Name{Text: p.query.Name})
		if sort != "" {
			sort = unattributed
		}
	case !p.isOfAskedTable(f):
		return
	}
	f.Keepers = slices.Concat(f.Keepers, p.storage.Versioning(ctx, place).Keepers())
	p.report(f, sort)
}

func (p *parts) isOfAskedTable(f retention.Finding) bool {
	for id := range p.asked {
		pin := p.owners.names[id].Own().Pin
		if slices.ContainsFunc(f.Names, func(name retention.Name) bool { return name.Pin == pin }) {
			return true
		}
	}
	return false
}
