package redis

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

const (
	// A memo under restoredPrefix holds the copyIDs of the values that a restore wrote. Its name goes on with how long they stay.
	restoredPrefix = "restored/"
	// A memo under restoredKeysPrefix lists the keys of those values until they are seen to be gone. Run.Restored
	// does not last that long. The name goes on with the run's id, so that a later restore of a key sorts last.
	restoredKeysPrefix = "restored-keys/"
)

// restoredKey is a key that a restore wrote.
//
// It has no expiry, which would also take whatever the application adds to it. keeptil deletes it instead, once its
// time is over. A key that has been given a TTL or another value is the application's again, and falls under its rule.
type restoredKey struct {
	Name  retention.ID `json:"name"`
	Until time.Time    `json:"until"`
	// ArchivedAt is the latest that its data can be from. It is zero for a key that only Run.Restored has.
	ArchivedAt time.Time `json:"archived_at"`
}

// restoredKeys is all that is remembered of restores.
type restoredKeys struct {
	keys   map[string]restoredKey
	values copies
}

func restoredID(until time.Time, key string, v value) (copyID, error) {
	data, err := json.Marshal(v)
	return newCopyID(retention.FormatTime(until), key, data), err
}

// rememberRestored comes before the records are written.
func rememberRestored(ctx context.Context, run retention.Run, records []retention.Record, values []value, request retention.Restoration) error {
	var ids []copyID
	var keys []restoredKey
	for i, record := range records {
		id, err := restoredID(request.Until, string(record.ID), values[i])
		if err != nil {
			return err
		}
		ids = append(ids, id)
		keys = append(keys, restoredKey{Name: record.ID, Until: request.Until, ArchivedAt: record.ArchivedAt})
	}
	err := run.Memos.Save(ctx, map[string]string{
		restoredPrefix + retention.FormatTime(request.Until) + "/" + rand.Text(): joinIDs(ids),
		restoredKeysPrefix + run.ID + "/" + rand.Text():                          string(storekit.Encode(keys)),
	})
	if err != nil {
		return err
	}
	return request.Remember(ctx, records)
}

// loadRestored reads the memos once, since they can be large and every batch needs them.
func (s *store) loadRestored(ctx context.Context, run retention.Run) (*restoredKeys, error) {
	if s.knownRestored != nil {
		return s.knownRestored, nil
	}
	lists, err := storekit.LoadJSON[[]restoredKey](ctx, run.Memos, restoredKeysPrefix)
	if err != nil {
		return nil, err
	}
	values, err := run.Memos.Load(ctx, restoredPrefix)
	if err != nil {
		return nil, err
	}
	known := &restoredKeys{keys: map[string]restoredKey{}, values: copies{}}
	for name, until := range run.Restored {
		known.keys[string(name)] = restoredKey{Name: name, Until: until}
	}
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		for _, key := range lists[name] {
			known.keys[string(key.Name)] = key
		}
	}
	for _, ids := range values {
		known.values.add(ids)
	}
	s.knownRestored = known
	return known, nil
}

// forgetRestored forgets the restored keys that are gone, and the values of the restores that have no key left.
func (s *store) forgetRestored(ctx context.Context, run retention.Run) error {
	lists, err := storekit.LoadJSON[[]restoredKey](ctx, run.Memos, restoredKeysPrefix)
	if err != nil {
		return err
	}
	changes, needed := map[string]string{}, map[string]bool{}
	for _, until := range run.Restored {
		needed[retention.FormatTime(until)] = true
	}
	for name, keys := range lists {
		left := s.stillThere(ctx, keys)
		if len(left) == 0 {
			changes[restoredKeysPrefix+name] = ""
			continue
		}
		needed[retention.FormatTime(left[0].Until)] = true
		if len(left) < len(keys) {
			changes[restoredKeysPrefix+name] = string(storekit.Encode(left))
		}
	}
	values, err := run.Memos.Load(ctx, restoredPrefix)
	for name := range values {
		until, _, _ := strings.Cut(strings.TrimPrefix(name, restoredPrefix), "/")
		if !needed[until] {
			changes[name] = ""
		}
	}
	if err != nil || len(changes) == 0 {
		return err
	}
	return run.Memos.Save(ctx, changes)
}

// stillThere leaves out the keys that are seen to be gone. A look that fails leaves out none, and the scan reports its cause.
func (s *store) stillThere(ctx context.Context, keys []restoredKey) (left []restoredKey) {
	names := storekit.Map(keys, func(key restoredKey) string { return string(key.Name) })
	ttls, err := timeToLive.ask(ctx, s.client, names)
	for i, key := range keys {
		if err != nil || ttls[i] != missing {
			left = append(left, key)
		}
	}
	return left
}

// splitRestored sorts keys into those that are as a restore left them, and the rest.
func (s *store) splitRestored(ctx context.Context, known *restoredKeys, keys []string) (unchanged, rest []string, err error) {
	if len(known.keys) == 0 {
		return nil, keys, nil
	}
	remembered := storekit.Filter(keys, func(key string) bool { return !known.keys[key].Until.IsZero() })
	bare, err := withTTL(ctx, s.server, remembered, itself, noExpiry)
	if err != nil {
		return nil, nil, err
	}
	same := map[string]bool{}
	err = s.eachValue(ctx, bare, func(key string, v value) error {
		id, err := restoredID(known.keys[key].Until, key, v)
		if known.values[id] {
			same[key] = true
			unchanged = append(unchanged, key)
		}
		return err
	})
	return unchanged, storekit.Filter(keys, func(key string) bool { return !same[key] }), err
}

// copyOf describes a key that is as a restore left it. Its rule is nil if it matches none.
func (known *restoredKeys) copyOf(r *rule, name string) restored.Copy {
	key := known.keys[name]
	times := retention.Times{Created: key.ArchivedAt, LastActivity: key.ArchivedAt, Deleted: key.ArchivedAt}
	c := restored.Copy{Names: namesOf(name), Times: times, Until: key.Until}
	if r == nil {
		c.Obstacle = "its matching no rule since it was restored"
	} else {
		c.Rule = r.Name
	}
	return c
}

// decideRestored returns false for a key that is left to its rule: its time is over, but it may be the last copy under a minimum.
func (d *decider) decideRestored(r *rule, key string) (decision, bool) {
	item := d.restored.copyOf(r, key).Decide(d.run, retention.Item{ID: retention.ID(key)})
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

// takeFingerprints comes before the values are compared with what was restored, so that any write since shows in one or the other.
func (a *keysApplier) takeFingerprints(ctx context.Context, keys []string) error {
	pipe := a.client.Pipeline()
	replies := storekit.Map(keys, func(key string) *goredis.Cmd { return pipe.Eval(ctx, fingerprintScript, []string{key}) })
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("read restored keys: %w", err)
	}
	for i, key := range keys {
		a.fingerprints[key] = string(textOf(replies[i].Val()))
	}
	return nil
}
