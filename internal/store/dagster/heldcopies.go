package dagster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// copiedPrefix starts the keys of the watermarks. They go on with a digest of the location, and a log's file.
const copiedPrefix = "copied/"

// heldCopier is one pass that copies what holds cover.
type heldCopier struct {
	*store
	holds   retention.Holds
	periods periods
	to      retention.HoldCopies
	// recorded are the runs whose records have been offered.
	recorded map[string]bool
}

// copyHeld copies the held rows that are new, or newly held, and the records of their runs.
func (s *store) copyHeld(ctx context.Context, run retention.Run, holds retention.Holds, to retention.HoldCopies) error {
	if to.Lost() {
		if err := storekit.ForgetUnder(ctx, run.Memos, copiedPrefix); err != nil {
			return err
		}
	}
	prefix := s.watermarkPrefix(ctx, run)
	marks, err := storekit.LoadJSON[watermark](ctx, run.Memos, prefix)
	if err != nil {
		return err
	}
	files, err := s.filesOf(selectionOf(holds))
	if err != nil {
		return err
	}
	c := heldCopier{store: s, holds: holds, periods: periodsOf(holds), to: to, recorded: map[string]bool{}}
	failure := c.copyRecordsOfWholeRuns(ctx)
	memos := map[string]string{}
	for file := range marks {
		memos[prefix+file] = ""
	}
	for _, file := range files {
		delete(memos, prefix+file)
		next, err := c.copyFile(ctx, file, marks[file])
		if err == nil && encode(next) != encode(marks[file]) {
			memos[prefix+file] = encode(next)
		}
		if err == nil {
			continue
		}
		// One file that is locked or damaged must not leave the others without copies. The archive's failure does end the pass.
		failure = cmp.Or(failure, s.unlessLeftOut(run, err))
		if err := cmp.Or(to.Flush(), ctx.Err()); err != nil {
			return err
		}
	}
	if err := to.Flush(); err != nil || len(memos) == 0 {
		return cmp.Or(err, failure)
	}
	return errors.Join(failure, run.Memos.Save(ctx, memos))
}

// watermarkPrefix has the location in it, since a copy of an instance has the same identity and so the same memos.
// A watermark that passed over hidden rows is kept apart too, so that they are copied once they can be seen.
func (s *store) watermarkPrefix(ctx context.Context, run retention.Run) string {
	var hidden error
	if s.Home == "" {
		hidden = s.centralLog().CheckVisible(ctx)
	}
	if hidden != nil {
		run.Warnf("not_copied", "Some held events may get no copy, since row-level security can hide them from this user. Connect as the owner of event_logs, or as a role with BYPASSRLS.")
	}
	return fmt.Sprintf("%s%.8x/", copiedPrefix, sha256.Sum256(fmt.Appendln(nil, s.Location(), hidden != nil)))
}

// copyFile returns the log's next watermark. It does not open a SQLite file that is unchanged.
func (c heldCopier) copyFile(ctx context.Context, file string, mark watermark) (next watermark, err error) {
	holds := c.holds
	if owner, own := ownerOf(file); own {
		holds = retention.NewHolds(holds.Matching(retention.Name{Text: runPrefix + owner})...)
	}
	next.Holds = slices.Sorted(slices.Values(storekit.Map(holds.All(), func(hold retention.Hold) string { return hold.ID })))
	if file != "" {
		next.Stamp = sqlrows.FileStamp(filepath.Join(c.logDir(), file))
	}
	if next.Stamp != "" && next.Stamp == mark.Stamp && slices.Equal(next.Holds, mark.Holds) {
		return mark, nil
	}
	err = c.withLog(ctx, file, func(log eventLog) error {
		mark, err := mark.confirmedIn(ctx, log)
		if err != nil {
			return err
		}
		next.Sentinels, next.Missing, err = c.copyLog(ctx, log, holds, mark)
		return err
	})
	return next, err
}

