package mongodb

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestAMinimumBindsItsOwnRule(t *testing.T) {
	for _, covered := range []string{"logs", ""} {
		w := newWorld(t, "").promise(logs, covered, "keep_at_least: 60d")
		w.insert("logs", d("_id", 1, "at", w.ago(50)), d("_id", 2, "at", w.ago(61)))
		reasons := fmt.Sprint(w.applyRemoves("logs/2").Rules[0].Reasons)
		if !strings.Contains(reasons, "obligation promise (keep_at_least 60d)") {
			t.Errorf("the reasons are %s", reasons)
		}
		story := w.WantStanding("logs/1", retention.Expired)
		if len(story.KeptBy) != 1 || story.KeptBy[0].Kind != "obligation" || story.KeptBy[0].Name != "promise" || !story.Earliest.After(w.now) {
			t.Errorf("%+v", story)
		}
		w.promise(logs, covered, "keep_at_least: 30d").applyRemoves("logs/1")
	}
}

func TestAnArchivedDocumentIsNotTheLastCopy(t *testing.T) {
	w := newWorld(t, "").promise(archivedConversations, "conversations", "keep_at_least: 1y")
	w.twoDue()
	w.applyRemoves(slices.Concat(first, second)...)
}

func TestAMinimumOnConversationsBindsARuleOnTheirMessages(t *testing.T) {
	const rules = conversations + "\n    filter: {name: {$ne: scratch}}" + messagesAlone
	w := newWorld(t, "").promise(rules, "conversations", "keep_at_least: 60d, from: last_activity")
	w.conversation(1, 90, 80, 50, 1)
	w.conversation(2, 90, 50, 1)
	w.set("threads", oid(2), "name", "scratch")
	w.insert("events", w.message("orphan", 3, 50))
	w.requireCounts(w.applyRemoves("events/2.0", "events/orphan").Rules[1], 2, 0, 2)
	w.promise(rules, "conversations", "keep_at_least: 60d, from: created").applyRemoves("events/1.0")
}

func TestAMinimumOnMessagesBindsTheRuleOfTheirParents(t *testing.T) {
	const invoices = "\n  - {name: invoices, collection: events, time: {field: billed}, older_than: 1y, filter: {invoice: true}}"
	w := newWorld(t, "").promise(conversations+invoices, "invoices", "keep_at_least: 1y")
	for n, billed := range map[int]any{1: w.ago(80), 2: w.ago(400), 3: "unreadable"} {
		w.conversation(n, 90, 80)
		w.set("events", fmt.Sprint(n, ".0"), "invoice", true, "billed", billed)
	}
	w.conversation(4, 90, 80)
	w.requireCounts(w.applyRemoves(threadName(2), "events/2.0", threadName(4), "events/4.0").Rules[0], 2, 0, 2)

	// The obligation does not cover the segments of the parents' rule.
	w.requireCounts(w.promise(archivedConversations+invoices, "invoices", "keep_at_least: 1y").applyRemoves().Rules[0], 0, 0, 2)
}

func TestAMinimumIsCheckedAgainBeforeTheDelete(t *testing.T) {
	w := newWorld(t, "").promise(conversations+messagesAlone, "conversations", "keep_at_least: 30d, from: last_activity")
	w.conversation(1, 1, 1)
	w.insert("events", w.message("adopted", 2, 50))
	plan := w.SavedPlan()
	w.requireCounts(plan.Report().Rules[1], 1, 0, 0)
	w.conversation(2, 1)
	want := w.contents()
	storetest.RequireOK(t, w.Try(engine.ApplyRequest{Saved: plan}))
	w.requireContents(want)
}

func TestAMinimumBindsASecondStoreOnTheDatabase(t *testing.T) {
	w := newWorld(t, "")
	w.insert("logs", d("_id", 1, "at", w.ago(50)), d("_id", 2, "at", w.ago(400)))
	_, other, _ := strings.Cut(policyFor(w.db.URL(), w.db.Name(), logs), storetest.StoreName)
	w.Load(policyFor(w.db.URL(), w.db.Name(), "") + "  other" + other + storetest.Promise("", "keep_at_least: 1y"))
	store, _ := w.Policy.Store("other")
	storetest.RequireOK(t, w.Try(engine.ApplyRequest{Stores: []policy.Store{store}}))
	left := without(w.contents(), "logs/1")
	if len(left) > 0 {
		t.Errorf("also left: %q", left)
	}
}
