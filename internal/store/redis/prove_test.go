package redis_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	met      = obligation.Met
	atRisk   = obligation.AtRisk
	unknown  = obligation.Unknown
	breached = obligation.Breached
)

func (s site) promise(b *storetest.Bench, rule, keys string) *storetest.Bench {
	return b.Load(policy(s.nodes[0].URL(), bothRules) + storetest.Promise(rule, keys))
}

func (s site) wantIdle(key string, least time.Duration) {
	s.t.Helper()
	idle := s.ObjectIdleTime(s.t.Context(), key).Val()
	if idle < least {
		s.t.Errorf("%s has been idle for only %s", key, idle)
	}
}

func TestVerdictsByThePolicyAlone(t *testing.T) {
	t.Parallel()
	const archives = "archives: {cold: {url: cold, keep: 1y}, ever: {url: ever}}\n"
	b := storetest.NewBench(t, redis.Kind)
	for _, c := range []struct {
		rule, promise string
		verdict       obligation.Verdict
		culprit       string
	}{
		{"sliding: false", "gone_within: 30d 1h, keep_at_least: 30d", met, ""},
		{"sliding: false", "gone_within: 30d", breached, "keys.0.ttl"},
		{"sliding: false", "keep_at_least: 31d", breached, "keys.0.ttl"},
		{"sliding: false", "keep_at_least: 1d, from: last_activity", breached, "a fixed window"},
		{"sliding: true", "gone_within: 99y", breached, "keys.0.sliding"},
		{"sliding: app", "gone_within: 99y", breached, "keys.0.sliding"},
		{"sliding: true", "gone_within: 1s, from: deleted", met, ""},
		{"sliding: true", "gone_within: 30d 2h 45min, keep_at_least: 30d, from: last_activity", met, ""},
		{"sliding: true", "gone_within: 30d 1h, from: last_activity", breached, "keys.0.ttl"},
		{"sliding: true, margin: 90d", "gone_within: 31d, from: last_activity", met, ""},
		{"sliding: true, archive: {to: cold}", "gone_within: 1y 34d, keep_at_least: 1y 27d, from: last_activity", met, ""},
		{"sliding: true, archive: {to: cold}", "gone_within: 1y, from: last_activity", breached, "archives.cold.keep"},
		{"sliding: app, archive: {to: cold}", "keep_at_least: 1y 26d, from: last_activity", met, ""},
		{"sliding: true, margin: 1h", "keep_at_least: 1d, from: last_activity", breached, "half the margin"},
		{"archive: {to: cold}", "gone_within: 1y 34d, keep_at_least: 1y 26d", met, ""},
		{"archive: {to: cold}", "keep_at_least: 364d, from: last_activity", met, ""},
		{"archive: {to: cold, before: 10min}", "keep_at_least: 31d", breached, "keys.0.ttl"},
		{"archive: {to: ever}", "gone_within: 99y", breached, "archives.ever.keep"},
	} {
		t.Log(c.rule, " against ", c.promise)
		b.Load(policy("${UNSET}", " [{name: r, match: a*, ttl: 30d, "+c.rule+"}]")+archives+storetest.Promise("r", c.promise)).WantOffline(c.verdict, c.culprit)
	}
	for match, verdict := range map[string]obligation.Verdict{"a*": breached, "'*'": met} {
		b.Load(policy("redis://host", " [{match: "+match+", ttl: 1d}]")+storetest.Promise("", "gone_within: 2d")).WantOffline(verdict, "")
	}
}

func TestWhatProveSeesOfAFixedWindow(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.promise(b, "runs", "gone_within: 40d")
		s.put("run_bare", 0, 0)
		s.put("run_timed", 10*day, 0)
		b.WantProof(unknown, "lack of an expiry")
		b.MustApply()
		s.put("run_new", 0, 0)
		oldest := b.WantProof(met, "").Findings[0].Observation.Oldest
		if oldest.Item != "run_timed" || (time.Since(oldest.Time)-20*day).Abs() > slowness {
			t.Errorf("the oldest is %+v", oldest)
		}
		s.do("set", "run_bare", payload)
		b.WantProof(unknown, "plain SET")
		s.promise(b, "runs", "gone_within: 40d, from: last_activity").WantProof(met, "")
		s.put("run_missed", 90*day, 5*day)
		b.WantProof(atRisk, "lack of an expiry")
		s.promise(b, "runs", "gone_within: 40d").WantProof(unknown, "lack of an expiry")
		s.do("del", "run_missed", "run_bare")

		s.put("run_old", 0, 50*day)
		b.WantProof(breached, "lack of an expiry")
		s.wantIdle("run_old", 50*day)
		b.Hold("case", "run_old")
		seen := b.WantProof(met, "").Findings[0].Observation
		if len(seen.Exceptions) != 1 || seen.Exceptions[0].Hold != "case" || !strings.Contains(seen.How, "does not record") {
			t.Errorf("%+v", seen)
		}
	})
}

