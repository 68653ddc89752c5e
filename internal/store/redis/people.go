package redis

import (
	"context"
	"errors"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/expiries"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

func personalOf(config retention.Config) *retention.Personal {
	c := config.(*Config)
	keys := c.Personal.Personal()
	if keys != nil {
		keys.Forget = c.forget
	}
	return keys
}

func (c *Config) isTheirs(people retention.People, key string) bool {
	_, whose := c.Personal.Whose(people, key)
	return len(whose.By) > 0
}

// forget takes erased keys out of the two lists that have names. The other memos have only short digests.
func (c *Config) forget(ctx context.Context, memos retention.Memos, erased retention.People) error {
	isErased := func(key retention.ID) bool { return c.isTheirs(erased, string(key)) }
	err := expiries.ForgetLifted(ctx, memos, func(deadlines []expiries.Deadline) []expiries.Deadline {
		return slices.DeleteFunc(deadlines, func(deadline expiries.Deadline) bool { return isErased(deadline.Name) })
	})
	return errors.Join(err, restored.ForgetNames(ctx, memos, isErased))
}

func placeOf(entry personal.Match) string { return "keys " + entry.Match.String() }

// Find implements retention.Features. A restored key has its own name, so the one scan finds it too.
func (s *store) Find(ctx context.Context, run retention.Run, search retention.Search, found func(retention.Hit) error) (retention.Searched, error) {
	searched := retention.Searched{
		Places:      storekit.Map(s.Personal, placeOf),
		NotObserved: []string{"replicas", "RDB and AOF files", "backups", "the server's other databases", "its slow log"},
	}
	f := &finder{store: s, run: run, people: search.People}
	// SCAN can repeat a key, which must be counted and exported once.
	seen := map[string]bool{}
	err := s.eachScanned(ctx, s.personalPrefix(), func(node *goredis.Client, keys []string) error {
		hits, err := f.hits(ctx, node, storekit.Filter(keys, func(key string) bool { return !seen[key] }))
		if err == nil && search.WithData {
			hits, err = s.withValues(ctx, hits)
		}
		for i := 0; err == nil && i < len(hits); i++ {
			seen[keyOfHit(hits[i])] = true
			err = found(hits[i])
		}
		return err
	})
	return searched, err
}

// personalPrefix is what every key starts with that an entry can match.
func (c *Config) personalPrefix() string {
	prefixes := storekit.Map(c.Personal, func(entry personal.Match) string { return entry.Match.Reach().Prefix() })
	first := slices.Min(prefixes)
	last := slices.Max(prefixes)
	shared := 0
	for shared < len(first) && first[shared] == last[shared] {
		shared++
	}
	return first[:shared]
}

func keyOfHit(hit retention.Hit) string { return hit.Names.Own().Text }

// exported is a key as its person gets it.
type exported struct {
	Key retention.ID `json:"key"`
	value
}

// withValues leaves out the keys that have gone meanwhile.
func (s *store) withValues(ctx context.Context, hits []retention.Hit) (filled []retention.Hit, err error) {
	byKey := storekit.GroupBy(hits, keyOfHit)
	err = s.eachValue(ctx, storekit.Map(hits, keyOfHit), func(key string, v value) error {
		hit := byKey[key][0]
		hit.Data = storekit.Encode(exported{Key: retention.ID(key), value: v})
		filled = append(filled, hit)
		return nil
	})
	return filled, err
}

// finder tells whose keys are, and what keeps them. A search, a plan and its check all go by it.
type finder struct {
	*store
	run    retention.Run
	people retention.People
	// idleTrust is nil until a minimum needs an idle time.
	idleTrust map[string]trust
}

// hits takes keys of one primary, and leaves out those that are nobody's.
func (f *finder) hits(ctx context.Context, node *goredis.Client, keys []string) (hits []retention.Hit, err error) {
	var obliged []string
	for _, key := range keys {
		entry, whose := f.Personal.Whose(f.people, key)
		if len(whose.By) == 0 {
			continue
		}
		finding := retention.Finding{Names: namesOf(key), Rules: f.ruleFor(key).names(), Standing: retention.Live, Current: true}
		hits = append(hits, retention.Hit{Finding: finding, Whose: whose, Place: placeOf(entry)})
		if len(minimumsOn(f.run, key)) > 0 {
			obliged = append(obliged, key)
		}
	}
	if len(obliged) == 0 {
		return hits, nil
	}
	keepers, err := f.minimumKeepers(ctx, node, obliged)
	for i, hit := range hits {
		hits[i].Keepers = keepers[keyOfHit(hit)]
	}
	return hits, err
}

// minimumKeepers goes by the latest that each key can have been made and used. One of unknown age is kept.
func (f *finder) minimumKeepers(ctx context.Context, node *goredis.Client, keys []string) (map[string][]retention.Keeper, error) {
	ledger, err := f.loadRestored(ctx, f.run)
	if err != nil {
		return nil, err
	}
	unchanged, keys, err := f.splitRestored(ctx, ledger, keys)
	if err != nil {
		return nil, err
	}
	keepers := map[string][]retention.Keeper{}
	for _, key := range unchanged {
		keepers[key] = minimumsOn(f.run, key).Keepers(ledger.Copy(key, "").Times, f.run.Now)
	}
	t, states, err := f.idleStates(ctx, node, keys)
	if err != nil {
		return nil, err
	}
	for i, key := range keys {
		for _, m := range minimumsOn(f.run, key) {
			times := t.latestTimes(states[i], m.Length)
			times.Deleted = f.run.Now
			keepers[key] = append(keepers[key], retention.Minimums{m}.Keepers(times, f.run.Now)...)
		}
	}
	return keepers, nil
}

// idleStates has nil for each key where the primary's idle times cannot be used.
func (f *finder) idleStates(ctx context.Context, node *goredis.Client, keys []string) (t trust, states []*keyState, err error) {
	if f.idleTrust == nil {
		f.idleTrust, err = f.readTrust(ctx, f.run)
	}
	t, known := f.idleTrust[addressOf(node)]
	if err != nil || !known || t.fault != nil {
		return t, make([]*keyState, len(keys)), err
	}
	states, err = f.readKeys(ctx, node, t, keys)
	return t, states, err
}
