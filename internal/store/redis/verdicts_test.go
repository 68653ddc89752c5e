package redis_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestARestartedWindowIsRemembered(t *testing.T) {
	t.Parallel()
	for name, write := range map[string][]any{
		"a plain SET":                 {"set", "run_timed", payload},
		"a SET with the rule's TTL":   {"set", "run_timed", payload, "ex", 30 * 24 * 3600},
		"an EXPIRE beyond the window": {"expire", "run_bare", 90 * 24 * 3600},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, b := start(t, "redis-server", bothRules)
			s.put("run_bare", none, 0)
			s.put("run_timed", 25*day, 0)
			s.promise(b, "runs", "gone_within: 40d").MustApply()
			b.MustApply()
			b.WantProof(met, "")

			s.do(write...)
			b.WantProof(unknown, "")
			b.MustApply()
			b.MustApply()
			wantText(t, b.WantProof(unknown, "").Reason, "restart", "restarted/runs")
			s.promise(b, "runs", "gone_within: 40d, from: last_activity").WantProof(met, "")

			renamed := strings.Replace(bothRules, "name: runs", "name: jobs", 1)
			b.Load(policy(s.nodes[0].URL(), renamed) + storetest.Promise("jobs", "gone_within: 40d")).MustApply()
			b.WantProof(unknown, "")
			_, err := b.RetirePlace(t.Context(), b.Policy.Stores[0], "restarted/runs", "the application now writes with KEEPTTL")
			must(t, err)
			b.WantProof(met, "")
		})
	}
}

func TestWhatRestartsNoWindow(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	s.put("run_bare", none, 0)
	s.put("run_timed", 25*day, 0)
	b.MustApply()
	s.do("set", "run_timed", "changed", "keepttl")
	s.put("run_new", none, 0)
	shorter := strings.Replace(fixedRule, "30d", "20d", 1)
	b.Load(policy(s.nodes[0].URL(), shorter) + storetest.Promise("runs", "gone_within: 40d")).MustApply()
	b.MustApply()
	b.WantProof(met, "")
}

func TestARestartIsForgottenOnceItsKeysHaveExpired(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	rules := strings.Replace(fixedRule, "30d", "1min", 1)
	b.Load(policy(s.nodes[0].URL(), rules) + storetest.Promise("runs", "gone_within: 1d"))
	s.put("run_1", none, 0)
	b.SetNow(time.Now().Add(-4 * time.Minute))
	b.MustApply()
	s.do("set", "run_1", payload)
	b.MustApply()
	b.WantProof(unknown, "")
	s.do("del", "run_1")
	b.SetNow(time.Now())
	b.WantProof(met, "")

	t.Log("an archive can still have their copies")
	rules = strings.Replace(rules, "}", ", archive: {to: cold}}", 1)
	archives := "archives: {cold: {url: " + t.TempDir() + ", keep: 1h}}\n"
	b.Load(policy(s.nodes[0].URL(), rules)+archives+storetest.Promise("runs", "gone_within: 1d")).WantProof(unknown, "")
}

func TestAKeyThatGetsItsDeadlineBackIsAsOldAsThatShows(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("run_1", day, 0)
	s.promise(b, "runs", "gone_within: 40d").Hold("dispute", "run_1")
	b.MustApply()
	b.MustApply()
	b.Release("dispute")
	b.MustApply()
	b.WantProof(met, "")
}

func TestAReleasedKeyIsOlderThanItsNewWindow(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("run_1", none, 0)
	s.promise(b, "runs", "gone_within: 40d").Hold("dispute", "run_1")
	b.MustApply()
	b.WantProof(met, "")
	b.Release("dispute")
	b.MustApply()
	wantText(t, b.WantProof(unknown, "").Reason, "hold")
}

func TestAKeyThatWasBlockedIsOlderThanItsWindow(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("run_1", none, 0)
	wantBlocked(t, s.promise(b, "runs", "keep_at_least: 90d").MustApply(), "runs", 1, "obligation")
	wantNote(t, s.promise(b, "runs", "gone_within: 40d").MustApply(), "lost_ttl", "0 keys")
	s.wantTTL("run_1", 30*day)
	wantText(t, b.WantProof(unknown, "").Reason, "a block")
}

