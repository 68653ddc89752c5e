package dagster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Why a row that is old enough is kept.
const (
	badTime     = "unreadable timestamp"
	badLevel    = "unreadable log level"
	noType      = "framework event without a type"
	unfinished  = "unfinished run (protect.unfinished_runs)"
	forRetry    = "output that a retry needs (protect.retries)"
	fannedOut   = "dynamic output that a re-execution needs (protect.retries)"
	lastAttempt = "newest unanswered planned materialization (protect.partition_status)"
)

// verdict is the decision on one row.
type verdict struct {
	// rule is nil for a row that no rule covers.
	rule   *rule
	young  bool
	status retention.Status
	// On a due row, reason is the protection that is off and would have kept it.
	reason string
}

func (v verdict) selected() bool { return v.rule != nil && !v.young }
func (v verdict) due() bool      { return v.selected() && v.status == retention.Due }

// outcome is the verdict as an item shows it, where a due one has no reason.
func (v verdict) outcome() verdict {
	if v.due() {
		v.reason = ""
	}
	return v
}

// circumstances are what the rest of the instance says about some rows.
type circumstances struct {
	// statuses lacks a run that has no record, such as a deleted one.
	statuses  map[string]runStatus
	ancestors map[string]bool
	// unanswered are the PLANNED events that are the last word on their asset and partition.
	unanswered map[int64]bool
	// dynamic are the STEP_OUTPUT events that have a mapping key.
	dynamic map[int64]bool
}

func (c circumstances) isUnfinished(run string) bool {
	status, recorded := c.statuses[run]
	return recorded && !status.finished()
}

// feedsRetry reports whether another run reads this one's outputs, or a retry from failure would.
func (c circumstances) feedsRetry(run string) bool {
	return c.statuses[run].retriable() || c.ancestors[run]
}

// decide says what becomes of a row that its rule has selected.
func decide(r row, c circumstances, protect protections, holds retention.Holds) (retention.Status, string) {
	if len(holds) > 0 {
		if hold, held := holds.Covering(retention.Name{Text: r.name(), Time: r.at}); held {
			return retention.Held, retention.Item{}.Hold(hold.Name).Reason
		}
	}
	keepIf := func(on bool, reason string) (retention.Status, string) {
		if on {
			return retention.Blocked, reason
		}
		return retention.Due, reason
	}
	_, recorded := c.statuses[r.run]
	switch {
	case r.at.IsZero():
		return retention.Blocked, badTime
	case r.lacksLevel():
		return retention.Blocked, badLevel
	case !r.typed && r.level == frameworkLevel:
		return retention.Blocked, noType
	case protect.UnfinishedRuns && c.isUnfinished(r.run):
		return retention.Blocked, unfinished
	case r.kind == stepOutput && c.feedsRetry(r.run):
		return keepIf(protect.Retries, forRetry)
	case c.dynamic[r.id] && recorded: // a deleted run cannot be executed again
		return keepIf(protect.Retries, fannedOut)
	case c.unanswered[r.id]:
		return keepIf(protect.PartitionStatus, lastAttempt)
	}
	return retention.Due, ""
}

// judge gathers what decide needs, for the plan and for the check before each batch alike.
type judge struct {
	*store
	run     retention.Run
	cutoffs map[*rule]time.Time
	// ask is the protections to evaluate. A plan asks about those that are off too, to say what that costs.
	ask protections
	// ancestry is read when first needed. An apply brings it up to date in each delete.
	ancestry     ancestry
	ancestryLock sync.Mutex
}

func (s *store) newJudge(run retention.Run, ask protections) *judge {
	j := &judge{store: s, run: run, ask: ask, cutoffs: map[*rule]time.Time{}, ancestry: newAncestry()}
	for _, r := range s.rules {
		j.cutoffs[r] = r.window.Before(run.Now)
	}
	return j
}

