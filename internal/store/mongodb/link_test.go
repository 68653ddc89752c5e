package mongodb

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// byUUID makes rules link by the parent's field uuid.
func byUUID(rules string) string {
	return strings.ReplaceAll(rules, "key_as: hex", "key_as: string, parent_key: uuid")
}

func uuid(n int) string { return fmt.Sprintf("5f0c7e1a-0000-4000-8000-%012d", n) }

// chat is a conversation whose messages name its field uuid.
func (w *world) chat(n, days int, messageDays ...int) {
	w.t.Helper()
	w.insert("threads", append(w.thread(n, days), d("uuid", uuid(n))...))
	var messages []bson.D
	for i, days := range messageDays {
		message := w.message(fmt.Sprintf("%d.%d", n, i), n, days)
		message[1].Value = uuid(n)
		messages = append(messages, message)
	}
	if len(messages) > 0 {
		w.insert("events", messages...)
	}
}

func TestALinkThatLinksNothingBlocksAtAnySize(t *testing.T) {
	for _, chats := range []int{1, 10} {
		w := newWorld(t, "")
		for n := range chats {
			w.chat(n, 90, append(slices.Repeat([]int{80}, 19), 1)...)
		}
		for _, rules := range []string{conversations, orphans} {
			w.requireNotes(w.rules(rules).applyRemoves().Stores[0].Notes, "rule_blocked", "thread_id of events links no document to the _id of threads")
		}
		w.requireNotes(w.rules(byUUID(conversations + orphans)).applyRemoves().Stores[0].Notes, "rule_blocked")
	}
}

func TestOneLinkAmongManyOrphansIsEnough(t *testing.T) {
	w := newWorld(t, orphans)
	w.conversation(1, 90, 80)
	want := w.contents()
	var strays []bson.D
	for n := range documentsAtOnce + 1 {
		strays = append(strays, w.message(fmt.Sprint("stray", n), 2+n, 80))
	}
	w.insert("events", strays...)
	w.MustApply()
	w.requireContents(want)
}

func TestAnEmptyCollectionProvesNoLink(t *testing.T) {
	w := newWorld(t, conversations)
	w.conversation(1, 90)
	w.command("create", "events")
	w.requireCounts(w.applyRemoves().Rules[0], 0, 0, 1)

	// Beside children that do link, an empty collection is a feature that nobody uses.
	w.command("create", "votes")
	w.conversation(2, 90, 1)
	w.rules(strings.Replace(conversations, "}]", "}, {collection: votes, key: thread, time: {field: at}}]", 1)).applyRemoves(threadName(1))

	w.insert("events", w.message("old", 2, 80))
	w.remove("threads", d())
	w.requireCounts(w.rules(orphans).applyRemoves().Rules[0], 0, 0, 1)
}

func TestTheLastLinksThatKeeptilDeletesLeaveNoDoubt(t *testing.T) {
	w := newWorld(t, conversations+orphans)
	w.conversation(1, 90, 80)
	w.conversation(2, 20)
	w.insert("events", w.message("old", 3, 80), w.message("younger", 3, 20))
	w.applyRemoves(threadName(1), "events/1.0", "events/old")
	w.rules(strings.ReplaceAll(conversations+orphans, "30d", "10d")).applyRemoves(threadName(2), "events/younger")

	// The application goes on, and has come to link in another way.
	w.chat(4, 90, 80, 0)
	w.requireNotes(w.applyRemoves().Stores[0].Notes, "rule_blocked", "Rule conversations", "Rule orphans")
}

func TestParentKey(t *testing.T) {
	onEachServer(t, byUUID(conversations+orphans), func(_ *testing.T, w *world) {
		w.chat(1, 90, 80, 70)
		w.chat(2, 90, 80, 1)
		w.chat(3, 90, 80)
		w.remove("threads", d("_id", oid(3)))
		w.applyRemoves(threadName(1), "events/1.0", "events/1.1", "events/3.0")
	})
}

