package mongodb

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (w *world) index(collection string, key bson.D, options ...any) {
	w.t.Helper()
	w.command("createIndexes", collection, "indexes", bson.A{append(d("key", key, "name", key[0].Key), d(options...)...)})
}

func TestNoRuleNoDeletion(t *testing.T) {
	w := newWorld(t, "")
	w.conversation(1, 9000, 9000, 9000)
	notes := w.applyRemoves().Stores[0].Notes
	w.requireNotes(notes, "uncovered", "no rule covers collection threads: 1 document, ", "no rule covers collection events: 2 documents, ")
	size := fmt.Sprintf(`"bytes":%d`, len(w.contents()[threadName(1)]))
	if !w.db.FerretDB {
		w.requireNotes(notes, "uncovered", size, "events")
	}
	names, err := w.db.ListCollectionNames(t.Context(), d())
	slices.Sort(names)
	if !slices.Equal(names, []string{"events", "threads"}) {
		t.Errorf("the collections are now %v (%v)", names, err)
	}
}

func TestUncoveredCollections(t *testing.T) {
	w := newWorld(t, conversations+"\n  - {collection: logs, time: {field: at}, older_than: 30d, filter: {level: debug}}")
	w.conversation(1, 1, 1)
	w.insert("logs", d("level", "debug", "at", w.now), d("level", "info"), d())
	w.insert("users", d())
	w.MustApply()
	w.requireNotes(w.plan().Stores[0].Notes, "uncovered", "no rule covers collection users", "no rule's filter selects 2 documents of collection logs")
	w.requireNotes(w.rules(orphans).plan().Stores[0].Notes, "uncovered", "users", "logs", "threads", "events but for its orphans")
}

func TestWarnsOfMissingIndexes(t *testing.T) {
	w := newWorld(t, conversations+"\n  - {collection: logs, time: {field: at}, older_than: 30d, filter: {level: debug}}")
	w.conversation(1, 1, 1)
	w.index("logs", d("host", 1, "at", 1))
	w.requireNotes(w.plan().Stores[0].Notes, "no_index", "threads has no index on created_at", "events has no index on thread_id", "logs has no index on at")
	w.index("threads", d("created_at", -1))
	w.index("events", d("thread_id", 1, "data.at", 1))
	w.index("logs", d("level", 1, "at", 1))
	w.requireNotes(w.plan().Stores[0].Notes, "no_index")
}

func TestScanCanUseTheTimeIndex(t *testing.T) {
	w := newWorld(t, "")
	w.needMongoDB("comparable query plans")
	// An array makes an index multikey, and the server then takes the bounds of only one type from it.
	withArray := d("at", bson.A{w.now})
	for name, c := range map[string]struct {
		format timeFormat
		young  []any
		odd    bson.D
	}{
		"dates":           {asDateOrTimestamp, []any{w.now}, withArray},
		"mixed":           {asDateOrTimestamp, []any{w.now, stamp(w.now)}, d("at", stamp(w.ago(50)))},
		"only timestamps": {asTimestamp, []any{stamp(w.now)}, withArray},
	} {
		w.index(name, d("at", 1))
		all := []bson.D{d("at", w.ago(50)), d(), c.odd}
		for _, young := range slices.Repeat(c.young, 50) {
			all = append(all, d("at", young))
		}
		w.insert(name, all...)
		query := timeField{Field: "at", As: c.format}.notYoung(w.ago(30))
		explained, err := w.db.RunCommand(t.Context(), d("explain", d("find", name, "filter", query))).Raw()
		w.must(err)
		examined := explained.Lookup("executionStats", "totalDocsExamined").AsInt64()
		if examined > 8 {
			t.Errorf("the query on %s reads %d documents", name, examined)
		}
	}
}

func TestWarnsOfTTLIndexes(t *testing.T) {
	w := newWorld(t, conversations+logs)
	w.needMongoDB("TTL indexes")
	w.conversation(1, 1, 1)
	w.index("events", d("seen", 1), "expireAfterSeconds", 86400*40)
	w.index("logs", d("at", 1), "expireAfterSeconds", 86400*40)
	w.command("create", "ring", "capped", true, "size", 4096)
	w.requireNotes(w.plan().Stores[0].Notes, "ttl_index")

	const held = "hold dispute covers will still go by TTL index seen of events (40d after seen)"
	w.requireNotes(w.Hold("dispute", threadName(1)).Notes, "ttl_index", held)
	w.requireNotes(w.Hold("ring", "ring/*").Notes, "ttl_index", "the size cap of ring")
	w.Release("ring")
	w.requireNotes(w.plan().Stores[0].Notes, "ttl_index", held)
	w.Release("dispute")

	archiving := func(window string) []retention.Note {
		rules := conversations + "\n    archive: {to: cold}" + strings.Replace(logs, "30d", window+", archive: {to: cold}", 1)
		w.Load(policyFor(w.db.URL(), w.db.Name(), rules) + storetest.Archives(t) + "schedule: 2d\n")
		return w.plan().Stores[0].Notes
	}
	w.requireNotes(archiving("37d"), "ttl_index", "before rule conversations has archived them")
	w.requireNotes(archiving("39d"), "ttl_index", "before rule conversations has archived them", "before rule logs has archived them")
}
