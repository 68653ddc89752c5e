package dagster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

type applier struct {
	*decider
	replicas  *sqlrows.Replicas
	reclaimer sqlrows.Reclaimer
	// freed is the payload that was deleted, by file.
	freed     map[string]int64
	freedLock sync.Mutex
	// failed has the files in which a delete has failed.
	failed map[string]error
	// spared is set when a planned row stays. The summaries take it to be gone, so they must be voided.
	spared atomic.Bool
	// removed are the items that actUnread has deleted of the batch in hand. They outlast a try that fails.
	removed []retention.Item
}

func (s stage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	a, err := s.newApplier(ctx, run)
	return retention.Applier{Check: a.check, Export: a.export, Act: a.act, Close: a.reclaimAndClose}, err
}

func (s *store) newApplier(ctx context.Context, run retention.Run) (*applier, error) {
	d, err := s.newDecider(ctx, run, s.Protect)
	if err != nil {
		return nil, err
	}
	replicas, err := sqlrows.OpenReplicas(ctx, run, s.central, s.Pacing)
	reclaimer := sqlrows.Reclaimer{Method: s.Reclaim, Run: run, Replicas: replicas, Memo: backlogMemo, Interrupt: ctx}
	return &applier{decider: d, replicas: replicas, reclaimer: reclaimer, freed: map[string]int64{}, failed: map[string]error{}}, err
}

func (a *applier) check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	a.removed = nil
	if a.mayLeaveToDelete(batch) {
		return batch, a.replicas.Wait(ctx)
	}
	batch.Data = nil
	return a.checkEach(ctx, batch, inPieces(a.rechecking(ctx, batch.Rule)))
}

// rechecking reads the planned rows, and decides them again.
func (a *applier) rechecking(ctx context.Context, rule string) logWork {
	return func(log eventLog, plan plannedItems) (items []retention.Item, err error) {
		ids := plan.ids()
		rows, err := log.rows(ctx, len(ids), log.Among(ids))
		if err != nil {
			return nil, err
		}
		decisions, err := a.decide(ctx, log, rows)
		if err != nil {
			return nil, err
		}
		for _, p := range plan {
			if item, ok := p.recheck(rule, rows, decisions); ok {
				items = append(items, item)
			}
		}
		if (retention.Batch{Items: items}).Only(retention.Due).Tally().Items < int64(len(rows)) {
			a.spared.Store(true)
		}
		return items, nil
	}
}

// recheck returns the item's rows that are still due under its rule, or else those that are now kept.
func (p plannedItem) recheck(rule string, rows []row, decisions []decision) (retention.Item, bool) {
	var chosen decision
	taken := make([]row, 0, len(p.IDs))
	for i := range p.positionsIn(rows) {
		d := decisions[i].shown()
		if !p.owns(rows[i]) || !d.selected() || d.rule.name != rule {
			continue
		}
		if len(taken) == 0 || d.due() && !chosen.due() {
			chosen = d
			taken = taken[:0]
		}
		if d.status == chosen.status && causeOf(d.reason) == causeOf(chosen.reason) {
			taken = append(taken, rows[i])
		}
	}
	if len(taken) == 0 {
		return retention.Item{}, false
	}
	item := itemOf(p.File, taken)
	item.Status, item.Reason = chosen.status, chosen.reasonFor(taken[0])
	return item, true
}

func (a *applier) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	rule := a.rules.named(batch.Rule)
	if rule == nil {
		return batch, fmt.Errorf("the policy has no rule %s", batch.Rule)
	}
	data, err := dataOf(batch)
	if err != nil {
		return batch, err
	}
	var acted retention.Batch
	if data.Horizon != 0 {
		acted, err = a.actUnread(ctx, batch, rule, data.Horizon)
	} else {
		acted, err = a.actOnEach(ctx, batch, a.removing(ctx, rule))
	}
	if err != nil {
		return batch, err
	}
	return acted, a.voidSummariesIfSpared(ctx)
}

// removing deletes rows that have just been read and decided.
func (a *applier) removing(ctx context.Context, rule *rule) logWork {
	remove := func(log eventLog, plan plannedItems) (items []retention.Item, err error) {
		plan, left, err := a.removeUnprotected(ctx, log, rule, plan)
		if err != nil {
			return nil, err
		}
		if len(left) > 0 {
			a.spared.Store(true)
		}
		// A row that changed was spared. One that is left unchanged stays in the batch, for Look to report.
		for _, p := range plan {
			changed := filter(p.pick(left), func(r row) bool {
				return !p.owns(r) || r.stamp.IsZero() || r.typed != (rule.types != nil) || r.typed && !slices.Contains(rule.types, r.kind)
			})
			items = append(items, p.without(changed)...)
		}
		a.addFreed(log, items)
		return items, nil
	}
	if a.onPostgres() {
		return inPieces(remove)
	}
	return remove
}

func (a *applier) addFreed(log eventLog, items []retention.Item) {
	a.freedLock.Lock()
	defer a.freedLock.Unlock()
	a.freed[log.file] += retention.Batch{Items: items}.Tally().Bytes
}

func (a *applier) voidSummariesIfSpared(ctx context.Context) error {
	if !a.spared.Load() {
		return nil
	}
	err := voidSummaries(ctx, a.run)
	a.spared.Store(err != nil)
	return err
}

// voidSummaries voids those that are still in the plan too, since the epoch is part of their fingerprint.
func voidSummaries(ctx context.Context, run retention.Run) error {
	return run.Memos.Save(ctx, map[string]string{epochMemo: rand.Text()})
}

func (a *applier) close(ctx context.Context) error {
	return errors.Join(a.voidSummariesIfSpared(ctx), a.replicas.Close())
}

// reclaimAndClose sees to the summaries first, since reclaiming can take hours.
func (a *applier) reclaimAndClose(ctx context.Context) error {
	return errors.Join(a.voidSummariesIfSpared(ctx), a.reclaim(ctx), a.replicas.Close())
}

// Look takes the rows of a file that cannot be read to be still there.
func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	data, err := dataOf(batch)
	if err != nil || data.Counted {
		return batch.With(nil), err
	}
	return s.eachLog(ctx, batch, inPieces(func(log eventLog, plan plannedItems) (items []retention.Item, err error) {
		rows, err := log.rows(ctx, 0, log.Among(plan.ids()))
		for _, p := range plan {
			left := filter(p.pick(rows), p.owns)
			if len(left) > 0 {
				items = append(items, itemOf(p.File, left))
			}
		}
		return items, err
	}), func(_ fileError, plan plannedItems, _ []retention.Item) []retention.Item { return plan.items() })
}
