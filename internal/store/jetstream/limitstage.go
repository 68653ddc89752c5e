package jetstream

import (
	"context"
	"encoding/json"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	// expiryLag is how far behind a healthy server's own expiry may be.
	expiryLag  = 10 * time.Second
	reasonLate = "past max_age, and the server has not expired them"
	lookEvery  = 250 * time.Millisecond
)

// limitStage corrects streams' limits. A stream has a batch for the messages that this
// deletes at once and one for the change itself. One update does both, so they are a group.
type limitStage struct{ *store }

// change is the data of an item of this stage.
type change struct {
	Want limits `json:"want"`
	// Last is the last message that goes; zero in the item of the change itself.
	Last uint64 `json:"last,omitempty"`
}

func (s limitStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: "limits"}
	for _, r := range s.Streams {
		if r.setsLimits() {
			info.Rules = append(info.Rules,
				retention.Rule{Name: r.Name, Action: retention.Delete, Limits: r.Limits, Summary: "messages of " + storekit.Patterns(r.Match) + " that go at once under " + r.want.String()},
				retention.Rule{Name: r.limitsName(), Action: retention.Configure, Harmless: true, Summary: "streams to set to " + r.want.String()})
		}
	}
	return info
}

func (s limitStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.visit(ctx, run, hasLimits, func(c covered) error { return s.plan(ctx, run, c, emit) })
}

// effect is what a rule does to a stream's messages now. The plan and Inspect both go by it.
type effect struct {
	allowed
	// whole is the stream under all of its rule's limits, withheld or not.
	whole    covered
	obstacle obstacle
	// lowering are the limits that take messages at once, and at is when they do.
	lowering limits
	at       time.Time
	// goes is what a run deletes unless there is an obstacle. asked is what the withheld limits would take too.
	goes, asked drop
}

func (s *store) effectOn(ctx context.Context, run retention.Run, c covered) (effect, error) {
	p, err := s.allowedLimits(ctx, run, c)
	if err != nil {
		return effect{}, err
	}
	// The server deletes by its own clock.
	e := effect{allowed: p, whole: c, lowering: p.lowered(), at: c.Now}
	if run.AsOf {
		e.lowering, e.at = p.afterRun().want(), run.Now
	}
	if c.refusesWhenFull() {
		e.lowering = limits{MaxAge: e.lowering.MaxAge}
	}
	e.obstacle, err = s.obstacleTo(ctx, run, c)
	if err != nil {
		return e, err
	}
	e.goes, err = s.measureWithPurge(ctx, p, e.lowering, e.at, c.State.LastSeq)
	if err == nil && p.withheld != (limits{}) {
		e.asked, err = s.measure(ctx, c.stream, p.withheld.or(e.lowering), e.at, c.State.LastSeq)
	}
	return e, err
}

func (s limitStage) plan(ctx context.Context, run retention.Run, c covered, emit retention.Emit) error {
	e, err := s.effectOn(ctx, run, c)
	if err != nil {
		return err
	}
	messages := retention.Batch{Rule: c.rule.Name, Scope: c.Name, Group: c.Name, Covered: int64(c.State.Msgs), Facts: e.facts()}
	messages.Items, err = s.planMessages(ctx, run, c, e)
	if err == nil {
		err = emit(messages)
	}
	if err != nil {
		return err
	}
	return emit(retention.Batch{Rule: c.rule.limitsName(), Scope: c.Name, Group: c.Name, Covered: 1, Facts: e.facts(), Items: planSetting(run, e)})
}

