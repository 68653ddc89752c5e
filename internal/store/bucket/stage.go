package bucket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// batchSize is a variable only for the tests.
var batchSize = 5000

// stage deletes one sort of entry.
type stage struct {
	*store
	info retention.StageInfo
	// covered visits all that a rule covers, young entries too.
	covered func(ctx context.Context, run retention.Run, rule string, visit func(entry) error) error
	decide  func(ctx context.Context, v *survey, rule string, e entry) (_ retention.Item, selected bool, _ error)
	// stored visits at least all that is under some keys now.
	stored func(ctx context.Context, keys []string, visit func(entry) error) error
	// isReadOnRemoval is set where remove itself spares what is not as planned, so that check need not list it too.
	isReadOnRemoval bool
	// remove has an outcome for each entry, as the bucket's conditional deletes do.
	remove func(ctx context.Context, run retention.Run, entries []entry) []error
}

func (s stage) Info() retention.StageInfo {
	s.info.Names = func(_ retention.Batch, item retention.Item) retention.Names { return s.namesOf(s.entryOf(item)) }
	return s.info
}

func (s stage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	v := s.newSurvey(run)
	for _, r := range s.info.Rules {
		batcher := storekit.Batcher{Batch: retention.Batch{Rule: r.Name}, Size: batchSize, Emit: emit}
		err := s.covered(ctx, run, r.Name, func(e entry) error {
			batcher.Batch.Covered++
			item, selected, err := s.decide(ctx, v, r.Name, e)
			if err != nil || !selected {
				return err
			}
			if item.Status == retention.Due {
				v.checkWritable(e)
			}
			return batcher.Add(item)
		})
		if err := batcher.Finish(err); err != nil {
			return err
		}
	}
	return nil
}

// reread returns, by their items' IDs, the entries that are now under a batch's keys.
func (s stage) reread(ctx context.Context, batch retention.Batch) (map[retention.ID]entry, error) {
	keys := storekit.Map(batch.Items, func(item retention.Item) string { return s.entryOf(item).Key })
	now := map[retention.ID]entry{}
	return now, s.stored(ctx, slices.Compact(keys), func(e entry) error {
		now[retention.ID(s.nameOf(e.Key)+e.suffix())] = e
		return nil
	})
}

// Look counts a soft-deleted version as done, since the provider alone can do the rest. Inspect still finds it.
func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	now, err := s.reread(ctx, batch)
	return batch.Keep(func(item retention.Item) bool {
		e, isThere := now[item.ID]
		return err != nil || isThere && !e.IsSoftDeleted
	}), err
}

// Open surveys the store anew: since the plan, a folder may have become a table, or the newest dumps may have gone.
func (s stage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	v := s.newSurvey(run)
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			return s.check(ctx, v, batch)
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			return s.act(ctx, run, batch)
		},
	}, nil
}

// toCheck returns, by their items' IDs, the entries that check decides on.
func (s stage) toCheck(ctx context.Context, batch retention.Batch) (map[retention.ID]entry, error) {
	if !s.isReadOnRemoval {
		return s.reread(ctx, batch)
	}
	planned := make(map[retention.ID]entry, len(batch.Items))
	for _, item := range batch.Items {
		planned[item.ID] = s.entryOf(item)
	}
	return planned, nil
}

func (s stage) check(ctx context.Context, v *survey, batch retention.Batch) (retention.Batch, error) {
	now, err := s.toCheck(ctx, batch)
	if err != nil {
		return batch, err
	}
	var checked []retention.Item
	owns := s.ownership()
	for _, planned := range batch.Items {
		e, isThere := now[planned.ID]
		if !isThere || e.Tag != planned.Version || !owns(e.Key) {
			continue
		}
		item, selected, err := s.decide(ctx, v, batch.Rule, e)
		if err != nil {
			return batch, err
		}
		if selected {
			checked = append(checked, item)
		}
	}
	return batch.With(checked), nil
}

// act leaves out of its result what someone else has rewritten or deleted meanwhile.
func (s stage) act(ctx context.Context, run retention.Run, batch retention.Batch) (retention.Batch, error) {
	var told []retention.Item
	var failures []error
	for i, outcome := range s.remove(ctx, run, storekit.Map(batch.Items, s.entryOf)) {
		if errors.Is(outcome, blob.ErrChanged) || errors.Is(outcome, fs.ErrNotExist) {
			continue
		}
		told = append(told, batch.Items[i])
		if outcome != nil {
			failures = append(failures, outcome)
		}
	}
	if failures != nil {
		return batch.With(told), fmt.Errorf("%d of %d deletes failed, the first with: %w", len(failures), len(told), failures[0])
	}
	return batch.With(told), nil
}
