package dagster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// runVerdict is all that is known of a run as a whole.
type runVerdict struct {
	runRow
	finding retention.Finding
	// lastIDs has the id of its last event in each log, and events is how many it has. They are not read for a run that must stay anyway.
	lastIDs map[string]int64
	events  int
}

// maxRunKeepers is enough to explain a run that has the newest materializations of hundreds of assets.
const maxRunKeepers = 10

// keep lists a keeper once, with the latest time to which it keeps any part of the run.
func (v *runVerdict) keep(keepers ...retention.Keeper) {
	for _, keeper := range keepers {
		known := v.finding.Keepers
		i := slices.IndexFunc(known, func(k retention.Keeper) bool { return k.Kind == keeper.Kind && k.Name == keeper.Name })
		switch {
		case i < 0 && (len(known) < maxRunKeepers || keeper.Kind != retention.ByProtection || !v.staysForGood()):
			v.finding.Keepers = append(known, keeper)
		case i >= 0 && !known[i].Until.IsZero() && keeper.Keeps(known[i].Until):
			known[i] = keeper
		}
	}
}

func (v *runVerdict) staysForGood() bool {
	return slices.ContainsFunc(v.finding.Keepers, func(k retention.Keeper) bool { return k.Until.IsZero() })
}

// freeAt is when the run can go as things stand. It is zero if it cannot.
func (v *runVerdict) freeAt(run retention.Run) time.Time {
	if run.Holds.Cover(v.finding.Names...) {
		return time.Time{}
	}
	return retention.FreeAt(v.finding.Keepers, run.Now)
}

// runJudge finds what keeps whole runs: for the plan, for the check before each batch, and for Inspect.
type runJudge struct {
	*decider
	index  runIndex
	checks checkIndex
}

var errNoRunsToDelete = errors.New("the rule runs needs the run records (the table runs, or history/runs.db), and they are not with the event log")

func (s *store) requireRunRecords(ctx context.Context) error {
	found, err := s.runs.Has(ctx, runsTable)
	if err == nil && !found {
		return errNoRunsToDelete
	}
	return err
}

