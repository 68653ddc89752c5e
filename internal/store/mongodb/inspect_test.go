package mongodb

import (
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	idleFor40Days   = "gone_within: 40d, from: last_activity"
	deletedFor3Days = "gone_within: 3d, from: deleted"
)

func (w *world) observation(verdict obligation.Verdict, culprit string) *obligation.Observation {
	w.t.Helper()
	return w.WantProof(verdict, culprit).Findings[0].Observation
}

func TestWhatOnlySharesAHeldConversationIsOverdue(t *testing.T) {
	const copies = 3 // the hold's own, of the whole conversation
	t.Run("a hold on a message", func(t *testing.T) {
		w := newWorld(t, "").promise(conversations, "conversations", idleFor40Days)
		w.conversation(1, 90, 80, 70)
		w.Hold("case", "events/1.0")
		w.applyRemoves()
		seen := w.observation(breached, "held data in the same conversation (hold case)")
		if seen.OverdueItems() != 1 || seen.Oldest == nil || seen.Oldest.Item != threadName(1) || len(seen.Exceptions) != 1 || seen.Exceptions[0].Count != 1+copies {
			t.Errorf("%+v", seen)
		}
		for name, kind := range map[string]string{threadName(1): "neighbour", "events/1.0": "hold", "events/1.1": "neighbour"} {
			story := w.WantStanding(name, retention.Expired)
			if len(story.KeptBy) != 1 || string(story.KeptBy[0].Kind) != kind {
				t.Errorf("%s is kept by %+v", name, story.KeptBy)
			}
		}
	})
	t.Run("a hold on a period", func(t *testing.T) {
		w := newWorld(t, "").promise(conversations, "conversations", idleFor40Days)
		w.conversation(1, 90, 80, 70)
		_, err := w.addHold(threadName(1), retention.Hold{From: w.ago(95), To: w.ago(75)})
		w.must(err)
		w.applyRemoves()
		seen := w.observation(breached, "held data in the same conversation")
		if len(seen.Overdue) != 1 || seen.Overdue[0].Item != "events/1.1" {
			t.Errorf("%+v", seen)
		}
	})
	t.Run("a hold on the parent names its messages", func(t *testing.T) {
		w := newWorld(t, "").promise(byUUID(conversations), "conversations", idleFor40Days)
		w.chat(1, 90, 80, 70)
		w.Hold("case", threadName(1))
		w.applyRemoves()
		seen := w.observation(met, "")
		if len(seen.Exceptions) != 1 || seen.Exceptions[0].Count != 1+copies {
			t.Errorf("%+v", seen)
		}
	})
}

// restoredWorld has archived a log line and restored it. The archive keeps its segments for a day.
func restoredWorld(t *testing.T, into string) (w *world, promise func(rules, rule, keys string)) {
	w = newPastWorld(t, "")
	promise = func(rules, rule, keys string) {
		const rest = "archives: {cold: {url: cold, keep: 1d}}\nschedule: 1h\n"
		w.Load(policyFor(w.db.URL(), w.db.Name(), rules) + rest + storetest.Promise(rule, keys))
	}
	w.insert("logs", d("_id", 1, "at", w.ago(32), "level", "debug"))
	promise(archivedLogs, "logs", deletedFor3Days)
	w.MustApply()
	_, err := w.restoreInto(into)
	w.must(err)
	return w, promise
}

const archivedLogs = "\n  - {name: logs, collection: logs, time: {field: at}, older_than: 30d, archive: {to: cold}}"

func TestARestoredDocumentOutlivesItsDeadline(t *testing.T) {
	for _, place := range []string{"in place", "in another database"} {
		t.Run(place, func(t *testing.T) {
			into := ""
			if place != "in place" {
				into = testserver.MongoDB(t).Name()
			}
			w, promise := restoredWorld(t, into)
			w.after(2).MustApply()
			w.WantProof(atRisk, "restored")
			w.after(4).MustApply()
			w.WantProof(breached, "restored")
			promise(archivedLogs, "logs", "gone_within: 34d")
			w.WantProof(breached, "restored")

			// The rule that archived it answers for it, whatever that rule selects now.
			w.insert("lines", d("at", w.now))
			promise(strings.Replace(archivedLogs, "collection: logs", "collection: lines", 1), "logs", deletedFor3Days)
			w.WantProof(breached, "restored")

			promise(archivedLogs, "logs", deletedFor3Days)
			w.after(8).MustApply()
			w.WantProof(met, "")
		})
	}
}

func TestCopiesCountAfterTheirRuleHasLeftThePolicy(t *testing.T) {
	w, promise := restoredWorld(t, testserver.MongoDB(t).Name())
	w.after(4).MustApply()
	w.insert("lines", d("at", w.now))
	promise(strings.ReplaceAll(logs, "logs", "lines"), "", "gone_within: 34d")
	w.WantProof(breached, "restored")
}

func TestSegmentsCountAfterTheirRuleIsRenamed(t *testing.T) {
	w := newWorld(t, "").promise(archivedLogs, "", "gone_within: 40d")
	w.insert("logs", d("at", w.ago(50)))
	w.MustApply()
	w.promise(strings.Replace(logs, "name: logs", "name: lines", 1), "", "gone_within: 40d").WantProof(breached, "")
}

