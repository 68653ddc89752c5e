package redis_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const fixedRule = `
  - {name: runs, match: "run_*", ttl: 30d}`

func TestFixedWindow(t *testing.T) {
	for _, rules := range []string{fixedRule, strings.Replace(fixedRule, "}", ", sliding: app}", 1)} {
		t.Run(rules[strings.LastIndex(rules, " ")+1:], func(t *testing.T) {
			eachProgram(t, func(t *testing.T, program string) {
				s, b := start(t, program, rules)
				s.put("run_bare", none, 0)
				s.put("run_long", 31*day, 0)
				s.put("run_short", time.Hour, 0)
				s.put("run_\xff\x00*", none, 0)
				s.do("hset", "run_hash", "field", payload)
				s.put("other", none, 0)
				s.put("other_expiring", 90*day, 0)

				report := b.MustApply()
				wantDone(t, report, map[string]int64{"runs": 4})
				wantNote(t, report, "no_rule", "keep 1 key with no rule and no expiry", `"other"`)
				for key, want := range map[string]time.Duration{
					"run_bare": 30 * day, "run_long": 30 * day, "run_short": time.Hour, "run_\xff\x00*": 30 * day, "run_hash": 30 * day,
					"other": none, "other_expiring": 90 * day,
				} {
					s.wantTTL(key, want)
				}
				deadline := s.do("pexpiretime", "run_bare").Val()
				wantDone(t, b.MustApply(), nil)
				now := s.do("pexpiretime", "run_bare").Val()
				if now != deadline {
					t.Errorf("a second run moved the expiry from %v to %v", deadline, now)
				}
				keys := s.keys()
				if len(keys) != 7 {
					t.Errorf("the keys are %q", keys)
				}
			})
		})
	}
}

func TestLostTTLsAreToldFromNewKeys(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	for i := range 5 {
		s.put(fmt.Sprint("run_", i), []time.Duration{none, day}[i%2], 0)
	}
	first := note(b.MustApply().Stores[0].Notes, "lost_ttl")
	if first.Text != "" {
		t.Errorf("the first run says %q", first.Text)
	}
	for _, key := range []string{"run_0", "run_1", "run_2", "run_new"} {
		s.do("set", key, "again")
	}
	wantNote(t, b.MakePlan().Report(), "lost_ttl", "restart the window of 3 keys")
	got, want := string(note(b.MustApply().Stores[0].Notes, "lost_ttl").Data), `{"rule":"runs","lost":3,"new":1,"estimated":false}`
	if got != want {
		t.Errorf("after a plan, apply says %s, want %s", got, want)
	}
	wantNote(t, b.MustApply(), "lost_ttl", "0 keys")
}

func TestFirstMatchingRuleDecides(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", `
  - {name: narrow, match: ["a[xy]*", 'lit\*'], ttl: 90d}
  - {name: rest, match: "*", ttl: 1d}`)
	for _, key := range []string{"ax1", "az1", "lit*", "literal", ""} {
		s.put(key, none, 0)
	}
	b.Hold("dispute", "nothing")
	wantDone(t, b.MustApply(), map[string]int64{"narrow": 2, "rest": 3})
	s.wantTTL("ax1", 90*day)
	s.wantTTL("lit*", 90*day)
	s.wantTTL("", day)
	s.wantTTL("keeptil:holds", none)
}

func TestManyKeysNeedNoBlockingCommand(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	const keys = 12_000
	s.do("eval", "for i = 1, ARGV[1] do redis.call('set', 'run_' .. i, 'v') end return 1", 0, keys)
	s.do("config", "resetstat")
	wantDone(t, b.MustApply(), map[string]int64{"runs": keys})
	wantText(t, s.Info(t.Context(), "keyspace").Val(), fmt.Sprintf("keys=%d,expires=%[1]d", keys))
	for _, command := range []string{"keys", "eval", "get", "multi"} {
		if strings.Contains(s.Info(t.Context(), "commandstats").Val(), "cmdstat_"+command+":") {
			t.Errorf("the run used %s", command)
		}
	}
}

func TestKeyRewrittenRightAfterItsTTLIsNoFailure(t *testing.T) {
	t.Parallel()
	s, _ := start(t, "redis-server", fixedRule)
	s.put("run_busy", none, 0)
	b := intercepted(t, policy(s.nodes[0].URL(), fixedRule), storetest.Acted, func() { s.do("set", "run_busy", "again") })
	wantDone(t, b.MustApply(), map[string]int64{"runs": 1})
}

func TestServerThatIgnoresTheExpiryFailsTheRun(t *testing.T) {
	t.Parallel()
	// EXISTS takes the same arguments, answers 1 and does nothing.
	s, b := start(t, "redis-server", fixedRule, "rename-command pexpire real-pexpire", "rename-command exists pexpire")
	s.put("run_1", none, 0)
	wantFailure(t, b, "still as they were")
}

func TestForecast(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	s.put("run_over_by_then", day, 0)
	s.put("run_within_by_then", 35*day, 0)
	s.put("run_bare", none, 0)
	s.put("thread_idle_by_then", none, 25*day)
	s.put("thread_fresh", none, 0)
	plan, err := b.Plan(t.Context(), engine.PlanRequest{Stores: b.Policy.Stores, AsOf: time.Now().Add(10 * day)})
	must(t, err)
	defer plan.Close()
	runs, idle := line(t, plan.Report(), "runs"), line(t, plan.Report(), "threads.idle")
	if runs.Due.Items != 1 || runs.Covered != 2 || idle.Due.Items != 1 {
		t.Errorf("the forecast is %+v and %+v", runs, idle)
	}
}

func TestEvictionWarning(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	for _, c := range []struct{ limit, policy, want string }{
		{"0", "allkeys-lru", ""},
		{"100mb", "noeviction", ""},
		{"100mb", "volatile-lru", "any key that has a TTL"},
		{"100mb", "allkeys-lfu", "even a held one"},
	} {
		s.do("config", "set", "maxmemory", c.limit, "maxmemory-policy", c.policy)
		got := note(b.SavedPlan().Report().Stores[0].Notes, "eviction").Text
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

func TestOtherDatabasesAreLeftAlone(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	s.put("run_1", none, 0)
	s.do("copy", "run_1", "run_1", "db", 3)
	b.Load(policy(strings.TrimSuffix(s.nodes[0].URL(), "0")+"3", fixedRule)).MustApply()
	s.wantTTL("run_1", none)
	options := *s.nodes[0].Options()
	third := goredis.NewClient(&goredis.Options{Addr: options.Addr, Password: options.Password, DB: 3})
	defer third.Close()
	site{third, t, nil}.wantTTL("run_1", 30*day)
}
