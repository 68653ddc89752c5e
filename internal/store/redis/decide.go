package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// decision is what the lines of a plan say of one key that a rule covers.
type decision struct {
	key string
	// expires is whether the key has an expiry now.
	expires, held, shared bool
	// The key's items on the rule's lines; nil where it has none.
	shorten, extend, remove *retention.Item
}

func (d decision) on(p part) *retention.Item {
	switch p {
	case extend:
		return d.extend
	case remove:
		return d.remove
	default:
		return d.shorten
	}
}

// slideData is the Data of a sliding rule's item.
type slideData struct {
	// Until is the end of the key's window, in Unix milliseconds.
	Until int64 `json:"until,omitempty"`
	// Signed is set where replicas will take the write for an access.
	Signed bool `json:"signed,omitempty"`
	// Idle is the idle time, in seconds, on which a deletion was decided.
	Idle int64 `json:"idle,omitempty"`
}

// decider reads keys and decides them, the same way for a plan and for the check before an action.
type decider struct {
	*store
	run   retention.Run
	trust map[string]trust
}

// decide takes keys of one rule on one primary, and leaves out those that are gone.
func (d decider) decide(ctx context.Context, node *goredis.Client, r *rule, keys []string) (decisions []decision, err error) {
	if r.Sliding == byIdleTime {
		decisions, err = d.decideSliding(ctx, node, r.slide(d.run.Interval), keys)
	} else {
		decisions, err = d.decideCapped(ctx, r, keys)
	}
	for i, found := range decisions {
		if hold, held := heldBy(d.run.Holds, found.key); held {
			item := retention.Item{ID: retention.ID(found.key)}.Hold(hold.Name)
			decisions[i] = decision{key: found.key, expires: found.expires, held: true, shorten: &item}
		}
	}
	return decisions, err
}

// remaining returns each key's TTL in milliseconds, as it would be at the time that a forecast asks about.
func (s *store) remaining(ctx context.Context, run retention.Run, keys []string) ([]int64, error) {
	ttls, err := timeToLive.ask(ctx, s.client, keys)
	if run.AsOf {
		ahead := run.Now.Sub(run.Clock()).Milliseconds()
		for i, ttl := range ttls {
			if ttl >= 0 && ttl < ahead {
				ttls[i] = missing
			} else if ttl >= 0 {
				ttls[i] -= ahead
			}
		}
	}
	return ttls, err
}

func (d decider) decideCapped(ctx context.Context, r *rule, keys []string) ([]decision, error) {
	ttls, err := d.remaining(ctx, d.run, keys)
	window, decisions := r.window(d.run.Now), make([]decision, 0, len(ttls))
	for i, ttl := range ttls {
		if ttl == missing {
			continue
		}
		found := decision{key: keys[i], expires: ttl != noExpiry}
		if !within(ttl, window) {
			found.shorten = &retention.Item{ID: retention.ID(keys[i])}
		}
		decisions = append(decisions, found)
	}
	return decisions, err
}

// within reports whether a key with that reply to PTTL is gone, or will be within the window.
func within(ttl, window int64) bool { return ttl != noExpiry && ttl <= window }

func (d decider) decideSliding(ctx context.Context, node *goredis.Client, s slide, keys []string) ([]decision, error) {
	sightings, t, err := d.sightWithTrust(ctx, node, keys)
	var decisions []decision
	for i, key := range sightings {
		if key == nil {
			continue
		}
		f := s.judge(*key, t)
		found := decision{key: keys[i], expires: !key.expiry.IsZero(), shared: key.shared}
		item := retention.Item{ID: retention.ID(keys[i]), Time: f.seen.UTC()}
		switch {
		case over(f.until, d.run.Now) && !key.shared: // a forecast looks past the window that each run restarts
			item.Data = encode(slideData{Idle: int64(key.idle / time.Second)})
			found.remove = &item
			decisions = append(decisions, found)
			continue
		case over(s.end(f.seen), d.run.Now):
			found.remove = new(item.Block(f.doubt))
		}
		if !s.armed(*key, f) {
			item.Version, item.Data = version(key.expiry), encode(slideData{Until: f.until.UnixMilli(), Signed: len(t.replicas) > 0})
			if found.expires && key.expiry.Before(s.deadline(f.until, key.to)) {
				found.extend = &item
			} else {
				found.shorten = &item
			}
		}
		decisions = append(decisions, found)
	}
	return decisions, err
}

func (d decider) sightWithTrust(ctx context.Context, node *goredis.Client, keys []string) ([]*sighting, trust, error) {
	t, surveyed := d.trust[addressOf(node)]
	if !surveyed {
		return nil, t, fmt.Errorf("%s has just become a primary", addressOf(node))
	}
	sightings, err := d.sight(ctx, node, t.replicas, keys)
	return sightings, t, err
}

// version is the expiry that a sliding key had when it was found wanting.
func version(expiry time.Time) string {
	if expiry.IsZero() {
		return ""
	}
	return strconv.FormatInt(expiry.UnixMilli(), 10)
}

func encode[T slideData | operation | ttlLoss](value T) json.RawMessage {
	text, _ := json.Marshal(value) // these types always can be
	return text
}

// sight asks a primary and its replicas about keys. A key that is gone is nil.
func (s *store) sight(ctx context.Context, node *goredis.Client, replicas []*goredis.Client, keys []string) ([]*sighting, error) {
	from, err := node.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	expiries, err := expiryTime.ask(ctx, s.client, keys)
	if err != nil {
		return nil, err
	}
	shared := make([]bool, len(keys))
	idleOn := func(client goredis.Cmdable, excused ...func(error) bool) ([]int64, error) {
		counts, err := references.ask(ctx, client, keys, excused...)
		for i, n := range counts {
			shared[i] = shared[i] || n >= sharedReferences
		}
		if err != nil {
			return nil, err
		}
		return idleTime.ask(ctx, client, keys, excused...)
	}
	idles, err := idleOn(s.client)
	if err != nil {
		return nil, err
	}
	onReplicas := make([][]time.Duration, len(keys))
	for _, replica := range replicas {
		seconds, err := idleOn(replica, moved)
		if err != nil {
			return nil, fmt.Errorf("replica %s: %w", addressOf(replica), err)
		}
		for i, idle := range seconds {
			if idle != missing {
				onReplicas[i] = append(onReplicas[i], time.Duration(idle)*time.Second)
			}
		}
	}
	to, err := node.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	sightings := make([]*sighting, len(keys))
	for i, idle := range idles {
		if idle == missing || expiries[i] == missing {
			continue
		}
		sightings[i] = &sighting{from: from, to: to, idle: time.Duration(idle) * time.Second, onReplicas: onReplicas[i], shared: shared[i]}
		if expiries[i] != noExpiry {
			sightings[i].expiry = time.UnixMilli(expiries[i])
		}
	}
	return sightings, nil
}

// A shared object claims the largest count that its field can hold, which differs between versions.
// Any other has a few references at most, from replies and commands in flight.
const sharedReferences = 1 << 20
