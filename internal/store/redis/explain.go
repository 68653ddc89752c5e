package redis

import (
	"context"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// Explain implements retention.Explainer. It does not count as an access.
func (s *store) Explain(ctx context.Context, run retention.Run, key string) (retention.Explanation, error) {
	e := retention.Explanation{Standing: retention.Gone, In: func(_ string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool { return string(item.ID) == key })
	}}
	r := s.ruleFor(key)
	if r != nil {
		e.Rules = []string{r.Name}
	}
	ttls, err := timeToLive.ask(ctx, s.client, []string{key})
	if err != nil {
		return e, err
	}
	ttl := ttls[0]
	if ttl == missing {
		e.Details = []string{"the server expires and evicts keys by itself, which is in no run"}
		return e, nil
	}
	if e.Standing = retention.Live; ttl != noExpiry {
		e.Earliest = run.Now.Add(time.Duration(ttl) * time.Millisecond)
		e.Details = []string{"its expiry is at " + retention.FormatTime(e.Earliest)}
	}
	for _, hold := range run.Holds {
		if hold.Match.Match(key) {
			e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "hold", Name: hold.Name})
		}
	}
	if r == nil {
		return e, nil
	}
	held, expiry := len(e.KeptBy) > 0, e.Earliest
	err = s.explainByRule(ctx, run, r, key, &e)
	if held {
		e.Earliest = expiry
	}
	return e, err
}

func (s *store) explainByRule(ctx context.Context, run retention.Run, r *rule, key string, e *retention.Explanation) error {
	d, err := s.newDecider(ctx, run, r)
	if err != nil {
		return err
	}
	node, err := s.primaryOf(ctx, key)
	if err != nil {
		return err
	}
	if err := d.trust[addressOf(node)].fault; err != nil && r.Sliding == byIdleTime {
		return err
	}
	decisions, err := d.decide(ctx, node, r, []string{key})
	if err != nil || len(decisions) == 0 {
		return err
	}
	found := decisions[0]
	switch {
	case found.discard != nil || found.keeper.Kind == keeperRestore:
		e.Standing, e.Earliest = retention.Expired, later(run.Restored[retention.ID(key)], run.Now)
		e.Details = append(e.Details, "it was restored from an archive, and a run deletes it when the time for that is over, unless the application has written to it")
	case r.Sliding == byIdleTime:
		return d.explainSliding(ctx, node, r, key, e)
	case found.shorten == nil:
		e.Details = append(e.Details, "Redis does not record when a key was created")
	case isDue(found.shorten):
		e.Earliest = r.end(run.Now)
		e.Details = append(e.Details, "its window of "+r.TTL.String()+" starts at the next run, which gives it that expiry")
	}
	if found.keeper.Kind != "" {
		e.KeptBy = append(e.KeptBy, found.keeper)
	}
	return nil
}

func (d *decider) explainSliding(ctx context.Context, node *goredis.Client, r *rule, name string, e *retention.Explanation) error {
	t := d.trust[addressOf(node)]
	sightings, err := d.sightSliding(ctx, node, r, t, []string{name})
	if err != nil || sightings[0] == nil {
		return err
	}
	key := *sightings[0]
	if key.shared {
		e.KeptBy, e.Earliest = append(e.KeptBy, retention.Keeper{Kind: "doubt", Name: doubtShared}), time.Time{}
		return nil
	}
	s, now := r.slideOf(d.run, name), d.run.Now
	f := s.judge(key, t)
	e.Time, e.Earliest = f.seen.UTC(), f.until.UTC()
	if f.endless {
		e.Earliest = time.Time{}
	}
	e.Details = append(e.Details, "its time is that of its last access, and the next one restarts its window")
	end := r.end(f.seen)
	if over(end, now) {
		e.Standing = retention.Expired
	} else {
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "rule", Name: r.Name, Until: end})
	}
	m, obliged := s.keeping(f, now)
	if obliged {
		keeper := retention.Keeper{Kind: "obligation", Name: m.Obligation}
		if m.From != retention.FromDeleted {
			keeper.Until = windowEnd(m.Length, f.seen)
		}
		e.KeptBy = append(e.KeptBy, keeper)
	}
	if f.doubt != "" && (f.endless || f.until.After(now)) {
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "doubt", Name: f.doubt, Until: e.Earliest})
	}
	return nil
}
