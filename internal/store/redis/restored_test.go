package redis_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// keep is within the skew that a run allows, so a test can set its clock back by that much.
const keep = 4 * time.Minute

// expireIntoArchive leaves keys in the archive alone, whichever window their rule has.
func (s site) expireIntoArchive(b *storetest.Bench, keys ...string) {
	for _, key := range keys {
		s.put(key, time.Minute, 40*day)
	}
	b.MustApply()
	for _, key := range keys {
		s.do("del", key)
	}
}

// restoreBriefly leaves the clock behind the server's, until passKeep.
func restoreBriefly(t *testing.T, b *storetest.Bench) {
	t.Helper()
	b.SetNow(time.Now().Add(-keep - 10*time.Second))
	_, err := b.Restore(t.Context(), restore.Request{Store: b.Policy.Stores[0], Catalog: b.Catalog(), Keep: retention.Span(keep)})
	must(t, err)
}

func passKeep(b *storetest.Bench) { b.SetNow(time.Now()) }

func TestRestoredKeyStaysForItsKeepAndThenGoes(t *testing.T) {
	for name, window := range map[string]string{"long": "ttl: 30d", "short": "ttl: 2min", "sliding": "ttl: 30d, sliding: true", "app": "ttl: 30d, sliding: app"} {
		t.Run(name, func(t *testing.T) {
			eachProgram(t, func(t *testing.T, program string) {
				s := siteOf(t, testserver.Redis(t, program))
				b := bench(t, policy(s.user(restoreACL), " [{name: r, match: run_*, "+window+", archive: {to: cold}}]")+storetest.Archives(t))
				s.expireIntoArchive(b, "run_1")
				restoreBriefly(t, b)
				s.read("run_1")
				report := b.MustApply()
				wantDone(t, report, nil)
				wantBlocked(t, report, "r.restored", 1, "restored, and kept until")
				b.Hold("dispute", "run_1")
				b.Release("dispute")
				s.wantTTL("run_1", none)
				wantKeeper(t, b.WantStanding("run_1", retention.Expired), "restore", "")

				passKeep(b)
				s.user(applyACL)
				wantDone(t, b.MustApply(), map[string]int64{"r.restored": 1, "archives.cold": 1}) // the released hold's copy goes too
				s.wantTTL("run_1", gone)
				_, caveats := b.Archived(archive.Query{})
				segments := b.Catalog()
				if len(segments) != 1 || len(caveats.Gaps) > 0 {
					t.Errorf("the archive has %d segments, and the gaps %v", len(segments), caveats.Gaps)
				}
			})
		})
	}
}

func TestRestoredKeyThatTheApplicationWritesIsItsOwnAgain(t *testing.T) {
	t.Parallel()
	s, b := startArchived(t, archivedRule)
	s.expireIntoArchive(b, "run_set", "run_appended", "run_timed", "run_present", "run_late")
	s.put("run_present", none, 0)
	restoreBriefly(t, b)
	s.do("set", "run_set", "new")
	s.do("append", "run_appended", "new")
	s.do("set", "run_timed", payload, "ex", 10*24*3600)
	passKeep(b)
	plan := b.SavedPlan()
	s.do("append", "run_late", "new")
	wantDone(t, applySaved(t, b, plan), map[string]int64{"runs": 3})
	b.MustApply()
	for _, key := range []string{"run_set", "run_appended", "run_present", "run_late"} {
		s.wantTTL(key, 30*day)
	}
	s.wantTTL("run_timed", 10*day)
}

func TestWriteJustBeforeARestoredKeyGoesSavesIt(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	write := func() {}
	b := intercepted(t, policy(s.nodes[0].URL(), archivedRule)+storetest.Archives(t), storetest.Act, func() { write() })
	s.expireIntoArchive(b, "run_written", "run_left")
	restoreBriefly(t, b)
	passKeep(b)
	write = func() { s.do("append", "run_written", "new") }
	wantDone(t, b.MustApply(), map[string]int64{"runs.restored": 1})
	s.wantTTL("run_written", none)
	s.wantTTL("run_left", gone)
}

func TestRestoredKeyGoesUnderARuleThatHasStoppedArchiving(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.Redis(t, "redis-server"))
	archives := storetest.Archives(t)
	b := bench(t, policy(s.nodes[0].URL(), archivedRule)+archives)
	s.expireIntoArchive(b, "run_1", "run_held")
	b.Load(policy(s.nodes[0].URL(), strings.Replace(fixedRule, "30d", "1s", 1)) + archives + storetest.Promise("runs", "gone_within: 9y"))
	restoreBriefly(t, b)
	wantBlocked(t, b.MustApply(), "runs", 2, "restored")
	b.WantProof(unknown, "restored")
	b.Hold("dispute", "run_held")
	passKeep(b)
	b.MustApply()
	s.wantTTL("run_1", gone)
	s.wantTTL("run_held", none)
	b.Release("dispute")
	b.MustApply()
	s.wantTTL("run_held", gone)
}
