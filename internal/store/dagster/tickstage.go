package dagster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// tickStage deletes old ticks. An item is one tick.
type tickStage struct{ *store }

func (s tickStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: ticksTable, Names: storekit.NamedByID}
	if s.tickRule != nil {
		info.Rules = []retention.Rule{s.tickRule.line()}
	}
	return info
}

// tickItems returns the items of those of some ticks that are past the window.
func (d *decider) tickItems(ctx context.Context, log tickLog, ticks []tick) (items []retention.Item, err error) {
	surelyYoung := d.tickRule.window.Before(d.run.Now).Add(maxZoneOffset)
	ticks = storekit.Filter(ticks, func(t tick) bool { return t.stamp.Before(surelyYoung) })
	if err := log.complete(ctx, ticks, d.tickInDoubt(retention.Query{})); err != nil {
		return nil, err
	}
	for _, t := range ticks {
		item := retention.Item{ID: retention.ID(tickName(t.id)), Version: t.version(), Time: t.at, Bytes: new(t.bytes)}
		if item, selected := storekit.Decide(d.run, d.tickFinding(t), item); selected {
			items = append(items, item)
		}
	}
	return items, nil
}

func (s tickStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	d := &decider{store: s.store, run: run}
	return s.unlessTicksLeftOut(run, s.withTicks(ctx, func(log tickLog) error {
		return log.eachPage(ctx, func(page []tick) error {
			items, err := d.tickItems(ctx, log, page)
			if err != nil {
				return err
			}
			return foreign(emit(retention.Batch{Rule: ticksRule, Items: items, Covered: int64(len(page))}))
		})
	}))
}

// onTicks gives work those of a batch's ticks that are still as they were planned, and returns the batch with the items that it gave back.
func (s *store) onTicks(ctx context.Context, batch retention.Batch, work func(tickLog, []tick) ([]retention.Item, error)) (retention.Batch, error) {
	versions := map[int64]string{}
	for _, item := range batch.Items {
		id, err := tickID(string(item.ID))
		if err != nil {
			return batch, fmt.Errorf("the plan's entry for %s is damaged", item.ID)
		}
		versions[id] = item.Version
	}
	var items []retention.Item
	err := s.withTicks(ctx, func(log tickLog) error {
		ticks, err := log.ticks(ctx, log.Dialect.Among("id", slices.Sorted(maps.Keys(versions)))+" ORDER BY id")
		ticks = storekit.Filter(ticks, func(t tick) bool { return t.version() == versions[t.id] })
		if err == nil && len(ticks) > 0 {
			items, err = work(log, ticks)
		}
		return err
	})
	return batch.With(items), err
}

func tickIDs(ticks []tick) sqlrows.IDs {
	return storekit.Map(ticks, func(t tick) int64 { return t.id })
}

// itemsWithIDs picks some ticks' items from their batch.
func itemsWithIDs(batch retention.Batch, ids sqlrows.IDs) []retention.Item {
	return storekit.Filter(batch.Items, func(item retention.Item) bool {
		id, err := tickID(string(item.ID))
		return err == nil && ids.Has(id)
	})
}

// tickApplier applies the stage.
type tickApplier struct {
	*decider
	replicas *sqlrows.Replicas
}

func (s tickStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	replicas, err := sqlrows.OpenReplicas(ctx, run, s.central, s.Pacing)
	a := tickApplier{&decider{store: s.store, run: run}, replicas}
	return retention.Applier{Check: a.check, Export: a.export, Act: a.act, Close: func(context.Context) error { return replicas.Close() }}, err
}

func (a tickApplier) check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if err := a.replicas.Wait(ctx); err != nil {
		return batch, err
	}
	return a.onTicks(ctx, batch, func(log tickLog, ticks []tick) ([]retention.Item, error) { return a.tickItems(ctx, log, ticks) })
}

func (a tickApplier) export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	return a.onTicks(ctx, batch, func(log tickLog, ticks []tick) ([]retention.Item, error) {
		var added sqlrows.IDs
		err := log.eachRecord(ctx, tickIDs(ticks), func(record retention.Record) error {
			added = append(added, int64(record.Seq))
			record.Item = record.Name
			return to.Add(record)
		})
		return itemsWithIDs(batch, added), err
	})
}

func (a tickApplier) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return a.onTicks(ctx, batch, func(log tickLog, ticks []tick) ([]retention.Item, error) {
		var latest time.Time
		for _, t := range ticks {
			latest = retention.Latest(latest, t.stamp)
		}
		stillDue := "status IN ('" + strings.Join(finishedTicks, "', '") + "') AND " + notAfter(log.Dialect, latest)
		err := log.Delete(ctx, tickIDs(ticks), stillDue, func(sqldb.Querier, sqlrows.IDs) error { return nil })
		return itemsWithIDs(batch, tickIDs(ticks)), err
	})
}

// Look returns the ticks that are still there, changed or not. If their file cannot be read, that is all of them.
func (s tickStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	var ids sqlrows.IDs
	for _, item := range batch.Items {
		id, err := tickID(string(item.ID))
		if err != nil {
			return batch, fmt.Errorf("the plan's entry for %s is damaged", item.ID)
		}
		ids = append(ids, id)
	}
	err := s.withTicks(ctx, func(log tickLog) error {
		left, err := log.ticks(ctx, log.Dialect.Among("id", ids)+" ORDER BY id")
		ids = tickIDs(left)
		return err
	})
	if errors.As(err, &fileError{}) {
		return batch, nil
	}
	return batch.With(itemsWithIDs(batch, ids)), err
}
