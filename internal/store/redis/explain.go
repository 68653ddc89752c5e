package redis

import (
	"context"
	"time"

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
	switch held := len(e.KeptBy) > 0; {
	case r == nil:
	case r.Sliding == byIdleTime:
		expiry := e.Earliest
		if err = s.explainSliding(ctx, run, r, key, &e); held {
			e.Earliest = expiry
		}
	case held:
	case within(ttl, r.window(run.Now)):
		e.Details = append(e.Details, "Redis does not record when a key was created")
	default:
		e.Earliest = r.end(run.Now)
		e.Details = append(e.Details, "its window of "+r.TTL.String()+" starts at the next run, which gives it that expiry")
	}
	return e, err
}

func (s *store) explainSliding(ctx context.Context, run retention.Run, r *rule, name string, e *retention.Explanation) error {
	trusts, err := s.survey(ctx, run)
	if err != nil {
		return err
	}
	node, err := s.primaryOf(ctx, name)
	if err != nil {
		return err
	}
	sightings, t, err := decider{s, run, trusts}.sightWithTrust(ctx, node, []string{name})
	if err != nil || sightings[0] == nil {
		return err
	}
	key := *sightings[0]
	if key.shared {
		e.KeptBy, e.Earliest = append(e.KeptBy, retention.Keeper{Kind: "doubt", Name: doubtShared}), time.Time{}
		return nil
	}
	f := r.slide(run.Interval).judge(key, t)
	e.Time, e.Earliest = f.seen.UTC(), f.until.UTC()
	e.Details = append(e.Details, "its time is that of its last access, and the next one restarts its window")
	if end := r.end(f.seen); over(end, run.Now) {
		e.Standing = retention.Expired
	} else {
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "rule", Name: r.Name, Until: end})
	}
	if f.doubt != "" && f.until.After(run.Now) {
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: "doubt", Name: f.doubt, Until: e.Earliest})
	}
	return nil
}