func TestCopiesWhoseListIsLostAreDoubt(t *testing.T) {
	other := &world{t: t, db: testserver.MongoDB(t)}
	w, _ := restoredWorld(t, other.db.Name())
	w.command("drop", string(copiesCollection))
	w.after(8).MustApply()
	w.WantProof(unknown, "no longer lists")
	other.remove("logs", d())
	w.WantProof(met, "")
}

func TestACopyHasTheLastActivityOfItsConversation(t *testing.T) {
	w := newWorld(t, "").promise(archivedConversations, "conversations", "gone_within: 2y, from: last_activity")
	w.conversation(1, 900, 800, 31)
	w.MustApply()
	_, err := w.restoreInto(testserver.MongoDB(t).Name())
	w.must(err)
	w.WantProof(met, "")
}

func TestUndoCopiesOutliveTheirDeadline(t *testing.T) {
	// The run dies when it has deleted all, and has only its copy left to drop.
	diedBeforeDropping := func(t *testing.T, part int) *world {
		w := newPastWorld(t, "").rules(conversations)
		place := slices.Index(w.commands(), "delete keeptil_undo") + part
		w.twoDue()
		w.dieBefore(place)
		w.requireContents(nil)
		return w.after(4)
	}
	t.Run("from deleted", func(t *testing.T) {
		w := diedBeforeDropping(t, 0).promise(conversations, "conversations", deletedFor3Days)
		w.WantProof(breached, "")
		w.WantStanding("events/1.0", retention.Unreferenced)
		w.MustApply()
		w.WantProof(met, "")
	})
	t.Run("under no rule", func(t *testing.T) {
		w := diedBeforeDropping(t, 0)
		w.insert("logs", d("at", w.now))
		w.promise(logs, "", deletedFor3Days).WantProof(breached, "")
	})
	t.Run("without a head", func(t *testing.T) {
		w := diedBeforeDropping(t, 1).promise(conversations, "conversations", idleFor40Days)
		if w.observation(unknown, "").Unreadable == nil {
			t.Error("the copy was not seen")
		}
		w.MustApply()
		w.WantProof(met, "")
	})
}

func TestAnOrphanThatIsDueMayHaveLostItsParentLongAgo(t *testing.T) {
	w := newWorld(t, "").promise(conversations, "conversations", idleFor40Days)
	w.conversation(1, 1, 1)
	w.insert("events", w.message("old", 2, 900), w.message("young", 3, 2))
	w.MustApply()
	w.promise(conversations+orphans, "orphans", "gone_within: 31d, from: deleted").WantProof(unknown, "")
	w.applyRemoves("events/old")
	w.WantProof(met, "")
}

func TestADocumentUnderTwoRulesGoesByTheSooner(t *testing.T) {
	w := newWorld(t, conversations+messagesAlone)
	w.conversation(1, 90, 80, 1)
	story := w.WantStanding("events/1.0", retention.Expired)
	if len(story.Rules) != 2 || len(story.KeptBy) > 0 || story.Earliest.After(w.Clock()) {
		t.Errorf("%+v", story)
	}
	w.applyRemoves("events/1.0")
}

func TestExplainFindsARestoredCopy(t *testing.T) {
	w, _ := copied(t)
	story := w.WantStanding("events/1.0", retention.Expired)
	if len(story.KeptBy) != 1 || !story.Earliest.Equal(story.KeptBy[0].Until) || len(story.Details) != 1 {
		t.Errorf("%+v", story)
	}
	w.MustRestore(archive.Query{})
	w.after(8).MustApply()
	w.WantStanding("events/1.0", retention.Gone)
}

func TestOnlyATTLIndexOnAllDocumentsSaysWhenOneGoes(t *testing.T) {
	w := newWorld(t, "")
	w.needMongoDB("TTL indexes")
	for collection, options := range map[string][]any{"all": nil, "some": {"partialFilterExpression", d("level", "debug")}} {
		w.insert(collection, d("_id", 1, "at", w.now))
		w.index(collection, d("at", 1), append(options, "expireAfterSeconds", 86400)...)
		story := w.WantStanding(collection+"/1", retention.Live)
		if story.Earliest.IsZero() != (collection == "some") || len(story.Details) != 1 {
			t.Errorf("%+v", story)
		}
	}
}

func TestAHoldThatMatchesNothingYetRemembersItsLink(t *testing.T) {
	w := newWorld(t, conversations)
	w.conversation(2, 90, 80)
	w.requireNotes(w.Hold("case", threadName(1)).Notes, "matched_nothing", "matches nothing now")
	w.conversation(1, 90, 80)
	w.rules(messagesAlone).applyRemoves("events/2.0")
}

func TestADatabaseIsForgottenWithItsLastCopy(t *testing.T) {
	other := &world{t: t, db: testserver.MongoDB(t)}
	other.insert("logs", d("_id", "the application's own"))
	w, _ := restoredWorld(t, other.db.Name())
	w.after(8).MustApply()
	w.WantProof(met, "")
}
