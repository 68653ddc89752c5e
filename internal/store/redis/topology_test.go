package redis_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// with adds keys to a policy's store.
func with(policy string, keys ...string) string {
	return strings.Replace(policy, "    url:", "    "+strings.Join(keys, "\n    ")+"\n    url:", 1)
}

func TestCluster(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		nodes := testserver.RedisCluster(t, program)
		s, replica := siteOf(t, nodes...), testserver.RedisClusterNode(t, program)
		replica.Meet(nodes[0])
		replica.Await("OK", "cluster", "replicate", nodes[0].Must("cluster", "myid").Val())
		replica.Await("cluster_state:ok", "cluster", "info")
		nodes[0].Await("state=online", "info", "replication")
		nodes[0].Await("rdb_bgsave_in_progress:0", "info", "persistence")

		for i := range 30 {
			s.put(fmt.Sprint("run_", i), none, 0)
			s.put(fmt.Sprint("thread_", i), none, time.Duration(10+i%2*30)*day)
		}
		const onFirst = "thread_{b}" // slot 3300
		s.put(onFirst, none, 40*day)
		conn := replica.Conn()
		defer conn.Close()
		must(t, conn.ReadOnly(t.Context()).Err())
		for conn.Get(t.Context(), onFirst).Err() != nil {
			time.Sleep(20 * time.Millisecond)
		}
		down := "127.0.0.1:" + testserver.FreePort(t)
		b := bench(t, with(policy(testserver.RedisURL(down), bothRules), "addresses: "+replica.Address()))
		b.Hold("dispute", "run_1*")
		wantDone(t, b.MustApply(), map[string]int64{"runs": 19, "threads": 16, "threads.idle": 15})
		s.wantWindow(onFirst, 30*day)
		b.Release("dispute")
		for i := range 30 {
			s.wantTTL(fmt.Sprint("run_", i), 30*day)
		}

		for _, node := range nodes {
			node.Must("flushall")
		}
		roundTrip(s)
		for _, node := range nodes {
			node.Must("flushall")
		}
		leastPermissions(s)

		b.Load(policy(strings.TrimSuffix(nodes[0].URL(), "0")+"1", fixedRule))
		wantFailure(t, b, "database 0")
		nodes[2].Process.Kill()
		s.put("run_{b}", none, 0)
		report := b.Load(policy(nodes[0].URL(), fixedRule)).Try(engine.ApplyRequest{})
		if !report.Any(engine.Failed) {
			t.Error("a run that could not scan one primary succeeded")
		}
	})
}

func TestKeyThatMovesBetweenPlanAndApply(t *testing.T) {
	t.Parallel()
	nodes := testserver.RedisCluster(t, "redis-server")
	s, from, to := siteOf(t, nodes...), nodes[0], nodes[1]
	s.put("run_{b}", none, 0)
	s.put("run_{b}stays", none, 0)
	b := bench(t, policy(from.URL(), archivedRule)+storetest.Archives(t))
	plan := b.SavedPlan()
	to.Must("cluster", "setslot", 3300, "importing", from.Must("cluster", "myid").Val())
	from.Must("cluster", "setslot", 3300, "migrating", to.Must("cluster", "myid").Val())
	from.Must("migrate", "127.0.0.1", to.Port, "run_{b}", 0, 60_000, "auth", testserver.Password)
	wantDone(t, storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan})), map[string]int64{"runs": 2})
	s.wantTTL("run_{b}", 30*day)

	s.do("expire", "run_{b}", 3600)
	b.MustApply()
	found, _ := b.Archived(archive.Query{})
	if len(found) != 1 {
		t.Errorf("%d keys were copied from a slot on the move", len(found))
	}
	b.Hold("dispute", "run_*")
	s.wantTTL("run_{b}", none)
}

func TestSentinel(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		primary := testserver.Redis(t, program)
		replica, s := primary.AddReplica(), siteOf(t, primary)
		sentinel := primary.AddSentinel("memory")
		through := func(master string) string {
			return with(policy(testserver.RedisURL("127.0.0.1:"+testserver.FreePort(t)), bothRules),
				"addresses: ["+sentinel.Address()+"]", "sentinel: {master: "+master+", password: "+testserver.Password+"}")
		}
		wantFailure(t, bench(t, policy(sentinel.URL(), bothRules)), "sentinel: {master: NAME}")
		wantFailure(t, bench(t, policy(replica.URL(), bothRules)), "is a replica")
		wantFailure(t, bench(t, through("cache")), `no master named "cache"`)

		wantFailure(t, bench(t, with(policy(testserver.RedisURL("127.0.0.1:"+testserver.FreePort(t)), bothRules), "addresses: "+primary.Address())), "cannot stand in")

		b := bench(t, through("memory"))
		s.put("run_1", none, 0)
		b.Hold("dispute", "run_held")
		b.MustApply()
		s.wantTTL("run_1", 30*day)

		// Only the old primary sees this read.
		s.put("thread_1", none, 40*day)
		s.read("thread_1")
		s.put("run_held", time.Hour, 0)
		replica.Await("1", "exists", "run_held")
		sentinel.Await("OK", "sentinel", "failover", "memory")
		sentinel.Await(replica.Port, "sentinel", "get-master-addr-by-name", "memory")
		wantNote(t, b.MustApply(), "idle_untrusted", "failed over")
		s = siteOf(t, replica)
		s.wantWindow("thread_1", 30*day)
		s.wantTTL("run_held", none)
	})
}
