package redis

import (
	"cmp"
	"context"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// minimumsOn returns the minimums that cover a key.
func minimumsOn(run retention.Run, key string) retention.Minimums {
	return storekit.MinimumsOn(run, func(obliged *Config, rule string) bool {
		r := obliged.ruleFor(key)
		return r != nil && r.Name == rule
	})
}

// slideOf returns the window of one key of a sliding rule.
func (r *rule) slideOf(run retention.Run, key string) slide {
	return r.slide(run.Interval).under(minimumsOn(run, key))
}

// capEnds is the time by which a minimum must be over for a key to get the rule's TTL now.
// A fixed TTL ends however lately the key was used, so no part of it counts towards a minimum from the last activity.
func (r *rule) capEnds(m retention.Minimum, now time.Time) time.Time {
	if r.Sliding == fixed && m.From == retention.FromLastActivity {
		return now
	}
	return r.end(now)
}

// outlasting returns those of the minimums that the rule's TTL is too short for, on a key that has just been written.
func (r *rule) outlasting(minimums retention.Minimums, now time.Time) retention.Minimums {
	return minimums.Where(func(m retention.Minimum) bool {
		ends := r.capEnds(m, now)
		return m.Keeps(retention.Times{Created: now, LastActivity: now, Deleted: ends}, ends)
	})
}

// copiesFirst reports whether a key must be in the archive before it gets its TTL.
func (r *rule) copiesFirst(run retention.Run, key string) bool {
	return r.copiesAtOnce(run) || r.Archive != nil && len(r.outlasting(minimumsOn(run, key), run.Now)) > 0
}

// minimumsMayBlock reports whether a minimum can keep any key of a rule from its TTL.
func (d *decider) minimumsMayBlock(r *rule) bool {
	mayBeOverdue := len(d.released) > 0 && len(d.run.Minimums) > 0
	return r.Archive == nil && (mayBeOverdue || len(r.outlasting(d.run.Minimums, d.run.Now)) > 0)
}

// minimumsAgainst returns the minimums that a key's TTL could break. A deadline that has passed deletes the key, whatever the rule's window is.
func (d *decider) minimumsAgainst(r *rule, found decision) retention.Minimums {
	if found.isOverdue(d.run.Now) {
		return minimumsOn(d.run, found.key)
	}
	return r.outlasting(minimumsOn(d.run, found.key), d.run.Now)
}

// blockTooSoon blocks the TTLs that would end before a minimum does.
func (d *decider) blockTooSoon(ctx context.Context, node *goredis.Client, r *rule, decisions []decision) error {
	if !d.minimumsMayBlock(r) {
		return nil
	}
	var due []*decision
	var keys []string
	for i, found := range decisions {
		if isDue(found.shorten) && len(d.minimumsAgainst(r, found)) > 0 {
			due = append(due, &decisions[i])
			keys = append(keys, found.key)
		}
	}
	t, err := d.trustIn(node)
	if err != nil || len(keys) == 0 {
		return err
	}
	states := make([]*keyState, len(keys))
	if t.fault == nil {
		states, err = d.readKeys(ctx, node, t, keys)
		if err != nil {
			return err
		}
	}
	for i, found := range due {
		for _, m := range d.minimumsAgainst(r, *found) {
			times, ends := t.latestTimes(states[i], m.Length), r.capEnds(m, d.run.Now)
			if found.earlier != nil {
				times.Created = retention.Earliest(cmp.Or(times.Created, found.earlier.LiftedAt), found.earlier.LiftedAt)
				ends = retention.Earliest(ends, retention.Latest(found.earlier.Time(), d.run.Now))
			}
			if m.Keeps(times, ends) {
				found.blockTTL(m.Reason(), retention.Keeper{Kind: retention.ByObligation, Name: m.Obligation})
				break
			}
		}
	}
	return nil
}

// latestTimes returns the latest that a key can have been created and used, as far as a window of that length goes.
// Redis records no creation, but a key is at least as old as its idle time.
func (t trust) latestTimes(key *keyState, window retention.Duration) retention.Times {
	if key == nil || key.shared {
		return retention.Times{}
	}
	created := key.access(key.idle)
	for _, doubt := range []time.Time{t.Restart, t.LastSwitch, t.countedAccess(*key)} {
		created = retention.Latest(created, doubt)
	}
	used := retention.Latest(created, t.LoneFork)
	for _, idle := range key.onReplicas {
		used = retention.Latest(used, key.access(idle))
	}
	if t.Forking || t.savesOften[window] || key.unread != "" {
		used = key.to
	}
	return retention.Times{Created: created, LastActivity: used}
}