func TestAParentKeyThatIsMissingOrSharedIsDoubt(t *testing.T) {
	w := newWorld(t, byUUID(conversations+orphans))
	for n := 1; n <= 4; n++ {
		w.chat(n, 90, 80)
	}
	w.set("threads", oid(2), "uuid", nil)
	w.set("threads", oid(3), "uuid", bson.A{uuid(3)})
	w.insert("threads", append(w.thread(5, 1), d("uuid", strings.ToUpper(uuid(4)))...))
	report := w.applyRemoves(threadName(1), "events/1.0")
	w.requireCounts(report.Rules[0], 1, 0, 3)
	w.requireNotes(report.Stores[0].Notes, "unreadable", "uuid is missing, or is not one id", "another document has the same uuid")
	w.requireNotes(report.Stores[0].Notes, "rule_blocked", `Rule orphans will delete nothing, since uuid is missing, or is not one id, in document "`+threadName(2))
}

func TestAHoldFollowsTheParentKey(t *testing.T) {
	for _, pattern := range []string{threadName(1), "threads/*ab*01", "threads/" + uuid(1)} {
		w := newWorld(t, byUUID(conversations))
		for n := 1; n <= 3; n++ {
			w.chat(n, 90, 80, 1)
		}
		matched := w.Hold("dispute", pattern).Matched.Items
		if matched != 1 {
			t.Errorf("%s matched %d", pattern, matched)
		}
		w.remove("threads", d("_id", oid(1)))
		w.rules(messagesAlone).applyRemoves("events/2.0", "events/3.0")
	}

	w := newWorld(t, byUUID(conversations)+messagesAlone)
	w.chat(2, 90, 1)
	w.Hold("dispute", threadName(1))
	w.chat(1, 90, 80, 1)
	w.requireCounts(w.applyRemoves().Rules[1], 0, 1, 0)
}

func TestAConversationIsPutBackByItsParentKey(t *testing.T) {
	w := newWorld(t, byUUID(conversations))
	w.chat(1, 90, 80)
	var want storetest.Contents
	before := w.contents()
	w.inAct(func(command string) bool {
		if command == "delete threads" {
			w.insert("events", d("_id", "new", "thread_id", uuid(1), "data", d("at", w.now.UnixNano())))
			want = storetest.Contents{"events/new": w.contents()["events/new"], "events/1.0": before["events/1.0"], threadName(1): before[threadName(1)]}
		}
		return want != nil
	})
	w.Try(engine.ApplyRequest{})
	w.requireContents(want)
}

func TestParentKeyInArchivesAndEvidence(t *testing.T) {
	const archivedMessages = "\n  - {collection: events, time: {field: data.at, as: nanos}, older_than: 60d, archive: {to: cold}}"
	w := newWorld(t, "").promise(byUUID(archivedConversations)+archivedMessages, "conversations", "gone_within: 1y 40d, from: last_activity")
	w.chat(1, 900, 800)
	w.chat(2, 900, 70, 5)
	story := w.WantStanding("events/2.1", retention.Live)
	if !slices.Contains(story.Details, "it goes with "+threadName(2)) {
		t.Errorf("%+v", story)
	}
	seen := w.WantProof(breached, "").Findings[0].Observation
	if seen.OverdueItems() != 1 {
		t.Errorf("%+v", seen)
	}
	w.applyRemoves(threadName(1), "events/1.0", "events/2.0")
	for name, records := range map[string]int{threadName(1): 2, threadName(2): 1} {
		var query archive.Query
		w.must(query.Match.UnmarshalText([]byte(name)))
		found, _ := w.Archived(query)
		if len(found) != records {
			t.Errorf("%s has %d records", name, len(found))
		}
	}
}

func TestDiscoverFindsTheParentKey(t *testing.T) {
	w := newWorld(t, "")
	w.chat(1, 900, 900, 5)
	w.chat(2, 900, 800)
	w.drafted()
	w.applyRemoves(threadName(2), "events/2.0")
}
