package dagster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// decision is what a plan does with one row.
type decision struct {
	// rule is nil for a row that no rule covers.
	rule   *rule
	young  bool
	status retention.Status
	// On a due row, reason is the protection that is off and would have kept it.
	reason string
}

func (d decision) selected() bool { return d.rule != nil && !d.young }
func (d decision) due() bool      { return d.selected() && d.status == retention.Due }

// shown is the decision as an item has it, where a due one has no reason.
func (d decision) shown() decision {
	if d.due() {
		d.reason = ""
	}
	return d
}

// reasonFor is the reason of an item that starts with a row. It names the row where the fault is in that.
func (d decision) reasonFor(first row) string {
	if slices.Contains([]string{badTime, badLevel, noType}, d.reason) {
		return fmt.Sprintf("%s (row %d of %s)", d.reason, first.id, first.name())
	}
	return d.shown().reason
}

// decider looks up what keeps rows: for the plan, for the check before each batch, and for Inspect.
type decider struct {
	*store
	run     retention.Run
	cutoffs map[*rule]time.Time
	periods periods
	held    heldRuns
	// lookUp are the protections to read the facts for. A plan includes those that are off, to say what that costs.
	lookUp protections
	// ancestry is read when first needed. An apply brings it up to date in each delete.
	ancestry     ancestry
	ancestryLock sync.Mutex
	versions     versionStarts
}

func (s *store) newDecider(ctx context.Context, run retention.Run, lookUp protections) (*decider, error) {
	held, err := s.findHeldRuns(ctx, run.HeldPeople)
	if err != nil {
		return nil, err
	}
	d := &decider{store: s, run: run, lookUp: lookUp, cutoffs: map[*rule]time.Time{}, held: held, periods: periodsOf(held.with(run.Holds)), ancestry: newAncestry()}
	for _, r := range s.rules {
		d.cutoffs[r] = r.window.Before(run.Now)
	}
	return d, nil
}

// decide returns a decision for each of the rows, which are in id order. It completes their levels and times.
// It is the fast way to what their findings imply: it looks nothing up for a young row.
func (d *decider) decide(ctx context.Context, log eventLog, rows []row) ([]decision, error) {
	if err := log.readEntries(ctx, rows, d.inDoubt); err != nil {
		return nil, err
	}
	decisions := make([]decision, len(rows))
	for i, r := range rows {
		covering := d.rules.covering(r)
		decisions[i] = decision{rule: covering, young: covering != nil && !r.at.Before(d.cutoffs[covering])}
	}
	u, err := d.usageOf(ctx, log, rows, func(i int) bool { return decisions[i].selected() })
	if err != nil {
		return nil, err
	}
	for i := range decisions {
		if decisions[i].selected() {
			decisions[i].status, decisions[i].reason = d.statusOf(log.file, rows[i], decisions[i].rule, u)
		}
	}
	return decisions, nil
}

// statusOf is for a row that is past its rule's window.
func (d *decider) statusOf(file string, r row, covering *rule, u usage) (retention.Status, string) {
	keepers := d.keepers(file, r, covering, u)
	if len(keepers) > 0 || d.run.Holds.Len() > 0 {
		item, _ := storekit.Decide(d.run, retention.Finding{Names: d.held.namesOf(r), Keepers: keepers}, retention.Item{})
		if item.Status != retention.Due {
			return item.Status, item.Reason
		}
	}
	unprotected, _ := u.needFor(r, d.Protect)
	return retention.Due, unprotected
}

// inDoubt reports whether a row's level is still unknown, or a time zone could change the decision on it.
func (d *decider) inDoubt(r row) bool {
	if r.lacksLevel() {
		return true
	}
	covering := d.rules.covering(r)
	endsAboutNow := func(m retention.Minimum) bool { return near(m.Length.After(r.stamp), d.run.Now) }
	return covering != nil &&
		(near(r.stamp, d.cutoffs[covering]) || slices.ContainsFunc(d.run.Minimums, endsAboutNow) || d.periods.near(r))
}

// near reports whether a time zone could put two times in the other order.
func near(a, b time.Time) bool {
	return max(a.Unix()-b.Unix(), b.Unix()-a.Unix()) <= int64(maxZoneOffset/time.Second)
}

// usageOf looks up the usage of the rows at the positions that are wanted.
func (d *decider) usageOf(ctx context.Context, log eventLog, rows []row, wanted func(i int) bool) (u usage, err error) {
	var runs []string
	var outputs sqlrows.IDs
	var plans, observations []row
	for i := range rows {
		if !wanted(i) {
			continue
		}
		r := &rows[i]
		if len(runs) == 0 || runs[len(runs)-1] != r.run {
			runs = append(runs, r.run)
		}
		if r.kind == stepOutput && d.lookUp.Retries {
			outputs = append(outputs, r.id)
		}
		if r.kind == planned && d.lookUp.PartitionStatus {
			plans = append(plans, *r)
		}
		if r.kind == observed {
			observations = append(observations, *r)
		}
	}

	_, err = d.runRecords(ctx)
	if errors.Is(err, errNoRunRecords) {
		return usage{unknown: true}, nil
	}
	if len(runs) > 0 && (d.lookUp.UnfinishedRuns || len(outputs) > 0) && err == nil {
		slices.Sort(runs)
		err = d.readRuns(ctx, func(records runRecords) (err error) {
			u.statuses, err = records.statusesOf(ctx, slices.Compact(runs))
			return err
		})
	}
	if len(outputs) > 0 && err == nil {
		u.ancestors, err = d.knownAncestors(ctx)
	}
	if len(outputs) > 0 && err == nil {
		u.dynamic, err = log.dynamicOutputs(ctx, outputs)
	}
	if len(plans) > 0 && err == nil {
		u.unanswered, err = d.unanswered(ctx, log, plans)
	}
	if len(observations) > 0 && err == nil {
		u.current, err = d.currentEvents(ctx, log, observed, observations)
	}
	return u, err
}

func (d *decider) knownAncestors(ctx context.Context) (map[string]string, error) {
	d.ancestryLock.Lock()
	defer d.ancestryLock.Unlock()
	if d.ancestry.complete {
		return d.ancestry.ancestors, nil
	}
	err := d.readRuns(ctx, func(records runRecords) error { return d.ancestry.update(ctx, records) })
	return d.ancestry.ancestors, err
}
