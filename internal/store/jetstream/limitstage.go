package jetstream

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	// expiryLag is how far behind a healthy server's own expiry may be.
	expiryLag = 10 * time.Second
	lookEvery = 250 * time.Millisecond
)

// limitStage corrects streams' limits. A stream has a batch for the messages that this
// deletes at once and one for the change itself. One update does both, so they are a group.
type limitStage struct{ *store }

// change is the data of an item.
type change struct {
	Want limits `json:"want"`
	// Last is the last message that goes; zero in the item of the change itself.
	Last uint64 `json:"last,omitempty"`
}

func (s limitStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: "limits"}
	for _, r := range s.Streams {
		if r.want != (limits{}) {
			info.Rules = append(info.Rules,
				retention.Rule{Name: r.Name, Action: retention.Delete, Limits: r.Limits, Summary: "messages of " + r.selection() + " that go at once under " + r.want.String()},
				retention.Rule{Name: r.limitsName(), Action: retention.Configure, Harmless: true, Summary: "streams to set to " + r.want.String()})
		}
	}
	return info
}

func (s limitStage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return func(yield func(retention.Batch, error) bool) {
		streams, err := s.streams(ctx, func(_ string, r *rule) bool { return r != nil && r.want != limits{} })
		for i := 0; err == nil && i < len(streams); i++ {
			var messages, setting retention.Batch
			if messages, setting, err = s.plan(ctx, run, streams[i]); err == nil && (!yield(messages, nil) || !yield(setting, nil)) {
				return
			}
		}
		if err != nil {
			yield(retention.Batch{}, err)
		}
	}
}

func (s limitStage) plan(ctx context.Context, run retention.Run, c covered) (messages, setting retention.Batch, err error) {
	messages = retention.Batch{Rule: c.rule.Name, Scope: c.Name, Group: c.Name, Covered: int64(c.State.Msgs), Facts: c.facts()}
	setting = retention.Batch{Rule: c.rule.limitsName(), Scope: c.Name, Group: c.Name, Covered: 1, Facts: c.facts()}
	// The server deletes by its own clock.
	bite, now := c.lowered(), c.Now
	if run.AsOf {
		bite, now = c.want(), run.Now
	}
	goes, err := s.measure(ctx, c.stream, bite, now, c.State.LastSeq)
	if err != nil {
		return messages, setting, err
	}
	immortal := goes.immortal
	if goes.messages > 0 {
		messages.Items = append(messages.Items, c.obstacle(run, c.itemOf(goes)))
	} else if bite.MaxAge == 0 {
		// A setting is only a promise: the oldest message shows whether the server keeps it.
		late, err := s.measure(ctx, c.stream, limits{MaxAge: c.want().MaxAge}, now.Add(-expiryLag), c.State.LastSeq)
		if immortal = late.immortal; err != nil {
			return messages, setting, err
		} else if late.messages > 0 {
			messages.Items = append(messages.Items, c.itemOf(late).Block("past max_age, and the server has not expired them"))
			run.Warnf("overdue", "stream %s still has a message from %s, which is past its max_age", c.Name, retention.FormatTime(c.State.FirstTime))
		}
	}
	if immortal > 0 {
		item := retention.Item{ID: retention.ID(c.Name + "/#never"), Version: c.version(), Count: immortal}
		messages.Items = append(messages.Items, item.Block("their Nats-TTL is never, which outlives max_age"))
	}
	if c.want() != c.limits() {
		item := retention.Item{ID: retention.ID(c.Name), Version: c.version(), Bytes: new(int64(0)), Data: c.change(0)}
		setting.Items = append(setting.Items, c.obstacle(run, item))
		run.Infof("drift", "stream %s has %s, and the policy asks for %s", c.Name, c.limits(), c.want())
		if age := c.rule.want.MaxAge; age != 0 && c.DuplicateWindow > age {
			run.Warnf("duplicate_window", "stream %s: its duplicate window of %s must fall to max_age too", c.Name, retention.Span(c.DuplicateWindow))
		}
	}
	return messages, setting, nil
}

func (c covered) change(last uint64) json.RawMessage {
	data, _ := json.Marshal(change{Want: c.rule.want, Last: last}) // it has only numbers
	return data
}

func (c covered) itemOf(d drop) retention.Item {
	return retention.Item{ID: rangeID(c.Name, d.first, d.last), Version: c.version(), Time: d.newest, Count: d.messages, Bytes: &d.bytes, Data: c.change(d.last)}
}

// obstacle marks an item if the stream's limits must stay as they are.
func (c covered) obstacle(run retention.Run, item retention.Item) retention.Item {
	lowers := c.lowered() != limits{}
	switch {
	case c.Sealed:
		return item.Block("the stream is sealed")
	case lowers && c.isQueue() && !c.rule.names(c.Name):
		return item.Block("in " + c.queueKind() + " a limit drops messages that are not yet consumed; to set one, name the stream in match")
	case lowers && !c.rule.archived():
		for _, hold := range run.Holds {
			if mayHold(hold, c.Name) {
				return item.Hold(hold.Name)
			}
		}
	}
	return item
}

func (s limitStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	item := batch.Items[0]
	var planned change
	if err := json.Unmarshal(item.Data, &planned); err != nil {
		return batch, err
	}
	// The server may still be deleting, so this waits for as long as it gets on.
	for fewest, idle := int64(-1), time.Duration(0); ; idle += lookEvery {
		c, err := s.planned(ctx, batch)
		if err != nil || c == nil {
			return batch.With(nil), err
		}
		c.rule = &rule{want: planned.Want}
		set := c.want() == c.limits()
		if planned.Last == 0 {
			return batch.Keep(func(retention.Item) bool { return !set }), nil
		}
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
	return &limiter{store: s.store, run: run}, nil
}
