package mongodb

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// stage is the store's only one. A batch's Scope is its rule's collection.
type stage struct{ *store }

// ordered puts conversations first. A rule on their messages would otherwise change them between plan and apply.
func (s stage) ordered() []*rule {
	return slices.SortedStableFunc(slices.Values(s.Rules), func(a, b *rule) int { return min(len(b.Children), 1) - min(len(a.Children), 1) })
}

func (s stage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: "collections"}
	for _, r := range s.Rules {
		info.Rules = append(info.Rules, r.info())
	}
	return info
}

var errStopped = errors.New("the scan was stopped")

func (s stage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return func(yield func(retention.Batch, error) bool) {
		unfinished, err := s.db.unfinished(ctx)
		for _, r := range s.ordered() {
			if err == nil {
				err = s.scan(ctx, run, r, unfinished, yield)
			}
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(retention.Batch{}, err)
		}
	}
}

func (s stage) scan(ctx context.Context, run retention.Run, r *rule, unfinished []undo, yield func(retention.Batch, error) bool) error {
	j, err := s.judge(ctx, run, r)
	if err != nil {
		return err
	}
	if j.doubt != "" {
		run.Warnf("rule_blocked", "rule %s deletes nothing: %s", r.Name, j.doubt)
	}
	var faults faults
	j.onFault = faults.add
	batcher := retention.Batcher{Batch: retention.Batch{Rule: r.Name, Scope: string(r.Collection)}, Size: r.batchSize(), Yield: yield}
	if batcher.Batch.Covered, err = s.db.count(ctx, r.Collection, r.selects()); err != nil {
		return err
	}
	whole := wholeItems(unfinished)
	inBatch := map[retention.ID]bool{}
	err = j.read(ctx, r.Time.notYoung(j.cutoff), nil, func(units []*unit) error {
		for _, u := range units {
			item, selected := j.verdict(u)
			// Apply will first put back what a dead run deleted, so this is planned as it was then.
			if was, ok := whole[item.ID]; ok && selected {
				item.Version, item.Time, item.Bytes, selected = was.Version, was.Time, was.Bytes, was.Time.Before(j.cutoff)
			}
			if !selected {
				continue
			}
			// An ObjectId and its hex string have one name, so they go in different batches.
			if inBatch[item.ID] && !batcher.Flush() {
				return errStopped
			}
			if len(batcher.Batch.Items) == 0 {
				clear(inBatch)
			}
			if inBatch[item.ID] = true; !batcher.Add(item) {
				return errStopped
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if !batcher.Flush() {
		return errStopped
	}
	faults.report(run, r)
	return nil
}

// Look need not look for children: a parent is deleted only when they were seen to be gone.
func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	ids, err := idsOf(batch)
	if err != nil {
		return batch, err
	}
	there, err := s.db.present(ctx, collectionName(batch.Scope), ids)
	var left []retention.Item
	for i, item := range batch.Items {
		if there[ids[i].key()] {
			left = append(left, item)
		}
	}
	return batch.With(left), retryable(err)
}
