package redis_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const archivedSlidingRule = `
  - {name: threads, match: "thread_*", ttl: 30d, sliding: true, archive: {to: cold}}`

// readThenWait leaves a key as it would be some time after a read, with no run in between.
func (s site) readThenWait(key string, wait time.Duration) {
	s.t.Helper()
	left := s.ttl(key) - wait
	if left <= 0 {
		s.t.Fatalf("the server expires %s within %s", key, wait)
	}
	s.put(key, left, wait)
}

// save runs a background save to its end.
func (s site) save() {
	s.do("bgsave")
	s.nodes[0].Await("rdb_bgsave_in_progress:0", "info", "persistence")
}

// watchedFor makes the state say that keeptil has watched the server for that long, and seen no save yet.
func watchedFor(t *testing.T, b *storetest.Bench, watched time.Duration) {
	t.Helper()
	memos := b.State.Memos(b.MakePlan().Report().Stores[0].Identity)
	found, err := memos.Load(t.Context(), "idle-times")
	must(t, err)
	var shards map[string]map[string]json.RawMessage
	must(t, json.Unmarshal([]byte(found["idle-times"]), &shards))
	for _, shard := range shards {
		shard["shares"], err = json.Marshal(map[string]map[string]time.Duration{"30d": {"watched": watched}})
		must(t, err)
	}
	text, err := json.Marshal(shards)
	must(t, err)
	must(t, memos.Save(t.Context(), map[string]string{"idle-times": string(text)}))
}

func TestKeyReadOnItsLastDaySurvivesAnOutage(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.put("thread_1", none, 30*day-time.Minute)
		b.MustApply()
		s.readThenWait("thread_1", 29*day)
		b.MustApply()
		s.wantWindow("thread_1", day)

		s.put("thread_1", s.ttl("thread_1")-day-time.Minute, 30*day+time.Minute)
		wantDone(t, b.MustApply(), map[string]int64{"threads.idle": 1})
		s.wantTTL("thread_1", gone)
	})
}

func TestShortMarginIsExtendedAtTheFirstRun(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", strings.Replace(bothRules, "true", "true, margin: 3h", 1))
	s.put("thread_1", none, 29*day)
	b.MustApply()
	s.wantTTL("thread_1", day+3*time.Hour)
	b.Load(with(policy(s.nodes[0].URL(), bothRules), "limits: {max_items: 0}"))
	wantDone(t, b.MustApply(), map[string]int64{"threads.extend": 1})
	s.wantWindow("thread_1", day)
}

// Only the key's expiry tells of this read, since keeptil's own write has hidden it on the replica.
func TestLongerMarginForgetsNoReadOnAReplica(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", strings.Replace(bothRules, "true", "true, margin: 3h", 1))
	replica := s.nodes[0].AddReplica()
	replicated := func() {
		s.do("incr", "other")
		replica.Await(s.Get(t.Context(), "other").Val()+"<nil>", "get", "other")
	}
	s.put("thread_1", none, 40*day)
	replicated()
	replica.Must("get", "thread_1")
	b.MustApply()
	b.Load(policy(s.nodes[0].URL(), bothRules))
	for range 2 {
		replicated()
		b.MustApply()
		s.wantWindow("thread_1", 30*day)
	}
}

func TestFrequentSavesBlockKeysAndLiftTheirExpiry(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules, "rdb-key-save-delay 200000")
		s.put("thread_ending", time.Hour, 40*day)
		s.put("thread_bare", none, 40*day)
		s.put("thread_young", none, day)
		s.put("run_1", none, 0)
		s.save()
		s.save()
		report := b.MustApply()
		wantDone(t, report, map[string]int64{"runs": 1, "threads.extend": 1})
		wantBlocked(t, report, "threads.idle", 2, "background saves")
		wantBlocked(t, report, "threads", 1, "background saves")
		b.Hold("dispute", "thread_*")
		b.Release("dispute")
		for _, key := range []string{"thread_ending", "thread_bare", "thread_young"} {
			s.wantTTL(key, none)
		}
		wantKeeper(t, b.WantStanding("thread_bare", retention.Expired), "doubt", "background saves")
		s.do("del", "thread_ending", "thread_bare")
		s.promise(b, "threads", "gone_within: 40d, from: last_activity").WantProof(atRisk, "background saves")
	})
}

