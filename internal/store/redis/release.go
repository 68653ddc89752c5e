package redis

import (
	"context"
	"errors"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Lift gives the released keys the expiry that a run would, where that deletes nothing and needs no archive.
// The rest is left to the next apply, with its limits and its records.
func (s *store) Lift(ctx context.Context, run retention.Run, released retention.Holds) error {
	others, err := s.hasOtherMarkers(ctx, run, released)
	if err != nil {
		return err
	}
	if others {
		run.Infof("window_later", "another hold's marker is in the store, so the released keys get their expiry from a later apply")
	} else if err := s.giveBackExpiries(ctx, run, released); err != nil {
		return err
	}
	return s.unmark(ctx, run, released)
}

// releasing is one pass over the keys of released holds.
type releasing struct {
	*decider
	applier *keysApplier
	// waiting counts the keys that are left to an apply, and stranded those that no run will give their deadline.
	waiting, stranded int
}

func (s *store) giveBackExpiries(ctx context.Context, run retention.Run, released retention.Holds) error {
	s.loadedDeadlines = nil
	d, err := s.newDecider(ctx, run, s.Keys...)
	if err != nil {
		return err
	}
	l := &releasing{decider: d, applier: &keysApplier{keysStage: &keysStage{store: s}, run: run}}
	err = s.eachHeld(ctx, released, func(node *goredis.Client, keys []string) error { return l.releasePage(ctx, node, keys) })
	if l.waiting > 0 {
		run.Infof("deadline_later", "the next apply sees to %s whose earlier deadline has passed, or which a rule must archive first", count(l.waiting))
	}
	if l.stranded > 0 {
		run.Warnf("no_rule_to_restore", "The release will leave %s without an expiry, since the rule is gone and the old deadline has passed or breaks an obligation. Add a rule for those keys.", count(l.stranded))
	}
	return errors.Join(err, s.forgetDeadlines(ctx, run))
}

func (l *releasing) releasePage(ctx context.Context, node *goredis.Client, keys []string) error {
	keys = storekit.Filter(keys, func(key string) bool {
		// A key that another store's rule covers is left to that store's apply.
		lostItsRule := l.owed(key) && !l.isCovered(key)
		return lostItsRule || l.ruleFor(key) != nil && !isHeld(l.run.Holds, key)
	})
	bare, err := withTTL(ctx, l.server, keys, itself, noExpiry)
	if err != nil {
		return err
	}
	l.applier.fingerprints = map[string]string{}
	l.applier.readBack = map[retention.ID]bool{}
	if err := l.applier.takeFingerprints(ctx, storekit.Filter(bare, l.owed)); err != nil {
		return err
	}
	for r, keys := range l.byRule(bare) {
		if r == nil {
			err = l.releaseUnruled(ctx, node, keys)
		} else {
			err = l.releaseKeys(ctx, node, r, keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *releasing) releaseKeys(ctx context.Context, node *goredis.Client, r *rule, keys []string) error {
	decisions, err := l.decide(ctx, node, r, keys)
	if err != nil {
		return err
	}
	decisions = slices.DeleteFunc(decisions, func(found decision) bool { return !isDue(found.shorten) })
	if slices.ContainsFunc(decisions, func(found decision) bool { return found.earlier == nil }) {
		if err := r.rememberRestart(ctx, l.run); err != nil {
			return err
		}
	}
	op := operation{Verb: arming}
	if r.Sliding != byIdleTime {
		op = operation{Verb: capping, Window: r.window(l.run.Now)}
		decisions, err = l.withoutWaiting(ctx, r, decisions)
		if err != nil {
			return err
		}
	}
	items := storekit.Map(decisions, func(found decision) retention.Item { return *found.shorten })
	return l.applier.send(ctx, node, r, op, items, map[retention.ID]bool{})
}

// withoutWaiting leaves out the keys that their expiry would delete at once, or before a run has archived them.
func (l *releasing) withoutWaiting(ctx context.Context, r *rule, decisions []decision) (ready []decision, _ error) {
	now := l.serverTime()
	var lead time.Duration
	if r.Archive != nil {
		lead = r.lead(l.run)
	}
	soonest := r.end(now)
	for _, found := range decisions {
		if found.isOverdue(now.Add(lead)) || r.copiesFirst(l.run, found.key) {
			l.waiting++
			continue
		}
		ready = append(ready, found)
		if found.earlier != nil {
			soonest = retention.Earliest(soonest, found.earlier.Time())
		}
	}
	if r.Archive == nil || len(ready) == 0 {
		return ready, nil
	}
	return ready, noteUncopied(ctx, l.run, r, soonest)
}

// releaseUnruled is for keys whose rule has left the policy since the hold lifted their expiry.
func (l *releasing) releaseUnruled(ctx context.Context, node *goredis.Client, keys []string) error {
	deadlines, err := l.deadlinesOwed(ctx, keys)
	if err != nil {
		return err
	}
	var items []retention.Item
	for key, deadline := range deadlines {
		_, kept := minimumsOn(l.run, key).Keeping(retention.Times{Created: deadline.LiftedAt}, deadline.Time())
		if kept || !deadline.Time().After(l.serverTime()) {
			l.stranded++
			continue
		}
		items = append(items, *giveBackItem(deadline))
	}
	return l.applier.send(ctx, node, nil, operation{Verb: capping}, items, map[retention.ID]bool{})
}
