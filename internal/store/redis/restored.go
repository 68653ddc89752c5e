package redis

import (
	"context"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// A restored key has no expiry, which would also take whatever the application adds to it. keeptil deletes it instead, once its
// time is over. A key that has been given a TTL or another value is the application's again, and falls under its rule.

// loadRestored reads the ledger once, since it can be large and every batch needs it.
func (s *store) loadRestored(ctx context.Context, run retention.Run) (_ *restored.Ledger, err error) {
	if s.ledger == nil {
		s.ledger, err = restored.LoadLedger(ctx, run)
	}
	return s.ledger, err
}

// forgetRestored forgets the restored keys that are seen to be gone. A look that fails forgets none, and the scan reports its cause.
func (s *store) forgetRestored(ctx context.Context, run retention.Run) error {
	return restored.ForgetGone(ctx, run, func(entries []restored.Entry) (left []restored.Entry) {
		keys := storekit.Map(entries, func(entry restored.Entry) string { return string(entry.Name) })
		ttls, err := timeToLive.ask(ctx, s.client, keys)
		for i, entry := range entries {
			if err != nil || ttls[i] != missing {
				left = append(left, entry)
			}
		}
		return left
	})
}

// splitRestored sorts keys into those that are as a restore left them, and the rest.
func (s *store) splitRestored(ctx context.Context, ledger *restored.Ledger, keys []string) (unchanged, rest []string, err error) {
	if len(ledger.Entries) == 0 {
		return nil, keys, nil
	}
	bare, err := withTTL(ctx, s.server, storekit.Filter(keys, ledger.Has), itself, noExpiry)
	if err != nil {
		return nil, nil, err
	}
	same := map[string]bool{}
	err = s.eachValue(ctx, bare, func(key string, v value) error {
		if ledger.IsUnchanged(key, storekit.Encode(v)) {
			same[key] = true
			unchanged = append(unchanged, key)
		}
		return nil
	})
	return unchanged, storekit.Filter(keys, func(key string) bool { return !same[key] }), err
}

// decideRestored returns false for a key that is left to its rule: its time is over, but it may be the last copy under a minimum.
func (d *decider) decideRestored(r *rule, key string) (decision, bool) {
	item := d.restored.Copy(key, r.Name).Decide(d.run, retention.Item{ID: retention.ID(key)})
	decided := item.Status != retention.Due || r.Archive != nil || len(minimumsOn(d.run, key)) == 0
	return decision{key: key, restored: true, discard: &item}, decided
}

// fingerprintScript gives a digest of a key's value, which does not leave the server.
const fingerprintScript = `return redis.sha1hex(redis.call('DUMP', KEYS[1]) or '')`

// discardScript removes a key unless its fingerprint has changed or it has been given a TTL. It returns 0 for a key that it spares.
const discardScript = `local dump = redis.call('DUMP', KEYS[1])
if dump and (redis.sha1hex(dump) ~= ARGV[1] or redis.call('PTTL', KEYS[1]) ~= -1) then return 0 end
redis.call('UNLINK', KEYS[1])
return 1`

// takeFingerprints comes before the values are compared with what was restored or held, so that any write since shows in one or the other.
func (a *keysApplier) takeFingerprints(ctx context.Context, keys []string) error {
	pipe := a.client.Pipeline()
	replies := storekit.Map(keys, func(key string) *goredis.Cmd { return pipe.Eval(ctx, fingerprintScript, []string{key}) })
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("take the fingerprints of keys: %w", err)
	}
	for i, key := range keys {
		a.fingerprints[key] = string(textOf(replies[i].Val()))
	}
	return nil
}
