package redis_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestHoldCopiesEveryKeyThatItNamesUntilItsRelease(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s := siteOf(t, testserver.Redis(t, program))
		b := bench(t, policy(s.nodes[0].URL(), bothRules)+storetest.Archives(t))
		s.put("run_42", day, 3*day)
		s.put("thread_42", none, 10*day)
		s.put("lock_42", time.Hour, 5*day)
		s.put("lock_7", time.Hour, 0)
		placed := b.Hold("dispute", "*_42")
		if note(placed.Notes, "held_expires").Text != "" {
			t.Errorf("the notes are %v", placed.Notes)
		}
		b.MustApply()
		s.wantIdle("run_42", 3*day)
		s.wantIdle("thread_42", 10*day)
		s.wantIdle("lock_42", 5*day)
		s.wantTTL("lock_42", time.Hour)

		s.do("del", "lock_42")
		s.do("set", "run_42", "changed")
		s.do("hset", "session_42", "user", "u")
		b.MustApply()
		text := func(key, value string) string { return fmt.Sprintf(`%s {"type":"string","value":%q}`, key, value) }
		want := []string{
			text("lock_42", payload), text("run_42", "changed"), text("run_42", payload), `session_42 {"type":"hash","pairs":[["user","u"]]}`, text("thread_42", payload),
		}
		diff := cmp.Diff(want, slices.Sorted(slices.Values(archived(b))))
		if diff != "" {
			t.Error(diff)
		}
		if b.MustRestore(archive.Query{}).Written != 1 || s.Get(t.Context(), "lock_42").Val() != payload {
			t.Error("the deleted key does not restore")
		}

		b.Release("dispute")
		b.MustApply()
		if len(archived(b)) > 0 {
			t.Errorf("after the release the archive has %v", archived(b))
		}
	})
}

func TestHoldCopiesWhatItsUserMayRead(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	s.put("run_42", day, 0)
	s.put("foreign_42", day, 0)
	b := bench(t, policy(s.user(applyACL+" -client|no-touch"), fixedRule)+storetest.Archives(t))
	notes := b.Hold("dispute", "*_42").Notes
	wantText(t, note(notes, "held_unreadable").Text, "1 key")
	wantText(t, note(notes, "touching_copies").Text, "+client|no-touch")
	if len(archived(b)) != 1 {
		t.Errorf("the archive has %v", archived(b))
	}
}

// scansOfARun counts the SCAN commands of an idle run. With saved, its plan is applied as another process would.
func (s site) scansOfARun(b *storetest.Bench, text string, saved bool) int {
	s.t.Helper()
	b.MustApply()
	s.do("config", "resetstat")
	changes := func() string {
		return s.InfoMap(s.t.Context(), "persistence").Item("Persistence", "rdb_changes_since_last_save")
	}
	before := changes()
	if saved {
		plan := b.SavedPlan()
		applySaved(s.t, b.Load(text), plan)
	} else {
		b.MustApply()
	}
	stats := s.InfoMap(s.t.Context(), "commandstats").Val()["Commandstats"]
	if stats["cmdstat_hset"] != "" || changes() != before {
		s.t.Errorf("an idle run wrote: %v", stats)
	}
	calls, _, _ := strings.Cut(strings.TrimPrefix(stats["cmdstat_scan"], "calls="), ",")
	scans, err := strconv.Atoi(calls)
	must(s.t, err)
	return scans
}

func TestHoldsShareOneScanAndLiteralOnesNeedNone(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	text := policy(s.nodes[0].URL(), fixedRule) + storetest.Archives(t)
	b := bench(t, text)
	var literal, wildcard []string
	for i := range 100 {
		s.do("mset", fmt.Sprintf("run_%d", i), payload, fmt.Sprintf("chat:%d:log", i), payload)
		literal = append(literal, fmt.Sprintf("run_%d", i))
		wildcard = append(wildcard, fmt.Sprintf("*:%d:*", i))
	}
	// The first pages of a pass are small, so these keys take three.
	const scansInPass = 3
	want := func(what string, saved bool, passes int) {
		got := s.scansOfARun(b, text, saved)
		if got != passes*scansInPass {
			t.Errorf("%s takes %d SCAN commands, want %d passes", what, got, passes)
		}
	}
	want("a run with no holds", false, 1)
	b.HoldEach("literal", literal...)
	want("a saved plan with literal holds", true, 1)
	b.HoldEach("wildcard", wildcard...)
	want("a saved plan with all holds", true, 2)
	want("a run with all holds", false, 1)
	if len(archived(b)) != 200 {
		t.Errorf("%d keys are copied", len(archived(b)))
	}
}

func TestApplyLongAfterItsPlanFindsTheHeldKeysThatCameSince(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	b.Hold("dispute", "run_*")
	plan := b.MakePlan()
	s.put("run_late", time.Hour, 0)
	b.SetNow(time.Now().Add(15 * time.Second))
	applySaved(t, b, plan)
	s.wantTTL("run_late", none)
}

func TestARestoredCopyOfAKeyUnderNoRuleExpires(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	b := bench(t, policy(s.nodes[0].URL(), fixedRule)+storetest.Archives(t))
	s.put("lock_42", time.Hour, 0)
	s.put("run_42", day, 0)
	s.do("hset", "session_42", "user", "u")
	b.Hold("dispute", "*_42")
	s.do("del", "lock_42", "run_42", "session_42")
	b.MustRestore(archive.Query{})
	s.wantTTL("lock_42", 7*day)
	s.wantTTL("session_42", 7*day)
	s.wantTTL("run_42", none)
}

func TestAHeldValueTooLargeToCopyIsNamedAndTheRestAreCopied(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	b := bench(t, policy(s.nodes[0].URL(), fixedRule)+storetest.Archives(t))
	b.Margins.LargestRecord = 1000
	s.put("small_42", day, 0)
	s.do("set", "large_42", strings.Repeat("x", 2000))
	match, err := retention.ParsePattern("*_42")
	must(t, err)
	_, err = b.AddHold(t.Context(), b.Policy.Stores[0], retention.Hold{Name: "dispute", Reason: "a dispute", Match: match})
	wantText(t, fmt.Sprint(err), "is recorded", "large_42", "an archive takes at most 1000 B")
	if len(archived(b)) != 1 {
		t.Errorf("the archive has %d records", len(archived(b)))
	}
}
