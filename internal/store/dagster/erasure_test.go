package dagster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	byUser = "personal: [{find: {user: user_id}}]"
	cold   = "archives: {cold: {url: cold, keep: 1y}}\n"
)

// addTagged takes the tags' keys and values in turn.
func (f *fixture) addTagged(run, status string, tags []string, events ...sample.Event) {
	f.t.Helper()
	byKey := map[string]string{}
	for i := 0; i < len(tags); i += 2 {
		byKey[tags[i]] = tags[i+1]
	}
	f.must(f.Add(f.t.Context(), sample.Run{ID: run, Status: status, Events: events, Tags: byKey}))
}

func of(user string) []string { return []string{"user_id", user} }

func requireInFiles(t *testing.T, b *storetest.Bench, text string, want bool) {
	t.Helper()
	files := b.FilesWith(text)
	if len(files) > 0 != want {
		t.Errorf("%q is in the files %q", text, files)
	}
}

func TestErasureTakesOnePersonsLogEntries(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		cutOff := f.log("", 20, 1)
		cutOff.Text = `{"user_message": "<cut-off>`
		f.addTagged("a", "FAILURE", append(of("u7"), "mail", "Seven@X"), f.log("seven-old", 10, 30), f.log("seven-debug", 10, 1), f.log("seven-error", 40, 1),
			f.log("seven-custom", 25, 1), cutOff, f.event("failure", "STEP_FAILURE", 1), f.asset("asset", materialized, "a", "", 1), f.event("untyped", "STEP_START", 1))
		f.change("a", "untyped", "dagster_event_type = NULL")
		f.addTagged("b", "SUCCESS", of("u7"), f.log("seven-second", 20, 1))
		f.addTagged("deleted", "SUCCESS", of("u7"), f.log("seven-deleted", 10, 30))
		for i, user := range []string{"u70", "U7", "u7 ", ""} {
			f.addTagged(fmt.Sprint("other", i), "SUCCESS", of(user), f.log(fmt.Sprint("other", i), 20, 1), f.log("other-old", 10, 30))
		}
		f.addTagged("key", "SUCCESS", []string{"USER_ID", "u7"}, f.log("key", 20, 1))
		b := f.bench("").Load(f.policy("archive: {to: cold}\npersonal: [{find: {email: mail}, learn: {user: user_id}}, {find: {user: user_id}}]") + cold)
		b.MustApply()
		requireInFiles(t, b, "seven-deleted", true)
		f.exec(sample.RunsFile, "DELETE FROM run_tags WHERE run_id = 'deleted'")
		f.exec(sample.RunsFile, "DELETE FROM runs WHERE run_id = 'deleted'")

		found, records := b.Find(true, "email=seven@x")
		requireIn(t, fmt.Sprintf("%s", records), "seven-error", "seven-old", "cut-off", "Seven@X")
		requireIn(t, fmt.Sprint(found.Mentions), "column value of table run_tags")
		b.Erase("seven", "email=seven@x")
		b.MustApply()
		requireIn(t, fmt.Sprintf("%+v", b.RequireStatus("seven", erasure.Done)), "the tag that names the person")
		f.requireLeft("failure", "asset", "untyped", "other0", "other1", "other2", "other3", "key")
		requireSame(t, 2, f.count(sample.RunsFile, "run_tags WHERE run_id = 'a'"))
		requireInFiles(t, b, "seven-", false)
		requireInFiles(t, b, "other-old", true)
	})
}

func TestErasureLeavesNoTraceInARunsFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	var events []sample.Event
	for range 100 {
		events = append(events, f.log("seven-said", 20, 1), f.event("start", "STEP_START", 1))
	}
	f.addTagged("a", "SUCCESS", of("u7"), events...)
	b := f.bench(byUser)
	b.Erase("seven", "user=u7")
	b.MustApply()
	f.requireLeft("start")
	content, err := os.ReadFile(filepath.Join(f.Home, sample.FileOf("a")))
	f.must(err)
	requireSame(t, 0, strings.Count(string(content), "seven-said"))
}

