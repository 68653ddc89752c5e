package mongodb

import (
	"context"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// stage applies the policy's rules. A batch's Scope is its rule's collection.
type stage struct{ *store }

// ordered puts conversations first. A rule on their messages would otherwise change them between plan and apply.
func (s stage) ordered() []*rule {
	return slices.SortedStableFunc(slices.Values(s.Rules), func(a, b *rule) int { return min(len(b.Children), 1) - min(len(a.Children), 1) })
}

func (s stage) Info() retention.StageInfo {
	return retention.StageInfo{Name: "collections", Rules: mapped(s.Rules, (*rule).info), Names: itemNames}
}

func itemNames(_ retention.Batch, item retention.Item) retention.Names {
	return retention.Named(string(item.ID), item.Time)
}

func (s stage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return retention.Walking(func(emit retention.Emit) error {
		unfinished, err := s.db.unfinished(ctx)
		for _, r := range s.ordered() {
			if err == nil {
				err = s.scan(ctx, run, r, unfinished, emit)
			}
		}
		return err
	})
}

func (s stage) scan(ctx context.Context, run retention.Run, r *rule, unfinished []undo, emit retention.Emit) error {
	rd, err := s.newReader(ctx, run, r)
	if err != nil {
		return err
	}
	if rd.doubt != "" {
		run.Warnf("rule_blocked", "rule %s deletes nothing: %s", r.Name, rd.doubt)
	}
	var faults faults
	rd.onFault = faults.add
	batcher := storekit.Batcher{Batch: retention.Batch{Rule: r.Name, Scope: string(r.Collection)}, Size: r.batchSize(), Emit: emit}
	counting, stop := context.WithCancel(ctx)
	var counter errgroup.Group
	var covered int64
	defer func() {
		stop()
		_ = counter.Wait() // it only matters to a scan that went well
	}()
	counter.Go(func() (err error) {
		covered, err = s.db.count(counting, r.Collection, r.selects())
		return err
	})
	whole := wholeItems(unfinished)
	reads := retention.Walking(func(visit func([]*unit) error) error { return rd.read(ctx, r.Time.notYoung(rd.cutoff), nil, visit) })
	if err := overlap.Drain(overlap.Ahead(reads), func(u *unit) error { return rd.plan(u, whole, &batcher) }); err != nil {
		return err
	}
	if err := counter.Wait(); err != nil {
		return err
	}
	batcher.Batch.Covered = covered
	faults.report(run, r)
	return batcher.Flush()
}

// plan adds a unit to the batch if it is selected. whole has those that a dead run left half deleted.
func (rd *reader) plan(u *unit, whole map[retention.ID]retention.Item, batcher *storekit.Batcher) error {
	item, selected := rd.decide(u)
	// Apply will first put back what a dead run deleted, so this is planned as it was then.
	if was, ok := whole[item.ID]; ok && selected {
		item.Version, item.Time, item.Bytes = was.Version, was.Time, was.Bytes
		selected = was.Time.Before(rd.cutoff)
	}
	if !selected {
		return nil
	}
	return addItem(batcher, string(rd.rule.Collection), item)
}

// addItem starts a new batch for another scope, and for an id that the batch has already: an ObjectId and its hex string have one name.
func addItem(batcher *storekit.Batcher, scope string, item retention.Item) error {
	if batcher.Batch.Scope != scope || batcher.Find(item.ID) != nil {
		if err := batcher.Flush(); err != nil {
			return err
		}
		batcher.Batch.Scope = scope
	}
	return batcher.Add(item)
}

// Look need not look for children: a parent is deleted only when they were seen to be gone.
func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.db.left(ctx, collectionName(batch.Scope), batch)
}

// left returns the batch's items that are still in the collection.
func (d database) left(ctx context.Context, name collectionName, batch retention.Batch) (retention.Batch, error) {
	shares, err := inShares(batch.Items, func(share []retention.Item) (left []retention.Item, err error) {
		ids, err := idsIn(name, share)
		if err != nil {
			return nil, err
		}
		there, err := d.present(ctx, name, ids)
		for i := 0; i < len(share) && len(there) > 0; i++ {
			if there[ids[i].key()] {
				left = append(left, share[i])
			}
		}
		return left, retryable(err)
	})
	return batch.With(slices.Concat(shares...)), err
}
