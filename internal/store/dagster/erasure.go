package dagster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// erasureStage deletes the log entries of people's runs. Its items are like those of the rules.
type erasureStage struct{ *store }

var erasureRule = &rule{name: retention.ErasureRule}

func (s erasureStage) Info() retention.StageInfo {
	info := personal.StageInfo(len(s.Personal) > 0, "log entries, of every level, of the runs of people whose erasure is requested")
	info.Names = storekit.NamedByID
	return info
}

func (q search) decisionsOn(hits []retention.Hit) []decision {
	return storekit.Map(hits, func(hit retention.Hit) decision {
		item, _ := personal.Decide(q.run, hit, retention.Item{}) // no window keeps an entry, so it is always selected
		return decision{rule: erasureRule, status: item.Status, reason: item.Reason}
	})
}

func (s erasureStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	d, err := s.newDecider(ctx, run, protections{})
	if err != nil {
		return err
	}
	q, err := d.newSearch(ctx, run.Erasing)
	if errors.As(err, &unsearchableError{}) { // the rules can go on
		run.Failf("not_erased", "%v", err)
		return nil
	}
	if err != nil {
		return err
	}
	out := &collector{emit: func(batch retention.Batch) error {
		batch.Covered = 0 // all that is found goes, so a share of it would mean nothing
		return emit(batch)
	}}
	err = q.eachPageOfHits(ctx, func(log eventLog, entries []row, hits []retention.Hit) error {
		return foreign(out.add(log.file, entries, q.decisionsOn(hits)))
	}, func(failed fileError) error { return s.unlessLeftOut(run, failed) })
	if err != nil {
		return err
	}
	return out.flush()
}

func (s erasureStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return stage(s).Look(ctx, batch)
}

// eraser applies the stage.
type eraser struct{ *applier }

func (s erasureStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	a, err := s.newApplier(ctx, run)
	if err != nil {
		return retention.Applier{}, err
	}
	e := eraser{a}
	return retention.Applier{Check: e.check, Act: e.act, Close: a.close}, nil
}

// check reads the tags of the batch's runs again.
func (e eraser) check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return e.checkEach(ctx, batch, func(log eventLog, plan plannedItems) (items []retention.Item, err error) {
		tags, err := e.personalTagsOf(ctx, plan.runs())
		if err != nil {
			return nil, err
		}
		q := search{decider: e.decider, whose: map[string]retention.Whose{}}
		for _, run := range plan.runs() {
			q.whose[run] = e.Personal.read(e.run.Erasing, run, tags[run])
		}
		rows, err := log.rows(ctx, 0, log.Dialect.Among("id", plan.ids()))
		if err != nil {
			return nil, err
		}
		entries, hits, err := q.hitsAmong(ctx, log, rows)
		decisions := q.decisionsOn(hits)
		for _, p := range plan {
			if item, ok := p.recheck(batch.Rule, entries, decisions); ok {
				items = append(items, item)
			}
		}
		return items, err
	})
}

func (e eraser) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	// The summaries count rows that are about to go.
	if err := voidSummaries(ctx, e.run); err != nil {
		return batch, err
	}
	return e.actOnEach(ctx, batch, func(log eventLog, plan plannedItems) ([]retention.Item, error) {
		err := log.Delete(ctx, plan.ids(), log.stillEntryOf(plan.runs()), func(sqldb.Querier, sqlrows.IDs) error { return nil })
		if err != nil {
			return nil, err
		}
		if log.file != "" {
			err = log.scrub(ctx)
		}
		return plan.items(), err
	})
}

// stillEntryOf spares a row that has taken an id since it was checked, as one can in SQLite. The runs' ids go in as hex, so that they stay text.
func (l eventLog) stillEntryOf(runs []string) string {
	condition := "dagster_event_type IS NULL"
	if l.Dialect != sqldb.SQLite {
		return condition
	}
	ids := storekit.Map(runs, func(run string) string { return fmt.Sprintf("'%X'", run) })
	return condition + " AND hex(run_id) IN (" + strings.Join(ids, ", ") + ")"
}

// scrub follows a delete from a SQLite file. The delete overwrites a row, but not the copies of it that
// Dagster left behind as pages split. Only a run's own file is rebuilt for those: every run would wait for a shared one.
func (l eventLog) scrub(ctx context.Context) error {
	if _, own := ownerOf(l.file); own {
		if _, err := l.VacuumFile(ctx); err != nil {
			return err
		}
	}
	_, err := l.ExecContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)")
	return err
}
