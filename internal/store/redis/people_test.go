package redis_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const personalKey = `
personal:
  - {match: "run_{user}"}
  - {match: "thread_{user}:*"}
  - {match: "thread_mail:{email}"}`

func (s site) wantKeys(want ...string) {
	s.t.Helper()
	got := slices.Sorted(slices.Values(s.keys()))
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.t.Fatalf("the keys are %q, want %q", got, want)
	}
}

func TestErasureTakesOnlyThePersonsKeys(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s := siteOf(t, testserver.Redis(t, program))
		b := bench(t, storetest.Policy("redis", "url: "+s.user(applyACL)+personalKey))
		others := []string{"run_u70", "run_U7", "run_", "thread_u70:a", "thread_mail:bo@example.com"}
		for _, key := range append([]string{"run_u7", "thread_u7:a", "thread_mail:Ann@Example.com"}, others...) {
			s.put(key, none, 0)
		}
		s.do("hset", "thread_u8:friends", "best", `{"name":"line\nu7"}`)

		found, records := b.Find(true, "user=u7")
		if len(records) != 2 || len(found.Mentions) != 3 {
			t.Fatalf("found %d records, and the mentions %+v", len(records), found.Mentions)
		}
		wantText(t, string(records[0].Data), `"key":"run_u7"`, payload)

		b.Erase("ticket", "user=u7", "email=ann@example.com")
		b.MustApply()
		s.wantKeys(append(others, "thread_u8:friends")...)
		total := b.RequireStatus("ticket", erasure.Done).Total()
		if total.Erased != 3 {
			t.Errorf("the request has %+v", total)
		}
	})
}

func TestErasureReachesEveryNode(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.RedisCluster(t, "redis-server")...)
	b := bench(t, storetest.Policy("redis", "url: "+s.nodes[0].URL()+personalKey))
	for i := range 50 {
		s.do("set", fmt.Sprint("thread_u7:", i), payload)
	}
	s.do("set", "run_u70", payload)
	b.Erase("ticket", "user=u7")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	s.wantKeys("run_u70")
}

func TestErasureLeavesNothingInArchivesOrMemos(t *testing.T) {
	t.Parallel()
	const user = "u7marker"
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	b := bench(t, policy(s.nodes[0].URL(), ` [{name: r, match: ["run_*", "thread_*"], ttl: 30d, archive: {to: cold}}]`+personalKey)+storetest.Archives(t))
	s.expireIntoArchive(b, "run_"+user, "run_u8")
	restoreBriefly(t, b)
	passKeep(b)
	s.put("thread_"+user+":a", day, 0)
	b.Hold("dispute", "thread_*")

	b.Erase("ticket", "user="+user)
	b.MustApply()
	b.RequireStatus("ticket", erasure.Held)
	s.wantTTL("run_"+user, gone)
	s.wantTTL("thread_"+user+":a", none)

	b.Release("dispute")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	s.wantKeys()
	records, _ := b.Archived(archive.Query{})
	if len(records) != 1 || records[0].Name != "run_u8" {
		t.Errorf("the archive has %+v", records)
	}
	files := b.FilesWith(user)
	if len(files) > 0 {
		t.Errorf("the person is still in %q", files)
	}
}

func TestMinimumKeepsOnlyTheYoungKeysOfItsRuleFromAnErasure(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	text := policy(s.nodes[0].URL(), " [{name: threads, match: thread_*, ttl: 1y}]"+personalKey)
	b := bench(t, text+storetest.Promise("threads", "keep_at_least: 90d"))
	s.put("run_u7", none, 0)
	s.put("thread_u7:young", 100*day, 10*day)
	s.put("thread_u7:old", 100*day, 91*day)
	b.Erase("ticket", "user=u7")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Held)
	s.wantKeys("thread_u7:young")

	b.Load(text).MustApply()
	b.RequireStatus("ticket", erasure.Done)
	s.wantKeys()
}

func TestHoldOnAPersonKeepsTheirLaterKeys(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	b := bench(t, policy(s.user(applyACL), ` [{name: r, match: ["run_*", "thread_*"], ttl: 30d}]`+personalKey))
	s.put("run_u*", day, 0)
	s.put("run_u8", day, 0)
	s.put("run_u9", day, 0)
	b.HoldPerson("dispute", "user=u*", "email=ann@example.com")
	s.put("thread_mail:ANN@example.com", day, 0)
	b.Erase("ticket", "user=u9")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	s.wantTTL("run_u*", none)
	s.wantTTL("thread_mail:ANN@example.com", none)
	s.wantTTL("run_u8", day)
	b.Release("dispute")
	s.wantTTL("run_u*", day)
}

func TestKeyThatAnErasureFailedOnIsNotArchived(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	var fault error
	b := storetest.NewBench(t, storetest.Intercept(redis.Kind, func(step storetest.Step) error {
		if step.Call == storetest.Act && step.Stage == "erasure" {
			return fault
		}
		return nil
	})).Load(policy(s.nodes[0].URL(), " [{name: r, match: run_*, ttl: 30d, archive: {to: cold}}]"+personalKey) + storetest.Archives(t))
	s.put("run_u7", 30*time.Minute, 0)
	s.put("run_u8", 30*time.Minute, 0)
	b.Erase("ticket", "user=u7")
	for _, fault = range []error{errors.New("refused"), storetest.ErrPretend} {
		if b.Try(engine.ApplyRequest{}).Stores[0].Status != engine.Failed {
			t.Fatalf("the run did not fail with %v", fault)
		}
		b.RequireStatus("ticket", erasure.Open)
	}
	fault = nil
	b.MustApply()
	report := b.RequireStatus("ticket", erasure.Done)
	records, _ := b.Archived(archive.Query{})
	if report.Total().Erased != 1 || len(records) != 1 {
		t.Errorf("the request has %+v, and the archive %+v", report.Places, records)
	}
}
