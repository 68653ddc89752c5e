package redis_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestSlidingWindow(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.put("thread_idle", none, 30*day+time.Minute)
		s.put("thread_nearly", none, 30*day-time.Hour)
		s.put("thread_old", 90*day, 10*day)
		s.put("thread_short", time.Hour, 10*day)

		report := b.MustApply()
		wantDone(t, report, map[string]int64{"threads": 2, "threads.extend": 1, "threads.idle": 1})
		wantNote(t, report, "margin", "margin of 30d")
		s.wantTTL("thread_idle", gone)
		s.wantWindow("thread_nearly", time.Hour)
		s.wantWindow("thread_old", 20*day)
		s.wantWindow("thread_short", 20*day)

		b.Hold("dispute", "thread_old")
		b.Release("dispute")
		b.MustApply()
		wantDone(t, b.MustApply(), nil)
		idle := s.ObjectIdleTime(t.Context(), "thread_old").Val()
		if idle < 10*day-time.Minute {
			t.Errorf("keeptil's own commands left an idle time of %s", idle)
		}
		s.wantWindow("thread_old", 20*day)

		s.nodes[0].Must("get", "thread_nearly")
		s.nodes[0].Must("append", "thread_old", "more")
		b.Load(strings.Replace(policy(s.nodes[0].URL(), bothRules), "    url:", "    limits: {max_items: 0}\n    url:", 1))
		wantDone(t, b.MustApply(), map[string]int64{"threads.extend": 2})
		s.wantWindow("thread_nearly", 30*day)
		s.wantWindow("thread_old", 30*day)
	})
}

func TestKeyThatWasReadLivesOnWhileTheStoreIsStopped(t *testing.T) {
	t.Parallel()
	notAFolder := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(notAFolder, nil, 0o600))
	s, b := start(t, "redis-server", bothRules)
	for status, text := range map[engine.Status]string{
		engine.Limited: with(policy(s.nodes[0].URL(), bothRules), "limits: {max_items: 0}"),
		engine.Failed: policy(s.nodes[0].URL(), strings.Replace(bothRules, "30d}", "30d, archive: {to: cold}}", 1)) +
			"archives: {cold: {url: " + notAFolder + "/cold, keep: 1y}}\n",
	} {
		s.put("thread_read", time.Hour, 0)
		s.put("thread_idle", none, 40*day)
		report := b.Load(text).Try(engine.ApplyRequest{})
		if !report.Any(status) {
			t.Errorf("the store is %s, want %s", report.Stores[0].Status, status)
		}
		wantDone(t, report, map[string]int64{"threads.extend": 1})
		s.wantWindow("thread_read", 30*day)
		s.wantTTL("thread_idle", none)
	}
}

func TestMargin(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	for _, c := range []struct {
		schedule, rule string
		want           time.Duration
		warns          bool
	}{
		{"schedule: 5min", "", day, false},
		{`schedule: "0 3 * * *"`, "", 3 * day, false},
		{"", "", day, true},
		{"schedule: 1h", ", margin: 3h", 3 * time.Hour, false},
		{"schedule: 1h", ", margin: 30min", 30 * time.Minute, true},
	} {
		s.put("thread_1", none, 0)
		report := b.Load(storetest.Policy("redis", "url: "+s.nodes[0].URL()+"\nkeys: [{match: thread_*, ttl: 1d, sliding: true"+c.rule+"}]") + c.schedule).MustApply()
		s.wantTTL("thread_1", day+c.want)
		got := note(report.Stores[0].Notes, "short_margin").Text
		if (got != "") != c.warns {
			t.Errorf("%+v gives the warning %q", c, got)
		}
	}
}

func TestReadBetweenCheckAndDeleteSavesTheKey(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, _ := start(t, program, bothRules)
		s.put("thread_read", none, 40*day)
		s.put("thread_idle", none, 40*day)
		report := intercepted(t, policy(s.nodes[0].URL(), bothRules), storetest.Act, func() { s.read("thread_read") }).MustApply()
		idle := line(t, report, "threads.idle")
		if idle.Done.Items != 1 || idle.Skipped.Items != 1 {
			t.Errorf("the outcome is %+v", idle.Outcome)
		}
		s.wantTTL("thread_read", none)
	})
}

func TestPoliciesThatRecordNoReadsAreRefused(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		for _, policy := range []string{"allkeys-lfu", "volatile-lrm"} {
			s.put("thread_1", none, 40*day)
			if err := s.ConfigSet(t.Context(), "maxmemory-policy", policy).Err(); err != nil && strings.HasSuffix(policy, "lrm") {
				continue // only Redis 8.6 and later have it
			}
			wantFailure(t, b, policy, "`sliding: app`")
			s.wantTTL("thread_1", none)

			s.do("config", "set", "maxmemory-policy", "noeviction")
			s.put("thread_1", none, 40*day)
			wantNote(t, b.MustApply(), "idle_untrusted", "eviction policy")
			s.wantWindow("thread_1", 30*day)
		}
	})
}

func TestUnseenSwitchFromLFU(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules, "maxmemory-policy allkeys-lfu")
		s.do("set", "thread_1", payload)
		s.do("config", "set", "maxmemory-policy", "allkeys-lru")
		b.MustApply()
		s.wantWindow("thread_1", 30*day)
	})
}

