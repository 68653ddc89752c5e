package redis_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const manyKeys = 2000

// fill writes a few megabytes of keys without a TTL, for both rules.
func (s site) fill() {
	pipe := s.Pipeline()
	for i := range manyKeys / 2 {
		pipe.Set(s.t.Context(), fmt.Sprint("run_", i), strings.Repeat("x", 4000), 0)
		pipe.Set(s.t.Context(), fmt.Sprint("thread_", i), strings.Repeat("x", 4000), 0)
	}
	_, err := pipe.Exec(s.t.Context())
	must(s.t, err)
}

// limitMemory sets maxmemory so that the server has used that percentage of it.
func limitMemory(t *testing.T, node *testserver.RedisServer, percent int) {
	used, err := strconv.Atoi(node.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
	must(t, err)
	node.Must("config", "set", "maxmemory", used*100/percent)
}

func (s site) wantNoneEvicted() {
	s.t.Helper()
	keys := len(s.keys())
	if keys < manyKeys {
		s.t.Errorf("%d keys were evicted", manyKeys-keys)
	}
}

func TestNoTTLOnAFullServerThatEvictsKeysWithOne(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules, "maxmemory-policy volatile-lru")
		s.fill()
		for _, percent := range []int{200, 96} {
			s.do("config", "set", "maxmemory", 0)
			plan := b.SavedPlan()
			limitMemory(t, s.nodes[0], percent)
			for _, report := range []*engine.Report{b.MakePlan().Report(), applySaved(t, b, plan), b.MustApply()} {
				wantBlocked(t, report, "runs", manyKeys/2, "maxmemory")
				wantBlocked(t, report, "threads", manyKeys/2, "maxmemory")
			}
			s.wantNoneEvicted()
		}
		b.Hold("dispute", "*")
		b.Release("dispute")
		s.wantTTL("run_1", none)
		s.wantTTL("thread_1", none)
		seen := s.promise(b, "runs", "gone_within: 40d").WantProof(unknown, "").Findings[0].Observation
		wantText(t, seen.Unreadable.Pin, "maxmemory")

		limitMemory(t, s.nodes[0], 50)
		wantDone(t, b.MustApply(), map[string]int64{"runs": manyKeys / 2, "threads": manyKeys / 2})
		s.wantNoneEvicted()
	})
}

func TestFullServerStillExtendsAndDeletes(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules, "maxmemory-policy volatile-lru")
	s.fill()
	s.put("thread_read", day, 0)
	s.put("thread_idle", none, 40*day)
	s.put("run_long", 90*day, 0)
	limitMemory(t, s.nodes[0], 92)
	wantDone(t, b.MustApply(), map[string]int64{"runs": 1, "threads.extend": 1, "threads.idle": 1})
}

func TestFullServerIsRecognisedWithoutINFO(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, fixedRule, "maxmemory-policy volatile-lru")
		s.fill()
		for _, c := range []struct {
			permissions string
			percent     int
			reason      string
		}{
			{"~* +@all -info", 96, "near maxmemory"},
			{"~* +@all -@dangerous", 200, "near maxmemory"},
			{"~* +@all -@dangerous -eval", 200, "+info"},
		} {
			limitMemory(t, s.nodes[0], c.percent)
			report := b.Load(policy(s.user(c.permissions), fixedRule)).MustApply()
			wantBlocked(t, report, "runs", manyKeys/2, c.reason)
			s.wantNoneEvicted()
		}
	})
}

func TestOnlyTheFullNodeOfAClusterIsBlocked(t *testing.T) {
	t.Parallel()
	nodes := testserver.RedisCluster(t, "redis-server")
	s := siteOf(t, nodes...)
	s.put("run_{b}", none, 0) // on the first node
	s.put("run_{a}", none, 0) // on the last
	nodes[0].Must("config", "set", "maxmemory-policy", "volatile-random")
	limitMemory(t, nodes[0], 200)
	bench(t, policy(nodes[1].URL(), fixedRule)).MustApply()
	s.wantTTL("run_{b}", none)
	s.wantTTL("run_{a}", 30*day)
}

func TestRestoreEvictsNothing(t *testing.T) {
	t.Parallel()
	s, b := startArchived(t, archivedRule)
	s.expireIntoArchive(b, "run_old")
	s.fill()
	s.do("config", "set", "maxmemory-policy", "allkeys-lru")
	limitMemory(t, s.nodes[0], 93)
	_, err := b.Restore(t.Context(), restore.Request{Store: b.Policy.Stores[0], Catalog: b.Catalog(), Query: archive.Query{}})
	wantText(t, fmt.Sprint(err), "maxmemory")
	s.wantTTL("run_old", gone)
}
