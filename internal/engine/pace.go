package engine

import (
	"context"
	"iter"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// pacer keeps a session to its store's rate. It saves up no credit, so a pause is never followed by a burst.
type pacer struct {
	rate policy.Rate
	// ready fires when the rate allows the next piece of work.
	ready <-chan time.Time
}

// begin waits until the work on a batch may start.
func (p *pacer) begin(ctx context.Context, batch retention.Batch) error {
	if p.rate.IsZero() || len(batch.Items) == 0 {
		return nil
	}
	if p.ready != nil {
		select {
		case <-p.ready:
		case <-ctx.Done():
			return session.ErrInterrupted
		}
	}
	var things int64
	for _, item := range batch.Items {
		// An item that stands for more is one request, such as a stream's new limit.
		things += min(item.Things(), retention.MaxBatchItems)
	}
	p.ready = time.After(p.rate.TimeFor(things))
	return nil
}

// seconds cuts a batch into pieces of a second's work each. An item is never cut.
func (p *pacer) seconds(batch retention.Batch) iter.Seq[retention.Batch] {
	return func(yield func(retention.Batch) bool) {
		start := 0
		things := int64(0)
		for i, item := range batch.Items {
			if i > start && things+item.Things() > p.rate.InOneSecond() {
				if !yield(batch.With(batch.Items[start:i:i])) {
					return
				}
				start = i
				things = 0
			}
			things += item.Things()
		}
		yield(batch.With(batch.Items[start:]))
	}
}

// applyPaced applies a batch's due items no faster than the store's rate.
func (r *stageRun) applyPaced(ctx context.Context, due retention.Batch, applied func(retention.Batch)) error {
	pieces := r.pacer.seconds(due)
	rule, err := r.plan.rule(r.info.Name, due.Rule)
	if err != nil {
		return err
	}
	// Saving data is never slowed down, since the server's own expiry will not wait.
	urgent := r.Rule(due.Rule).Saves()
	if r.pacer.rate.IsZero() || urgent || rule.Action == retention.Rewrite {
		pieces = func(yield func(retention.Batch) bool) { yield(due) }
	}
	for piece := range pieces {
		if !urgent {
			if err := r.pacer.begin(ctx, piece); err != nil {
				return err
			}
		}
		if err := r.applyBatch(ctx, piece); err != nil {
			return err
		}
		applied(piece)
	}
	return nil
}
