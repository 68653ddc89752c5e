package redis

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	pinNoExpiry = "its lack of an expiry within the rule's ttl"
	pinLost     = "the loss of its expiry since the last run, as after a plain SET"
	pinRestored = "the time for which it was restored"
)

// Observe implements retention.Witness. None of its commands counts as an access, whoever the user is.
func (s *store) Observe(ctx context.Context, run retention.Run, inquiry retention.Inquiry, see func(retention.Sighting)) (retention.Method, error) {
	method := retention.Method{NotObserved: []string{"replicas", "RDB and AOF files", "backups", "expired keys that the server has not yet freed"}}
	at := slices.IndexFunc(s.Keys, func(r *rule) bool { return r.Name == inquiry.Rule })
	switch {
	case inquiry.From == retention.FromDeleted:
		method.How = "read no key, since the server lists none that was deleted"
		return method, nil
	case at < 0:
		method.How = "scanned every primary for keys that match no rule; Redis does not record when a key was created"
		return method, nil
	}
	d, err := s.newDecider(ctx, run, s.Keys[at])
	if err != nil {
		return method, err
	}
	o := &observer{decider: d, rule: s.Keys[at], inquiry: inquiry, see: see, servers: map[*goredis.Client]info{}}
	look := o.lookAtCapped
	if o.rule.Sliding == byIdleTime {
		method.How = "scanned every primary, and read each key's idle time without touching it; Redis does not record when a key was created"
		method.NotObserved = append(method.NotObserved, "how long a key had been idle before the server last started")
		look = o.lookAtSliding
		for _, t := range d.trust {
			err = cmp.Or(err, t.fault)
		}
	} else {
		method.How = "scanned every primary, and read each key's expiry and idle time without touching it; Redis does not record when a key was created, " +
			"so its time is the start of the window that its expiry implies, or its last access"
		method.NotObserved = append(method.NotObserved, "how old a key was when it got its expiry")
		o.census, err = loadCensus(ctx, run.Memos, o.rule)
	}
	if err != nil {
		return method, err
	}
	err = s.eachScanned(ctx, "", func(node *goredis.Client, keys []string) error {
		restored, keys, err := s.splitRestored(ctx, run, d.restored, s.byRule(keys)[o.rule])
		for _, key := range restored {
			seen := o.sighting(key, time.Time{}) // it is older than it looks, by how much nobody knows
			seen.Pin = pinRestored
			see(seen)
		}
		if err != nil || len(keys) == 0 {
			return err
		}
		return look(ctx, node, keys)
	})
	if o.census != nil && o.census.lostSome() {
		see(o.lost)
	}
	return method, err
}

type observer struct {
	*decider
	rule    *rule
	inquiry retention.Inquiry
	see     func(retention.Sighting)

	servers map[*goredis.Client]info
	// census can only make a verdict worse. lost stands for the keys that it has seen with an expiry, and that have none.
	census *census
	lost   retention.Sighting
}

func (o *observer) sighting(key string, t time.Time) retention.Sighting {
	hold, _ := heldBy(o.run.Holds, key)
	return retention.Sighting{Item: key, Time: t.UTC(), Hold: hold.Name}
}

func (o *observer) lookAtSliding(ctx context.Context, node *goredis.Client, keys []string) error {
	t, err := o.trustIn(node)
	if err != nil {
		return err
	}
	window := o.run.Now.Sub(o.inquiry.Cutoff)
	sightings, err := o.sightSliding(ctx, node, o.rule, t, keys)
	for i, key := range sightings {
		if key == nil {
			continue
		}
		s := o.rule.slideOf(o.run, keys[i])
		f := s.judge(*key, t)
		seen := o.sighting(keys[i], f.seen)
		deadline := f.seen.Add(window)
		m, obliged := s.keeping(f, deadline.Add(2*tick))
		switch {
		case key.shared:
			seen.Time, seen.Pin = time.Time{}, doubtShared
		case obliged:
			seen.Pin = m.Reason()
		case f.endless || f.doubt != "" && f.until.After(deadline):
			seen.Pin = "a doubt of its idle time: " + f.doubt
		}
		o.see(seen)
	}
	return err
}

