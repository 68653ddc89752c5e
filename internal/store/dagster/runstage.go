package dagster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// runsPerBatch bounds a batch of runs. So does RangeSize for their events, unless one run has more.
const runsPerBatch = 200

// runStage deletes whole runs. An item is one run, with its record, tags, events and check executions.
type runStage struct{ *store }

func (s runStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: runsTable, Names: storekit.NamedByID}
	if s.runRule != nil {
		info.Rules = []retention.Rule{s.runRule.line()}
	}
	if s.runRule != nil && s.Reclaim != "" && len(s.rules) == 0 {
		info.Rules = append(info.Rules, s.Reclaim.Rule(eventsTable))
	}
	return info
}

// runData is Item.Data.
type runData struct {
	// LastIDs has the id of the run's last event in each log. A run that has a later one is not the one that was planned.
	LastIDs map[string]int64 `json:"last_ids,omitempty"`
}

func (d runData) includes(file string, id int64) bool { return id <= d.LastIDs[file] }

func (v *runVerdict) item(run retention.Run) (_ retention.Item, selected bool) {
	return storekit.Decide(run, v.finding, retention.Item{
		ID: retention.ID(runPrefix + v.run), Version: v.version(), Time: v.updated, Bytes: new(v.bytes), Data: storekit.Encode(runData{v.lastIDs}),
	})
}

func (s runStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	d, err := s.newDecider(ctx, run, s.Protect)
	if err != nil {
		return err
	}
	j, err := d.newRunJudge(ctx)
	if err != nil {
		return err
	}
	out := storekit.Batcher{Batch: retention.Batch{Rule: runsRule}, Size: runsPerBatch, Emit: emit}
	cutoff := s.runRule.window.Before(run.Now)
	events, keyed := 0, 0
	err = s.eachPageOfRuns(ctx, selection{all: true}, func(page []runRow) error {
		out.Batch.Covered += int64(len(page))
		verdicts, err := j.judge(ctx, storekit.Filter(page, func(r runRow) bool { return r.updated.Before(cutoff) }), always)
		for i := 0; err == nil && i < len(verdicts); i++ {
			v := verdicts[i]
			item, selected := v.item(run)
			if !selected {
				continue
			}
			if item.Status == retention.Due && v.sensorKey() != "" {
				keyed++
			}
			err = out.Add(item)
			events += v.events
			if err == nil && events >= sqlrows.RangeSize {
				events, err = 0, out.Flush()
			}
		}
		return err
	})
	if keyed > 0 {
		run.Warnf("run_keys", "Deleting %s with a run key will let a sensor launch the same work again. Set protect: {run_keys: true} to keep such runs.", storekit.Counted(keyed, "run"))
	}
	return out.Finish(err)
}

func runIDsOf(batch retention.Batch) []string {
	return storekit.Map(batch.Items, runOfItem)
}

func runOfItem(item retention.Item) string { return strings.TrimPrefix(string(item.ID), runPrefix) }

func runDataOf(item retention.Item) (data runData, err error) {
	if json.Unmarshal(item.Data, &data) != nil {
		return data, fmt.Errorf("the plan's entry for %s is damaged", item.ID)
	}
	return data, nil
}

// runApplier applies the stage.
type runApplier struct {
	*applier
	// judge is made for the first batch, since that reads all the run records.
	judge *runJudge
}

func (s runStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	events, err := s.newApplier(ctx, run)
	if err != nil {
		return retention.Applier{}, err
	}
	a := &runApplier{applier: events}
	return retention.Applier{Check: a.check, Export: a.export, Act: a.act, Close: events.reclaimAndClose}, nil
}

func (a *runApplier) check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if err := a.replicas.Wait(ctx); err != nil {
		return batch, err
	}
	return a.decideAgain(ctx, batch)
}

// decideAgain drops the runs that are gone or have changed, and marks those that are now kept.
func (a *runApplier) decideAgain(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if a.judge == nil {
		judge, err := a.newRunJudge(ctx)
		if err != nil {
			return batch, err
		}
		a.judge = judge
	}
	rows, err := a.runsNamed(ctx, runIDsOf(batch))
	if err != nil {
		return batch, err
	}
	versions := map[string]string{}
	for _, item := range batch.Items {
		versions[runOfItem(item)] = item.Version
	}
	rows = storekit.Filter(rows, func(r runRow) bool { return r.version() == versions[r.run] })
	verdicts, err := a.judge.judge(ctx, rows, func(retry string) bool {
		return slices.ContainsFunc(rows, func(r runRow) bool { return r.run == retry })
	})
	if err != nil {
		return batch, err
	}
	var items []retention.Item
	for _, planned := range batch.Items {
		v := storekit.First(verdicts, func(v *runVerdict) bool { return v.run == runOfItem(planned) })
		data, err := runDataOf(planned)
		if err != nil {
			return batch, err
		}
		if v == nil || v.hasEventsAfter(data) {
			continue
		}
		if item, selected := v.item(a.run); selected {
			items = append(items, item)
		}
	}
	return batch.With(items), nil
}

func (v *runVerdict) hasEventsAfter(planned runData) bool {
	for file, id := range v.lastIDs {
		if !planned.includes(file, id) {
			return true
		}
	}
	return false
}

// export adds all that a run has. Act spares a run that has changed since it was checked, and so one that differs from this.
func (a *runApplier) export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	runs := runIDsOf(batch)
	add := func(record retention.Record) error {
		record.Item = record.Name
		return foreign(to.Add(record))
	}
	whole := map[string]bool{}
	err := a.eachRunRecord(ctx, runs, func(run string, record retention.Record) error {
		whole[run] = slices.Contains(runs, run) // MySQL compares without regard to case
		if !whole[run] {
			return nil
		}
		return add(record)
	})
	if err == nil {
		err = a.eachCheckRecord(ctx, a.judge.checks, runs, add)
	}
	if err != nil {
		return batch, err
	}
	err = a.eachPageOf(ctx, runs, func(log eventLog, rows []row) error {
		return a.eachRecord(ctx, log, runsOf(rows), idsOf(rows), func(_ row, record retention.Record) error { return add(record) })
	}, func(failed fileError) error {
		a.leaveOut(a.run, failed)
		owner, _ := ownerOf(failed.file)
		whole[owner] = false
		return nil
	})
	return batch.Keep(func(item retention.Item) bool { return whole[runOfItem(item)] }), err
}

// Look returns the runs that still have a record or an event, or a file that cannot be read.
func (s runStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if err := s.requireRunRecords(ctx); err != nil {
		return batch, err
	}
	runs := runIDsOf(batch)
	records, err := s.runsNamed(ctx, runs)
	if err != nil {
		return batch, err
	}
	left := map[string]bool{}
	for _, r := range records {
		left[r.run] = true
	}
	err = s.eachPageOf(ctx, runs, func(_ eventLog, rows []row) error {
		for _, r := range rows {
			left[r.run] = true
		}
		return nil
	}, func(failed fileError) error {
		owner, _ := ownerOf(failed.file)
		left[owner] = true
		return nil
	})
	return batch.Keep(func(item retention.Item) bool { return left[runOfItem(item)] }), err
}
