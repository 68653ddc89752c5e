package mongodb

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
)

const messagesAlone = "\n  - {collection: events, time: {field: data.at, as: nanos}, older_than: 30d}"

func TestHoldKeepsTheWholeConversation(t *testing.T) {
	w := newWorld(t, conversations)
	for _, pattern := range []string{threadName(1), "threads/" + strings.ToUpper(oid(1).Hex()), "threads/*01", "events/1.1", "events/1.*"} {
		w.twoDue()
		matched := w.Hold("dispute", pattern).Matched.Items
		if matched != 1 {
			t.Errorf("%s matched %d", pattern, matched)
		}
		w.requireCounts(w.applyRemoves(second...).Rules[0], 1, 1, 0)
		w.Release("dispute")
	}
	w.applyRemoves(first...)
}

func TestHoldOnAConversationBindsOtherRules(t *testing.T) {
	w := newWorld(t, conversations)
	w.twoDue()
	w.Hold("dispute", threadName(1))
	// The policy no longer says whose messages these are.
	w.rules(messagesAlone).applyRemoves("events/2.0")
	w.remove("threads", d())
	w.requireCounts(w.rules(orphans).applyRemoves().Rules[0], 0, 2, 0)
}

func TestHoldFollowsARenamedCollection(t *testing.T) {
	w := newWorld(t, logs)
	w.insert("logs", d("_id", 1, "at", w.ago(50)), d("_id", 2, "at", w.ago(50)))
	w.Hold("dispute", "logs/1")
	w.rename("logs", "lines")
	w.rules(strings.ReplaceAll(logs, "logs", "lines")).applyRemoves("lines/2")
}

func (w *world) addHold(pattern string, hold retention.Hold) (*legalhold.Report, error) {
	hold.Name = "dispute"
	w.must(hold.Match.UnmarshalText([]byte(pattern)))
	return w.AddHold(w.t.Context(), w.Policy.Stores[0], hold)
}

func TestHoldOnAPeriodKeepsConversationsActiveInIt(t *testing.T) {
	w := newWorld(t, conversations+logs)
	w.conversation(1, 90, 70, 40)
	w.conversation(2, 90, 80)
	w.insert("logs", d("_id", 1, "at", w.ago(70)), d("_id", 2, "at", w.ago(50)))
	report, err := w.addHold("*", retention.Hold{From: w.ago(75), To: w.ago(65)})
	w.must(err)
	if report.Matched.Items != 2 {
		t.Errorf("it matched %d", report.Matched.Items)
	}
	w.applyRemoves(slices.Concat(second, []string{"logs/2"})...)
}

func TestHoldThatCannotMatchSaysWhy(t *testing.T) {
	w := newWorld(t, conversations)
	w.twoDue()
	w.requireNotes(w.Hold("dispute", "thread/*").Notes, "no_such_collection", `did you mean "threads"?`)
	id := oid(1).Hex()
	for pattern, want := range map[string]string{
		"threads": "threads/*", "threads/": "threads/*", "thread": `did you mean "threads"?`, id: "COLLECTION/" + id, "/" + id: "COLLECTION/" + id,
		`threads/ObjectId("` + id + `")`: threadName(1), `threads/{"$oid": "` + id + `"}`: threadName(1),
		"threads." + id: threadName(1), "threads:" + id: threadName(1),
		w.db.Name() + "." + threadName(1): "write " + threadName(1), w.db.Name() + ".threads": "write threads/*",
	} {
		_, err := w.addHold(pattern, retention.Hold{})
		if _, usage := errors.AsType[retention.UsageError](err); !usage || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", pattern, err)
		}
	}
}
