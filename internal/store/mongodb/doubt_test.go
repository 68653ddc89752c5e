package mongodb

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/engine"
)

func TestSlipsInThePolicyDeleteNothing(t *testing.T) {
	w := newWorld(t, "")
	w.conversation(1, 90, 80, 1)
	for _, c := range []struct{ rules, from, to, reason string }{
		{conversations, "collection: events", "collection: event", `collection event does not exist (did you mean "events"?)`},
		{conversations, "key: thread_id", "key: threadId", "no document in events has the key threadId"},
		{conversations, "key_as: hex", "key_as: same", "in the way that key_as declares"},
		{conversations, "data.at", "data.time", "data.time is missing"},
		{conversations, "nanos", "micros", "implausible"},
		{orphans, "collection: threads", "collection: thread", "collection thread does not exist"},
		{orphans, "key: thread_id", "key: threadId", "no document in events has the key threadId"},
	} {
		rule := w.rules(strings.Replace(c.rules, c.from, c.to, 1)).applyRemoves().Rules[0]
		if !strings.Contains(fmt.Sprint(rule.Reasons), c.reason) {
			t.Errorf("with %s the reasons are %v", c.to, rule.Reasons)
		}
	}
	w.rules(strings.Replace(orphans, "key_as: hex", "key_as: same", 1)).applyRemoves()

	w.Load(policyFor(w.db.URL(), "misspelt", logs))
	failure := w.Try(engine.ApplyRequest{}).Stores[0].Error
	if !strings.Contains(failure, `database "misspelt" does not exist`) {
		t.Errorf("the run ended with %q", failure)
	}
}

func TestKeyOfSomethingElseDeletesNothing(t *testing.T) {
	w := newWorld(t, strings.ReplaceAll(conversations+orphans, "thread_id", "run_id"))
	for n := range 20 {
		w.insert("threads", w.thread(n, 90))
		w.insert("events", append(w.message(fmt.Sprint(n), n, 20+n), d("run_id", oid(100+n).Hex())...))
	}
	w.requireNotes(w.applyRemoves().Stores[0].Notes, "rule_blocked",
		"Rule conversations will delete nothing, since run_id of events links no document to the _id of threads", "Rule orphans will delete nothing")
	w.requireCounts(w.rules(conversations).plan().Rules[0], 9, 0, 0)
}

func TestUnclearChildrenKeepTheirConversations(t *testing.T) {
	w := newWorld(t, conversations)
	for n := 1; n <= 5; n++ {
		w.conversation(n, 90, 80)
	}
	w.set("events", "2.0", "thread_id", bson.A{oid(2).Hex(), oid(3).Hex()})
	w.set("events", "4.0", "thread_id", strings.ToUpper(oid(4).Hex()))
	w.set("events", "5.0", "thread_id", oid(5))
	w.requireCounts(w.applyRemoves(threadName(1), "events/1.0").Rules[0], 1, 0, 4)
}

func TestObjectIDAndItsHexAreTwoDocuments(t *testing.T) {
	w := newWorld(t, conversations+logs)
	w.needMongoDB("way to tell them apart in _id")
	w.conversation(1, 90, 80)
	w.insert("threads", d("_id", oid(1).Hex(), "created_at", w.now))
	w.insert("logs", d("_id", oid(1), "at", w.ago(50)), d("_id", oid(1).Hex(), "at", w.ago(50)), d("_id", oid(2).Hex(), "at", w.now))
	want := without(w.contents(), "logs/"+oid(1).Hex())
	w.insert("logs", d("_id", oid(2), "at", w.ago(50)))
	report := w.MustApply()
	w.requireContents(want)
	w.requireCounts(report.Rules[0], 0, 0, 1)
	w.requireCounts(report.Rules[1], 3, 0, 0)
}

func TestCollationCannotHideARelative(t *testing.T) {
	w := newWorld(t, conversations+orphans)
	w.needMongoDB("collations")
	for _, name := range []string{"threads", "events"} {
		w.command("create", name, "collation", d("locale", "en", "strength", 2))
	}
	w.insert("threads", d("_id", "Chat", "created_at", w.ago(90)))
	w.insert("events", d("_id", 1, "thread_id", "CHAT", "data", d("at", w.ago(80).UnixNano())))
	report := w.applyRemoves()
	w.requireCounts(report.Rules[0], 0, 0, 1)
	w.requireCounts(report.Rules[1], 0, 0, 1)
}

func TestViewsAndTimeSeriesAreBlocked(t *testing.T) {
	w := newWorld(t, logs+`
  - {collection: series, time: {field: at}, older_than: 30d}`)
	w.needMongoDB("views")
	w.insert("under", d("_id", 1, "at", w.ago(50)))
	w.command("create", "logs", "viewOn", "under", "pipeline", bson.A{})
	w.command("create", "series", "timeseries", d("timeField", "at"))
	w.insert("series", d("_id", 1, "at", w.ago(50)))
	w.requireNotes(w.applyRemoves().Stores[0].Notes, "rule_blocked", "logs is a view", "series is a timeseries collection")
}
