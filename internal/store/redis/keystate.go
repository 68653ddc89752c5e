package redis

import (
	"context"
	"fmt"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// keyState is what the servers said of one key.
type keyState struct {
	// The answers were given between from and to, by the primary's clock.
	from, to time.Time
	// expiry is zero when the key has none.
	expiry time.Time
	// lifted is the expiry that a released key had before its hold.
	lifted time.Time
	idle   time.Duration
	// onReplicas are the key's idle times there. unread is set when a replica did not give one.
	onReplicas []time.Duration
	unread     string
	// shared is set when the value is an object that other keys use too, and so has no idle time of its own.
	shared bool
	// otherMargin is set where the expiry may date from before the rule had its present margin.
	otherMargin bool
}

// access returns the second in which a key with that idle time was touched, erring late.
func (k keyState) access(idle time.Duration) time.Time { return k.to.Truncate(time.Second).Add(-idle) }

// A shared object claims the largest count that its field can hold, which differs between versions.
// Any other has a few references at most, from replies and commands in flight.
const sharedReferences = 1 << 20

// readKeys asks a primary and its replicas about keys. A key that is gone, or whose error is excused, is nil.
// Where the trust has a fault, every key counts as just used.
func (s *store) readKeys(ctx context.Context, node *goredis.Client, t trust, keys []string, excused ...func(error) bool) ([]*keyState, error) {
	from, err := node.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	expiries, err := expiryTime.ask(ctx, s.client, keys, excused...)
	if err != nil {
		return nil, err
	}
	shared := make([]bool, len(keys))
	idles := make([]int64, len(keys))
	if t.fault == nil {
		idles, err = readIdleTimes(ctx, s.client, keys, shared, excused...)
		if err != nil {
			return nil, err
		}
	}
	var unread string
	onReplicas := make([][]time.Duration, len(keys))
	for _, replica := range t.replicas {
		seconds, err := readIdleTimes(ctx, replica, keys, shared, moved)
		if err != nil {
			unread = causeUnread(addressOf(replica))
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
	states := make([]*keyState, len(keys))
	for i, idle := range idles {
		if idle == missing || expiries[i] == missing {
			continue
		}
		states[i] = &keyState{from: from, to: to, idle: time.Duration(idle) * time.Second, onReplicas: onReplicas[i], unread: unread, shared: shared[i]}
		if expiries[i] != noExpiry {
			states[i].expiry = time.UnixMilli(expiries[i])
		}
	}
	return states, nil
}

// readIdleTimes asks one server, in seconds. It sets shared for each key whose value is a shared object there.
func readIdleTimes(ctx context.Context, client goredis.Cmdable, keys []string, shared []bool, excused ...func(error) bool) ([]int64, error) {
	counts, err := references.ask(ctx, client, keys, excused...)
	if err != nil {
		return nil, err
	}
	for i, n := range counts {
		shared[i] = shared[i] || n >= sharedReferences
	}
	return idleTime.ask(ctx, client, keys, excused...)
}

func (d *decider) trustIn(node *goredis.Client) (trust, error) {
	t, known := d.trust[addressOf(node)]
	if !known {
		return t, fmt.Errorf("%s has just become a primary", addressOf(node))
	}
	return t, nil
}

// readSliding is readKeys for the keys of a sliding rule.
func (d *decider) readSliding(ctx context.Context, node *goredis.Client, r *rule, t trust, keys []string, excused ...func(error) bool) ([]*keyState, error) {
	states, err := d.readKeys(ctx, node, t, keys, excused...)
	name, margin := marginMemo(d.run, r, node)
	for _, key := range states {
		if key != nil {
			key.otherMargin = d.margins[name] != margin
		}
	}
	return states, err
}

// counterWrap is when the minutes in an LFU counter wrap round.
const counterWrap = (1 << 16) * time.Minute

// counterTime reads an idle time as what an LFU policy left behind, if it can be that.
//
// The 24 bits that hold the second of the last access hold, under LFU, its minute and an 8-bit count. After a switch
// they read as a wild idle time: mostly longer than the uptime, and with a minute that lies within it.
func counterTime(key keyState, uptime time.Duration) (time.Time, bool) {
	next := key.to.Truncate(time.Minute).Add(time.Minute)
	age := time.Duration(modulo(next.Unix()/60-key.access(key.idle).Unix()>>8, 1<<16)) * time.Minute
	return retention.Earliest(next.Add(time.Minute-age), key.to), key.idle > uptime+2*tick && age <= uptime+2*time.Minute
}

// countedAccess returns a key's last access under an LFU policy, or zero if its idle time is not left over from one.
func (t trust) countedAccess(key keyState) time.Time {
	at, found := counterTime(key, t.uptime)
	if !found || t.loaded || t.uptime >= counterWrap {
		return time.Time{}
	}
	return at
}
