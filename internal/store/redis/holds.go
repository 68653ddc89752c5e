package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func isHeld(holds retention.Holds, key string) bool {
	return holds.Cover(retention.Name{Text: key})
}

// eachMatch visits the keys that fit a pattern, a page at a time.
func (s *store) eachMatch(ctx context.Context, pattern retention.Glob, visit func(node *goredis.Client, keys []string) error) error {
	return s.eachScanned(ctx, pattern.Prefix(), func(node *goredis.Client, keys []string) error {
		keys = slices.DeleteFunc(keys, func(key string) bool { return !pattern.Match(key) })
		if len(keys) == 0 {
			return nil
		}
		return visit(node, keys)
	})
}

// checkHold warns of what a hold cannot do.
func checkHold(_ context.Context, run retention.Run, hold retention.Hold) error {
	run.Warnf("can_overwrite", "the hold lifts the expiry of its keys now and on each run, but the application can still overwrite or delete them, "+
		"or give them a TTL that ends before the next run")
	if !hold.From.IsZero() || !hold.To.IsZero() {
		run.Warnf("no_item_time", "a Redis key has no time, so the hold covers every key that matches, whatever --from and --to say")
	}
	return nil
}

func (s *store) Enforce(ctx context.Context, run retention.Run, hold retention.Hold) error {
	// The keys are saved even if the marker cannot be written, as on a server that is full.
	unmarked := s.mark(ctx, hold)
	fieldsExpire, err := s.fieldsCanExpire(ctx)
	if err != nil {
		return errors.Join(unmarked, err)
	}
	lifted := 0
	err = s.eachMatch(ctx, hold.Match.Glob, func(_ *goredis.Client, keys []string) error {
		replies, err := question{"persist"}.ask(ctx, s.client, keys)
		for _, reply := range replies {
			lifted += int(max(reply, 0))
		}
		if err == nil && fieldsExpire {
			err = s.persistFields(ctx, keys)
		}
		return err
	})
	if lifted > 0 {
		run.Infof("expiry_lifted", "hold %s lifted the expiry of %s", hold.Name, count(lifted))
	}
	return errors.Join(unmarked, err)
}

// fieldsCanExpire reports whether the server has TTLs on hash fields, which PERSIST leaves running.
func (s *store) fieldsCanExpire(ctx context.Context) (bool, error) {
	err := s.client.HPersist(ctx, markersKey, "none").Err()
	if goredis.HasErrorPrefix(err, "unknown command") {
		return false, nil
	} else if err != nil && !refused(err) {
		return false, err
	}
	return true, nil // any other refusal matters only if a hash is held
}

func (s *store) persistFields(ctx context.Context, keys []string) error {
	types, err := s.types(ctx, keys)
	if err != nil {
		return err
	}
	cursors := map[string]uint64{}
	for i, key := range keys {
		if types[i] == "hash" {
			cursors[key] = 0
		}
	}
	for len(cursors) > 0 {
		pages := map[string]*goredis.ScanCmd{}
		reads, writes := s.client.Pipeline(), s.client.Pipeline()
		for key, cursor := range cursors {
			pages[key] = reads.HScanNoValues(ctx, key, cursor, "", pageSize)
		}
		if _, err := reads.Exec(ctx); err != nil {
			return fmt.Errorf("list the fields of held hashes: %w", err)
		}
		for key, page := range pages {
			fields, next := page.Val()
			if len(fields) > 0 {
				writes.HPersist(ctx, key, fields...)
			}
			cursors[key] = next
			if next == 0 {
				delete(cursors, key)
			}
		}
		if _, err := writes.Exec(ctx); err != nil {
			return fmt.Errorf("lift the expiry of held hash fields: %w", err)
		}
	}
	return nil
}

// Lift starts a new window for the hold's keys. The marker goes last, so that a run finishes what a crash cut short.
func (s *store) Lift(ctx context.Context, run retention.Run, hold retention.Hold) error {
	markers, err := s.readMarkers(ctx)
	if err != nil {
		return err
	}
	delete(markers, hold.ID)
	for _, remaining := range run.Holds.All() {
		delete(markers, remaining.ID)
	}
	if len(markers) > 0 {
		run.Infof("window_later", "another hold's marker is in the store, so the keys of hold %s get their window from a later apply", hold.Name)
	} else if err := s.restartWindows(ctx, run, hold); err != nil {
		return err
	}
	return s.client.HDel(ctx, markersKey, hold.ID).Err()
}

// restartWindows gives a TTL to those of a hold's keys that a run would give one.
func (s *store) restartWindows(ctx context.Context, run retention.Run, hold retention.Hold) error {
	d, err := s.newDecider(ctx, run, s.Keys...)
	if err != nil {
		return err
	}
	unruled := 0
	err = s.eachMatch(ctx, hold.Match.Glob, func(node *goredis.Client, keys []string) error {
		released := storekit.Filter(keys, func(key string) bool { return !isHeld(run.Holds, key) })
		bare, err := withTTL(ctx, s.server, released, itself, noExpiry)
		if err != nil {
			return err
		}
		for r, keys := range s.byRule(bare) {
			if r == nil {
				unruled += len(keys)
			} else if err := d.restartWindow(ctx, node, r, keys); err != nil {
				return err
			}
		}
		return nil
	})
	if unruled > 0 {
		run.Warnf("no_rule_to_restore", "%s of hold %s had no rule to go back to, and will not expire", count(unruled), hold.Name)
	}
	return err
}

func (d *decider) restartWindow(ctx context.Context, node *goredis.Client, r *rule, keys []string) error {
	decisions, err := d.decide(ctx, node, r, keys)
	if err == nil && slices.ContainsFunc(decisions, func(found decision) bool { return isDue(found.shorten) }) {
		err = r.rememberRestart(ctx, d.run)
	}
	if err != nil {
		return err
	}
	now, pipe := d.run.Now, d.client.Pipeline()
	for _, found := range decisions {
		switch {
		case !isDue(found.shorten):
		case r.Sliding == byIdleTime:
			s := r.slideOf(d.run, found.key)
			d.capTTL(ctx, pipe, found.key, s.deadline(s.end(now), now).Sub(now).Milliseconds())
		case !r.copiesFirst(d.run, found.key): // else it waits for an apply, which archives it first
			d.capTTL(ctx, pipe, found.key, r.window(now))
		}
	}
	_, err = pipe.Exec(ctx)
	return err
}
