package ducklake

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// Observe implements retention.Witness.
func (l *Lake) Observe(ctx context.Context, run retention.Run, inquiry retention.Inquiry, see func(retention.Sighting)) (retention.Method, error) {
	method := retention.Method{How: "listed the data path, and read the catalog", NotObserved: []string{
		"backups and replicas", "bucket versions", "the catalog's free pages and write-ahead log",
		"values in column statistics and in partition folders' names", "dropped columns, whose bytes stay in their files",
	}}
	if l.isVersioned(ctx) {
		report := see
		see = func(s retention.Sighting) {
			s.Pin = cmp.Or(s.Pin, "versioned bucket "+l.storage.root.Bucket)
			report(s)
		}
	}
	if inquiry.Rule == "" || inquiry.Rule == StageOrphans {
		return method, l.seeOrphans(ctx, run, see)
	}
	method.How += "; where a snapshot has expired, the latest time that it can have had counts"
	c, err := l.survey(ctx, run.Now)
	if err != nil {
		return method, err
	}
	if c.anyIs(usage.unsized) {
		if err := c.readOthers(ctx, run); err != nil {
			return method, err
		}
	}
	return method, l.catalog.Read(ctx, func(tx catalog.Tx) error {
		h, err := l.readHistory(ctx, tx, run)
		if err != nil {
			return err
		}
		o := observer{census: c, history: h, Inquiry: inquiry, run: run, see: see, heldTables: h.holds.onTables(h.tables, h.snapshots)}
		o.held = h.mark(func(s catalog.Snapshot) string {
			name, _ := h.holds.onSnapshot(s)
			return name
		})
		o.pinned = h.mark(func(s catalog.Snapshot) string { return h.sparedForGood(s.ID) })
		o.canRewrite = sync.OnceValue(func() bool {
			_, err := FindDuckDB(ctx, l.config.DuckDB)
			return err == nil
		})
		departed, err := loadTimesBySecond(ctx, run.Memos, departurePrefix)
		return errors.Join(err, o.seeTables(ctx, tx), o.seeQueue(ctx, tx, departed))
	})
}

// survey lists storage once, and keeps the strays even where no rule sweeps them.
func (l *Lake) survey(ctx context.Context, now time.Time) (*census, error) {
	view := *l
	view.job.Orphans = &Cutoff{All: true}
	c, err := view.takeCensus(ctx, now)
	if err != nil {
		return nil, err
	}
	l.census = c
	return c, c.verify(ctx, now)
}

func (l *Lake) seeOrphans(ctx context.Context, run retention.Run, see func(retention.Sighting)) error {
	c, err := l.survey(ctx, run.Now)
	if err != nil {
		return err
	}
	folders, err := c.surveyStrays(ctx, run)
	if err != nil {
		return err
	}
	holds := l.fileHolds(run.Holds, c.tables)
	for _, object := range c.strays {
		place := l.storage.root.At(object.Key)
		// One under the minimum age may be a writer's that has yet to commit.
		if !c.isOrphan(folders, object) || object.Modified.After(l.job.MinAge.Before(run.Now)) {
			continue
		}
		item := retention.Item{ID: retention.ID(place.String())}
		if object.Modified.Unix() > 0 {
			item.Time = object.Modified.UTC()
		}
		see(sightingOf(c.spareOrphan(folders, holds, item)))
	}
	return nil
}

func sightingOf(item retention.Item) retention.Sighting {
	if item.Status == retention.Held {
		return retention.Sighting{Item: string(item.ID), Time: item.Time, Hold: strings.TrimPrefix(item.Reason, "hold ")}
	}
	return retention.Sighting{Item: string(item.ID), Time: item.Time, Pin: item.Reason}
}

// observer looks for the files and inlined rows that an inquiry is about.
type observer struct {
	*census
	retention.Inquiry
	history history
	run     retention.Run
	see     func(retention.Sighting)

	held, pinned marks
	heldTables   map[int64]string
	canRewrite   func() bool
}

// stored is a file or some inlined rows.
type stored struct {
	table int64
	catalog.Span
	// firstDelete is the snapshot that first deleted rows of a file, or Current.
	firstDelete int64
	count       int64
}

