package dagster

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (f *fixture) archiving(keys string) *storetest.Bench {
	return f.bench("").Load(f.policy(keys) + storetest.Archives(f.t))
}

// restoreDaysAgo restores with the clock set back, since ages never count from later than the server's.
func (f *fixture) restoreDaysAgo(b *storetest.Bench, days float64, query archive.Query) {
	f.t.Helper()
	b.Margins.MaxSkew = 30 * retention.Day
	b.SetNow(f.ago(days))
	b.MustRestore(query)
	b.Clock = time.Now
}

func TestRestoredRowsStayAndAreNotArchivedAgain(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("stays", "SUCCESS", sample.Event{Message: "<stays>", Level: 10, Time: f.ago(99).Add(999999000)})
		f.add("goes", "SUCCESS", f.log("goes", 10, 99), f.asset("tagged", planned, "a", "", 99), f.event("end", "PIPELINE_SUCCESS", 99))
		b := f.archiving("archive: {to: cold}\n" + unprotected)
		b.MustApply()
		archived := func() int64 {
			check, err := b.VerifyArchive(t.Context(), b.Catalog())
			f.must(err)
			return check.Records
		}
		before := archived()
		// In SQLite, this event's tag takes the id of the archived one.
		f.add("new", "SUCCESS", f.asset("new", materialized, "a", "", 0))
		for run, days := range map[string]float64{"run/stays": 6, "run/goes": 8} {
			var query archive.Query
			f.must(query.Match.UnmarshalText([]byte(run)))
			f.restoreDaysAgo(b, days, query)
		}
		f.requireLeft("stays", "goes", "tagged", "end", "new")
		requireIn(t, fmt.Sprint(reasons(b.MustApply())), "restored, and kept until")
		f.requireLeft("stays", "end", "new")
		requireSame(t, before, archived())
		story := b.WantStanding("run/stays", retention.Expired)
		requireSame(t, []retention.Keeper{retention.RestoreKeeper(story.Earliest)}, story.KeptBy)
	})
}

func TestArchivedRowsComeBackExactly(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		odd := plainEntry + `10,  "user_message": "<odd> \u0000 \ud800 😀 ' \\ ` + "\n\t" + `", "x": NaN`
		if f.dialect == sqldb.SQLite {
			odd += "\xff\x00end"
		}
		f.add("r", "SUCCESS", sample.Event{Time: f.ago(99).Add(123456000), Text: odd}, f.asset("tagged", planned, "a", "", 99), f.log("error", 40, 99))
		f.change("r", "tagged", "step_key = ''")
		f.add("", "", f.log("runless", 10, 99))
		before, b := f.contents(), f.archiving("archive: {to: cold}\n"+unprotected)
		b.MustApply()
		f.requireLeft("error")
		f.restoreDaysAgo(b, 8, archive.Query{})
		diff := cmp.Diff(before, f.contents())
		if diff != "" {
			t.Error(diff)
		}
		b.MustApply()
		f.requireLeft("error")

		match, err := retention.ParseGlob("run/r")
		f.must(err)
		found, _ := b.Archived(archive.Query{Match: match})
		want := map[bool]int{false: 2, true: 3}[f.Home != ""]
		if len(found) != want {
			t.Errorf("archived twice, the run has %d records and not %d", len(found), want)
		}
	})
}

func TestRestoreNeverOverwrites(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.log("displaced", 10, 99), f.log("restored", 10, 99), f.event("unarchived", "ENGINE_EVENT", 99))
		b := f.archiving("logs: {archive: {to: cold}}")
		b.MustApply()
		f.exec(sample.FileOf("r"), "INSERT INTO event_logs (id, run_id, event) VALUES (1, 'r', '<newer>')")
		if f.dialect == sqldb.Postgres {
			f.exec("", "ALTER SEQUENCE event_logs_id_seq RESTART")
		}
		got := fmt.Sprint(b.MustRestore(archive.Query{}).Restored)
		if got != "{1 1}" {
			t.Errorf("written and present: %s", got)
		}
		f.add("r", "", f.log("next", 10, 0))
		f.requireLeft("newer", "restored", "next")
	})
}

func TestRestoredRowsAreSeenByTheNextRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.add("a", "SUCCESS", f.log("a", 10, 99))
	f.add("b", "SUCCESS", f.log("b", 10, 99))
	f.fill("a", 3, 200, f.log("", 40, 99))
	b := f.archiving("archive: {to: cold}")
	b.MustApply()
	match, err := retention.ParseGlob("run/b")
	f.must(err)
	f.restoreDaysAgo(b, 8, archive.Query{Match: match})
	f.requireLeft("b")
	b.MustApply()
	f.requireLeft()
}

func TestRestoreKeepsATagWhoseIDWasReused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.asset("old", planned, "a", "", 99), f.event("end", "PIPELINE_SUCCESS", 99))
	b := f.archiving("events: {archive: {to: cold}}\n" + unprotected)
	b.MustApply()
	f.add("s", "SUCCESS", f.asset("new", materialized, "a", "", 0))
	b.MustRestore(archive.Query{})
	contents := f.contents()
	if contents["old tag"] == "" || contents["new tag"] == "" {
		t.Errorf("got %v", contents)
	}
}

func TestRestoreSaysWhenARunsFileIsGone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("deleted", "SUCCESS", f.log("lost", 10, 99))
	f.add("r", "SUCCESS", f.log("back", 10, 99))
	b := f.archiving("archive: {to: cold}")
	b.MustApply()
	f.must(os.Remove(filepath.Join(f.Home, sample.FileOf("deleted"))))
	report, err := b.Restore(t.Context(), restore.Request{Store: b.Policy.Stores[0], Catalog: b.Catalog()})
	requireIn(t, fmt.Sprint(report, err), "deleted.db were not restored")
	f.requireLeft("back")
}
