package redis_test

import (
	"strings"
	"testing"
	"time"
)

func TestHoldLiftsOnlyTheExpiryThatARuleCovers(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		for _, key := range []string{"run_[case]", "thread_[case]", "lock_[case]", "run_c"} {
			s.put(key, time.Hour, 0)
		}
		placed := b.Hold("dispute", `*_\[case]*`)
		if placed.Matched.Items != 3 {
			t.Errorf("the hold matched %d keys", placed.Matched.Items)
		}
		wantText(t, note(placed.Notes, "can_overwrite").Text, "The application can still overwrite")
		wantText(t, note(placed.Notes, "held_expires").Text, "1 key", "will expire")
		s.wantTTL("run_[case]", none)
		s.wantTTL("thread_[case]", none)
		s.wantTTL("lock_[case]", time.Hour)
		s.wantTTL("run_c", time.Hour)

		s.do("set", "run_[case]", "again", "ex", 3600)
		s.put("run_[case]_later", time.Hour, 0)
		report := b.MustApply()
		s.wantTTL("run_[case]", none)
		s.wantTTL("run_[case]_later", none)
		s.wantTTL("lock_[case]", time.Hour)
		held := line(t, report, "runs").Held.Items
		if held != 2 {
			t.Errorf("%d keys are held", held)
		}

		b.Release("dispute")
		s.wantTTL("lock_[case]", time.Hour)
		s.wantTTL("keeptil:holds", gone)
	})
}

func TestHoldLeavesTheExpiryOfHashFields(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, fixedRule)
		keys := []string{"run_hash", "session_hash"}
		for _, key := range keys {
			s.do("hset", key, "code", payload, "user", payload)
			if err := s.HExpire(t.Context(), key, time.Hour, "code").Err(); err != nil {
				t.Skip("this server has no TTLs on fields: ", err)
			}
		}
		b.Hold("dispute", "*_hash")
		b.MustApply()
		for _, key := range keys {
			ttls := s.HTTL(t.Context(), key, "code").Val()
			if !near(time.Duration(ttls[0])*time.Second, time.Hour) {
				t.Errorf("the field of %s has the TTL %d", key, ttls[0])
			}
		}
	})
}

func TestPastedNameIsHeld(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", ` [{name: all, match: "*", ttl: 30d}]`)
	for _, key := range []string{"[chat][tenant][42]", `chat\42`, "chat[42", "chat:?:*"} {
		s.put(key, time.Hour, 0)
		if b.Hold(key, key).Matched.Items != 1 {
			t.Errorf("a hold on %s does not count it", key)
		}
		s.wantTTL(key, none)
		s.put(key, day, 0)
		b.MustApply()
		s.wantTTL(key, none)
		b.Release(key)
		s.wantTTL(key, day)
	}
}

func TestHoldOnTheMarkersKeyMatchesNothing(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", ` [{name: all, match: "*", ttl: 30d}]`)
	b.Hold("other", "run_1")
	if b.Hold("dispute", "keeptil:holds").Matched.Items != 0 {
		t.Error("keeptil's own key is counted")
	}
	b.Release("dispute")
	s.wantTTL("keeptil:holds", none)
}

func TestMarkerThatAFullServerRefusesFailsNothing(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, fixedRule)
		s.put("run_held", time.Hour, 0)
		s.put("run_free", none, 0)
		s.do("config", "set", "maxmemory", 1)
		wantText(t, note(b.Hold("dispute", "run_held").Notes, "no_marker").Text, "out of memory")
		wantNote(t, b.MustApply(), "no_marker", "out of memory")
		s.wantTTL("run_held", none)
		s.wantTTL("run_free", 30*day)
		s.wantTTL("keeptil:holds", gone)

		s.do("config", "set", "maxmemory", 0)
		b.MustApply()
		wantFailure(t, bench(t, policy(s.nodes[0].URL(), fixedRule)), "dispute")
	})
}

func TestUnmarkedHoldKeepsItsStoreWhenTheLastMarkedOneIsReleased(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule, "unixsocket redis.sock")
	s.put("run_held", time.Hour, 0)
	b.Hold("first", "run_other")
	b.Load(policy(s.socketURL(), fixedRule))
	s.do("config", "set", "maxmemory", 1)
	b.Hold("second", "run_held")
	b.Release("first")
	b.MustApply()
	s.wantTTL("run_held", none)

	s.do("config", "set", "maxmemory", 0)
	b.MustApply()
	markers := s.HVals(t.Context(), "keeptil:holds").Val()
	if len(markers) != 1 || !strings.Contains(markers[0], "second") {
		t.Errorf("the markers are %v", markers)
	}
	b.Release("second")
	s.wantTTL("run_held", time.Hour)
}

func (s site) socketURL() string {
	url := strings.Replace(s.nodes[0].URL(), s.nodes[0].Address()+"/0", s.nodes[0].Dir+"/redis.sock", 1)
	return strings.Replace(url, "redis://", "unix://", 1)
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
	b.Load(policy(s.socketURL(), fixedRule)).MustApply()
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