func (d *decider) newRunJudge(ctx context.Context) (*runJudge, error) {
	if err := d.requireRunRecords(ctx); err != nil {
		return nil, err
	}
	// A row that is hidden could be the one that keeps a run.
	for _, table := range []string{eventsTable, runsTable, runTagsTable, checksTable} {
		found, err := d.runs.Has(ctx, table)
		if found {
			err = d.runTable(table).CheckVisible(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	checks, err := d.readChecks(ctx)
	return &runJudge{decider: d, index: newRunIndex(), checks: checks}, err
}

// judge returns a verdict for each of some runs.
//
// A run stays for as long as any of its retries does, since Dagster's pages and re-executions follow a retry back to its root.
// A plan takes it that a retry which is due will go first. A batch cannot, so there goesAlong tells which retries are in it.
func (j *runJudge) judge(ctx context.Context, runs []runRow, goesAlong func(run string) bool) ([]*runVerdict, error) {
	if len(runs) == 0 {
		return nil, nil
	}
	if err := j.index.update(ctx, j.readRuns); err != nil {
		return nil, err
	}
	ids := storekit.Map(runs, func(r runRow) string { return r.run })
	others := storekit.Filter(j.index.withDescendants(ids), func(run string) bool { return !slices.Contains(ids, run) })
	descendants, err := j.runsNamed(ctx, others)
	if err != nil {
		return nil, err
	}
	byRun, err := j.judgeAlone(ctx, slices.Concat(runs, descendants))
	if err != nil {
		return nil, err
	}
	free := map[string]time.Time{}
	for run, v := range byRun {
		free[run] = v.freeAt(j.run)
	}
	return storekit.Map(ids, func(run string) *runVerdict {
		for _, retry := range j.index.descendantsOf(run) {
			until, recorded := free[retry]
			keeper := protection("retry %q, which stays", retry)
			switch {
			case !recorded:
			case !until.Equal(j.run.Now):
				byRun[run].keep(keeper.Till(until))
			case !goesAlong(retry):
				byRun[run].keep(keeper)
			}
		}
		return byRun[run]
	}), nil
}

func always(string) bool { return true }

// judgeAlone leaves out what a run's retries add.
func (j *runJudge) judgeAlone(ctx context.Context, runs []runRow) (map[string]*runVerdict, error) {
	claims, err := j.readClaims(ctx)
	if err != nil {
		return nil, err
	}
	byRun := map[string]*runVerdict{}
	var undecided []string
	for _, r := range runs {
		v := &runVerdict{runRow: r, finding: j.runFinding(r), lastIDs: map[string]int64{}}
		j.keepForRecord(v, claims)
		byRun[r.run] = v
		if !v.staysForGood() {
			undecided = append(undecided, r.run)
		}
	}
	err = j.eachPageOf(ctx, undecided, func(log eventLog, rows []row) error {
		if err := log.readEntries(ctx, rows, j.inDoubt); err != nil {
			return err
		}
		needed, err := j.neededEvents(ctx, log, rows)
		for _, r := range rows {
			v := byRun[r.run]
			v.events++
			v.lastIDs[log.file] = max(v.lastIDs[log.file], r.id)
			j.keepForEvent(v, log.file, r)
			if needed[r.id] != "" {
				v.keep(protection("%s", needed[r.id]))
			}
		}
		return err
	}, func(failed fileError) error {
		j.leaveOut(j.run, failed)
		owner, _ := ownerOf(failed.file)
		byRun[owner].keep(failed.keeper())
		return nil
	})
	return byRun, err
}

// runFinding is what a run's record alone says of it.
func (d *decider) runFinding(r runRow) retention.Finding {
	f := retention.Finding{
		Names: d.held.namesOf(row{run: r.run}), Rules: []string{runsRule}, Standing: retention.Live, Bytes: new(r.bytes),
		Times: retention.Times{Created: cmp.Or(r.created, r.updated), LastActivity: r.updated}, Current: true,
	}
	// A hold with a period keeps a run that was under way in it, in whatever zone the record's times are.
	if !r.created.IsZero() && !r.updated.IsZero() {
		for i := range f.Names {
			f.Names[i].Time = r.created.Add(-maxZoneOffset)
			f.Names[i].Until = r.updated.Add(maxZoneOffset)
		}
	}
	if r.updated.IsZero() {
		f.Keepers = append(f.Keepers, retention.Doubt(fmt.Sprintf("unreadable update_timestamp of run %q", r.run)))
	} else {
		storekit.KeepForWindow(&f, d.run, runsRule, d.runRule.window, r.updated)
	}
	f.Keepers = append(f.Keepers, d.keepersOfWhole(d.runRule, r.updated, retention.ID(runPrefix+r.run))...)
	d.markRestored(&f, retention.ID(runPrefix+r.run))
	return f
}

// keepersOfWhole lists the obligations and the restore that keep a run's record or a tick.
func (d *decider) keepersOfWhole(covering *rule, at time.Time, record retention.ID) []retention.Keeper {
	keepers := d.run.Restored.Keepers(record, d.run.Now)
	if covering.archive != "" { // it never takes the last copy
		return keepers
	}
	minimums := storekit.MinimumsOn(d.run, func(_ *Config, rule string) bool { return rule == covering.name })
	return append(keepers, minimums.Keepers(retention.Times{Created: at, LastActivity: at}, d.run.Now)...)
}

// addTo makes the finding of one of a run's events say that the event goes with its run.
func (v *runVerdict) addTo(f *retention.Finding, run retention.Run) {
	if len(f.Rules) == 0 {
		f.Rules, f.Standing = v.finding.Rules, v.finding.Standing
		f.Keepers = append(f.Keepers, v.finding.Keepers...)
		hold, held := run.Holds.Covering(v.finding.Names...)
		if held && !run.Holds.Cover(f.Names...) {
			f.Keepers = append(f.Keepers, retention.Neighbour(hold.Name, "run"))
		}
		return
	}
	free := v.freeAt(run)
	if free.IsZero() {
		return
	}
	// What keeps the event from its own rule does not keep it from its run's.
	for i, keeper := range f.Keepers {
		if keeper.Until.IsZero() {
			f.Keepers[i] = keeper.Till(retention.Latest(free, run.Now.Add(time.Nanosecond)))
		}
	}
}

// inspectRuns reports the records of some runs, and returns their verdicts.
func (d *decider) inspectRuns(ctx context.Context, runs selection, query retention.Query, found func(retention.Finding)) (map[string]*runVerdict, error) {
	if d.runRule == nil {
		return nil, nil
	}
	// A hold only counts them, and must be placed even where they cannot be judged.
	if query.ForHolds() {
		return nil, d.eachPageOfRuns(ctx, runs, func(page []runRow) error {
			for _, r := range page {
				found(d.runFinding(r))
			}
			return nil
		})
	}
	j, err := d.newRunJudge(ctx)
	if err != nil {
		return nil, err
	}
	byRun := map[string]*runVerdict{}
	return byRun, d.eachPageOfRuns(ctx, runs, func(page []runRow) error {
		verdicts, err := j.judge(ctx, page, always)
		for _, v := range verdicts {
			byRun[v.run] = &runVerdict{finding: v.finding} // the rest would fill the memory
			found(v.finding)
		}
		return err
	})
}
