package mongodb

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
)

func stamp(t time.Time) bson.Timestamp { return bson.Timestamp{T: uint32(t.Unix()), I: 7} }

func TestDatesAndTimestampsInOneField(t *testing.T) {
	w := newWorld(t, logs)
	w.insert("logs",
		d("_id", "old date", "at", w.ago(31)), d("_id", "young date", "at", w.ago(30)),
		d("_id", "old stamp", "at", stamp(w.ago(31))), d("_id", "young stamp", "at", stamp(w.ago(30))),
		d("_id", "far stamp", "at", stamp(latest)), d("_id", "array", "at", bson.A{stamp(w.ago(50)), w.now}),
		d("_id", "held stamp", "at", stamp(w.ago(70))), d("_id", "zero"))
	w.set("logs", "zero", "at", bson.Timestamp{}) // an insert would put the present time in its place
	_, err := w.addHold("logs/*stamp", retention.Hold{From: w.ago(75), To: w.ago(65)})
	w.must(err)
	w.WantStanding("logs/old stamp", retention.Expired)
	w.WantStanding("logs/young stamp", retention.Live)
	report := w.applyRemoves("logs/old date", "logs/old stamp")
	w.requireCounts(report.Rules[0], 2, 2, 2) // a document with no time is in every period
	w.requireNotes(report.Stores[0].Notes, "unreadable", "logs/zero", "logs/array", "logs/far stamp")
}

func TestATimestampThatTurnsYoungAtTheLastMomentStays(t *testing.T) {
	for _, young := range []any{time.Now(), stamp(time.Now()), bson.Timestamp{}, bson.A{stamp(earliest), time.Now()}} {
		w := newWorld(t, logs)
		w.insert("logs", d("_id", 1, "at", stamp(w.ago(50))), d("_id", 2, "at", stamp(w.ago(50))))
		w.beforeFirstDelete(func() { w.set("logs", 1, "at", young) })
		w.MustApply()
		left := w.contents()
		if len(left) != 1 || left["logs/1"] == "" {
			t.Errorf("with %v, these are left: %q", young, left)
		}
	}
}

func TestTimestampsInConversationsAndArchives(t *testing.T) {
	w := newPastWorld(t, strings.Replace(conversations, ", as: nanos", "", 1))
	for n, days := range map[int]int{1: 50, 2: 5} {
		w.insert("threads", d("_id", oid(n), "created_at", stamp(w.ago(90))))
		w.insert("events", d("_id", n, "thread_id", oid(n).Hex(), "data", d("at", stamp(w.ago(days)))))
	}
	w.set("threads", oid(1), "closed", bson.Timestamp{})
	before := w.contents()
	w.applyRemoves(threadName(1), "events/1")
	for _, record := range w.RuleRecords() {
		if record.Name == "events/1" && record.Time.Unix() != w.ago(50).Unix() {
			t.Errorf("the record is dated %s", record.Time)
		}
	}
	w.MustRestore(archive.Query{})
	w.requireContents(before)
}

func TestFilterOnATimestamp(t *testing.T) {
	w := newWorld(t, filterRule("{at: {$gt: {$timestamp: {t: 1600000000, i: 0}}}}"))
	w.insert("logs", d("_id", 1, "at", stamp(w.ago(50))), d("_id", 2, "at", bson.Timestamp{T: 1_500_000_000}))
	w.applyRemoves("logs/1")
}

func TestProveFindsTheOldestOfEitherType(t *testing.T) {
	w := newWorld(t, "").promise(logs, "logs", "gone_within: 40d")
	all := []bson.D{d("_id", "oldest", "at", stamp(w.ago(20)))}
	for range documentsAtOnce { // the server sorts all dates before all timestamps
		all = append(all, d("at", w.ago(2)))
	}
	w.insert("logs", all...)
	w.MustApply()
	seen := w.WantProof(met, "").Findings[0].Observation
	if seen.Oldest.Item != "logs/oldest" {
		t.Errorf("%+v", seen)
	}
	w.insert("logs", d("at", stamp(w.ago(50))))
	w.WantProof(breached, "")
}

func TestATTLIndexPassesOverTimestamps(t *testing.T) {
	for _, format := range []string{"", ", as: timestamp"} {
		w := newWorld(t, "")
		w.needMongoDB("TTL indexes")
		w.promise(fmt.Sprintf("\n  - {name: logs, collection: logs, time: {field: at%s}, older_than: 30d}", format), "logs", "keep_at_least: 20d")
		w.index("logs", d("at", 1), "expireAfterSeconds", 86400*7)
		w.insert("logs", d("_id", 1, "at", stamp(w.ago(10))))
		w.WantProof(met, "")
		w.requireNotes(w.Hold("case", "logs/1").Notes, "ttl_index")
		found := w.Findings(retention.Query{Name: "logs/1"})
		if len(found) != 1 || !found[0].Expires.IsZero() || !strings.Contains(fmt.Sprint(found[0].Details), "passes over") {
			t.Errorf("%+v", found)
		}
		w.insert("logs", d("_id", 2, "at", w.now))
		w.WantProof(breached, "TTL index")
	}
}

func (w *world) beforeFirstDelete(act func()) {
	w.atCommand = func(e *event.CommandStartedEvent) {
		if e.CommandName == "delete" {
			w.atCommand = nil
			act()
		}
	}
}