func TestWhatProveSeesOfASlidingWindow(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		const idle = "gone_within: 40d, keep_at_least: 30d, from: last_activity"
		s, b := start(t, program, bothRules)
		s.promise(b, "threads", idle)
		s.put("thread_old", 0, 50*day)
		s.put("thread_young", 0, 20*day)
		b.WantProof(breached, "schedule")
		b.MustApply()
		oldest := b.WantProof(met, "").Findings[0].Observation.Oldest
		if oldest.Item != "thread_young" {
			t.Errorf("the oldest is %+v", oldest)
		}
		s.wantIdle("thread_young", 20*day)

		s.promise(b, "", "gone_within: 40d, from: last_activity").WantProof(met, "")
		s.put("other", day, 0)
		b.WantProof(unknown, "subject.keys")
		s.put("stray", 0, 0)
		reason := b.WantProof(breached, "subject.keys").Reason
		if strings.Contains(reason, "stray") {
			t.Errorf("the evidence names a key: %s", reason)
		}

		s.do("bgsave")
		s.nodes[0].Await("rdb_bgsave_in_progress:0", "info", "persistence")
		s.promise(b, "threads", idle).WantProof(atRisk, "background save")
	})
}

func TestEvictionShortensALife(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules, "maxmemory 1gb")
		s.promise(b, "runs", "keep_at_least: 29d").WantProof(met, "")
		s.do("config", "set", "maxmemory-policy", "volatile-lru")
		b.WantProof(atRisk, "maxmemory-policy volatile-lru")
		s.put("run_1", 30*day, 0)
		s.do("config", "set", "maxmemory", "1")
		s.nodes[0].Await("evicted_keys:1", "info", "stats")
		s.do("config", "set", "maxmemory", "1gb")
		b.WantProof(breached, "evicted 1 key")
		s.do("acl", "setuser", "default", "-info")
		b.WantProof(unknown, "")
	})
}

func TestExplain(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.put("run_bare", 0, 0)
		s.put("run_timed", 10*day, 0)
		s.put("thread_young", 0, 20*day)
		s.put("thread_old", 0, 50*day)
		s.put("thread_held", 0, 50*day)
		s.put("stray", 0, 0)
		b.Hold("case", "thread_held")
		for key, left := range map[string]time.Duration{"run_bare": 30 * day, "run_timed": 10 * day, "thread_young": 10 * day} {
			story := b.WantStanding(key, retention.Live)
			if !near(time.Until(story.Earliest), left) || len(story.Rules) != 1 {
				t.Errorf("%+v", story)
			}
		}
		story := b.WantStanding("stray", retention.Live)
		if !story.Earliest.IsZero() || len(story.Rules) > 0 {
			t.Errorf("%+v", story)
		}
		story = b.WantStanding("thread_held", retention.Expired)
		if !story.Earliest.IsZero() || !slices.Equal(story.KeptBy, []retention.Keeper{{Kind: "hold", Name: "case"}}) {
			t.Errorf("%+v", story)
		}
		b.WantStanding("thread_old", retention.Expired)
		b.MustApply()
		story = b.WantStanding("thread_old", retention.Gone)
		if len(story.History) != 1 || story.History[0].Rule != "subject/threads.idle" {
			t.Errorf("%+v", story)
		}

		b.Load(policy(s.nodes[0].URL(), " [{match: run_*, ttl: 30d, archive: {to: cold}}]") + storetest.Archives(t))
		s.put("run_ending", time.Hour, 0)
		b.MustApply()
		s.do("del", "run_ending")
		story = b.WantStanding("run_ending", retention.Gone)
		if len(story.Archived) != 1 || strings.Contains(b.Output.String(), payload) {
			t.Errorf("%+v", story)
		}
	})
}

func TestDiscover(t *testing.T) {
	t.Parallel()
	s, b := start(t, testserver.RedisPrograms[0], bothRules)
	b.Drafted(redis.Kind, s.nodes[0].URL())
	guessable := []string{"run_1", "run_context_ab1", "user:ann:cart", "${odd}[*#:session:1", "<<:tmp:1", "erasure:cache:1"}
	for _, key := range append([]string{"lone", "bad\xff\n:1", "bad\x7f:1"}, guessable...) {
		s.put(key, 0, 0)
	}
	for n := range 3 {
		s.put(fmt.Sprint("cache:", n), 90*day, 0)
	}
	plain, guessed := b.Drafted(redis.Kind, s.nodes[0].URL())
	wantText(t, plain, "${REDIS_URL}", "cache:*: 3 keys, 0 without an expiry")
	if strings.Contains(plain, testserver.Password) || strings.Contains(plain, "ann") {
		t.Error(plain)
	}
	report := b.MustApply()
	if len(report.Rules) > 0 {
		t.Error("rules are in force in", plain)
	}
	b.Load(guessed).MustApply()
	for _, key := range guessable {
		s.wantTTL(key, 30*day)
	}
	s.wantTTL("lone", none)
	s.wantTTL("cache:0", 90*day)
	if drafts, err := redis.Kind.Discover(t.Context(), "nats://host", config.Environment{}); drafts != nil || err != nil {
		t.Error(drafts, err)
	}
}

func TestLookingIsNoAccessEvenWithoutNoTouch(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.do("acl", "setuser", "reader", "on", ">"+testserver.Password, "~*", "+@read", "+@connection", "+info", "+time", "-client|no-touch")
		url := strings.Replace(s.nodes[0].URL(), "://:", "://reader:", 1)
		for rule, key := range map[string]string{"runs": "run_1", "threads": "thread_1"} {
			s.put(key, day, 50*day)
			b.Load(policy(url, bothRules)+storetest.Promise(rule, "gone_within: 40d, from: last_activity")).WantProof(breached, "schedule")
			_, err := b.Explain(t.Context(), b.Policy.Stores[0], key)
			must(t, err)
			s.wantIdle(key, 50*day)
		}
	})
}
