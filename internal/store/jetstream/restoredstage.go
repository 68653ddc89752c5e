package jetstream

import (
	"context"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

const (
	restoredRule = "restored.streams"
	// restoredBatch is how many single messages one batch deletes.
	restoredBatch = 1000
)

// restoredStage deletes what `archive restore` wrote, once its time is over.
// Usually that is a whole stream, which is one item. Where some of it must stay, each message is an item.
type restoredStage struct{ *store }

func (s restoredStage) Info() retention.StageInfo {
	// These are copies, and all of a stream goes at once, which would break any max_percent.
	line := retention.Rule{Name: restoredRule, Harmless: true, Summary: "restored messages whose time is over"}
	return restored.StageInfo("restored", line, len(s.restoredStreams) > 0)
}

func (s restoredStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	for _, name := range s.restoredStreams {
		found, err := s.readStream(ctx, name)
		if found != nil && found.isRestored() {
			err = s.scanStream(ctx, run, found.asRestored(), emit)
		}
		if err := s.failStream(ctx, run, name, err); err != nil {
			return err
		}
	}
	return nil
}

func (s restoredStage) scanStream(ctx context.Context, run retention.Run, r restoredStream, emit retention.Emit) error {
	batcher := storekit.Batcher{Size: restoredBatch, Emit: emit}
	batcher.Batch = retention.Batch{Rule: restoredRule, Scope: r.Name, Covered: int64(r.State.Msgs), Facts: map[string]string{"stream": r.Name}}
	whole, alike, err := s.decideWhole(ctx, run, r)
	switch {
	case err != nil:
	case alike:
		err = batcher.Add(whole)
	default:
		err = s.eachHeaderOn(ctx, r.stream, "", func(m message) error { return batcher.Add(r.decide(run, m)) })
	}
	return batcher.Finish(err)
}

// decideWhole gives one item for a stream. If its messages do not all fare alike, the item is marked like the first that stays.
func (c *client) decideWhole(ctx context.Context, run retention.Run, r restoredStream) (item retention.Item, alike bool, err error) {
	item = retention.Item{
		ID: retention.ID(r.Name), Version: r.version(), Count: int64(r.State.Msgs), Bytes: new(int64(r.State.Bytes)), Data: storekit.Encode(span{r.State.LastSeq}),
	}
	if r.obstacle() != "" {
		return item.Block(r.obstacle()), true, nil
	}
	soonest := r.deadlines.Soonest()
	if soonest.After(run.Now) {
		return restored.Copy{Until: soonest}.Decide(run, item), true, nil
	}
	err = c.eachHeaderOn(ctx, r.stream, "", func(m message) error {
		decided := r.decide(run, m)
		if decided.Status == retention.Due {
			return nil
		}
		item.Status, item.Reason = decided.Status, decided.Reason
		return retention.ErrEnough
	})
	return item, item.Status == retention.Due, err
}

func isWholeStream(batch retention.Batch) bool { return string(batch.Items[0].ID) == batch.Scope }

// present returns the batch's single messages that are still there, each decided again.
func (c *client) present(ctx context.Context, run retention.Run, r restoredStream, batch retention.Batch) (retention.Batch, error) {
	seqs, err := sequencesOf(batch)
	if err != nil {
		return batch, err
	}
	var items []retention.Item
	err = c.eachHeader(ctx, r.stream, max(seqs[0], 1)-1, seqs[len(seqs)-1], func(m message) error {
		if seqs.has(m.seq) {
			items = append(items, r.decide(run, m))
		}
		return nil
	})
	return batch.With(items), err
}

func (s restoredStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	c, err := s.planned(ctx, batch)
	if err != nil || c == nil {
		return batch.With(nil), err
	}
	if isWholeStream(batch) {
		return batch, nil
	}
	left, err := s.present(ctx, retention.Run{}, c.asRestored(), batch)
	return batch.Without(batch.Without(left)), err
}

func (s restoredStage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := restoredRemover{s.store, run}
	return retention.Applier{Check: a.Check, Act: a.Act, Close: a.forgetDeleted}, nil
}

type restoredRemover struct {
	*store
	run retention.Run
}

func (a restoredRemover) forgetDeleted(ctx context.Context) error {
	return restored.ForgetEmpty(ctx, a.run, func(name string) (bool, error) {
		found, err := a.readStream(ctx, name)
		return found == nil, err
	})
}

// unchanged returns a batch's stream. For a batch that deletes all of it, nothing may have arrived since the plan.
func (a restoredRemover) unchanged(ctx context.Context, batch retention.Batch) (*covered, error) {
	last, err := lastSeq(batch.Items[0])
	if err != nil {
		return nil, err
	}
	c, err := a.planned(ctx, batch)
	if err != nil || c == nil || !c.isRestored() || isWholeStream(batch) && c.State.LastSeq != last {
		return nil, err
	}
	return c, nil
}

func (a restoredRemover) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	c, err := a.unchanged(ctx, batch)
	if c == nil {
		return batch.With(nil), err
	}
	if !isWholeStream(batch) {
		return a.present(ctx, a.run, c.asRestored(), batch)
	}
	item, _, err := a.decideWhole(ctx, a.run, c.asRestored())
	return batch.With([]retention.Item{item}), err
}

func (a restoredRemover) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	c, err := a.unchanged(ctx, batch)
	if c == nil {
		return batch.With(nil), err
	}
	if isWholeStream(batch) {
		return batch, a.deleteStream(ctx, c.Name)
	}
	for _, item := range batch.Items {
		seq, err := lastSeq(item)
		if err == nil {
			_, err = call[struct{}](ctx, a.client, "STREAM.MSG.DELETE."+c.Name, deleteRequest{seq})
		}
		if err != nil {
			return batch, err
		}
	}
	return batch, nil
}
