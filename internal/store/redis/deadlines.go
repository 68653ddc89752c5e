package redis

import (
	"context"
	"errors"
	"fmt"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/expiries"
)

// A hold remembers a key's expiry before it lifts it. Once no hold covers the key, that deadline takes the place of a new
// window, unless the application has given the key a TTL or another value. Nothing tells a value that was changed in
// place from a key that was written anew, and the deadline of the old value must not take a new one.

// askExpiry queues the question of when a key expires. Once the pipeline has run, the function gives that in Unix milliseconds,
// or noExpiry or missing. Before 7.0 a server tells only how long it is from now.
func (s *server) askExpiry(ctx context.Context, pipe goredis.Pipeliner, key string) func() int64 {
	asked := expiryTime
	if s.major() < 7 {
		asked = timeToLive
	}
	reply := asked.about(ctx, key)
	_ = pipe.Process(ctx, reply) // it only queues
	return func() int64 {
		if s.major() < 7 && reply.Val() >= 0 {
			return s.serverTime().UnixMilli() + reply.Val()
		}
		return reply.Val()
	}
}

// liftExpiries takes the expiry off the keys that have one, and returns how many did. It does so even if their deadlines cannot be remembered.
func (s *store) liftExpiries(ctx context.Context, run retention.Run, keys []string) (int, error) {
	deadlines, err := s.readDeadlines(ctx, keys)
	if err != nil || len(deadlines) == 0 {
		return 0, err
	}
	unsaved := expiries.SaveLifted(ctx, run, deadlines)
	// The application may have set another expiry meanwhile, so each is read once more as it is lifted.
	pipe := s.client.Pipeline()
	replies := storekit.Map(deadlines, func(deadline expiries.Deadline) func() int64 {
		reply := s.askExpiry(ctx, pipe, string(deadline.Name))
		pipe.Persist(ctx, string(deadline.Name))
		return reply
	})
	if _, err := pipe.Exec(ctx); err != nil {
		return 0, transient(fmt.Errorf("lift the expiry of held keys: %w", err))
	}
	var changed []expiries.Deadline
	for i, deadline := range deadlines {
		expiry := replies[i]()
		if expiry >= 0 && expiry != deadline.Expiry {
			deadline.Expiry = expiry
			changed = append(changed, deadline)
		}
	}
	return len(deadlines), errors.Join(unsaved, expiries.SaveLifted(ctx, run, changed))
}

// readDeadlines leaves out the keys that have no expiry.
func (s *store) readDeadlines(ctx context.Context, keys []string) ([]expiries.Deadline, error) {
	pipe := s.client.Pipeline()
	replies := storekit.Map(keys, func(key string) func() int64 { return s.askExpiry(ctx, pipe, key) })
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, transient(fmt.Errorf("read the expiry of held keys: %w", err))
	}
	var deadlines []expiries.Deadline
	var expiring []string
	for i, key := range keys {
		expiry := replies[i]()
		if expiry >= 0 {
			deadlines = append(deadlines, expiries.Deadline{Name: retention.ID(key), Expiry: expiry})
			expiring = append(expiring, key)
		}
	}
	contents := map[string][]byte{}
	// A key whose value cannot be read must still lose its expiry. It then gets a new window at release.
	_ = s.eachValue(ctx, expiring, func(key string, v value) error {
		contents[key] = expiries.DigestOf(key, storekit.Encode(v))
		return nil
	})
	now := s.clock().UTC()
	for i, key := range expiring {
		deadlines[i].Content = contents[key]
		deadlines[i].LiftedAt = now
	}
	return deadlines, nil
}

// liftedDeadlines are those that holds have lifted.
type liftedDeadlines struct {
	lifted expiries.Lifted
	// released has the keys that no hold covers any longer. Most runs have none.
	released map[string]bool
}

// owed reports whether a key has a deadline that no hold keeps from it any longer.
func (d *liftedDeadlines) owed(key string) bool { return d.released[key] }

// loadDeadlines reads the deadlines once, since there can be many and every batch needs them.
func (s *store) loadDeadlines(ctx context.Context, run retention.Run) (*liftedDeadlines, error) {
	if s.loadedDeadlines != nil {
		return s.loadedDeadlines, nil
	}
	lifted, err := expiries.LoadLifted(ctx, run.Memos)
	if err != nil {
		return nil, err
	}
	s.loadedDeadlines = &liftedDeadlines{lifted: lifted, released: map[string]bool{}}
	for key := range lifted {
		if !isHeld(run.Holds, key) {
			s.loadedDeadlines.released[key] = true
		}
	}
	return s.loadedDeadlines, nil
}

// deadlinesOwed returns the deadlines of those keys that have been released, and are as their hold left them.
func (d *decider) deadlinesOwed(ctx context.Context, keys []string) (map[string]*expiries.Deadline, error) {
	if len(d.released) == 0 {
		return nil, nil
	}
	bare, err := withTTL(ctx, d.server, storekit.Filter(keys, d.owed), itself, noExpiry)
	if err != nil {
		return nil, err
	}
	deadlines := map[string]*expiries.Deadline{}
	err = d.eachValue(ctx, bare, func(key string, v value) error {
		if d.lifted[key].IsFor(storekit.Encode(v)) {
			deadlines[key] = new(d.lifted[key])
		}
		return nil
	})
	return deadlines, err
}

// isOverdue reports whether a released key's deadline has passed, so that giving it back deletes the key.
func (d decision) isOverdue(now time.Time) bool {
	return d.earlier != nil && !d.held && !d.earlier.Time().After(now)
}

// giveBackItem is a key's item on its rule's first line, in place of one that starts a new window.
func giveBackItem(deadline *expiries.Deadline) *retention.Item {
	return &retention.Item{ID: deadline.Name, Data: storekit.Encode(itemData{Until: deadline.Expiry})}
}

// giveBackScript sets a key's expiry, unless its fingerprint has changed or it has been given a TTL. It returns 0 for a key that it spares.
// An expiry that has passed deletes the key.
const giveBackScript = `local dump = redis.call('DUMP', KEYS[1])
if dump and (redis.sha1hex(dump) ~= ARGV[1] or redis.call('PTTL', KEYS[1]) ~= -1) then return 0 end
redis.call('PEXPIREAT', KEYS[1], ARGV[2])
return 1`

// forgetDeadlines forgets those of the keys that are gone, and of released keys that have an expiry again.
// A look that fails forgets none, and the scan reports its cause.
func (s *store) forgetDeadlines(ctx context.Context, run retention.Run) error {
	s.loadedDeadlines = nil
	return expiries.ForgetLifted(ctx, run.Memos, func(deadlines []expiries.Deadline) (left []expiries.Deadline) {
		keys := storekit.Map(deadlines, func(deadline expiries.Deadline) string { return string(deadline.Name) })
		ttls, err := timeToLive.ask(ctx, s.client, keys)
		for i, deadline := range deadlines {
			// A hold that this run does not know yet may be just about to lift the expiry.
			mayBeHeld := deadline.LiftedAt.After(s.opened) || isHeld(run.Holds, keys[i])
			if err != nil || ttls[i] == noExpiry || ttls[i] != missing && mayBeHeld {
				left = append(left, deadline)
			}
		}
		return left
	})
}