func (s limitStage) planMessages(ctx context.Context, run retention.Run, c covered, e effect) (items []retention.Item, err error) {
	neverExpiring := e.goes.neverExpiring
	if e.goes.messages > 0 {
		item := e.obstacle.decide(e.itemOf(e.goes))
		items = append(items, item)
		if item.Status == retention.Due {
			s.warnOfUnread(ctx, run, c.stream, e.goes.last)
		}
	} else if e.lowering.MaxAge == 0 && e.withheld.MaxAge == 0 {
		// A setting is only a promise: the oldest message shows whether the server keeps it.
		late, err := s.measure(ctx, c.stream, limits{MaxAge: c.want().MaxAge}, e.at.Add(-expiryLag), c.State.LastSeq)
		if err != nil {
			return nil, err
		}
		neverExpiring = late.neverExpiring
		if late.messages > 0 {
			items = append(items, c.itemOf(late).Block(streamReason(c.Name, reasonLate)))
			run.Warnf("overdue", "Stream %s still has a message from %s, which the server should have expired. Look for the cause in the server's log.", c.Name, retention.FormatTime(c.State.FirstTime))
		}
	}
	if e.asked.messages > e.goes.messages {
		item := retention.Item{ID: retention.ID(c.Name + "/#kept"), Version: c.version(), Count: e.asked.messages - e.goes.messages, Bytes: new(e.asked.bytes - e.goes.bytes)}
		items = append(items, item.Block(e.reason()))
	}
	if neverExpiring > 0 {
		item := retention.Item{ID: retention.ID(c.Name + "/#never"), Version: c.version(), Count: neverExpiring}
		items = append(items, item.Block("their Nats-TTL is never, which outlives the max_age of stream "+c.Name))
	}
	return items, nil
}

func planSetting(run retention.Run, e effect) (items []retention.Item) {
	c, p := e.whole, e.allowed
	if p.want() != c.limits() {
		item := retention.Item{ID: retention.ID(c.Name), Version: c.version(), Bytes: new(int64(0)), Data: p.change(0)}
		items = append(items, e.obstacle.decide(item))
		age := p.rule.want.MaxAge
		if age != 0 && c.DuplicateWindow > age {
			run.Warnf("duplicate_window", "The duplicate window of stream %s will fall from %s to its max_age of %s. Raise max_age if your publishers may repeat a message later than that.",
				c.Name, retention.Span(c.DuplicateWindow), retention.Span(age))
		}
	}
	if c.want() != c.limits() {
		run.Infof("drift", "stream %s has %s, and the policy asks for %s", c.Name, c.limits(), c.want())
	}
	if p.withheld != (limits{}) {
		item := retention.Item{ID: retention.ID(c.Name + "/#withheld"), Version: c.version(), Bytes: new(int64(0))}
		items = append(items, item.Block(p.reason()))
		p.warnOfWithheld(run)
	}
	return items
}

func (c covered) change(last uint64) json.RawMessage {
	return storekit.Encode(change{Want: c.rule.want, Last: last})
}

func (c covered) itemOf(d drop) retention.Item {
	return retention.Item{ID: rangeID(c.Name, d.first, d.last), Version: c.version(), Time: d.newest, Count: d.messages, Bytes: &d.bytes, Data: c.change(d.last)}
}

func (s limitStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	item := batch.Items[0]
	var planned change
	if err := json.Unmarshal(item.Data, &planned); err != nil {
		return batch, err
	}
	// The server may still be deleting, so this waits for as long as the count falls.
	for fewest, idle := int64(-1), time.Duration(0); ; idle += lookEvery {
		c, err := s.planned(ctx, batch)
		if err != nil || c == nil {
			return batch.With(nil), err
		}
		set := c.withLimits(planned.Want).want() == c.limits()
		if planned.Last == 0 {
			return batch.Keep(func(retention.Item) bool { return !set }), nil
		}
		// Every message is past a max_age of one nanosecond, so this counts all that are left of the range.
		left, err := s.measure(ctx, c.stream, limits{MaxAge: 1}, c.Now.Add(retention.Day), planned.Last)
		if err != nil || left.messages == 0 {
			return batch.With(nil), err
		} else if left.messages != fewest {
			fewest, idle = left.messages, 0
		}
		if !set || idle >= expiryLag {
			item.Count, item.Bytes = min(left.messages, item.Things()), new(min(left.bytes, *item.Bytes))
			return batch.With([]retention.Item{item}), nil
		}
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
			return batch, ctx.Err()
		}
	}
}

func (s limitStage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := &limiter{store: s.store, run: run}
	return retention.Applier{Check: a.Check, Act: a.Act, Commit: a.Commit}, nil
}
