package mongodb

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestDeathAtEveryStep(t *testing.T) {
	w := newWorld(t, conversations)
	sent := w.commands()
	parentsGone, copyDropped := slices.Index(sent, "delete threads")+1, slices.Index(sent, "delete keeptil_undo")+1
	for place := range sent {
		if place > 0 && strings.HasPrefix(sent[place-1], "find") {
			continue // a read changes nothing
		}
		t.Logf("before command %d, %s", place, sent[place])
		w.twoDue()
		logged := w.logged()
		w.dieBefore(place)
		w.MustApply()
		w.requireContents(nil)
		w.requireNoCopy()
		n := w.logged() - logged
		if n != 2 {
			t.Errorf("the log has %d conversations deleted, not 2", n)
		}

		if place < copyDropped {
			want := without(w.twoDue(), second...)
			w.dieBefore(place)
			want = w.arrive(want)
			w.MustApply()
			w.requireContents(want)
			w.requireNoCopy()
		}
		if place < parentsGone {
			want := without(w.twoDue(), second...)
			w.dieBefore(place)
			w.Hold("dispute", "events/1.0")
			w.MustApply()
			w.requireContents(want)
			w.Release("dispute")
		}
	}
}

// halfDeleted leaves both conversations without their messages.
func halfDeleted(t *testing.T) (*world, storetest.Contents) {
	w := newWorld(t, conversations)
	place := slices.Index(w.commands(), "delete threads")
	whole := w.twoDue()
	w.dieBefore(place)
	w.requireContents(without(whole, "events/1.0", "events/1.1", "events/2.0"))
	return w, whole
}

func TestRecoveryNeedsNoRuleAndNoState(t *testing.T) {
	w, whole := halfDeleted(t)
	w.requireNotes(w.plan().Stores[0].Notes, "unfinished", "2 conversations")
	report := storetest.NewBench(t, Kind).Load(policyFor(w.db.URL(), w.db.Name(), "")).MustApply()
	w.requireNotes(report.Stores[0].Notes, "put_back", "put back 2 conversations")
	w.requireContents(whole)
	w.requireNoCopy()
}

func TestRecoveryGoesByTheDeletedMessages(t *testing.T) {
	w, whole := halfDeleted(t)
	w.rules(strings.Replace(conversations, "30d", "75d", 1))
	w.requireCounts(w.MustApply().Rules[0], 1, 0, 0)
	w.requireContents(without(whole, second...))
}

func TestRecoveryLeavesWhatTheApplicationDeleted(t *testing.T) {
	w, whole := halfDeleted(t)
	w.remove("threads", d("_id", oid(1)))
	w.rules("").MustApply()
	w.requireContents(without(whole, first...))
}

func TestRecoveryKeepsTheCopyUntilAllIsBack(t *testing.T) {
	w, whole := halfDeleted(t)
	w.command("createIndexes", "events", "indexes", bson.A{d("key", d("data.at", 1), "name", "one", "unique", true)})
	failure := w.rules("").Try(engine.ApplyRequest{}).Stores[0].Error
	if !strings.Contains(failure, "unique index") || strings.Contains(failure, fmt.Sprint(w.ago(80).UnixNano())) {
		t.Errorf("the run ended with %q", failure)
	}
	w.command("dropIndexes", "events", "index", "one")
	w.MustApply()
	w.requireContents(whole)
}

func TestRecoveryPassesANewerValidator(t *testing.T) {
	w, whole := halfDeleted(t)
	w.needMongoDB("validators")
	w.command("collMod", "events", "validator", d("schema", 2))
	w.rules("").MustApply()
	w.requireContents(whole)
}
