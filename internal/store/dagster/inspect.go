package dagster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// unseenCopies are the places that can have an event's text after its row is deleted.
var unseenCopies = []string{"backups and replicas", "dead rows, free pages and write-ahead or binary logs", "captured stdout and stderr"}

// Inspect implements retention.Store. It reads the rows themselves, whatever the summaries say.
func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	method := s.method()
	everything := holdOn(retention.Everything())
	switch {
	case strings.HasPrefix(query.Name, tickPrefix):
		return method, s.inspectTicks(ctx, run, query, found)
	case query.Name != "":
		return method, s.inspectRun(ctx, run, query, found)
	case query.Deadline == nil:
		wanted := everything
		if query.ForHolds() {
			wanted = query.Holds
		}
		err := s.eachFinding(ctx, run, query, wanted, found)
		if err == nil && s.reachTicks(wanted) {
			err = s.inspectTicks(ctx, run, query, found)
		}
		return method, err
	case query.Deadline.From == retention.FromDeleted && len(run.Restored) == 0:
		method.How = "read no rows, since Dagster's tables keep none that were deleted, and none were restored"
		return method, nil
	case query.Deadline.Rule == ticksRule:
		method.How = "read every row of " + ticksTable
		return method, s.inspectTicks(ctx, run, query, found)
	}
	return method, s.passes.Report(run, *query.Deadline, found, func(add func(retention.Finding)) error {
		return s.eachFinding(ctx, run, query, everything, add)
	})
}

func (s *store) method() retention.Method {
	method := retention.Method{How: "read every row of event_logs", NotObserved: slices.Clone(unseenCopies)}
	if s.runRule == nil {
		method.NotObserved = slices.Insert(method.NotObserved, 2, "run records")
	} else {
		method.How += " and runs"
		method.NotObserved = append(method.NotObserved, "job snapshots", "stored outputs")
	}
	if s.tickRule == nil {
		method.NotObserved = append(method.NotObserved, "ticks")
	}
	return method
}

// unreadFinding stands for whatever is in a run's file that cannot be read. It has no time, and any rule may cover it.
func (d *decider) unreadFinding(failed fileError) retention.Finding {
	owner, _ := ownerOf(failed.file)
	rules := storekit.Filter(d.RuleNames(), func(rule string) bool { return rule != ticksRule })
	return retention.Finding{
		Names: d.held.namesOf(row{run: owner}), Rules: rules, Standing: retention.Live, Current: true, Keepers: []retention.Keeper{failed.keeper()},
	}
}

// eachFinding reports each event of the runs that some holds name, and their records if a rule covers those.
func (s *store) eachFinding(ctx context.Context, run retention.Run, query retention.Query, holds retention.Holds, found func(retention.Finding)) error {
	// A hold must be placed even where not all that it covers can be counted.
	if s.Home == "" && !query.ForHolds() {
		if err := s.centralLog().CheckVisible(ctx); err != nil {
			return err
		}
	}
	d, err := s.newDecider(ctx, run, s.Protect)
	if err != nil {
		return err
	}
	runs := selectionOf(d.held.with(holds))
	periods := periodsOf(d.held.with(run.Holds.With(query.Holds)))
	inDoubt := func(r row) bool {
		return d.inDoubt(r) || periods.near(r) || query.Deadline != nil && near(r.stamp, query.Deadline.Cutoff)
	}
	verdicts, err := d.inspectRuns(ctx, runs, query, found)
	if err != nil {
		return err
	}
	return s.eachPage(ctx, runs, func(log eventLog, rows []row) error {
		if err := log.readEntries(ctx, rows, inDoubt); err != nil {
			return err
		}
		u, err := d.usageOf(ctx, log, rows, func(i int) bool { return s.rules.covering(rows[i]) != nil })
		if err != nil {
			return err
		}
		for _, r := range rows {
			found(d.finding(log.file, r, u, verdicts[r.run]))
		}
		return nil
	}, func(failed fileError) error {
		s.leaveOut(run, failed)
		found(d.unreadFinding(failed))
		return nil
	})
}

// inspectRun reports one run's rows, and then how many each rule has.
func (s *store) inspectRun(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) error {
	if !strings.HasPrefix(query.Name, runPrefix) {
		return retention.Usagef("in Dagster an item is %sRUN_ID; write %q", runPrefix, runPrefix+query.Name)
	}
	only, err := retention.ParseGlob(retention.EscapeGlob(query.Name))
	if err != nil {
		return retention.UsageError{Err: err}
	}
	rows, expired := map[string]int{}, map[string]int{}
	uncovered := 0
	err = s.eachFinding(ctx, run, query, holdOn(only), func(f retention.Finding) {
		if f.Bytes == nil { // the file could not be read, so its rows are not counted
			found(f)
			return
		}
		if len(f.Rules) == 0 {
			uncovered++
		}
		for _, rule := range f.Rules {
			rows[rule]++
			if f.Standing == retention.Expired {
				expired[rule]++
			}
		}
		found(f)
	})
	// A Gone finding adds its details to the explanation, and nothing else.
	counts := retention.Finding{Names: retention.Names{{Text: query.Name}}, Standing: retention.Gone}
	for _, r := range s.allRules() {
		if rows[r.name] > 0 {
			counts.Details = append(counts.Details, fmt.Sprintf("rows under %s: %d, with %d past its window of %s", r.name, rows[r.name], expired[r.name], r.window))
		}
	}
	if uncovered > 0 {
		counts.Details = append(counts.Details, fmt.Sprintf("rows that no rule covers: %d, which stay until the run is deleted in Dagster", uncovered))
	}
	found(counts)
	return err
}
