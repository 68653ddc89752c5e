package mongodb

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	met      = obligation.Met
	atRisk   = obligation.AtRisk
	unknown  = obligation.Unknown
	breached = obligation.Breached

	archivedConversations = conversations + "\n    archive: {to: cold}"
	provenRest            = "archives: {cold: {url: cold, keep: 1y}, ever: {url: ever}}\nschedule: 1h\n"
)

func (w *world) promise(rules, rule, keys string) *world {
	w.t.Helper()
	w.Load(policyFor(w.db.URL(), w.db.Name(), rules) + provenRest + storetest.Promise(rule, keys))
	return w
}

func TestVerdictsByThePolicyAlone(t *testing.T) {
	const events = "\n  - {name: events, collection: events, time: {field: at}, older_than: 7d}"
	b := storetest.NewBench(t, Kind)
	for _, c := range []struct {
		rules, rule, promise string
		verdict              obligation.Verdict
		culprit              string
	}{
		{logs, "logs", "gone_within: 30d 1h, keep_at_least: 30d", met, ""},
		{logs, "logs", "gone_within: 30d", breached, "collections.0.older_than"},
		{logs, "logs", "gone_within: 1s, from: deleted", met, ""},
		{logs, "", "gone_within: 9y", breached, "subject.collections"},
		{"", "", "keep_at_least: 9y", met, ""},
		{conversations, "conversations", "gone_within: 99y", breached, "collections.0.children"},
		{conversations, "conversations", "gone_within: 31d, from: last_activity", met, ""},
		{archivedConversations, "conversations", "gone_within: 1y 34d, keep_at_least: 1y 26d, from: last_activity", met, ""},
		{archivedConversations, "conversations", "gone_within: 1d, from: deleted", breached, "archives.cold.keep"},
		{conversations + "\n    archive: {to: ever}", "conversations", "gone_within: 99y, from: last_activity", breached, "archives.ever.keep"},
		{conversations + events, "conversations", "keep_at_least: 30d", breached, "collections.1.older_than"},
		{conversations + events, "conversations", "keep_at_least: 1d, from: last_activity", breached, "rule events"},
		{conversations + strings.Replace(orphans, "30d", "1d", 1), "conversations", "keep_at_least: 30d", met, ""},
		{orphans, "orphans", "gone_within: 99y, from: last_activity", breached, "collections.0.orphans_of"},
		{orphans, "orphans", "gone_within: 31d, from: deleted", met, ""},
		{strings.Replace(conversations, "30d", "90d", 1) + orphans, "orphans", "gone_within: 60d, from: last_activity", breached, "collections.0.older_than"},
	} {
		t.Log(c.rule, " against ", c.promise)
		b.Load(policyFor("${UNSET}", "db", c.rules)+provenRest+storetest.Promise(c.rule, c.promise)).WantOffline(c.verdict, c.culprit)
	}
}

func TestWhatProveSees(t *testing.T) {
	const idle = "gone_within: 40d, from: last_activity"
	w := newWorld(t, "").promise(conversations, "conversations", idle)
	w.conversation(1, 900, 900, 5)
	w.conversation(2, 60, 50)
	w.conversation(3, 70, 70)
	w.conversation(4, 20, 10)
	w.Hold("case", threadName(3))
	seen := w.WantProof(breached, "schedule").Findings[0].Observation
	if seen.OverdueItems() != 1 || seen.Oldest.Item != threadName(2) {
		t.Errorf("%+v", seen)
	}
	w.MustApply()
	seen = w.WantProof(met, "").Findings[0].Observation
	if seen.Oldest.Item != threadName(4) || len(seen.Exceptions) != 1 || seen.Exceptions[0].Hold != "case" {
		t.Errorf("%+v", seen)
	}
	w.promise(conversations, "", idle).WantProof(met, "")
	w.insert("users", d())
	w.WantProof(breached, "subject.collections")

	w.promise(conversations, "conversations", idle).insert("events", w.message("stray", 9, 35))
	date := w.WantProof(atRisk, "lack of a parent").Date
	if !date.Equal(w.ago(35).Add(40 * retention.Day)) {
		t.Error("it is to fail at", date)
	}
	w.insert("events", w.message("earlier", 9, 45))
	w.WantProof(atRisk, "lack of a parent")
	w.insert("events", w.message("older", 8, 45))
	w.WantProof(breached, "lack of a parent")
	w.promise(conversations, "conversations", "gone_within: 1y, from: deleted").WantProof(unknown, "lack of a parent")
	w.promise(conversations+orphans, "conversations", idle).MustApply()
	w.WantProof(met, "")

	w.set("events", "1.1", "data.at", "yesterday")
	w.WantProof(unknown, "data.at is of type string")
	w.promise(logs, "logs", idle).WantProof(unknown, "collections.0")
	w.insert("logs", d("at", w.now), d())
	w.WantProof(unknown, "at is missing")
}

