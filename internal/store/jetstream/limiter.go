package jetstream

import (
	"context"
	"fmt"
	"strconv"

	"github.com/keeptil/keeptil/internal/retention"
)

// growthPercent is how many more messages than planned a lower limit may delete. A live stream moves on
// between plan and apply, and the server cannot be told to stop at a message.
const growthPercent = 10

type limiter struct {
	*store
	run retention.Run
	// checked is the stream as Check last saw it, and staged the one that waits for Commit.
	checked, staged *covered
}

func (a *limiter) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if a.staged != nil {
		return batch, nil // the change itself, after its messages
	}
	c, err := a.planned(ctx, batch)
	if err != nil || c == nil || c.rule == nil || c.want() == c.limits() {
		return batch.With(nil), err
	}
	item := c.obstacle(a.run, batch.Items[0])
	if item.Status != retention.Due {
		return batch.With([]retention.Item{item}), nil
	}
	if err := a.secure(ctx, a.run, *c); err != nil {
		return batch, err
	}
	if c.stream, err = a.again(ctx, c.stream); err != nil {
		return batch, err
	}
	goes, err := a.measure(ctx, c.stream, c.lowered(), c.Now, c.State.LastSeq)
	if err != nil {
		return batch, err
	}
	var planned int64
	if batch.Rule == c.rule.Name {
		planned = item.Things()
	}
	switch {
	case goes.messages > planned+planned*growthPercent/100:
		item = item.Block(fmt.Sprintf("the lower limit would now delete %d messages, more than was planned", goes.messages))
	case planned > 0 && goes.messages == 0:
		return batch.With(nil), nil
	case planned > 0:
		item.Count, item.Bytes, item.Data = min(planned, goes.messages), new(min(goes.bytes, *item.Bytes)), c.change(goes.last)
		err = a.recheck(ctx, a.run, *c, goes.last)
	}
	a.checked, batch.Facts = c, c.facts()
	return batch.With([]retention.Item{item}), err
}

func (a *limiter) Act(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	a.staged = a.checked
	return batch, nil
}

// Commit changes the limits.
//
// NATS has no lock, so messages can arrive between the last copy and the update. They are lost only if more
// arrive than the new limit keeps. The copy afterwards finds that out, and records the gap.
func (a *limiter) Commit(ctx context.Context, _ string) (map[string]string, error) {
	if a.staged == nil {
		return nil, nil
	}
	c := *a.staged
	a.staged = nil
	// Each try starts from the stream as it is then, so that no stale config is sent.
	is, err := patiently(ctx, func() (_ *stream, err error) {
		if err = a.secure(ctx, a.run, c); err == nil {
			var fresh *stream
			if fresh, err = a.again(ctx, c.stream); err == nil {
				return a.update(ctx, a.run, covered{fresh, c.rule})
			}
		}
		return nil, err
	})
	if err != nil {
		return nil, err
	}
	facts := map[string]string{"first_seq_was": strconv.FormatUint(c.State.FirstSeq, 10), "first_seq": strconv.FormatUint(is.State.FirstSeq, 10)}
	return facts, a.secure(ctx, a.run, c)
}

func (*limiter) Close(context.Context) error { return nil }
