package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/keeptil/keeptil/internal/retention"
)

// growthPercent is how many more messages than planned a lower limit may delete. A live stream moves on
// between plan and apply, and the server cannot be told to stop at a message.
const growthPercent = 10

func reasonUncopied(hold string) string {
	return "the lower limit would delete a held message that has no copy yet (hold " + hold + ")"
}

// limiter applies the batches of limitStage.
type limiter struct {
	*store
	run retention.Run
	// checked is what Check last allowed, and staged what waits for Commit.
	checked, staged *correction
}

// correction is what is to be done to one stream.
type correction struct {
	// covered has the stream as Check saw it, and the limits to set.
	covered
	// last is the last message that goes, and purge the last that keeptil deletes itself. Each is zero if there is none.
	last, purge uint64
}

func (a *limiter) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	item := batch.Items[0]
	if a.staged != nil { // the change itself, after its messages
		item.Data, batch.Facts = a.staged.change(0), a.staged.facts()
		return batch.With([]retention.Item{item}).Keep(func(retention.Item) bool { return a.staged.want() != a.staged.limits() }), nil
	}
	c, err := a.planned(ctx, batch)
	if err != nil || c == nil || c.rule == nil || c.want() == c.limits() {
		return batch.With(nil), err
	}
	found, err := a.obstacleTo(ctx, a.run, *c)
	if err != nil {
		return batch, err
	}
	item = found.decide(item)
	if item.Status != retention.Due {
		return batch.With([]retention.Item{item}), nil
	}
	p, err := a.allowedLimits(ctx, a.run, *c)
	if err != nil {
		return batch, err
	}
	a.checked, batch.Facts = &correction{covered: p.covered}, p.facts()
	if batch.Rule == c.rule.Name {
		batch.Items, err = a.checkMessages(ctx, p, item)
	} else {
		batch.Items, err = a.checkSetting(ctx, p, item)
	}
	return batch, err
}

// notDue is what becomes of an item for which nothing is left to do.
func (p allowed) notDue(item retention.Item) []retention.Item {
	if p.withheld == (limits{}) {
		return nil
	}
	return []retention.Item{item.Block(p.reason())}
}

func (p allowed) outgrown(item retention.Item, goes drop) []retention.Item {
	return []retention.Item{item.Block(fmt.Sprintf("%s would now delete %d messages of stream %s, more than was planned", p.lowered(), goes.messages, p.Name))}
}

// checkSetting is for a change of limits that was planned to delete nothing.
func (a *limiter) checkSetting(ctx context.Context, p allowed, item retention.Item) ([]retention.Item, error) {
	if p.want() == p.limits() {
		return p.notDue(item), nil
	}
	goes, err := a.measure(ctx, p.stream, p.lowered(), p.Now, p.State.LastSeq)
	if goes.messages > 0 {
		return p.outgrown(item, goes), err
	}
	item.Data = p.change(0)
	return []retention.Item{item}, err
}

func (a *limiter) checkMessages(ctx context.Context, p allowed, item retention.Item) ([]retention.Item, error) {
	var planned change
	if err := json.Unmarshal(item.Data, &planned); err != nil {
		return nil, err
	}
	goes, err := a.measure(ctx, p.stream, p.lowered(), p.Now, p.State.LastSeq)
	if err != nil {
		return nil, err
	}
	if goes.messages > item.Things()+item.Things()*growthPercent/100 {
		return p.outgrown(item, goes), nil
	}
	if p.byPurge != (limits{}) {
		goes, err = a.measureWithPurge(ctx, p, p.lowered(), p.Now, max(planned.Last, goes.last))
		if err != nil {
			return nil, err
		}
		a.checked.purge = goes.unbroken
	}
	if goes.messages == 0 {
		return p.notDue(item), nil
	}
	a.checked.last = goes.last
	hold, err := a.takesUncopied(ctx, a.run, *a.checked)
	if hold != "" || err != nil {
		return []retention.Item{item.Block(reasonUncopied(hold))}, err
	}
	item.Count, item.Bytes = min(item.Things(), goes.messages), new(min(goes.bytes, *item.Bytes))
	item.Data = p.change(goes.last)
	return []retention.Item{item}, nil
}

func (a *limiter) Act(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	a.staged = a.checked
	return batch, nil
}

// Commit changes the limits, once the archive has a sound copy of every message that goes.
//
// NATS has no lock, so messages can arrive between the last copy and the update. They are lost only if more
// arrive than the new limit keeps. The copy afterwards finds that out, and records the gap.
func (a *limiter) Commit(ctx context.Context, _ string) (map[string]string, error) {
	if a.staged == nil {
		return nil, nil
	}
	c := *a.staged
	a.staged = nil
	if err := a.verifyCopies(ctx, a.run, c.covered, c.last); err != nil {
		return nil, err
	}
	is, err := retrying(ctx, func() (*stream, error) { return a.correct(ctx, c) })
	if err != nil {
		return nil, err
	}
	facts := map[string]string{"first_seq_was": strconv.FormatUint(c.State.FirstSeq, 10), "first_seq": strconv.FormatUint(is.State.FirstSeq, 10)}
	return facts, a.archiveNew(ctx, a.run, c.covered)
}

// correct reads the stream again before it changes it, so that no stale config is sent. It returns the stream as it is afterwards.
func (a *limiter) correct(ctx context.Context, c correction) (*stream, error) {
	if err := a.archiveNew(ctx, a.run, c.covered); err != nil {
		return nil, err
	}
	fresh, err := a.reload(ctx, c.stream)
	if err != nil {
		return nil, err
	}
	if fresh.Discard != c.Discard {
		return nil, fmt.Errorf("the discard policy of stream %s changed during the run, so its limits stay as they are", c.Name)
	}
	hold, err := a.takesUncopied(ctx, a.run, correction{covered: covered{fresh, c.rule}, purge: c.purge})
	if err != nil {
		return nil, err
	}
	if hold != "" {
		return nil, fmt.Errorf("the limits of stream %s stay until the next run: %s", c.Name, reasonUncopied(hold))
	}
	if c.purge > 0 {
		if err := a.purge(ctx, fresh, c.purge); err != nil {
			return nil, err
		}
	}
	if c.want() == c.limits() {
		return a.reload(ctx, fresh)
	}
	return a.update(ctx, a.run, covered{fresh, c.rule})
}