func TestSavesThatBeginAfterThePlanBlockItsDeletions(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules, "rdb-key-save-delay 500000")
	s.put("thread_idle", time.Hour, 40*day)
	s.put("thread_young", none, day)
	plan := b.SavedPlan()
	s.save()
	s.save()
	report := applySaved(t, b, plan)
	wantDone(t, report, nil)
	wantBlocked(t, report, "threads.idle", 1, "background saves")
	s.wantTTL("thread_young", none)
}

func TestRareSavesLetKeysGo(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		b.MustApply()
		watchedFor(t, b, 20*day)
		s.put("thread_idle", margin-day, 31*day)
		s.put("thread_young", 10*day+margin, 20*day)
		// The application wrote these two during a save, which only their expiries show.
		s.put("thread_set", none, 40*day)
		s.put("thread_setex", 29*day, 25*day)
		s.save()
		s.save()
		wantDone(t, b.MustApply(), map[string]int64{"threads": 1, "threads.extend": 1, "threads.idle": 1})
		wantDone(t, b.MustApply(), nil)
		s.wantTTL("thread_idle", gone)
		s.wantWindow("thread_young", 10*day)
		s.wantWindow("thread_set", 30*day)
		s.wantWindow("thread_setex", 29*day)
	})
}

func TestSlidingRuleArchivesWhatItDeletes(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s := siteOf(t, testserver.Redis(t, program))
		b := bench(t, policy(s.user(applyACL), archivedSlidingRule)+storetest.Archives(t))
		s.put("thread_idle", none, 40*day)
		s.put("thread_young", 11*day, 20*day)
		s.put("thread_bare", none, 20*day)
		s.save()
		s.save()
		wantDone(t, b.MustApply(), map[string]int64{"threads.extend": 1, "threads.idle": 1})
		s.wantTTL("thread_idle", gone)
		s.wantTTL("thread_young", none)
		s.wantTTL("thread_bare", none)
		s.wantIdle("thread_young", 20*day)
		diff := cmp.Diff([]string{`thread_idle {"type":"string","value":"planted-payload"}`}, archived(b))
		if diff != "" {
			t.Error(diff)
		}
	})
}

func TestKeyThatCannotBeArchivedStaysUntouchedAndDoesNotExpire(t *testing.T) {
	t.Parallel()
	s, b := startArchived(t, archivedSlidingRule)
	s.put("thread_idle", time.Hour, 40*day)
	b.Spoil(".jsonl.zst", func(content []byte) ([]byte, error) { return content[1:], nil })
	wantFailure(t, b, "archive cold")
	s.wantTTL("thread_idle", none)
	s.wantIdle("thread_idle", 40*day)
}

// During a save the server leaves the idle time as it is, even on a write.
func TestWriteInASaveAfterTheCopySavesTheKey(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s := siteOf(t, testserver.Redis(t, program, "rdb-key-save-delay 100000000"))
		s.put("thread_1", none, 40*day)
		b := intercepted(t, policy(s.nodes[0].URL(), archivedSlidingRule)+storetest.Archives(t), storetest.Act, func() {
			s.do("bgsave")
			s.nodes[0].Must("append", "thread_1", " and more")
		})
		wantDone(t, b.MustApply(), nil)
		got := s.Get(t.Context(), "thread_1").Val()
		if got != payload+" and more" {
			t.Errorf("the key is %q", got)
		}
		s.do("flushall") // which ends the child
	})
}

func TestWindowThatTheApplicationSlidesIsArchived(t *testing.T) {
	t.Parallel()
	s, b := startArchived(t, strings.Replace(archivedSlidingRule, "true", "app", 1))
	s.put("thread_ending", time.Hour, 0)
	s.put("thread_bare", none, 0)
	wantDone(t, b.MustApply(), map[string]int64{"threads": 1, "threads.archive": 1})
	found, _ := b.Archived(archive.Query{})
	if len(found) != 1 || found[0].ID != "thread_ending" {
		t.Errorf("the archive has %v", found)
	}
}