// weigh returns a verdict for each of the rows, which are in id order. It completes their levels and times.
func (j *judge) weigh(ctx context.Context, log *database, rows []row) ([]verdict, error) {
	verdicts, err := j.weighWithoutDelays(ctx, log, rows)
	for i, v := range verdicts {
		if !v.due() {
			continue
		}
		delays := j.delays(log.file, rows[i], v.rule)
		if len(delays) > 0 {
			verdicts[i].status, verdicts[i].reason = retention.Blocked, delays[0].reason
		}
	}
	return verdicts, err
}

// weighWithoutDelays is for those who tell a delay, which ends by itself, from a protection.
func (j *judge) weighWithoutDelays(ctx context.Context, log *database, rows []row) ([]verdict, error) {
	if err := log.readEntries(ctx, rows, j.inDoubt); err != nil {
		return nil, err
	}
	verdicts := make([]verdict, len(rows))
	var needs wanted
	for i := range rows {
		r := &rows[i]
		rule := j.rules.covering(*r)
		if verdicts[i] = (verdict{rule: rule, young: rule != nil && !r.at.Before(j.cutoffs[rule])}); verdicts[i].selected() {
			needs.add(r)
		}
	}
	c, err := j.gather(ctx, log, needs)
	if err != nil {
		return nil, err
	}
	for i, r := range rows {
		if v := &verdicts[i]; v.selected() {
			v.status, v.reason = decide(r, c, j.Protect, j.run.Holds)
		}
	}
	return verdicts, nil
}

// inDoubt reports whether a row's level is still unknown, or a time zone could change the verdict on it.
func (j *judge) inDoubt(r row) bool {
	if r.lacksLevel() {
		return true
	}
	rule := j.rules.covering(r)
	return rule != nil && (near(r.stamp, j.cutoffs[rule]) || j.nearAMinimum(r) ||
		slices.ContainsFunc(j.run.Holds, func(h retention.Hold) bool { return near(r.stamp, h.From) || near(r.stamp, h.To) }))
}

func near(a, b time.Time) bool {
	return max(a.Unix()-b.Unix(), b.Unix()-a.Unix()) <= int64(maxZoneOffset/time.Second)
}

// wanted is what some selected rows need to be decided.
type wanted struct {
	// runs may have one twice.
	runs    []string
	outputs idSet
	planned []row
}

func (w *wanted) add(r *row) {
	if len(w.runs) == 0 || w.runs[len(w.runs)-1] != r.run {
		w.runs = append(w.runs, r.run)
	}
	if r.kind == stepOutput {
		w.outputs = append(w.outputs, r.id)
	}
	if r.kind == planned {
		w.planned = append(w.planned, *r)
	}
}

func (j *judge) gather(ctx context.Context, log *database, needs wanted) (c circumstances, err error) {
	retries := j.ask.Retries && len(needs.outputs) > 0
	if len(needs.runs) > 0 && (j.ask.UnfinishedRuns || retries) {
		slices.Sort(needs.runs)
		err := j.readRuns(ctx, func(records runRecords) (err error) {
			c.statuses, err = records.statusesOf(ctx, slices.Compact(needs.runs))
			return err
		})
		if err != nil {
			return c, err
		}
	}
	if retries {
		c.ancestors, err = j.knownAncestors(ctx)
		if err != nil {
			return c, err
		}
		c.dynamic, err = log.dynamicOutputs(ctx, needs.outputs)
		if err != nil {
			return c, err
		}
	}
	if j.ask.PartitionStatus {
		c.unanswered, err = j.unanswered(ctx, log, needs.planned)
	}
	return c, err
}

func (j *judge) knownAncestors(ctx context.Context) (map[string]bool, error) {
	j.ancestryLock.Lock()
	defer j.ancestryLock.Unlock()
	if j.ancestry.complete {
		return j.ancestry.ancestors, nil
	}
	err := j.readRuns(ctx, func(records runRecords) error { return j.ancestry.update(ctx, records) })
	return j.ancestry.ancestors, err
}
