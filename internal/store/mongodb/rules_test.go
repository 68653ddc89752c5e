package mongodb

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestConversationIsAsOldAsItsNewestDocument(t *testing.T) {
	w := newWorld(t, conversations)
	w.conversation(1, 90, 80, 31)
	w.conversation(2, 31)
	w.conversation(3, 900, 800, 30)
	w.conversation(4, 30, 800)
	w.conversation(5, 90, 80, 80)
	w.set("events", "5.1", "data.at", w.ago(80).Unix())
	w.conversation(6, 90, 80)
	w.set("threads", oid(6), "created_at", nil)
	before := w.contents()

	report := w.applyRemoves(threadName(1), "events/1.0", "events/1.1", threadName(2))
	rule := report.Rules[0]
	w.requireCounts(rule, 2, 0, 2)
	size := len(before[threadName(1)] + before["events/1.0"] + before["events/1.1"] + before[threadName(2)])
	if rule.Done.Bytes != int64(size) || rule.Covered != 6 {
		t.Errorf("%d bytes went, of %d conversations; want %d and 6", rule.Done.Bytes, rule.Covered, size)
	}
	w.requireNotes(report.Stores[0].Notes, "unreadable",
		"1 document with the whole conversation, such as events/5.1, since in events, data.at is implausible in nanos format", "created_at is missing")
}

func TestTwoChildCollections(t *testing.T) {
	w := newWorld(t, strings.Replace(conversations, "}]", "}, {collection: votes, key: on.thread, time: {field: at}}]", 1))
	w.conversation(1, 90, 80)
	w.conversation(2, 90, 80)
	w.insert("votes", d("_id", 1, "on", d("thread", oid(1)), "at", w.ago(70)), d("_id", 2, "on", d("thread", oid(2)), "at", w.ago(1)))
	w.applyRemoves(threadName(1), "events/1.0", "votes/1")
}

func TestOrphans(t *testing.T) {
	w := newWorld(t, orphans)
	w.conversation(1, 90, 80)
	old := d("at", w.ago(80).UnixNano())
	w.insert("events", w.message("old", 2, 31), w.message("young", 2, 30), w.message("adopted", 3, 80),
		d("_id", "typed", "thread_id", oid(1), "data", old), d("_id", "keyless", "data", old), d("_id", "ref", "thread_id", d("id", oid(1)), "data", old))
	plan := w.SavedPlan()
	w.requireCounts(plan.Report().Rules[0], 2, 0, 2)
	w.conversation(3, 1)
	want := without(w.contents(), "events/old")
	w.Try(engine.ApplyRequest{Saved: plan})
	w.requireContents(want)
}

func TestDocumentBelongsToTheFirstRuleThatSelectsIt(t *testing.T) {
	w := newWorld(t, `
  - {collection: logs, time: {field: at}, older_than: 100d, filter: {tier: gold}}`+logs)
	w.insert("logs", d("_id", 1, "at", w.ago(50), "tier", "gold"), d("_id", 2, "at", w.ago(200), "tier", "gold"), d("_id", 3, "at", w.ago(50)))
	report := w.applyRemoves("logs/2", "logs/3")
	if report.Rules[0].Covered != 2 || report.Rules[1].Covered != 1 {
		t.Errorf("the rules cover %d and %d", report.Rules[0].Covered, report.Rules[1].Covered)
	}
}

func TestIDsOfEveryType(t *testing.T) {
	w := newWorld(t, logs)
	ids := []any{
		oid(1), oid(2).Hex(), "7", int32(8), int64(1 << 60), 2.5, "", "a/b\n*", "base64:x", true, w.ago(1),
		bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte("0123456789abcdef")}, bson.Binary{Data: []byte{0xff}}, d("a", 1),
	}
	for _, id := range ids {
		w.insert("logs", d("_id", id, "at", w.ago(50)))
	}
	report := w.Try(engine.ApplyRequest{Saved: w.SavedPlan()})
	if report.Rules[0].Done.Items != int64(len(ids)) {
		t.Errorf("%+v: %s", report.Rules[0].Outcome, report.Stores[0].Error)
	}
	w.requireContents(nil)
}

