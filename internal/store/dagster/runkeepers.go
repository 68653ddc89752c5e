package dagster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

func protection(format string, args ...any) retention.Keeper {
	return retention.Keeper{Kind: retention.ByProtection, Name: fmt.Sprintf(format, args...)}
}

// sensorKey is the run key by which a sensor knows that it has asked for this run already. It looks among
// all runs, however old. A schedule's run keys count only within one tick.
func (r runRow) sensorKey() string {
	if r.tags[scheduleTag] != "" {
		return ""
	}
	return r.tags[runKeyTag]
}

// keepForRecord adds what Dagster still needs a run's record for.
func (j *runJudge) keepForRecord(v *runVerdict, claims claims) {
	if !v.status.finished() {
		v.keep(protection("unfinished run %q", v.run))
	}
	if claims.backfills[v.backfill] {
		v.keep(protection("unfinished backfill %q", v.backfill))
	}
	if key, claimed := claims.slots[v.run]; claimed {
		v.keep(protection("slot of concurrency key %q", key))
	}
	if v.tags[willRetryTag] == "true" && v.tags[retriedByTag] == "" {
		v.keep(protection("automatic retry of run %q, which Dagster has yet to launch", v.run))
	}
	if j.Protect.RunKeys && v.sensorKey() != "" {
		v.keep(protection("run key %q of sensor %q (protect.run_keys)", v.sensorKey(), v.tags[sensorTag]))
	}
	for _, group := range v.groups() {
		if v.id >= j.index.newest[group] && (group.partition == "" || j.Protect.PartitionStatus) {
			v.keep(protection("%s", group.reason()))
		}
	}
	// A scheduler that repeats its last tick launches the runs that it does not find.
	schedule, scheduled := v.group("schedule", v.tags[scheduleTag]), v.tags[scheduledTag]
	if scheduled != "" && scheduled == j.index.lastScheduled[schedule] {
		v.keep(protection("last tick of schedule %q", schedule.name))
	}
	if j.checks.newest[v.run] != "" {
		v.keep(protection("%s", j.checks.newest[v.run]))
	}
}

// claims are what Dagster's daemons are still at work on.
type claims struct {
	// backfills are the unfinished ones. The daemon would launch the partitions of a missing run again.
	backfills map[string]bool
	// slots has a concurrency key for each run that holds or awaits a slot. Nothing would free the slot of a missing run.
	slots map[string]string
}

func (s *store) readClaims(ctx context.Context) (claims, error) {
	c := claims{backfills: map[string]bool{}, slots: map[string]string{}}
	found, err := s.runs.Has(ctx, "bulk_actions")
	var backfills []string
	if found { // a status that we do not know counts as unfinished
		backfills, err = sqlrows.Column[string](ctx, s.runs, "SELECT "+s.runs.Dialect.Quote("key")+
			" FROM bulk_actions WHERE status NOT IN ('COMPLETED', 'COMPLETED_SUCCESS', 'COMPLETED_FAILED', 'FAILED', 'CANCELED')")
	}
	if err != nil {
		return c, fmt.Errorf("read the backfills: %w", err)
	}
	for _, backfill := range backfills {
		c.backfills[backfill] = true
	}
	return c, s.eachSharedLog(ctx, func(log eventLog) error {
		for _, table := range []string{"concurrency_slots", "pending_steps"} {
			found, err := log.Has(ctx, table)
			var slots [][2]string
			if found {
				slots, err = sqlrows.All(ctx, log.DB, func(slot *[2]string) []any { return []any{&slot[0], &slot[1]} },
					"SELECT run_id, concurrency_key FROM "+table+" WHERE run_id IS NOT NULL ORDER BY id")
			}
			if err != nil {
				return fmt.Errorf("read the concurrency slots: %w", err)
			}
			for _, slot := range slots {
				c.slots[slot[0]] = slot[1]
			}
		}
		return nil
	})
}

// keepForEvent adds what keeps one of a run's events, since the run would take that along.
// So deleting runs never cuts another rule's window short, nor gets around its archive.
func (j *runJudge) keepForEvent(v *runVerdict, file string, r row) {
	covering := j.rules.covering(r)
	var window retention.Finding
	if !r.at.IsZero() {
		own := cmp.Or(covering, j.runRule)
		storekit.KeepForWindow(&window, j.run, own.name, own.window, r.at)
	}
	v.keep(window.Keepers...)
	switch {
	case covering == nil:
		v.bytes += r.bytes // the other rules count their own
	case covering.archive != "" && covering.archive != j.runRule.archive && len(window.Keepers) == 0:
		v.keep(protection("events that rule %s has yet to archive to %s", covering.name, covering.archive))
	}
	if len(j.run.Minimums) > 0 {
		minimums := j.minimumsCovering(r).Where(func(m retention.Minimum) bool { return j.runRule.archive == "" || m.Rule != "" && m.Rule != runsRule })
		v.keep(minimums.Keepers(retention.Times{Created: r.at, LastActivity: r.at}, j.run.Now)...)
	}
	if len(j.run.Restored) > 0 {
		v.keep(j.run.Restored.Keepers(recordID(file, r), j.run.Now)...)
	}
	if j.periods.holds.Len() > 0 && !j.run.Holds.Cover(v.finding.Names...) && j.run.Holds.Cover(j.held.namesOf(r)...) {
		v.finding.Names = append(v.finding.Names, j.held.namesOf(r)...)
	}
}

// neededEvents returns, with the reason, those of a page's rows that the rest of the instance depends on.
func (j *runJudge) neededEvents(ctx context.Context, log eventLog, rows []row) (map[int64]string, error) {
	reasons := map[int64]string{}
	if askIndex, err := j.mustAskIndex(ctx, log); askIndex || err != nil {
		return nil, err // the index has its own copies
	}
	for kind, own := range storekit.GroupBy(rows, func(r row) eventType { return r.kind }) {
		if kind == planned && j.Protect.PartitionStatus {
			open, err := j.unanswered(ctx, log, own)
			if err != nil {
				return nil, err
			}
			for id, partition := range open {
				reasons[id] = lastAttempt.of(partition.String())
			}
		}
		if _, isState := stateEvents[kind]; isState {
			current, err := j.currentEvents(ctx, log, kind, own)
			if err != nil {
				return nil, err
			}
			maps.Copy(reasons, current)
		}
	}
	// SQLite would give the last id out again, and a sensor whose cursor has passed it would miss that event.
	if _, own := ownerOf(log.file); own || log.file == "" {
		return reasons, nil
	}
	last, err := log.LastID(ctx)
	if slices.ContainsFunc(rows, func(r row) bool { return r.id == last }) {
		reasons[last] = cmp.Or(reasons[last], fmt.Sprintf("newest event in %q, which sensors count from", log.file))
	}
	return reasons, err
}
