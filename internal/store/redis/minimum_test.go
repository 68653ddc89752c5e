package redis_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestMinimumKeepsATTLFromEndingTooSoon(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.put("run_new", none, 0)
		s.put("run_long", 200*day, 10*day)
		s.put("run_old", none, 61*day)
		s.promise(b, "runs", "keep_at_least: 90d")
		wantBlocked(t, b.MakePlan().Report(), "runs", 2, "obligation promise")
		wantDone(t, b.MustApply(), map[string]int64{"runs": 1})
		s.wantTTL("run_long", 200*day)
		s.wantTTL("run_old", 30*day)
		b.Hold("dispute", "run_new")
		b.Release("dispute")
		s.wantTTL("run_new", none)
		wantKeeper(t, b.WantStanding("run_new", retention.Live), "obligation", "promise")
	})
}

func TestMinimumIsCheckedAgainBeforeActing(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("run_1", none, 70*day)
	s.put("thread_1", none, 100*day)
	plan := s.promise(b, "", "keep_at_least: 90d").SavedPlan()
	s.put("run_1", none, 0)
	s.put("thread_1", none, 40*day)
	report := applySaved(t, b, plan)
	wantBlocked(t, report, "runs", 1, "obligation promise")
	wantBlocked(t, report, "threads.idle", 1, "obligation promise")
}

func TestMinimumLengthensASlidingWindow(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.put("thread_kept", time.Hour, 40*day)
		s.put("thread_young", none, 0)
		s.put("thread_past", none, 91*day)
		s.put("run_1", none, 0)
		report := s.promise(b, "threads", "keep_at_least: 90d, from: last_activity").MustApply()
		wantBlocked(t, report, "threads.idle", 1, "obligation promise")
		s.wantWindow("thread_kept", 50*day)
		s.wantWindow("thread_young", 90*day)
		s.wantTTL("thread_past", gone)
		s.wantTTL("run_1", 30*day)
		wantDone(t, b.MustApply(), nil)
		wantKeeper(t, b.WantStanding("thread_kept", retention.Expired), "obligation", "promise")
	})
}

func TestWhatEachMinimumBlocks(t *testing.T) {
	t.Parallel()
	s, _ := start(t, "redis-server", bothRules)
	for _, c := range []struct {
		rule, promise string
		// These are the TTLs that a key in use and one that was idle for 40 days are left with.
		used, idle time.Duration
		archived   int
	}{
		{"sliding: false", "keep_at_least: 30d", 30 * day, 30 * day, 0},
		{"sliding: false", "keep_at_least: 7d, from: last_activity", none, 30 * day, 0},
		{"sliding: false", "keep_at_least: 1d, from: deleted", none, none, 0},
		{"sliding: app", "keep_at_least: 30d, from: last_activity", 30 * day, 30 * day, 0},
		{"sliding: app", "keep_at_least: 60d, from: last_activity", none, 30 * day, 0},
		{"sliding: true", "keep_at_least: 30d, from: last_activity", 60 * day, gone, 0},
		{"sliding: true, margin: 1min", "keep_at_least: 30d, from: last_activity", 30*day + 3*time.Hour, gone, 0},
		{"sliding: true", "keep_at_least: 1d, from: deleted", none, none, 0},
		{"archive: {to: cold}", "keep_at_least: 29d", 30 * day, 30 * day, 0},
		{"archive: {to: cold}", "keep_at_least: 1y", 30 * day, 30 * day, 2},
		{"sliding: true, archive: {to: cold}", "keep_at_least: 1y, from: deleted", none, gone, 1},
	} {
		t.Log(c.rule, " under ", c.promise)
		s.put("a_used", none, 0)
		s.put("a_idle", none, 40*day)
		b := bench(t, policy(s.nodes[0].URL(), " [{name: r, match: a*, ttl: 30d, "+c.rule+"}]")+storetest.Archives(t)+storetest.Promise("r", c.promise))
		b.MustApply()
		s.wantTTL("a_used", c.used)
		s.wantTTL("a_idle", c.idle)
		got := archived(b)
		if len(got) != c.archived {
			t.Errorf("the archive has %q", got)
		}
	}
}

func TestMinimumBindsASecondStoreOnTheSameDatabase(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("run_1", none, 0)
	s.put("cache_1", none, 0)
	second := "stores:\n  second: {kind: redis, url: '" + s.nodes[0].URL() + "', keys: [{match: '*', ttl: 1d}]}\n"
	b.Load(strings.Replace(policy(s.nodes[0].URL(), fixedRule), "stores:\n", second, 1) + storetest.Promise("runs", "keep_at_least: 29d"))
	storetest.RequireOK(t, b.Try(engine.ApplyRequest{Stores: b.Policy.Stores[:1]}))
	s.wantTTL("run_1", none)
	s.wantTTL("cache_1", day)
}