func TestWhatAnErasureWaitsFor(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addTagged("running", "STARTED", of("u7"), f.log("running", 40, 1))
		f.addTagged("held", "SUCCESS", of("u7"), f.log("held", 40, 1))
		f.addTagged("obliged", "SUCCESS", of("u7"), f.log("obliged", 20, 1), f.log("past", 20, 20), f.log("uncovered", 30, 1))
		policy := f.policy("archive: {to: cold}\n"+byUser) + cold
		b := f.bench("").Load(policy + storetest.Promise("logs.info", "keep_at_least: 10d"))
		b.Hold("dispute", "run/held")
		b.Erase("seven", "user=u7")
		b.MustApply()
		f.requireLeft("running", "held", "obliged")
		b.RequireStatus("seven", erasure.Open)

		f.exec(sample.RunsFile, "UPDATE runs SET status = 'SUCCESS'")
		f.at = func(step storetest.Step) error {
			if step.Call == storetest.Act {
				return errors.New("the server is gone")
			}
			return nil
		}
		b.Try(engine.ApplyRequest{})
		b.RequireStatus("seven", erasure.Open)
		f.at = nil
		b.MustApply()
		f.requireLeft("held", "obliged")
		b.RequireStatus("seven", erasure.Held)

		b.Release("dispute")
		b.Load(policy).MustApply()
		f.requireLeft()
		b.RequireStatus("seven", erasure.Done)
		requireSame(t, 0, len(b.HoldCopies()))
	}, sqldb.Postgres, sqldb.SQLite)
}

func TestAHoldOnAPersonKeepsTheirRunsAndLaterOnes(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addTagged("a", "SUCCESS", of("u7"), f.log("held", 10, 30), f.event("engine", "ENGINE_EVENT", 90))
		f.addTagged("b", "SUCCESS", of("u70"), f.log("expired", 10, 30))
		f.addTagged("c", "SUCCESS", of("u8"), f.log("erased", 40, 1))
		b := f.bench("").Load(f.policy(byUser) + cold)
		requireSame(t, 2, b.HoldPerson("dispute", "user=u7").Matched.Items)
		requireSame(t, 3, len(b.HoldCopies()))

		f.addTagged("d", "SUCCESS", of("u7"), f.log("later", 10, 30))
		requireSame(t, 3, reasons(b.MakePlan().Report())["hold dispute"])
		b.Erase("eight", "user=u8")
		b.MustApply()
		f.requireLeft("held", "engine", "later")
		b.RequireStatus("eight", erasure.Done)
		requireSame(t, 5, len(b.HoldCopies()))

		// A misspelt tag would leave the hold with no new run to keep.
		f.addTagged("e", "SUCCESS", of("u7"), f.log("latest", 10, 30))
		b.Load(f.policy("personal: [{find: {user: userid}}]") + cold).Try(engine.ApplyRequest{})
		f.requireLeft("held", "engine", "later", "latest")

		b.Load(f.policy(byUser) + cold).Release("dispute")
		b.MustApply()
		f.requireLeft()
	}, sqldb.MySQL, sqldb.SQLite)
}

func TestATagThatNoRunHasIsAnError(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.addTagged("a", "SUCCESS", of("u7"), f.log("young", 20, 1), f.log("expired", 10, 30))
	b := f.bench(byUser)
	b.Erase("seven", "user=u7")
	b.Load(f.policy("personal: [{find: {user: userid}}]")).Try(engine.ApplyRequest{})
	f.requireLeft("young")
	requireIn(t, fmt.Sprint(b.RequireStatus("seven", erasure.Open).Failures), `no run has the tag "userid"`)

	_, err := b.Parse(f.policy("personal: [{find: {user: user_id}, clear: [user_id]}]"))
	requireIn(t, fmt.Sprint(err), "no fields to clear")

	drafts, err := Kind.Discover(t.Context(), f.Home, config.Environment{Clock: time.Now})
	f.must(err)
	b.Load(storetest.Policy("dagster", strings.ReplaceAll(drafts[0].Text, config.Guess, ""))).MustApply()
	f.requireLeft()
	b.RequireStatus("seven", erasure.Done)
}
