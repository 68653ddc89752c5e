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
}

// decide says what becomes of a row that its rule has selected.
func decide(r row, c circumstances, protect protections, holds retention.Holds) (retention.Status, string) {
	if len(holds) > 0 {
		if hold, held := holds.Covering(r.name(), r.at); held {
			return retention.Held, retention.Item{}.Hold(hold.Name).Reason
		}
	}
	keepIf := func(on bool, reason string) (retention.Status, string) {
		if on {
			return retention.Blocked, reason
		}
		return retention.Due, reason
	}
	status, recorded := c.statuses[r.run]
	switch {
	case r.at.IsZero():
		return retention.Blocked, badTime
	case r.lacksLevel():
		return retention.Blocked, badLevel
	case !r.typed && r.level == frameworkLevel:
		return retention.Blocked, noType
	case protect.UnfinishedRuns && recorded && !status.finished():
		return retention.Blocked, unfinished
	case r.kind == stepOutput && (status.retriable() || c.ancestors[r.run]):
		return keepIf(protect.Retries, forRetry)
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
	// ancestors is read once, when first needed.
	ancestors     map[string]bool
	ancestorsLock sync.Mutex
}

func (s *store) newJudge(run retention.Run, ask protections) *judge {
	j := &judge{store: s, run: run, ask: ask, cutoffs: map[*rule]time.Time{}}
	for _, r := range s.rules {
		j.cutoffs[r] = r.window.Before(run.Now)
	}
	return j
}

// weigh returns a verdict for each of the rows, which are in id order. It completes their levels and times.
func (j *judge) weigh(ctx context.Context, log *database, rows []row) ([]verdict, error) {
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
	return rule != nil && (near(r.stamp, j.cutoffs[rule]) ||
		slices.ContainsFunc(j.run.Holds, func(h retention.Hold) bool { return near(r.stamp, h.From) || near(r.stamp, h.To) }))
}

func near(a, b time.Time) bool {
	return max(a.Unix()-b.Unix(), b.Unix()-a.Unix()) <= int64(maxZoneOffset/time.Second)
}

// wanted is what some selected rows need to be decided.
type wanted struct {
	// runs may have one twice.
	runs    []string
	outputs bool
	planned []row
}

func (w *wanted) add(r *row) {
	if len(w.runs) == 0 || w.runs[len(w.runs)-1] != r.run {
		w.runs = append(w.runs, r.run)
	}
	if w.outputs = w.outputs || r.kind == stepOutput; r.kind == planned {
		w.planned = append(w.planned, *r)
	}
}

func (j *judge) gather(ctx context.Context, log *database, needs wanted) (c circumstances, err error) {
	retries := j.ask.Retries && needs.outputs
	if len(needs.runs) > 0 && (j.ask.UnfinishedRuns || retries) {
		slices.Sort(needs.runs)
		if c.statuses, err = j.statusesOf(ctx, slices.Compact(needs.runs)); err != nil {
			return c, err
		}
	}
	if retries {
		if c.ancestors, err = j.knownAncestors(ctx); err != nil {
			return c, err
		}
	}
	if j.ask.PartitionStatus {
		c.unanswered, err = j.unanswered(ctx, log, needs.planned)
	}
	return c, err
}

func (j *judge) knownAncestors(ctx context.Context) (_ map[string]bool, err error) {
	j.ancestorsLock.Lock()
	defer j.ancestorsLock.Unlock()
	if j.ancestors == nil {
		j.ancestors, err = j.ancestorsOfRetriable(ctx)
	}
	return j.ancestors, err
}
