package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/storekit"
)

func isHeld(holds retention.Holds, key string) bool {
	return holds.Cover(retention.Name{Text: key})
}

// namedKeys returns the keys that some holds name, if each names just one.
func namedKeys(holds retention.Holds) (keys []string, allLiteral bool) {
	for _, hold := range holds.All() {
		if !hold.Match.IsLiteral() {
			return nil, false
		}
		_, isPerson := hold.Who() // a person's keys are in other parts of the hold
		if !isPerson && hold.Match.Prefix() != markersKey {
			keys = append(keys, hold.Match.Prefix())
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), true
}

// pageVisitor takes some keys that lie on one primary.
type pageVisitor = func(node *goredis.Client, keys []string) error

// eachHeld visits the keys that any of some holds covers, a page at a time.
// It takes one scan, and none where the holds name their keys, which then may not be there.
func (s *store) eachHeld(ctx context.Context, holds retention.Holds, visit pageVisitor) error {
	named, allLiteral := namedKeys(holds)
	if allLiteral {
		return s.eachListed(ctx, named, visit)
	}
	prefix := holds.Reach().Prefix()
	return s.onEachPrimary(ctx, func(node *goredis.Client) error {
		return scanNode(ctx, node, prefix, func(keys []string) error {
			keys = slices.DeleteFunc(keys, func(key string) bool { return !isHeld(holds, key) })
			if len(keys) == 0 {
				return nil
			}
			return visit(node, keys)
		})
	})
}

// eachListed is eachPage, but a primary that fails does not stop the others.
func (s *server) eachListed(ctx context.Context, keys []string, visit pageVisitor) error {
	return s.onEachPrimary(ctx, func(node *goredis.Client) error {
		return s.eachPage(ctx, keys, func(primary *goredis.Client, page []string) error {
			if addressOf(primary) != addressOf(node) {
				return nil
			}
			return visit(node, page)
		})
	})
}

// onEachPrimary goes on after a failure that is one primary's alone.
func (s *server) onEachPrimary(ctx context.Context, work func(node *goredis.Client) error) error {
	nodes, failures := s.primaries(ctx)
	for _, node := range nodes {
		err := work(node)
		failures = errors.Join(failures, err)
		if err != nil && !s.confined(ctx, err) {
			break
		}
	}
	return failures
}

// checkHold warns of what a hold cannot do. Any text can be a key, so it refuses no pattern.
func checkHold(_ context.Context, run retention.Run, hold retention.Hold) error {
	if run.HoldArchive == "" {
		run.Warnf("can_overwrite", "The application can still overwrite or delete held keys, and those that no rule covers will still expire. Add an archive to the policy, so that each run copies them.")
	} else {
		run.Warnf("can_overwrite", "The application can still overwrite or delete held keys, and archive %s will have only the values that a run has seen. Stop its writes to them if every value must be kept.", run.HoldArchive)
	}
	if hold.HasPeriod() {
		run.Warnf("no_item_time", "The hold will cover every key that matches, whatever --from and --to say, since a Redis key has no time. Narrow --match if that is too much.")
	}
	return nil
}

// enforcing is one pass over the held keys.
type enforcing struct {
	*store
	run    retention.Run
	holds  retention.Holds
	copies retention.HoldCopies
	// unlifted and uncopied are the first failures of the two jobs, neither of which stops the other.
	unlifted, uncopied error
	// These count keys: those whose expiry was lifted, those that keep one, those that the user may not read, and those read for a copy.
	lifted, expiring, denied, read int
}

// Enforce implements retention.Features.
func (s *store) Enforce(ctx context.Context, run retention.Run, holds retention.Holds, copies retention.HoldCopies) error {
	unmarked := s.mark(ctx, run, holds)
	s.loadedDeadlines = nil
	e := &enforcing{store: s, run: run, holds: holds, copies: copies}
	visit := func(_ *goredis.Client, keys []string) error { return e.enforcePage(ctx, keys) }
	var err error
	scanned, found := s.takeHeldScan(run, holds)
	if found {
		err = s.eachListed(ctx, scanned, visit)
	} else {
		err = s.eachHeld(ctx, holds, visit)
	}
	e.report()
	return errors.Join(unmarked, err, e.unlifted, e.uncopied)
}

func (e *enforcing) enforcePage(ctx context.Context, keys []string) error {
	covered := storekit.Filter(keys, e.isCovered)
	others := storekit.Filter(keys, func(key string) bool { return !e.isCovered(key) })
	lifted, err := e.liftExpiries(ctx, e.run, covered)
	e.lifted += lifted
	if retention.IsTransient(err) {
		return err // the node gives no answer, and the copies would wait for it again
	}
	e.unlifted = cmp.Or(e.unlifted, err)

	// SCAN lists even the keys that an ACL keeps from us. They are another application's.
	ttls, err := timeToLive.ask(ctx, e.client, others, func(err error) bool {
		if goredis.IsPermissionError(err) {
			e.denied++
		}
		return goredis.IsPermissionError(err)
	})
	if err != nil {
		return err
	}
	readable := covered
	for i, ttl := range ttls {
		if ttl != missing {
			readable = append(readable, others[i])
		}
		if ttl >= 0 {
			e.expiring++
		}
	}
	if e.copies != nil && e.uncopied == nil {
		return e.copyKeys(ctx, readable)
	}
	return nil
}

// rereading is for a key that changes its type while it is read.
var rereading = retry.Policy{While: func(err error) bool { return errors.Is(err, errChangedType) }, First: time.Millisecond, Tries: 3}

// copyKeys offers each key's value. It returns only a failure to get an answer from the server.
func (e *enforcing) copyKeys(ctx context.Context, keys []string) error {
	err := retry.Do(ctx, rereading, func() error {
		return e.eachValue(ctx, keys, func(key string, v value) error {
			hold, _ := e.holds.Covering(retention.Name{Text: key})
			e.read++
			e.uncopied = e.copies.Add(cmp.Or(e.ruleFor(key), &rule{}).Name, hold, recordOf(key, v))
			return e.uncopied
		})
	})
	switch {
	case err == nil || e.uncopied != nil:
	case refused(err) || errors.Is(err, errChangedType):
		e.run.Failf(topicPartial, "some held keys were not copied: %v", err)
	default:
		return fmt.Errorf("copy held keys: %w", err)
	}
	return nil //nolint:nilerr // Enforce returns e.uncopied once the other keys have had their expiry lifted
}

func (e *enforcing) report() {
	if e.lifted > 0 {
		e.run.Infof("expiry_lifted", "the expiry of %s was lifted for a hold", count(e.lifted))
	}
	if e.expiring > 0 && e.run.HoldArchive == "" {
		e.run.Warnf("held_expires", "The server will expire %s under a hold, since a hold lifts no TTL that no rule covers. Add an archive to the policy, so that each run takes a copy.", count(e.expiring))
	}
	if e.denied > 0 {
		e.run.Warnf("held_unreadable", "Nothing will keep or copy %s under a hold, which this user may not read. Add the hold's pattern to the user's ACL.", count(e.denied))
	}
	if e.read > 0 && e.touches != nil {
		e.run.Warnf("touching_copies", "Each copy of a held key will count as an access to it. Grant +client|no-touch, which needs Redis 7.2 or later.")
	}
}
