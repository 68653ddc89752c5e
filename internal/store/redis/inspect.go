package redis

import (
	"context"
	"maps"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

var method = retention.Method{
	How: "read each key's expiry and idle time on its primary, without touching it; Redis does not record when a key was created, " +
		"so its time is the start of the window that its expiry implies, or its last access",
	NotObserved: []string{
		"replicas", "RDB and AOF files", "backups", "expired keys that the server has not yet freed",
		"how old a key was when it got its first expiry", "how long a key had been idle before the server last started",
	},
}

// inspector reports the keys of some rules. It decides them as a plan would, and makes a finding of each decision.
type inspector struct {
	*decider
	// rules has nil for the keys that match no rule.
	rules    []*rule
	found    func(retention.Finding)
	reported int
	// byName is set where the keys do not come from SCAN, and so may not be there.
	byName  bool
	watches map[*rule]*ttlWatch
	servers map[*goredis.Client]info
}

// Inspect implements retention.Store. It counts as no access, unless it reads a restored key as a user without CLIENT NO-TOUCH.
func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	in, err := s.newInspector(ctx, run, query, found)
	if err != nil {
		return method, err
	}
	visit := func(node *goredis.Client, keys []string) error { return in.inspectPage(ctx, node, keys) }
	switch {
	case query.Name != "":
		in.byName = true
		err = s.eachPage(ctx, []string{query.Name}, visit)
	case query.ForHolds():
		_, in.byName = namedKeys(query.Holds)
		err = s.eachHeld(ctx, query.Holds, visit)
	case query.Deadline != nil && query.Deadline.From == retention.FromDeleted:
		// The server lists no key that was deleted. Only a restore brings one back.
		in.byName = true
		err = s.eachPage(ctx, slices.Sorted(maps.Keys(in.restored.Entries)), visit)
	default:
		err = s.eachScanned(ctx, "", visit)
	}
	if err == nil && query.Name != "" && in.reported == 0 {
		found(retention.Finding{
			Names: namesOf(query.Name), Rules: s.ruleFor(query.Name).names(), Standing: retention.Gone,
			Details: []string{"the server expires and evicts keys by itself, which is in no run"},
		})
	}
	for r, watch := range in.watches {
		if watch.sawRestarts() {
			found(r.restartFinding(watch, run.Now))
		}
	}
	return method, err
}

func (s *store) newInspector(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (in *inspector, err error) {
	in = &inspector{found: found, watches: map[*rule]*ttlWatch{}, servers: map[*goredis.Client]info{}}
	in.rules = slices.DeleteFunc(append(slices.Clone(s.Keys), nil), func(r *rule) bool {
		otherKeys := query.Name != "" && s.ruleFor(query.Name) != r
		return otherKeys || query.Deadline != nil && !query.Selects(retention.Finding{Rules: r.names()})
	})
	named := storekit.Filter(in.rules, func(r *rule) bool { return r != nil })
	for _, r := range named {
		if r.Sliding == byIdleTime {
			continue
		}
		in.watches[r], err = loadWatch(ctx, run, r)
		if err != nil {
			return nil, err
		}
	}
	in.decider, err = s.newDecider(ctx, run, named...)
	return in, err
}

func (in *inspector) inspectPage(ctx context.Context, node *goredis.Client, keys []string) error {
	byRule := in.byRule(keys)
	for _, r := range in.rules {
		if len(byRule[r]) == 0 {
			continue
		}
		if err := in.inspectKeys(ctx, node, r, byRule[r]); err != nil {
			return err
		}
	}
	return nil
}

// inspectKeys takes keys of one rule on one primary.
func (in *inspector) inspectKeys(ctx context.Context, node *goredis.Client, r *rule, keys []string) (err error) {
	t := in.trust[addressOf(node)]
	slides := r != nil && r.Sliding == byIdleTime
	var decisions []decision
	if r == nil || slides && t.fault != nil {
		decisions, err = in.undecided(ctx, r, keys)
	} else {
		decisions, err = in.decide(ctx, node, r, keys)
	}
	if err != nil {
		return err
	}
	// A long scan must not make its last keys look older.
	now := retention.Latest(in.run.Now, in.run.Clock())
	accesses := make([]time.Time, len(decisions))
	if !slides {
		accesses, err = in.lastAccesses(ctx, node, decisions)
		if err != nil {
			return err
		}
	}
	for i, key := range decisions {
		in.found(in.finding(r, key, t, accesses[i], now))
	}
	in.reported += len(decisions)
	if in.watches[r] != nil {
		in.watches[r].addAll(decisions, in.serverTime())
	}
	return nil
}

// undecided reads keys that no run would decide: those of no rule, and sliding keys whose idle times cannot be used.
func (in *inspector) undecided(ctx context.Context, r *rule, keys []string) ([]decision, error) {
	unchanged, keys, err := in.splitRestored(ctx, in.restored, keys)
	if err != nil {
		return nil, err
	}
	decisions := storekit.Map(unchanged, func(key string) decision { return decision{key: key, restored: true} })
	// SCAN lists even the keys that an ACL keeps from us. They are there, though nothing more can be told of them.
	listedAnyway := func(err error) bool { return !in.byName && r == nil && goredis.IsPermissionError(err) }
	ttls, err := timeToLive.ask(ctx, in.client, keys, listedAnyway)
	for i, ttl := range ttls {
		if ttl != missing || !in.byName {
			decisions = append(decisions, decision{key: keys[i], ttl: ttl, expires: ttl >= 0})
		}
	}
	return decisions, err
}

// lastAccesses returns when the primary last saw each key used, which is no earlier than its creation; zero where it cannot tell.
func (in *inspector) lastAccesses(ctx context.Context, node *goredis.Client, decisions []decision) ([]time.Time, error) {
	server, err := storekit.Cached(in.servers, node, func() (info, error) {
		server, err := readInfo(ctx, node)
		if refused(err) {
			return nil, nil
		}
		return server, err
	})
	if err != nil {
		return nil, err
	}
	keys := storekit.Map(decisions, func(found decision) string { return found.key })
	shared := make([]bool, len(keys))
	idles, err := readIdleTimes(ctx, in.client, keys, shared, refused)
	times := make([]time.Time, len(keys))
	for i, idle := range idles {
		key := keyState{to: in.run.Clock(), idle: time.Duration(idle) * time.Second}
		_, leftByLFU := counterTime(key, server.uptime())
		if idle != missing && !shared[i] && (!leftByLFU || server.loaded()) {
			times[i] = key.access(key.idle)
		}
	}
	return times, err
}