// copyLog copies the rows behind the watermark that only new holds cover, and the held rows ahead of it.
func (c heldCopier) copyLog(ctx context.Context, log eventLog, holds retention.Holds, mark watermark) ([]landmark, sqlrows.IDs, error) {
	end, err := log.rows(ctx, 1, "TRUE ORDER BY id DESC LIMIT 1")
	if err != nil || len(end) == 0 {
		return nil, nil, err
	}
	last := end[0]
	// The missing ids are read first. A row that fills one while this pass reads is left to the next.
	missing, err := mark.missingUpTo(ctx, log, last.id)
	if err != nil {
		return nil, nil, err
	}
	lastOfRun := map[string]landmark{}
	copyWhere := func(runs retention.Holds, ids string, wanted func(row) bool) error {
		return storekit.Each(log.pages(ctx, selectionOf(runs), ids), func(rows []row) error {
			copied, err := c.copyRows(ctx, log, rows, wanted)
			for _, r := range copied {
				lastOfRun[r.run] = landmark{sentinel{r.id, r.stamp}, true}
			}
			return err
		})
	}

	isOld := func(hold retention.Hold) bool {
		_, found := slices.BinarySearch(mark.Holds, hold.ID)
		return found
	}
	added := holds.Where(func(hold retention.Hold) bool { return !isOld(hold) })
	if added.Len() > 0 && len(mark.Sentinels) > 0 {
		err := copyWhere(added, fmt.Sprintf("id <= %d", mark.Sentinels[0].ID), func(r row) bool {
			return mark.passed(r.id) && !slices.ContainsFunc(holds.AllCovering(r.names()...), isOld)
		})
		if err != nil {
			return nil, nil, err
		}
	}
	if !mark.passed(last.id) || len(mark.Missing) > len(missing) {
		err = copyWhere(holds, fmt.Sprintf("id <= %d AND (%s)", last.id, mark.ahead(log)), func(r row) bool { return !missing.Has(r.id) })
	}
	sentinels := slices.Concat(slices.Collect(maps.Values(lastOfRun)), mark.ofCopiedRows(), []landmark{{sentinel: sentinel{last.id, last.stamp}}})
	return newestSentinels(sentinels), missing, err
}

// copyRows copies those of a page's rows that are held and wanted, and returns them.
func (c heldCopier) copyRows(ctx context.Context, log eventLog, rows []row, wanted func(row) bool) ([]row, error) {
	if err := log.readEntries(ctx, rows, func(r row) bool { return r.lacksLevel() || c.periods.near(r) }); err != nil {
		return nil, err
	}
	rows = filter(rows, func(r row) bool { return c.holds.Cover(r.names()...) && wanted(r) })
	if len(rows) == 0 {
		return nil, nil
	}
	holds := map[string]retention.Hold{}
	for _, r := range rows {
		holds[r.run], _ = c.holds.Covering(r.names()...)
	}
	if err := c.copyRecords(ctx, holds); err != nil {
		return nil, foreign(err)
	}
	return rows, c.eachRecord(ctx, log, runsOf(rows), idsOf(rows), func(whole row, record retention.Record) error {
		r := find(rows, whole.id)
		if r.at.IsZero() { // a time that cannot be read is in every period
			record.Time = r.at
		}
		hold, held := c.holds.Covering(record.Names()...)
		if !held {
			return nil
		}
		var rule string
		covering := cmp.Or(c.rules.covering(*r), c.runRule)
		if covering != nil {
			rule = covering.name
		}
		return foreign(c.to.Append(rule, hold, record))
	})
}

// copyRecordsOfWholeRuns offers on every pass the records of the runs that a hold with no period names. Their status and tags can change.
func (c heldCopier) copyRecordsOfWholeRuns(ctx context.Context) error {
	whole := c.holds.Where(func(hold retention.Hold) bool { return !hold.HasPeriod() })
	found, err := c.runs.Has(ctx, runsTable)
	if !found || whole.Len() == 0 {
		return err
	}
	runs := selectionOf(whole)
	ids := runs.ids
	if !runs.listed {
		ids, err = sqlrows.Column[string](ctx, c.runs, "SELECT run_id FROM runs WHERE run_id IS NOT NULL")
		if err != nil {
			return fmt.Errorf("read the runs' ids: %w", err)
		}
	}
	holds := map[string]retention.Hold{}
	for _, id := range ids {
		if hold, held := whole.Covering(retention.Name{Text: runPrefix + id}); held {
			holds[id] = hold
		}
	}
	return c.copyRecords(ctx, holds)
}

// copyRecords takes a hold for each run's id.
func (c heldCopier) copyRecords(ctx context.Context, holds map[string]retention.Hold) error {
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(holds)), func(id string) bool { return c.recorded[id] })
	err := c.eachRunRecord(ctx, ids, func(id string, record retention.Record) error {
		hold, held := holds[id]
		if !held { // MySQL compares without regard to case
			return nil
		}
		var rule string
		if c.runRule != nil {
			rule = runsRule
		}
		return c.to.Add(rule, hold, record)
	})
	for _, id := range ids {
		c.recorded[id] = err == nil
	}
	return err
}
