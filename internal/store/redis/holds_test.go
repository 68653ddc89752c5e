package redis_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestHoldLiftsExpiryAndReleaseRestoresTheRule(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		keys := []string{"run_[case]", "thread_[case]", "other_[case]", "run_[case]_twice"}
		for _, key := range append(keys, "run_c") {
			s.put(key, time.Hour, 0)
		}
		placed := b.Hold("dispute", `*_\[case]*`)
		b.Hold("audit", `run_\[case]_twice`)
		if placed.Matched.Items != 4 {
			t.Errorf("the hold matched %d keys", placed.Matched.Items)
		}
		wantText(t, note(placed.Notes, "can_overwrite").Text, "the application can still overwrite")
		for _, key := range keys {
			s.wantTTL(key, none)
		}
		s.wantTTL("run_c", time.Hour)

		s.do("set", "run_[case]", "again", "ex", 3600)
		s.put("run_[case]_later", time.Hour, 0)
		report := b.MustApply()
		s.wantTTL("run_[case]", none)
		s.wantTTL("run_[case]_later", none)
		held := line(t, report, "runs").Held.Items
		if held != 3 || note(report.Stores[0].Notes, "no_rule").Text != "" {
			t.Errorf("%d keys are held, with the notes %v", held, report.Stores[0].Notes)
		}

		b.Release("dispute")
		wantText(t, b.Output.String(), "1 key of hold dispute had no rule")
		s.wantTTL("run_[case]", 30*day)
		s.wantWindow("thread_[case]", 30*day)
		s.wantTTL("other_[case]", none)
		s.wantTTL("run_[case]_twice", none)
		b.Release("audit")
		s.wantTTL("run_[case]_twice", 30*day)
		s.wantTTL("keeptil:holds", gone)
	})
}

func TestHoldLiftsTheExpiryOfHashFields(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, fixedRule)
		var fields []string
		values := map[string]string{}
		for i := range 2500 {
			fields = append(fields, fmt.Sprint("f", i))
			values[fields[i]] = payload
		}
		must(t, s.HSet(t.Context(), "run_hash", values).Err())
		if err := s.HExpire(t.Context(), "run_hash", time.Hour, fields...).Err(); err != nil {
			t.Skip("this server has no TTLs on fields: ", err)
		}
		s.put("run_string", time.Hour, 0)
		b.Hold("dispute", "run_*")
		ttls := slices.Compact(s.HTTL(t.Context(), "run_hash", fields...).Val())
		if !slices.Equal(ttls, []int64{-1}) {
			t.Errorf("the fields have the TTLs %v", ttls)
		}
	})
}

func TestHoldOutlastsAFlushAndAnotherRoute(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule, "unixsocket redis.sock")
	b.Hold("dispute", "run_held")
	s.do("flushall")
	s.put("run_held", time.Hour, 0)
	b.MustApply()
	s.wantTTL("run_held", none)

	s.put("run_held", time.Hour, 0)
	socket := strings.Replace(s.nodes[0].URL(), s.nodes[0].Address()+"/0", s.nodes[0].Dir+"/redis.sock", 1)
	b.Load(policy(strings.Replace(socket, "redis://", "unix://", 1), fixedRule)).MustApply()
	s.wantTTL("run_held", none)
}

func TestReleaseLeavesKeysThatAnotherStateMayHold(t *testing.T) {
	t.Parallel()
	s, ours := start(t, "redis-server", fixedRule)
	s.put("run_1", time.Hour, 0)
	ours.Hold("dispute", "run_*")
	bench(t, policy(s.nodes[0].URL(), fixedRule)).Hold("theirs", "run_1")
	ours.Release("dispute")
	s.wantTTL("run_1", none)
	wantFailure(t, ours, "theirs")
}

func TestForeignValueUnderTheMarkersKeyStopsTheRun(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	s.put("run_1", none, 0)
	s.do("hset", "keeptil:holds", "field", payload)
	wantFailure(t, b, "keeptil:holds", "not such a marker")
	s.wantTTL("run_1", none)
}