func TestDeletesAreBatchedAndRepeatTheCondition(t *testing.T) {
	w := newWorld(t, `
  - {collection: logs, time: {field: at}, older_than: 30d, filter: {pinned: {$ne: true}}}`)
	var all []bson.D
	for n := range documentsPerBatch + 50 {
		all = append(all, d("_id", n, "at", w.ago(50)))
	}
	w.insert("logs", all...)
	var deletes int
	var turn sync.Mutex // several shares of a batch go at once
	w.atCommand = func(e *event.CommandStartedEvent) {
		if e.CommandName != "delete" {
			return
		}
		turn.Lock()
		defer turn.Unlock()
		if _, err := e.Command.LookupErr("deletes", "0", "hint", "_id"); (err != nil) != w.db.FerretDB {
			t.Errorf("MongoDB needs a hint and FerretDB may refuse one, but looking for it gives the error %v", err)
		}
		deletes++
		if deletes == 1 {
			w.set("logs", 1, "at", w.now)
			w.set("logs", 2, "pinned", true)
			w.set("logs", 3, "at", bson.A{w.ago(50), w.now})
			w.set("logs", 4, "at", bson.DateTime(0))
		}
	}
	rule := w.MustApply().Rules[0]
	left := w.contents()
	if deletes != documentsPerBatch/documentsAtOnce+1 || len(without(left, "logs/1", "logs/2", "logs/3", "logs/4")) > 0 || rule.Skipped.Items != 4 {
		t.Errorf("%d deletes left %d documents: %+v", deletes, len(left), rule.Outcome)
	}
}

// An edit that leaves a document due is not seen by the delete's own condition.
func TestAnOldCheckIsMadeAgain(t *testing.T) {
	w := newWorld(t, logs)
	w.insert("logs", d("_id", 1, "at", w.ago(50)), d("_id", 2, "at", w.ago(50)))
	w.atStep = func(step storetest.Step) error {
		if step.Call == storetest.Act {
			w.set("logs", 1, "note", "edited")
			time.Sleep(fresh)
		}
		return nil
	}
	rule, left := w.MustApply().Rules[0], w.contents()
	if rule.Skipped.Items != 1 || len(without(left, "logs/1")) > 0 {
		t.Errorf("%d documents are left: %+v", len(left), rule.Outcome)
	}
}

func TestClusteredAndCappedCollections(t *testing.T) {
	w := newWorld(t, logs+strings.ReplaceAll(logs, "logs", "ring"))
	w.needMongoDB("clustered collections")
	w.command("create", "logs", "clusteredIndex", d("key", d("_id", 1), "unique", true))
	w.command("create", "ring", "capped", true, "size", 4096)
	for _, name := range []string{"logs", "ring"} {
		w.insert(name, d("_id", 1, "at", w.ago(50)), d("_id", 2, "at", w.now))
	}
	w.applyRemoves("logs/1", "ring/1")
}

func TestKeysAsText(t *testing.T) {
	w := newWorld(t, strings.Replace(conversations, "hex", "string", 1))
	uuid := bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte("0123456789abcdef")}
	const uuidText = "30313233-3435-3637-3839-616263646566"
	for key, id := range map[string]any{"7": int32(7), "chat": "chat", uuidText: uuid} {
		w.insert("threads", d("_id", id, "created_at", w.ago(90)))
		w.insert("events", d("_id", key, "thread_id", key, "data", d("at", w.ago(80).UnixNano())))
	}
	w.Hold("dispute", "threads/"+uuidText)
	w.applyRemoves("threads/7", "events/7", "threads/chat", "events/chat")
	w.Release("dispute")
	w.applyRemoves("threads/"+uuidText, "events/"+uuidText)
}

func TestPlanNeedsOnlyReadAndApplyOnlyReadWrite(t *testing.T) {
	w := newWorld(t, "")
	w.needMongoDB("roles")
	w.twoDue()
	w.insert("other", d())
	as := func(role string) {
		w.command("createUser", role, "pwd", testserver.Password, "roles", bson.A{role})
		url := fmt.Sprintf("mongodb://%s:%s@%s/%s?readPreference=secondary&w=0", role, testserver.Password, w.db.Address, w.db.Name())
		w.Load(policyFor(url, w.db.Name(), conversations))
	}
	as("read")
	before, planned := w.contents(), w.plan()
	w.requireCounts(planned.Rules[0], 2, 0, 0)
	failure := w.Try(engine.ApplyRequest{}).Stores[0].Error
	if !strings.Contains(failure, "not authorized") {
		t.Errorf("the run ended with %q", failure)
	}
	w.requireContents(before)
	as("readWrite")
	report := w.applyRemoves(slices.Concat(first, second)...)
	if report.Stores[0].Identity != planned.Stores[0].Identity {
		t.Error("the identity depends on the user")
	}
}

func TestIdentityOutlivesCollectionsButNotTheDatabase(t *testing.T) {
	w := newWorld(t, logs)
	w.insert("logs", d("at", w.now))
	identity := w.MustApply().Stores[0].Identity
	w.command("drop", "logs")
	w.insert("another", d())
	now := w.plan().Stores[0].Identity
	if now != identity {
		t.Errorf("%s became %s", identity, now)
	}
	w.must(w.db.Drop(t.Context()))
	w.insert("logs", d("at", w.now))
	if w.plan().Stores[0].Identity == identity {
		t.Error("a new database has the old identity")
	}
}