func TestEvictionsCountWhateverTheSettingsSay(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules, "maxmemory-policy allkeys-random")
		s.do("eval", "for i = 1, 2143 do redis.call('set', 'run_' .. i, 'v') end return 1", 0)
		s.do("config", "set", "maxmemory", 1)
		s.nodes[0].Await("evicted_keys:2143", "info", "stats")
		s.do("config", "set", "maxmemory", 0, "maxmemory-policy", "noeviction")

		// A managed server leaves maxmemory out of INFO.
		proxy := storetest.NewProxy(t, s.nodes[0].Address())
		proxy.Tap(func(piece storetest.Piece) storetest.Fate {
			copy(piece.Data, bytes.ReplaceAll(piece.Data, []byte("\nmaxmemory:"), []byte("\nwithheld_:")))
			return storetest.Pass
		})
		for _, url := range []string{testserver.RedisURL(proxy.Address), s.nodes[0].URL()} {
			b.Load(policy(url, bothRules)+storetest.Promise("runs", "keep_at_least: 29d")).WantProof(breached, "evicted 2,143 keys")
		}
		wantNote(t, b.MustApply(), "eviction", "2,143 keys")

		s.do("config", "resetstat")
		wantText(t, b.WantProof(unknown, "").Reason, "evict")
		_, err := b.RetirePlace(t.Context(), b.Policy.Stores[0], "evictions", "they were another database's")
		must(t, err)
		b.WantProof(met, "")
		s.do("acl", "setuser", "default", "-info")
		b.WantProof(unknown, "")
	})
}

func TestKeysWithoutIdleTimesAreCountedAndInDoubt(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules, "maxmemory-policy allkeys-lfu")
	s.do("set", "thread_1", payload)
	s.do("set", "thread_held", payload)
	placed := s.promise(b, "threads", "gone_within: 40d, from: last_activity").Hold("dispute", "*_held")
	if placed.Matched.Items != 1 {
		t.Errorf("the hold matched %d keys", placed.Matched.Items)
	}
	wantKeeper(t, b.WantStanding("thread_1", retention.Live), retention.ByDoubt, "allkeys-lfu")
	b.WantProof(unknown, "allkeys-lfu")
}

// restoreFromTheArchive restores keys that were archived a little over `keep` ago. It returns the policy's archives.
func (s site) restoreFromTheArchive(b *storetest.Bench, keys ...string) string {
	archives := storetest.Archives(s.t)
	b.Load(policy(s.nodes[0].URL(), archivedRule) + archives)
	b.SetNow(time.Now().Add(-keep - 20*time.Second))
	s.expireIntoArchive(b, keys...)
	restoreBriefly(s.t, b)
	return archives
}

func TestARestoredKeyCountsWithItsFirstTimes(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	archives := s.restoreFromTheArchive(b, "run_1")
	passKeep(b)
	// The segment belongs to the old rule, so only the restored key can bear on this one.
	const rules = " [{name: jobs, match: run_*, ttl: 1s}]"
	load := func(promise string) *storetest.Bench {
		return b.Load(strings.Replace(policy(s.nodes[0].URL(), rules), "schedule: 1h", "schedule: 1min", 1) + archives + storetest.Promise("jobs", promise))
	}
	for _, from := range []string{"deleted", "created", "last_activity"} {
		result := load("gone_within: 3min, from: "+from).WantProof(breached, "")
		wantText(t, result.Reason, "run_1")
	}
	load("gone_within: 1d").WantProof(unknown, "")
	load("gone_within: 3min, from: deleted").MustApply()
	s.wantTTL("run_1", gone)
	b.WantProof(met, "")
}

func TestARestoredKeyThatWillOutliveTheDeadlineIsARisk(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	archives := storetest.Archives(t)
	b.Load(policy(s.nodes[0].URL(), archivedRule) + archives)
	s.expireIntoArchive(b, "run_1")
	b.MustRestore(archive.Query{})
	b.Load(policy(s.nodes[0].URL(), " [{name: jobs, match: run_*, ttl: 1h}]") + archives + storetest.Promise("jobs", "gone_within: 2d, from: deleted"))
	b.WantProof(atRisk, "restored")
}

func TestARestoredKeyIsRememberedForAsLongAsItIsThere(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	archives := s.restoreFromTheArchive(b, "run_left", "run_changed")
	s.do("append", "run_changed", "more")
	passKeep(b)
	b.Load(policy(s.nodes[0].URL(), " [{name: jobs, match: run_changed, ttl: 1h}]") + archives + storetest.Promise("jobs", "gone_within: 2d"))
	b.MustApply()
	b.MustApply()
	wantKeeper(t, b.WantStanding("run_left", retention.Expired), retention.ByDoubt, "no rule")
	b.WantProof(unknown, "restored")

	s.do("del", "run_changed")
	b.MustApply()
	s.put("run_changed", none, 0)
	b.MustApply()
	b.WantProof(met, "")
}
