package redis

import (
	"context"
	"errors"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (r *rule) key(name string) string { return r.path + "." + name }

const whyDeleted = "a deleted key cannot be read"

func (r *rule) longest(q retention.Question) retention.Chain {
	window := q.Wait("the key's window", r.key("ttl"), r.TTL)
	terms := []retention.Term{q.NextRun("gives it its expiry"), window}
	switch {
	case q.From == retention.FromDeleted:
		terms = []retention.Term{q.AtOnce(whyDeleted)}
	case q.From == retention.FromCreated && r.Sliding != fixed:
		return retention.ChainOf(q.Endless("a sliding key stays for as long as it is used, so only `from: last_activity` has a bound", r.key("sliding")))
	case r.Sliding == byIdleTime:
		// The margin is no part of this: a run deletes the key long before its expiry.
		slack := q.Wait("the error in a window that is read from a key's expiry", "", retention.Span(r.slide(q.Interval).slack()))
		terms = []retention.Term{q.NextRun("sees its last access"), window, slack, q.NextRun("deletes it")}
	}
	if r.Archive != nil {
		terms = append(terms, q.UntilSegmentIsGone(r.Archive.To)...)
	}
	return retention.ChainOf(terms...)
}

// shortest also returns how long runs can stop, where the life rests on them.
func (r *rule) shortest(q retention.Question) (retention.Chain, *retention.Duration) {
	window := q.Wait("the key's window", r.key("ttl"), r.TTL)
	reach := r.slide(q.Interval).reach()
	switch {
	case q.From == retention.FromDeleted:
		return retention.ChainOf(q.AtOnce(whyDeleted)), nil
	case r.Sliding == byIdleTime && r.Archive != nil: // it has no expiry, so only a run that has archived it takes it
		return retention.ChainOf(window, q.InArchive(r.Archive.To)), nil
	case r.Sliding == fixed && q.From == retention.FromLastActivity:
		return r.archived(q, q.AtOnce("a fixed window ends however lately the key was used"))
	case r.Sliding != byIdleTime || q.From == retention.FromCreated:
		return r.archived(q, window)
	case q.Interval == 0:
		return retention.ChainOf(q.NextRun("extends a key that was used")), nil
	case q.Interval > reach:
		return retention.ChainOf(q.AtOnce("runs are more than half the margin apart, so a key can expire just after it was used")), nil
	default:
		return retention.ChainOf(window), new(retention.Span(reach))
	}
}

// archived adds the archive to a stay in the store, if some run is sure to copy each key.
func (r *rule) archived(q retention.Question, stay retention.Term) (retention.Chain, *retention.Duration) {
	if r.Archive == nil {
		return retention.ChainOf(stay), nil
	}
	lead, kept := min(fewRuns(r.Archive.Before, q.Interval), r.TTL.AtLeast()), q.InArchive(r.Archive.To)
	switch {
	case kept.Open == "" && kept.Length.AtLeast() <= lead || q.Interval > lead:
		return retention.ChainOf(stay), nil
	case q.Interval == 0:
		return retention.ChainOf(stay, q.NextRun("archives it")), nil
	case stay.Length.IsZero() && kept.Open == "": // it can be used after it was copied
		return retention.ChainOf(q.Wait(kept.What+", after the key's expiry", "", retention.Span(kept.Length.AtLeast()-lead))), new(retention.Span(lead))
	}
	copied := q.Wait("until it is copied, shortly before its expiry", "", retention.Span(max(stay.Length.AtLeast()-lead, 0)))
	return retention.ChainOf(copied, kept), new(retention.Span(lead))
}

func (r *rule) lifetime(q retention.Question) retention.Lifetime {
	shortest, unattended := r.shortest(q)
	life := retention.Lifetime{Rule: r.Name, Longest: []retention.Chain{r.longest(q)}, Shortest: []retention.Chain{shortest}, Unattended: unattended}
	switch {
	case q.From == retention.FromDeleted:
		return life
	case r.Sliding == byApplication:
		life.Assume("the application restarts the whole window at each use, and at no other time")
	case r.Sliding == byIdleTime:
		life.Assume("the server's idle times can be trusted, and nothing but the application reads the keys")
	case q.From == retention.FromCreated:
		life.Assume("the application does not renew a key's expiry, as a plain SET or an EXPIRE does")
	}
	life.Assume("the application neither deletes a key nor gives it a shorter TTL")
	return life
}

// lifetimes has one more for the keys that match no rule, if uncovered says how long those can stay.
func (c *Config) lifetimes(q retention.Question, uncovered *retention.Term, assumptions ...string) []retention.Lifetime {
	lives := storekit.Map(c.Keys, func(r *rule) retention.Lifetime { return r.lifetime(q) })
	if uncovered != nil {
		lives = append(lives, uncoveredLife(q, *uncovered))
	}
	for i, life := range lives {
		lives[i].Assumptions = slices.Concat(life.Assumptions, []string{"the server loses no key in a restart or a failover"}, assumptions)
	}
	return lives
}

func (c *Config) coversAll() bool {
	return slices.ContainsFunc(c.Keys, func(r *rule) bool { return storekit.MatchesAll(r.Match...) })
}

func uncoveredLife(q retention.Question, longest retention.Term) (life retention.Lifetime) {
	shortest := q.Unknown("keys that match no rule have whatever TTL the application gives them", "keys")
	if q.From == retention.FromDeleted {
		longest, shortest = q.AtOnce(whyDeleted), q.AtOnce(whyDeleted)
	}
	life.AddLongest(longest)
	life.AddShortest(shortest)
	return life
}

// Lifetimes implements retention.Config.
func (c *Config) Lifetimes(q retention.Question) []retention.Lifetime {
	var uncovered *retention.Term
	if !c.coversAll() {
		uncovered = new(q.Endless("keys that match no rule need never expire", "keys"))
	}
	return c.lifetimes(q, uncovered, "the server evicts no key")
}

// Lifetimes adds what the servers tell, and what runs have seen, to the policy's arithmetic.
func (s *store) Lifetimes(ctx context.Context, run retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	longest, uncoveredErr := s.uncovered(ctx, run, q)
	restarts, restartsErr := storekit.LoadJSON[restart](ctx, run.Places, restartedPrefix)
	evictions, err := s.evictions(ctx, run, q)
	lives := s.lifetimes(q, longest)
	for i, life := range lives {
		lives[i].Longest = slices.Concat(life.Longest, s.restartChains(restarts, life.Rule, q, run.Now))
		lives[i].Shortest = slices.Concat(life.Shortest, evictions)
	}
	return lives, errors.Join(uncoveredErr, restartsErr, err)
}

// uncovered says how long the keys that match no rule can stay, if there are any.
func (s *store) uncovered(ctx context.Context, run retention.Run, q retention.Question) (longest *retention.Term, err error) {
	if s.coversAll() {
		return nil, nil
	}
	var immortal immortalKeys
	err = s.eachScanned(ctx, "", func(_ *goredis.Client, keys []string) error {
		keys = slices.DeleteFunc(s.byRule(keys)[nil], func(key string) bool { return isHeld(run.Holds, key) })
		if len(keys) == 0 {
			return nil
		}
		// A term is signed as evidence, so it names no key. The plan gives an example.
		longest = new(q.Unknown("some keys match no rule, and their age cannot be told", "keys"))
		if err := immortal.add(ctx, s.client, retention.Holds{}, keys); err != nil || immortal.keys == 0 {
			return err
		}
		return retention.ErrEnough
	})
	if errors.Is(err, retention.ErrEnough) {
		return new(q.Endless("some keys match no rule and never expire", "keys")), nil
	}
	return longest, err
}
