package mongodb

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// newPastWorld archives, and begins three weeks ago, since ages never count from later than the server's clock.
func newPastWorld(t *testing.T, rules string) *world {
	w := newArchivingWorld(t, rules)
	w.Margins.MaxSkew = 30 * retention.Day
	w.now = w.now.Add(-21 * retention.Day)
	return w.after(0)
}

// after sets the clock of a past world.
func (w *world) after(days int) *world {
	w.SetNow(w.now.Add(time.Duration(days) * retention.Day))
	return w
}

func (w *world) restoreInto(name string) (*restore.Report, error) {
	return w.Restore(w.t.Context(), restore.Request{Store: w.Policy.Stores[0], Catalog: w.Catalog(), Into: name})
}

// copied archives two conversations, and restores them into another database.
func copied(t *testing.T) (w, other *world) {
	w, other = newPastWorld(t, conversations), &world{t: t, db: testserver.MongoDB(t)}
	w.twoDue()
	w.MustApply()
	_, err := w.restoreInto(other.db.Name())
	w.must(err)
	return w, other
}

func TestRestoredDocumentsStayAndAreNotArchivedAgain(t *testing.T) {
	w := newPastWorld(t, conversations+filterRule("{at: {$exists: true}}"))
	w.twoDue()
	w.insert("logs", d("_id", 1, "at", w.ago(50)), d("_id", 2, "at", w.ago(50)))
	w.MustApply()
	w.MustRestore(archive.Query{})
	report := w.after(6).applyRemoves()
	w.requireCounts(report.Rules[0], 0, 0, 2)
	w.requireCounts(report.Rules[1], 0, 0, 2)
	story := w.WantStanding("events/1.0", retention.Expired)
	if len(story.KeptBy) != 1 || story.KeptBy[0].Kind != "restore" || !story.Earliest.Equal(story.KeptBy[0].Until) {
		t.Errorf("%+v", story)
	}

	w.set("logs", 2, "note", "edited")
	w.after(8).applyRemoves(slices.Concat(first, second, []string{"logs/1", "logs/2"})...)
	check, err := w.VerifyArchive(t.Context(), w.Catalog())
	w.must(err)
	if check.Records != 7+1 {
		t.Errorf("the archive has %d records, and should have the seven and the edit", check.Records)
	}
}

func TestCopiesInAnotherDatabaseGo(t *testing.T) {
	w, other := copied(t)
	other.set("events", "1.0", "note", "edited")
	other.insert("events", d("_id", "own"))
	all := other.contents()
	w.after(6).MustApply()
	other.requireContents(all)

	w.Hold("dispute", threadName(2))
	w.requireCounts(w.after(8).rules("").MustApply().Rules[0], 2, 2, 1)
	other.requireContents(without(all, threadName(1), "events/1.1"))
	n := w.logged()
	if n != 2+2 {
		t.Errorf("the log has %d items deleted, and should have two conversations and two copies", n)
	}

	w.Release("dispute")
	other.remove("events", d("_id", "1.0"))
	w.MustApply()
	other.requireContents(storetest.Contents{"events/own": all["events/own"]})
	rules := w.plan().Rules
	if len(rules) > 0 {
		t.Errorf("with no copy left, the plan has %+v", rules[0])
	}
}

func TestACopyThatIsEditedAtTheLastMomentStays(t *testing.T) {
	w, other := copied(t)
	var want storetest.Contents
	w.after(8).inAct(func(command string) bool {
		if command == "delete events" {
			other.set("events", "1.0", "note", "edited")
			want = storetest.Contents{"events/1.0": other.contents()["events/1.0"]}
		}
		return want != nil
	})
	w.MustApply()
	other.requireContents(want)
}

func TestWhatWasThereBeforeARestoreIsNoCopy(t *testing.T) {
	w, other := newPastWorld(t, conversations), &world{t: t, db: testserver.MongoDB(t)}
	w.twoDue()
	other.insert("threads", w.thread(1, 90))
	want := other.contents()
	w.MustApply()
	for _, day := range []int{0, 5} {
		_, err := w.after(day).restoreInto(other.db.Name())
		w.must(err)
	}
	rule := w.after(8).MustApply().Rules[1]
	if rule.Due.Items != 0 || rule.Covered != 4 {
		t.Errorf("the second restore did not extend the stay: %+v", rule)
	}
	w.after(13).MustApply()
	other.requireContents(want)
}

func TestProveSeesCopies(t *testing.T) {
	w, _ := copied(t)
	overdue := func() int64 {
		report, err := w.Prove(t.Context(), time.Time{}, time.Time{})
		w.must(err)
		return report.Obligations[0].Findings[0].Observation.OverdueItems()
	}
	w.promise(conversations, "conversations", "gone_within: 40d, from: last_activity")
	with := overdue()
	w.after(8).MustApply()
	without := overdue()
	if with != 5 || without != 0 {
		t.Errorf("%d items are overdue with the copies, and %d without", with, without)
	}
}

func TestRestoreIntoAnotherStoreIsRefused(t *testing.T) {
	w, other := newArchivingWorld(t, conversations), newWorld(t, logs)
	w.twoDue()
	w.MustApply()
	other.insert("logs", d("at", w.now))
	other.MustApply()
	want := other.contents()
	if _, err := w.restoreInto(other.db.Name()); !errors.As(err, &retention.UsageError{}) {
		t.Errorf("got %v", err)
	}
	other.requireContents(want)
}

func TestNothingIsRestoredForATTLIndexToTake(t *testing.T) {
	w := newArchivingWorld(t, filterRule("{at: {$exists: true}}"))
	w.needMongoDB("TTL indexes")
	w.insert("logs", d("_id", 1, "at", w.ago(40)), d("_id", 2, "at", w.ago(55)))
	want := without(w.contents(), "logs/2")
	w.MustApply()
	w.index("logs", d("at", 1), "expireAfterSeconds", 86400*60)
	report, _ := w.restoreInto("")
	w.requireNotes(report.Notes, "not_restored", "logs/2, which TTL index at of logs")
	w.requireContents(want)
}