func TestATTLIndexShortensALife(t *testing.T) {
	const archived = "\n  - {name: logs, collection: logs, time: {field: at}, older_than: 30d, archive: {to: cold}}"
	w := newWorld(t, logs)
	w.needMongoDB("TTL indexes")
	w.insert("logs", d("at", w.now))
	w.conversation(1, 1, 1)
	w.promise(archived, "logs", "keep_at_least: 1y").MustApply()
	w.index("logs", d("at", 1), "expireAfterSeconds", 86400*40)
	w.WantProof(met, "")
	w.command("collMod", "logs", "index", d("name", "at", "expireAfterSeconds", 86400*7))
	w.WantOffline(met, "")
	w.WantProof(breached, "TTL index at of logs (7d after at)")
	w.promise(logs, "logs", "keep_at_least: 7d").WantProof(met, "")
	w.index("logs", d("expires", 1), "expireAfterSeconds", 0)
	w.WantProof(unknown, "")

	w.index("events", d("data.at", 1), "expireAfterSeconds", 1) // it never fires on a number
	w.promise(conversations, "conversations", "keep_at_least: 30d, from: last_activity").WantProof(met, "")
	w.index("threads", d("created_at", 1), "expireAfterSeconds", 86400*90)
	w.WantProof(breached, "still active")
}

func TestExplain(t *testing.T) {
	w := newWorld(t, "").promise(archivedConversations+orphans, "", "keep_at_least: 1d")
	w.conversation(1, 900, 900, 5)
	w.conversation(2, 60, 50)
	w.conversation(3, 70, 70)
	w.insert("users", d("_id", 7), d("_id", d("a", "b")))
	w.Hold("case", "events/3.0")
	for _, name := range []string{threadName(1), "events/1.0"} {
		story := w.WantStanding(name, retention.Live)
		if !slices.Equal(story.Rules, []string{"subject/conversations"}) || !story.Earliest.Equal(w.ago(5).Add(30*retention.Day)) {
			t.Errorf("%+v", story)
		}
	}
	story := w.WantStanding(threadName(3), retention.Expired)
	if !story.Earliest.IsZero() || !slices.Equal(story.KeptBy, []retention.Keeper{retention.Neighbour("case", "conversation")}) {
		t.Errorf("%+v", story)
	}
	for _, name := range []string{"users/7", `users/{"a": "b"}`} {
		story := w.WantStanding(name, retention.Live)
		if len(story.Rules) > 0 || !story.Earliest.IsZero() {
			t.Errorf("%+v", story)
		}
	}
	story = w.WantStanding(threadName(2), retention.Expired)
	if story.Earliest.IsZero() || story.Earliest.After(time.Now()) {
		t.Errorf("%+v", story)
	}
	w.MustApply()
	for name, records := range map[string]int64{threadName(2): 2, "events/2.0": 1} {
		story := w.WantStanding(name, retention.Gone)
		if len(story.History) != 1 || story.History[0].Rule != "subject/conversations" || len(story.Archived) != 1 || story.Archived[0].Records != records {
			t.Errorf("%+v", story)
		}
	}
	w.WantStanding("absent/1", retention.Gone)
	for _, name := range []string{"threads", "threads/", "/1", `threads/ObjectId("ab")`} {
		if _, err := w.Explain(t.Context(), w.Policy.Stores[0], name); !errors.As(err, &retention.UsageError{}) {
			t.Errorf("%q gives %v", name, err)
		}
	}
	if strings.Contains(w.Output.String(), planted) {
		t.Error("a payload is in the output")
	}
}
