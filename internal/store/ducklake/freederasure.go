package ducklake

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// erasureOutlook has, for each horizon, the rules as they are at the last erasure whose old files are deleted by then. Nil means that there is none.
type erasureOutlook [len(horizons)]*erasureRules

// savings has, for each horizon by which an erasure has had a file deleted, the bytes that its successor does not take up again.
type savings map[int]int64

// lookAheadToErasures leaves out the first horizon, since the plan that replaces a file does not delete it.
func (c compaction) lookAheadToErasures(ctx context.Context) (later erasureOutlook, err error) {
	if c.job.Direct || c.job.Erase == nil || c.job.Cleanup == nil || c.job.Cleanup.Age == nil {
		return later, nil
	}
	for horizon := 1; horizon < never; horizon++ {
		run := atHorizon(c.run, horizon)
		run.Now = c.job.Cleanup.Age.Before(run.Now)
		if run.Now.Before(c.run.Now) {
			continue
		}
		rules, err := c.newErasureRules(ctx, c.tx, newSnapshotRules(c.erasure.history, c.job, run))
		if err != nil {
			return later, err
		}
		rules.readers = slices.DeleteFunc(rules.readers, func(id int64) bool {
			return id != rules.newest().ID && rules.isAboutToExpire(catalog.Span{Begin: id, End: id + 1})
		})
		later[horizon] = &rules
	}
	return later, nil
}

// foreseeErasure notes what the erasures to come will free of a table's files. It supposes that those which are not yet due can be rewritten.
func (c compaction) foreseeErasure(now *erasableTable, plan erasurePlan) {
	if now.heldTables[now.Table.ID] != "" || plan.obstacle != "" || !c.autoCompacts(now.Table) {
		return
	}
	for horizon, rules := range c.later {
		if rules == nil {
			continue
		}
		t := *now
		t.erasureRules = *rules
		for _, f := range t.files {
			isBlocked := !plan.work.has(f.ID) && slices.ContainsFunc(f.all(), now.isDue)
			if !isBlocked && slices.ContainsFunc(f.all(), t.isDue) {
				c.outlook.noteErasure(horizon, &t, f)
			}
		}
	}
}

// noteErasure takes each row for an equal share of its file, and a dropped column for none.
func (o *outlook) noteErasure(horizon int, t *erasableTable, f *erasableFile) {
	goes := func(snapshot int64) bool { return t.goesWhole(f) || t.mayGo(t.rowsDeletedAt(f, snapshot)) }
	var rows int64
	for _, deletes := range f.DeleteFiles {
		if goes(max(deletes.Begin, deletes.PartialMax)) {
			rows = max(rows, deletes.Rows) // a later delete file has the rows of the earlier ones too
			o.noteSaving(deletes.ID, horizon, deletes.Size)
		}
	}
	for _, deleted := range f.InlinedDeletes {
		if goes(deleted.Snapshot) {
			rows++
		}
	}
	if t.goesWhole(f) || rows >= f.Rows {
		o.noteSaving(f.ID, horizon, f.Size)
	} else {
		o.noteSaving(f.ID, horizon, int64(float64(f.Size)*float64(rows)/float64(f.Rows)))
	}
}

func (o *outlook) noteSaving(file int64, horizon int, size int64) {
	if o.erased == nil {
		o.erased = map[int64]savings{}
	}
	if o.erased[file] == nil {
		o.erased[file] = savings{}
	}
	o.erased[file][horizon] = size
}

// foreseeErased counts a file at the horizons before the one by which an expiry frees all of it.
func (r *fileRules) foreseeErased(ref reference, expired int) {
	for horizon, size := range r.outlook.erased[ref.id] {
		if horizon < expired && isDue(atHorizon(r.run, horizon), r.released(ref, r.lifeOf(ref))) {
			r.outlook.freed[horizon].Add(retention.Tally{Items: 1, Bytes: size})
		}
	}
}
