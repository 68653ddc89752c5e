package redis_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestReleaseGivesEachKeyItsDeadlineBack(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		for _, key := range []string{"run_same", "run_twice", "run_renewed", "run_renewed_late", "run_rewritten"} {
			s.put(key, 2*day, 0)
		}
		s.put("run_long", 90*day, 0)
		s.put("run_bare", none, 0)
		s.put("thread_1", 50*day, 10*day)
		deadline := s.do("pexpiretime", "run_same").Val()
		b.Hold("dispute", "*")
		b.Hold("audit", "run_twice")
		s.do("expire", "run_renewed", 5*24*3600)
		s.do("set", "run_rewritten", "new")
		b.MustApply()
		s.wantTTL("run_renewed", none)
		s.do("expire", "run_renewed_late", 6*24*3600)

		b.Release("dispute")
		got := s.do("pexpiretime", "run_same").Val()
		if got != deadline {
			t.Errorf("the key expires at %v, and did at %v", got, deadline)
		}
		for key, ttl := range map[string]time.Duration{
			"run_twice": none, "run_renewed": 5 * day, "run_renewed_late": 6 * day, "run_rewritten": 30 * day, "run_long": 30 * day, "run_bare": 30 * day,
		} {
			s.wantTTL(key, ttl)
		}
		s.wantWindow("thread_1", 20*day)
		b.Release("audit")
		s.wantTTL("run_twice", 2*day)

		// The deadline is given back once. A plain SET then starts a new window, as it does for any key.
		s.do("set", "run_same", payload)
		wantDone(t, b.MustApply(), map[string]int64{"runs": 1})
		s.wantTTL("run_same", 30*day)
	})
}

// outlast holds keys until their deadlines have passed, and releases them.
func (s site) outlast(b *storetest.Bench, keys ...string) {
	s.t.Helper()
	b.Hold("dispute", "run_*")
	deadline := time.Now()
	// On a slow machine the keys can expire before the run reaches them.
	for ttl := 300 * time.Millisecond; slices.ContainsFunc(keys, func(key string) bool { return s.ttl(key) != none }); ttl *= 2 {
		for _, key := range keys {
			s.put(key, ttl, 0)
		}
		deadline = time.Now().Add(ttl)
		b.MustApply()
	}
	time.Sleep(time.Until(deadline) + 100*time.Millisecond)
	b.Release("dispute")
	for _, key := range keys {
		s.wantTTL(key, none)
	}
}

func TestKeyPastItsDeadlineGoesInARunWithinItsLimits(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", ` [{name: runs, match: "run_*", ttl: 30d, limits: {max_items: 1}}]`)
	s.outlast(b, "run_1", "run_2")
	b.WantStanding("run_1", retention.Expired)
	status := b.Try(engine.ApplyRequest{}).Stores[0].Status
	if status != engine.Limited {
		t.Errorf("the store is %s", status)
	}
	s.wantTTL("run_1", none)

	wantDone(t, b.Load(policy(s.nodes[0].URL(), fixedRule)).MustApply(), map[string]int64{"runs": 2})
	s.wantTTL("run_1", gone)
	s.wantTTL("run_2", gone)
}

func TestKeyPastItsDeadlineIsSparedIfItIsWrittenAfterTheCheck(t *testing.T) {
	t.Parallel()
	s, _ := start(t, "redis-server", fixedRule)
	b := intercepted(t, policy(s.nodes[0].URL(), fixedRule), storetest.Checked, func() { s.do("set", "run_1", "new") })
	s.outlast(b, "run_1", "run_2")
	b.MustApply()
	s.wantTTL("run_2", gone)
	b.MustApply()
	s.wantTTL("run_1", 30*day)
}

func TestKeyNearOrPastItsDeadlineIsArchivedFirst(t *testing.T) {
	t.Parallel()
	s, b := startArchived(t, archivedRule)
	s.put("run_near", time.Hour, 0)
	s.put("run_far", 2*day, 0)
	s.outlast(b, "run_past")
	s.wantTTL("run_near", none)
	s.wantTTL("run_far", 2*day)
	b.MustApply()
	s.wantTTL("run_near", time.Hour)
	s.wantTTL("run_past", gone)
	value := fmt.Sprintf(` {"type":"string","value":%q}`, payload)
	got := slices.Sorted(slices.Values(archived(b)))
	if !slices.Equal(got, []string{"run_near" + value, "run_past" + value}) {
		t.Errorf("the archive has %v", got)
	}
}

func TestDeadlineGoesBackOnlyWhereAMinimumAllows(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("run_ahead", 2*day, 0)
	s.promise(b, "runs", "keep_at_least: 20d")
	s.outlast(b, "run_past")
	s.wantTTL("run_ahead", 2*day)
	wantBlocked(t, b.MustApply(), "runs", 1, "obligation promise")
	s.wantTTL("run_past", none)

	s.put("run_old", 2*day, 70*day)
	s.put("run_older", 2*day, 89*day)
	b.Hold("again", "run_old*")
	s.promise(b, "runs", "keep_at_least: 90d").Release("again")
	s.wantTTL("run_old", none)
	s.wantTTL("run_older", 2*day)
}

func TestApplyGivesBackWhatAReleaseCouldNot(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule, "maxmemory-policy volatile-lru")
	s.put("run_1", 2*day, 0)
	b.Hold("dispute", "run_1")
	limitMemory(t, s.nodes[0], 200)
	b.Release("dispute")
	s.wantTTL("run_1", none)
	s.do("config", "set", "maxmemory", 0)
	wantDone(t, b.MustApply(), map[string]int64{"runs": 1})
	s.wantTTL("run_1", 2*day)
}

func TestDeadlineGoesBackAfterItsRuleHasLeftThePolicy(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("thread_1", 2*day, 0)
	b.Hold("dispute", "thread_*")
	b.Load(policy(s.nodes[0].URL(), fixedRule)).MustApply()
	b.Release("dispute")
	s.wantTTL("thread_1", 2*day)
}

func TestHoldLiftsTheExpiryThatAnotherStoreOnTheDatabaseCovers(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	url := s.nodes[0].URL()
	b.Load(storetest.Policy("redis", "url: "+url) + fmt.Sprintf("  other: {kind: redis, url: %q, keys: [{match: 'run_*', ttl: 30d}]}\n", url))
	s.put("run_1", 2*day, 0)
	b.Hold("dispute", "run_1")
	s.wantTTL("run_1", none)
	b.Release("dispute")
	b.MustApply()
	s.wantTTL("run_1", 2*day)
}

func TestDoubtGivesAReleasedSlidingKeyNoNewWindow(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("thread_1", none, 10*day)
	b.MustApply()
	b.Hold("dispute", "thread_1")
	s.do("config", "set", "maxmemory-policy", "noeviction")
	b.Release("dispute")
	s.wantWindow("thread_1", 20*day)
}