func TestServerWithoutNoTouchIsRefused(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, "redis-server", `rename-command client ""`)
	s.Must("set", "thread_1", payload)
	b := bench(t, policy(s.URL(), bothRules))
	wantFailure(t, b, "7.2", "`sliding: app`")
	wantDone(t, b.Load(policy(s.URL(), strings.Replace(bothRules, "true", "app", 1))).MustApply(), map[string]int64{"threads": 1})
}

func TestRestartForgetsReads(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, known := start(t, program, bothRules, "maxmemory-policy allkeys-lru")
		known.MustApply()
		for _, b := range []*storetest.Bench{known, bench(t, policy(s.nodes[0].URL(), bothRules))} {
			s.put("thread_1", time.Hour, 40*day)
			s.do("save")
			s.read("thread_1")
			s.nodes[0].Restart()
			report := b.MustApply()
			wantNote(t, report, "idle_untrusted", "counts as read")
			blocked := line(t, report, "threads.idle").Blocked.Items
			if blocked != 1 {
				t.Errorf("%d keys are blocked", blocked)
			}
			s.wantWindow("thread_1", 30*day)
		}
	})
}

func TestReadDuringBackgroundSave(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules, "rdb-key-save-delay 100000000")
		server := s.nodes[0]
		endSave := func() {
			s.do("flushall") // which ends the child
			server.Await("rdb_bgsave_in_progress:0", "info", "persistence")
		}
		b.MustApply()
		watchedFor(t, b, 20*day)
		s.put("thread_1", none, 40*day)
		s.do("bgsave")
		server.Must("get", "thread_1")
		wantNote(t, b.MustApply(), "idle_untrusted", "background save")
		s.wantWindow("thread_1", 30*day)
		endSave()

		// Where saves are routine, a key keeps the time that it has left and gains nothing.
		b = bench(t, policy(server.URL(), bothRules))
		s.put("thread_ending", time.Minute, 40*day)
		s.put("thread_long", 5*day, 40*day)
		s.do("bgsave")
		watchedFor(t, b, 20*day)
		report := b.MustApply()
		wantNote(t, report, "background_saves", "`sliding: app`")
		wantDone(t, report, map[string]int64{"threads.extend": 2})
		s.wantWindow("thread_long", 5*day)
		s.wantWindow("thread_ending", time.Minute)
		endSave()
	})
}

func TestSmallIntegerIsNeverTakenForIdle(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.do("set", "thread_counter", 7)
		// Where the value is shared, this ages every key that has it.
		s.do("restore", "other", 0, s.do("dump", "thread_counter").Val(), "idletime", int64((40 * day).Seconds()))
		b.MustApply()
		s.wantWindow("thread_counter", 30*day)

		plan, err := b.Plan(t.Context(), engine.PlanRequest{Stores: b.Policy.Stores, AsOf: time.Now().Add(40 * day)})
		must(t, err)
		defer plan.Close()
		shared := s.ObjectRefCount(t.Context(), "thread_counter").Val() > 1
		idle := line(t, plan.Report(), "threads.idle")
		if (idle.Blocked.Items == 1) != shared || (idle.Due.Items == 1) == shared {
			t.Errorf("the value is shared: %v, and the forecast is %+v", shared, idle)
		}
	})
}

func TestReadsOnReplicasCountAndOurWritesThereDoNot(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		replica := s.nodes[0].AddReplica()
		replicated := func() {
			s.do("incr", "other")
			replica.Await(s.Get(t.Context(), "other").Val()+"<nil>", "get", "other")
		}
		s.put("thread_read", none, 40*day)
		s.put("thread_idle", none, 40*day)
		s.put("thread_old", none, 20*day)
		s.put("thread_later", none, 20*day)
		replicated()
		replica.Must("get", "thread_read")
		wantDone(t, b.MustApply(), map[string]int64{"threads": 3, "threads.idle": 1})
		s.wantWindow("thread_read", 30*day)

		replicated()
		for replica.ObjectIdleTime(t.Context(), "thread_later").Val() < 5*time.Second {
			time.Sleep(100 * time.Millisecond)
		}
		replica.Must("get", "thread_later")
		wantDone(t, b.MustApply(), map[string]int64{"threads.extend": 1})
		s.wantWindow("thread_old", 10*day)
		s.wantWindow("thread_later", 30*day)

		replica.Process.Kill()
		s.nodes[0].Await("connected_slaves:0", "info", "replication")
		wantNote(t, b.MustApply(), "idle_untrusted", "left")
		s.wantWindow("thread_old", 30*day)
	})
}

func TestReplicaThatCannotBeAsked(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.nodes[0].AddReplica().Must("acl", "setuser", "default", "-info")
	s.put("thread_1", none, 40*day)
	wantNote(t, b.MustApply(), "idle_untrusted", "`replica_reads: false`")
	s.wantWindow("thread_1", 30*day)

	b = bench(t, strings.Replace(policy(s.nodes[0].URL(), bothRules), "    url:", "    replica_reads: false\n    url:", 1))
	storetest.RequireOK(t, b.Try(engine.ApplyRequest{}))
	s.wantTTL("thread_1", gone)
}
