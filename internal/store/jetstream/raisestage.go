package jetstream

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const raiseRule = "limits.raised"

// raiseStage loosens the limits that a rule has left on a stream, and that now lose or refuse messages.
// It saves data, so it runs before all else and waits for no approval.
type raiseStage struct{ *store }

// raising is the data of an item.
type raising struct {
	Was  limits `json:"was"`
	Want limits `json:"want"`
}

func (s raiseStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: "raise"}
	if slices.ContainsFunc(s.Streams, (*rule).setsLimits) {
		info.Rules = []retention.Rule{{
			Name: raiseRule, Action: retention.Configure, Harmless: true, Rescues: true,
			Summary: "streams whose limits must rise, because they refuse messages or drop what must stay",
		}}
	}
	return info
}

func (s raiseStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	wanted := func(name string, r *rule) bool { return r.setsLimits() || r == nil && isServerOwned(name) }
	return s.visit(ctx, run, wanted, func(c covered) error { return s.plan(ctx, run, c, emit) })
}

func (s raiseStage) plan(ctx context.Context, run retention.Run, c covered, emit retention.Emit) error {
	want, err := s.raiseFor(ctx, run, c)
	if err != nil || want == (limits{}) {
		return err
	}
	run.Warnf("raised", "Stream %s will get %s, since under %s it refuses messages or drops what must stay. Check that the server has room for more messages.", c.Name, c.withLimits(want).want(), c.limits())
	return emit(c.raising(want))
}

func (s *store) raiseFor(ctx context.Context, run retention.Run, c covered) (limits, error) {
	if c.rule == nil && isServerOwned(c.Name) {
		return s.leftByGlob(c.stream), nil
	}
	if c.rule == nil {
		return limits{}, nil
	}
	p, err := s.allowedLimits(ctx, run, c)
	return p.raise, err
}

// leftByGlob lifts the limits that one of the server's own streams got while globs still matched it.
// The server makes these streams with no limits, and one that differs from the rule's was someone's own choice.
func (c *Config) leftByGlob(s *stream) (lift limits) {
	r := storekit.First(c.Streams, func(r *rule) bool { return r.Match.Match(s.Name) })
	if r == nil || s.isQueue() || s.Sealed { // a glob never lowered the limits of those
		return lift
	}
	own, given := s.limits(), r.want
	if own.MaxAge != 0 && own.MaxAge == given.MaxAge {
		lift.MaxAge = unlimited
	}
	if own.MaxMessages != 0 && own.MaxMessages == given.MaxMessages {
		lift.MaxMessages = unlimited
	}
	if own.MaxBytes != 0 && own.MaxBytes == given.MaxBytes {
		lift.MaxBytes = unlimited
	}
	return lift
}

func (c covered) raising(want limits) retention.Batch {
	item := retention.Item{ID: retention.ID(c.Name), Version: c.version(), Bytes: new(int64(0)), Data: storekit.Encode(raising{Was: c.limits(), Want: want})}
	return retention.Batch{Rule: raiseRule, Scope: c.Name, Covered: 1, Facts: c.withLimits(want).facts(), Items: []retention.Item{item}}
}

func (s raiseStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	var planned raising
	if err := json.Unmarshal(batch.Items[0].Data, &planned); err != nil {
		return batch, err
	}
	c, err := s.planned(ctx, batch)
	if err != nil || c == nil {
		return batch.With(nil), err
	}
	// A limit has risen if going back would lower it.
	risen := c.withLimits(planned.Was).lowered()
	return batch.Keep(func(retention.Item) bool { return planned.Want.without(risen) != limits{} }), nil
}

func (s raiseStage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := &raiser{store: s.store, run: run}
	return retention.Applier{Check: a.Check, Act: a.Act}, nil
}

type raiser struct {
	*store
	run retention.Run
	// checked is the stream as Check last saw it, with the limits that it is to have.
	checked covered
}

func (a *raiser) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	c, err := a.planned(ctx, batch)
	var want limits
	if err == nil && c != nil {
		want, err = a.raiseFor(ctx, a.run, *c)
	}
	if err != nil || want == (limits{}) {
		return batch.With(nil), a.failStream(ctx, a.run, batch.Scope, err)
	}
	a.checked = c.withLimits(want)
	return c.raising(want), nil
}

func (a *raiser) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	_, err := retrying(ctx, func() (*stream, error) {
		fresh, err := a.reload(ctx, a.checked.stream)
		if err != nil {
			return nil, err
		}
		c := covered{fresh, a.checked.rule}
		is, err := a.update(ctx, a.run, c)
		if hasCode(err, codeMaxBytesRequired) {
			return a.update(ctx, a.run, c.withLimits(limits{MaxBytes: 2 * max(int64(c.State.Bytes), c.MaxBytes)}.or(c.rule.want)))
		}
		return is, err
	})
	return batch, err
}