func (o *observer) lookAtCapped(ctx context.Context, node *goredis.Client, keys []string) error {
	ttls, err := timeToLive.ask(ctx, o.client, keys)
	if err != nil {
		return err
	}
	accesses, err := o.accesses(ctx, node, keys)
	if err != nil {
		return err
	}
	blocked, err := o.blockedTTLs(ctx, node, keys)
	if err != nil {
		return err
	}
	// A long scan must not make its last keys look older.
	now, created := later(o.run.Now, o.run.Clock()), o.inquiry.From == retention.FromCreated
	for i, ttl := range ttls {
		if ttl == missing {
			continue
		}
		used := accesses[i]
		seen := o.sighting(keys[i], used)
		if within(ttl, o.rule.window(now)) {
			began := o.rule.TTL.Before(now.Add(time.Duration(ttl) * time.Millisecond))
			if used.IsZero() || created && began.Before(used) {
				seen.Time = began
			}
		} else if blocked[keys[i]] != "" {
			seen.Pin = blocked[keys[i]]
			if created && !used.Before(o.inquiry.Cutoff) {
				seen.Time = time.Time{}
			}
		} else {
			o.unarmed(&seen)
		}
		o.see(seen)
	}
	return nil
}

// blockedTTLs returns the reason for each key that a run would not give its TTL.
func (o *observer) blockedTTLs(ctx context.Context, node *goredis.Client, keys []string) (map[string]string, error) {
	decisions, err := o.decide(ctx, node, o.rule, keys)
	reasons := map[string]string{}
	for _, found := range decisions {
		if found.shorten != nil && found.shorten.Status == retention.Blocked {
			reasons[found.key] = found.shorten.Reason
		}
	}
	return reasons, err
}

// unarmed judges a key that waits for its expiry. That is as it should be for one that came since the last run.
func (o *observer) unarmed(seen *retention.Sighting) {
	created, used := o.inquiry.From == retention.FromCreated, seen.Time
	missed := !used.IsZero() && o.run.Interval > 0 && o.run.Now.Sub(used) > 2*o.run.Interval+time.Minute
	switch {
	case !used.IsZero() && used.Before(o.inquiry.Cutoff):
		seen.Pin = pinNoExpiry
	case seen.Hold != "" && created, o.census.last == nil && (created || used.IsZero()), missed && created:
		seen.Time, seen.Pin = time.Time{}, pinNoExpiry
	case missed:
		seen.Pin = pinNoExpiry
	default:
		if used.IsZero() {
			seen.Time = o.run.Now
		}
		if !created || o.rule.Sliding != fixed {
			return
		}
		before := o.census.lost
		if o.census.add(seen.Item, false); o.census.lost > before {
			if o.lost.Count++; o.lost.Count == 1 || seen.Time.Before(o.lost.Time) {
				o.lost.Item, o.lost.Time, o.lost.Pin = seen.Item, seen.Time, pinLost
			}
		}
	}
}

// accesses returns when the primary last saw each key used, which is no earlier than its creation; zero where it cannot tell.
func (o *observer) accesses(ctx context.Context, node *goredis.Client, keys []string) ([]time.Time, error) {
	if _, asked := o.servers[node]; !asked {
		i, err := readInfo(ctx, node)
		if err != nil && !refused(err) {
			return nil, err
		}
		o.servers[node] = i
	}
	idles, idleErr := idleTime.ask(ctx, o.client, keys, refused)
	counts, err := references.ask(ctx, o.client, keys, refused)
	if err = errors.Join(idleErr, err); err != nil {
		return nil, err
	}
	about, times := o.servers[node], make([]time.Time, len(keys))
	for i, idle := range idles {
		key := sighting{to: o.run.Clock(), idle: time.Duration(idle) * time.Second}
		if _, wild := counterTime(key, about.uptime()); idle != missing && counts[i] < sharedReferences && (!wild || about.loaded()) {
			times[i] = key.access(key.idle)
		}
	}
	return times, nil
}
