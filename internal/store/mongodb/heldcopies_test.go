package mongodb

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
)

func TestCopiesOutliveTheApplication(t *testing.T) {
	for name, rules := range map[string]string{"by _id": conversations, "by parent_key": byUUID(conversations)} {
		t.Run(name, func(t *testing.T) {
			v := newVault(t, rules)
			add := v.conversation
			if rules != conversations {
				add = v.chat
			}
			add(1, 20, 10, 5)
			add(2, 20, 5)
			v.insert("notes", d("_id", "held", "text", "first"), d("_id", "other"))
			v.holdDays("dispute", threadName(1), 12, 8)
			v.Hold("dispute", "notes/held")
			held := append([]string{"notes/held"}, first...)
			v.requireArchived(held...)

			segments := len(v.Catalog())
			v.MustApply()
			if len(v.Catalog()) != segments {
				t.Error("an idle run made copies")
			}
			v.set("notes", "held", "text", "second")
			v.MustApply()
			found, _ := v.Archived(archive.Query{})
			if len(found) != len(held)+1 {
				t.Errorf("%d records, and not one more for the new version", len(found))
			}

			want := without(v.contents(), append([]string{"notes/other"}, second...)...)
			for _, collection := range []string{"threads", "events", "notes"} {
				v.remove(collection, d())
			}
			v.use("").expiryLeaves(held...)
			v.MustRestore(archive.Query{})
			v.requireContents(want)
			v.Release("dispute")
			v.MustApply()
			v.requireArchived()
		})
	}
}

// The first hold to end makes the engine judge each copy again.
func TestCopiesStayHeldWhenALaterLinkLeavesAgain(t *testing.T) {
	v := newVault(t, "")
	v.chat(1, 20, 10, 5)
	v.chat(2, 20, 5)
	v.Hold("stays", "threads/"+uuid(1))
	v.Hold("ends", threadName(2))
	v.use(byUUID(conversations)).MustApply()
	v.remove("threads", d())
	v.remove("events", d())
	v.Release("ends")
	v.use("").expiryLeaves(first...)
}

func TestCopiesHaveTheTimeThatTheirRuleGoesBy(t *testing.T) {
	v := newVault(t, `
  - {name: closed, collection: logs, time: {field: closed_at}, older_than: 30d, filter: {closed: true}}
  - {name: open, collection: logs, time: {field: at}, older_than: 30d}`)
	v.insert("logs",
		d("_id", "closed in", "closed", true, "closed_at", v.ago(70), "at", v.ago(90)),
		d("_id", "closed out", "closed", true, "closed_at", v.ago(50), "at", v.ago(70)),
		d("_id", "open in", "closed_at", v.ago(90), "at", v.ago(70)),
		d("_id", "open out", "at", v.ago(50)))
	report, err := v.addHold("logs/*", retention.Hold{From: v.ago(75), To: v.ago(65)})
	v.must(err)
	if report.Matched.Items != 2 {
		t.Errorf("it matched %d", report.Matched.Items)
	}
	v.applyRemoves("logs/closed out", "logs/open out")
	v.requireArchived("logs/closed in", "logs/open in")
	found, _ := v.Archived(archive.Query{})
	for _, f := range found {
		rule, _, _ := strings.Cut(strings.TrimPrefix(string(f.Name), "logs/"), " ")
		if f.Time.UnixMilli() != v.ago(70).UnixMilli() || archive.RuleOf(f.Segment) != archive.HoldCopiesOf(rule) {
			t.Errorf("%s is from %s, in %s", f.Name, f.Time, f.Segment)
		}
	}
}

func TestOnlyTheOrphansThatAHoldNamesAreCopied(t *testing.T) {
	v := newVault(t, conversations+orphans)
	v.conversation(1, 5, 5)
	v.insert("events", v.message("named", 2, 10), v.message("sibling", 2, 10))
	v.Hold("dispute", "events/named")
	v.requireArchived("events/named")
}

func TestEachOfSeveralHoldsCountsItsConversation(t *testing.T) {
	w := newWorld(t, conversations)
	w.twoDue()
	for _, hold := range w.HoldEach("dispute", "events/1.0", "events/1.1", threadName(2)).Holds {
		if hold.Matched.Items != 1 {
			t.Errorf("%s matched %d", hold.Match, hold.Matched.Items)
		}
	}
}

func TestManyHoldsTakeNoMoreCommandsThanFew(t *testing.T) {
	commands := func(holds int) (counts []int64) {
		v := newVault(t, byUUID(conversations))
		var threads, messages []bson.D
		var patterns []string
		for n := range holds {
			threads = append(threads, append(v.thread(n, 20), d("uuid", uuid(n))...))
			messages = append(messages, d("_id", n, "thread_id", uuid(n), "data", d("at", v.ago(5).UnixNano())))
			patterns = append(patterns, threadName(n))
		}
		v.insert("threads", threads...)
		v.insert("events", messages...)
		var sent, marked atomic.Int64
		v.atCommand = func(e *event.CommandStartedEvent) {
			sent.Add(1)
			if e.CommandName == "update" && strings.Contains(string(e.Command), "hold/") {
				marked.Add(1)
			}
		}
		for _, step := range []func(){func() { v.HoldEach("case", patterns...) }, func() { v.MustApply() }, func() { v.Release("case") }} {
			step()
			counts = append(counts, sent.Swap(0))
		}
		found, _ := v.Archived(archive.Query{})
		if len(found) != 2*holds || marked.Load() != 1 {
			t.Errorf("%d holds made %d copies, and wrote markers %d times", holds, len(found), marked.Load())
		}
		return counts
	}
	few, many := commands(5), commands(300)
	if fmt.Sprint(few) != fmt.Sprint(many) {
		t.Errorf("to place, apply and release, 5 holds take %d commands and 300 take %d", few, many)
	}
}
