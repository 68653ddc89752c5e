package redis

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// A restored key has no expiry, which would also take whatever the application adds to it. keeptil deletes it instead, once
// its time is over. A key that has been given a TTL or another value is the application's again, and falls under its rule.
//
// A memo under restoredPrefix holds the copyIDs of the values that a restore wrote. Its name goes on with how long they stay.
const restoredPrefix = "restored/"

const keeperRestore = "restore"

func restoredID(until time.Time, key string, data []byte) copyID {
	return newCopyID(retention.FormatTime(until), key, data)
}

// rememberRestored comes before the records are written.
func rememberRestored(ctx context.Context, run retention.Run, records []retention.Record, values []value, request retention.Restoration) error {
	var ids []copyID
	for i, record := range records {
		data, err := json.Marshal(values[i])
		if err != nil {
			return err
		}
		ids = append(ids, restoredID(request.Until, string(record.ID), data))
	}
	name := restoredPrefix + retention.FormatTime(request.Until) + "/" + rand.Text()
	if err := run.Memos.Save(ctx, map[string]string{name: joinIDs(ids)}); err != nil {
		return err
	}
	return request.Remember(ctx, records)
}

func loadRestored(ctx context.Context, run retention.Run) (copies, error) {
	if len(run.Restored) == 0 {
		return nil, nil
	}
	memos, err := run.Memos.Load(ctx, restoredPrefix)
	written := copies{}
	for _, ids := range memos {
		written.add(ids)
	}
	return written, err
}

// forgetRestored removes the memos of the restores that the engine has forgotten.
func forgetRestored(ctx context.Context, run retention.Run) error {
	memos, err := run.Memos.Load(ctx, restoredPrefix)
	if err != nil || len(memos) == 0 {
		return err
	}
	remembered := map[string]bool{}
	for _, until := range run.Restored {
		remembered[retention.FormatTime(until)] = true
	}
	stale := map[string]string{}
	for name := range memos {
		until, _, _ := strings.Cut(strings.TrimPrefix(name, restoredPrefix), "/")
		if !remembered[until] {
			stale[name] = ""
		}
	}
	return run.Memos.Save(ctx, stale)
}

// splitRestored sorts keys into those that are as a restore left them, and the rest.
func (s *store) splitRestored(ctx context.Context, run retention.Run, written copies, keys []string) (restored, rest []string, err error) {
	if len(written) == 0 {
		return nil, keys, nil
	}
	remembered := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return run.Restored[retention.ID(key)].IsZero() })
	ttls, err := timeToLive.ask(ctx, s.client, remembered)
	if err != nil {
		return nil, nil, err
	}
	var bare []string
	for i, key := range remembered {
		if ttls[i] == noExpiry {
			bare = append(bare, key)
		}
	}
	unchanged := map[string]bool{}
	err = s.eachValue(ctx, bare, func(key string, v value) error {
		data, err := json.Marshal(v)
		unchanged[key] = written[restoredID(run.Restored[retention.ID(key)], key, data)]
		return err
	})
	for _, key := range keys {
		if unchanged[key] {
			restored = append(restored, key)
		} else {
			rest = append(rest, key)
		}
	}
	return restored, rest, err
}

// decideRestored returns false for a key that is left to its rule: its time is over, but it may be the last copy under a minimum.
func (d *decider) decideRestored(r *rule, key string) (decision, bool) {
	item := retention.Item{ID: retention.ID(key)}
	found := decision{key: key, discard: &item}
	reason, keeps := d.run.Restored.Keeping(item.ID, d.run.Now)
	if keeps {
		item = item.Block(reason)
		found.keeper = retention.Keeper{Kind: keeperRestore, Name: reason, Until: d.run.Restored[item.ID]}
	}
	return found, keeps || r.Archive != nil || len(minimumsOn(d.run, key)) == 0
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
	replies := make([]*goredis.Cmd, len(keys))
	for i, key := range keys {
		replies[i] = pipe.Eval(ctx, fingerprintScript, []string{key})
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("read restored keys: %w", err)
	}
	for i, key := range keys {
		a.fingerprints[key] = string(textOf(replies[i].Val()))
	}
	return nil
}