func (o observer) seeTables(ctx context.Context, tx catalog.Tx) (err error) {
	kinds, firstDeletes := catalog.FileKinds, map[int64]int64{}
	if o.Rule != StageFiles {
		kinds = []catalog.FileKind{catalog.DataFile} // a delete file has no rows of the table
		if firstDeletes, err = tx.FirstDeletes(ctx, o.history.tables); err != nil {
			return err
		}
		err = tx.EachInlined(ctx, func(rows catalog.InlinedRows) {
			o.seeStored(stored{rows.TableID, rows.Span, catalog.Current, rows.Count})
		})
	}
	for i := 0; err == nil && i < len(kinds); i++ {
		err = tx.EachFile(ctx, o.history.tables, kinds[i], -1, func(f catalog.File) error {
			firstDelete, some := firstDeletes[f.ID]
			if !some {
				firstDelete = catalog.Current
			}
			if o.isThere(o.mention(f.ID, f.Path)) {
				o.seeStored(stored{f.TableID, f.Span, firstDelete, 1})
			}
			return nil
		})
	}
	return err
}

// isThere takes a file that could not be looked for, or that is newer than the listing, to be there.
func (o observer) isThere(m mention) bool {
	u, named := o.files[digestOf(m.place)]
	return u.found() || !named || m.unreachable != nil
}

func (o observer) seeStored(s stored) {
	span, table := o.history.within(s.table, s.Span), o.history.latest[s.table]
	start := span.Begin
	if o.From == retention.FromDeleted {
		start = min(span.End, s.firstDelete)
	}
	if start == catalog.Current {
		return
	}
	at, exact := o.history.timeOf(start)
	sighting := retention.Sighting{Item: tablePrefix + table.FullName(), Time: at, Count: s.count, Hold: o.held.in(span)}
	switch {
	case span.End != catalog.Current:
		sighting.Pin = o.pinned.in(span)
	case o.From == retention.FromDeleted:
		sighting.Hold, sighting.Pin = cmp.Or(sighting.Hold, o.heldTables[s.table]), o.whyNoRewrite(table)
		// The rewrite is late by more than the snapshots' retention, and nothing tells by how much.
		if !exact && sighting.Hold == "" && !at.Before(o.Cutoff) {
			sighting.Time = time.Time{}
		}
	}
	o.see(sighting)
}

func (o observer) whyNoRewrite(table catalog.Table) string {
	if o.job.Compact == nil || !o.job.Compact.erases() {
		return "a live file that nothing rewrites"
	} else if value, set := o.options.For("auto_compact", table); set && value != "true" {
		return "the lake's auto_compact option"
	} else if !o.canRewrite() {
		return "the lack of a duckdb with the DuckLake extension"
	}
	return ""
}

// sameCommit is how far apart a merge's snapshot and its entries in the queue can be stamped.
const sameCommit = time.Hour

// seeQueue dates a file by more than the queue, or a run after a long stop would make overdue files look new.
// One that an expiry queued had left its table by the first snapshot after the last gap. A merge, and a
// delete that replaces a delete file, queue files by themselves.
func (o observer) seeQueue(ctx context.Context, tx catalog.Tx, departed timesBySecond) error {
	merges, err := tx.MergeTimes(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(merges, time.Time.Compare)
	first := firstAfterGaps(o.history.snapshots)
	holds := o.fileHolds(o.run.Holds, o.history.tables)
	return tx.EachQueued(ctx, -1, func(q catalog.Queued) error {
		m := o.mention(q.FileID, q.Path)
		positionsOnly := holdsOnlyPositions(m.place)
		if !o.isThere(m) || o.files[digestOf(m.place)].needed() || positionsOnly && o.Rule != StageFiles {
			return nil
		}
		item := retention.Item{ID: retention.ID(m.place.String()), Time: q.Since}
		i, _ := slices.BinarySearchFunc(merges, q.Since.Add(-sameCommit), time.Time.Compare)
		merged := i < len(merges) && merges[i].Before(q.Since.Add(sameCommit))
		if !merged && !positionsOnly && first.ID > 0 && first.Time.Before(q.Since) {
			item.Time = first.Time
		}
		if !merged && !item.Time.Before(o.Cutoff) && departed.anyBefore(q.Since, o.Cutoff) {
			item.Time = time.Time{} // it may be on either side
		}
		o.see(sightingOf(fileStage{o.Lake}.judge(o.census, holds, item, m)))
		return nil
	})
}
