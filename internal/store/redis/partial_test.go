package redis_test

import (
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestKeysAreExtendedWhateverElseIsRefused(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	const rules = archivedRule + `
  - {name: threads, match: "thread_*", ttl: 30d, sliding: true}`
	for _, c := range []struct{ permissions, eviction, failure string }{
		{"~thread_* ~keeptil:holds +@all", "noeviction", "NOPERM"},
		{"~thread_read ~run_* ~keeptil:holds +@all", "noeviction", "NOPERM"},
		{"~* +@all -info", "noeviction", "INFO"},
		{"~* +@all -client|no-touch", "noeviction", "NO-TOUCH"},
		{"~* +@all", "allkeys-lfu", "allkeys-lfu"},
	} {
		t.Log(c)
		s.put("run_1", none, 0)
		s.put("thread_read", time.Hour, 0)
		s.put("thread_other", none, day)
		s.do("config", "set", "maxmemory-policy", c.eviction)
		wantFailure(t, bench(t, policy(s.user(c.permissions), rules)+storetest.Archives(t)), c.failure)
		s.wantWindow("thread_read", 30*day)
	}
}

func TestKeysAreExtendedWhileValuesCannotBeCopied(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	b := bench(t, policy(s.user("~* +@all"), archivedRule+`
  - {name: threads, match: "thread_*", ttl: 30d, sliding: true}`)+storetest.Archives(t))
	s.put("run_near", time.Hour, 0)
	b.MustApply()
	s.put("run_bare", none, 0)
	s.put("thread_read", time.Hour, 0)
	s.user("~* +@all -get")
	wantFailure(t, b, "NOPERM")
	s.wantWindow("thread_read", 30*day)
	s.wantTTL("run_bare", none)
}

func TestKeysAreExtendedWhileAReplicaRefusesToTellOfThem(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.nodes[0].AddReplica().Must("acl", "setuser", "default", "-object")
	s.put("thread_1", time.Hour, 40*day)
	wantBlocked(t, b.MustApply(), "threads.idle", 1, "replica")
	s.wantWindow("thread_1", 30*day)
}

func TestKeysAreExtendedOnTheNodesThatAnswer(t *testing.T) {
	t.Parallel()
	keys := []string{"thread_{b}", "thread_{c}", "thread_{a}"} // one on each node
	for name, offset := range map[string]int{"the node with the markers is down": 0, "another is down": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := testserver.RedisCluster(t, "redis-server")
			s := siteOf(t, nodes...)
			for i, node := range nodes {
				node.Must("config", "set", "cluster-require-full-coverage", "no")
				s.put(keys[i], time.Hour, 0)
			}
			withMarkers := int(s.ClusterKeySlot(t.Context(), "keeptil:holds").Val()) * len(nodes) / 16384
			down, up := nodes[(withMarkers+offset)%len(nodes)], nodes[(withMarkers+2)%len(nodes)]
			b := bench(t, policy(up.URL(), bothRules))
			plan := b.SavedPlan()
			down.Process.Kill()
			for _, request := range []engine.ApplyRequest{{Saved: plan}, {}} {
				report := b.Try(request)
				wantText(t, report.Stores[0].Error, down.Address())
				wantDone(t, report, map[string]int64{"threads.extend": 2})
				for i, node := range nodes {
					if node != down {
						s.wantWindow(keys[i], 30*day)
						s.put(keys[i], time.Hour, 0)
					}
				}
			}
		})
	}
}
