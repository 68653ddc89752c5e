package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const (
	planted = "planted-payload"

	conversations = `
  - name: conversations
    collection: threads
    time: {field: created_at}
    older_than: 30d
    children: [{collection: events, key: thread_id, key_as: hex, time: {field: data.at, as: nanos}}]`
	orphans = `
  - name: orphans
    collection: events
    time: {field: data.at, as: nanos}
    older_than: 30d
    orphans_of: {collection: threads, key: thread_id, key_as: hex}`
	logs = `
  - {name: logs, collection: logs, time: {field: at}, older_than: 30d}`
)

// world is a database and an engine on it.
type world struct {
	*storetest.Bench
	t   *testing.T
	db  testserver.Mongo
	now time.Time
	// atStep and atCommand may be set at any time. atCommand runs before the command is sent.
	atStep    storetest.Interceptor
	atCommand func(*event.CommandStartedEvent)
}

type watched struct {
	*Config
	w *world
}

func (c watched) Open(context.Context, retention.Access) (retention.Store, error) {
	return c.connect(options.Client().SetMonitor(&event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if c.w.atCommand != nil {
			c.w.atCommand(e)
		}
	}}))
}

func newWorld(t *testing.T, rules string) *world {
	t.Helper()
	return newWorldOn(t, testserver.MongoDB(t), rules)
}

// onEachServer runs a test on a server without transactions, and on one with them.
func onEachServer(t *testing.T, rules string, test func(*testing.T, *world)) {
	t.Run("standalone", func(t *testing.T) { test(t, newWorld(t, rules)) })
	t.Run("replica set", func(t *testing.T) { test(t, newWorldOn(t, testserver.MongoReplicaSet(t), rules)) })
}

func newWorldOn(t *testing.T, db testserver.Mongo, rules string) *world {
	t.Helper()
	w := &world{t: t, db: db, now: time.Now()}
	kind := Kind
	kind.Parse = func(s *config.Section) retention.Config { return watched{parse(s).(*Config), w} }
	w.Bench = storetest.NewBench(t, storetest.Intercept(kind, func(step storetest.Step) error {
		if w.atStep == nil {
			return nil
		}
		return w.atStep(step)
	}))
	return w.rules(rules)
}

func policyFor(url, database, rules string) string {
	if rules != "" {
		rules = "collections:" + rules
	}
	return storetest.Policy("mongodb", fmt.Sprintf("url: %q\ndatabase: %s\n%s", url, database, rules))
}

func (w *world) rules(rules string) *world {
	w.t.Helper()
	w.Load(policyFor(w.db.URL(), w.db.Name(), rules))
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) needMongoDB(feature string) {
	w.t.Helper()
	if w.db.FerretDB {
		w.t.Skip("FerretDB has no " + feature)
	}
}

// d builds a document from keys and values in turn.
func d(pairs ...any) bson.D {
	document := bson.D{}
	for pair := range slices.Chunk(pairs, 2) {
		document = append(document, bson.E{Key: pair[0].(string), Value: pair[1]})
	}
	return document
}

func (w *world) command(pairs ...any) {
	w.t.Helper()
	w.must(w.db.RunCommand(w.t.Context(), d(pairs...)).Err())
}

func (w *world) insert(collection string, all ...bson.D) {
	w.t.Helper()
	_, err := w.db.Collection(collection).InsertMany(w.t.Context(), all)
	w.must(err)
}

func (w *world) set(collection string, id any, pairs ...any) {
	w.t.Helper()
	_, err := w.db.Collection(collection).UpdateOne(w.t.Context(), d("_id", id), d("$set", d(pairs...)))
	w.must(err)
}

func (w *world) remove(collection string, query bson.D) {
	w.t.Helper()
	_, err := w.db.Collection(collection).DeleteMany(w.t.Context(), query)
	w.must(err)
}

// ago is an hour short of whole days, so that 30 is young and 31 is old.
func (w *world) ago(days int) time.Time {
	return w.now.Add(time.Hour - time.Duration(days)*retention.Day)
}

// oid is an ObjectId whose time is noise, as it is where ids are made from a hash.
func oid(n int) bson.ObjectID { return bson.ObjectID{0: 0xab, 10: byte(n >> 8), 11: byte(n)} }

func threadName(n int) string { return "threads/" + oid(n).Hex() }

func (w *world) thread(n, days int) bson.D {
	return d("_id", oid(n), "created_at", w.ago(days), "name", planted)
}

func (w *world) message(id string, thread, days int) bson.D {
	return d("_id", id, "thread_id", oid(thread).Hex(), "data", d("at", w.ago(days).UnixNano(), "text", planted))
}

// conversation makes thread n with a message for each age, called events/N.0 and so on.
func (w *world) conversation(n, days int, messageDays ...int) {
	w.t.Helper()
	w.insert("threads", w.thread(n, days))
	for i, days := range messageDays {
		w.insert("events", w.message(fmt.Sprintf("%d.%d", n, i), n, days))
	}
}

// contents has the bytes of every document of the users' collections.
func (w *world) contents() storetest.Contents {
	w.t.Helper()
	db, contents := database{w.db.Database}, storetest.Contents{}
	catalog, err := db.catalog(w.t.Context())
	w.must(err)
	for name := range catalog {
		w.must(db.each(w.t.Context(), name, bson.D{}, func(document bson.Raw) error {
			contents[nameOf(name, idOf(document))] += string(document)
			return nil
		}))
	}
	return contents
}

func without(contents storetest.Contents, names ...string) storetest.Contents {
	left := maps.Clone(contents)
	for _, name := range names {
		if _, there := left[name]; !there {
			panic("no document " + name)
		}
		delete(left, name)
	}
	return left
}

func (w *world) requireContents(want storetest.Contents) {
	w.t.Helper()
	diff := cmp.Diff(want, w.contents(), cmpopts.EquateEmpty())
	if diff != "" {
		w.t.Fatalf("(-want +got):\n%s", diff)
	}
}

// applyRemoves applies, and exactly the named documents must go.
func (w *world) applyRemoves(names ...string) *engine.Report {
	w.t.Helper()
	want := without(w.contents(), names...)
	report := w.MustApply()
	w.requireContents(want)
	w.requireNoCopy()
	return report
}

func (w *world) requireNoCopy() {
	w.t.Helper()
	if n, err := (database{w.db.Database}).count(w.t.Context(), undoCollection, bson.D{}); n > 0 || err != nil {
		w.t.Errorf("%d documents are left in %s (%v)", n, undoCollection, err)
	}
}

func (w *world) plan() *engine.Report {
	w.t.Helper()
	return storetest.RequireOK(w.t, w.MakePlan().Report())
}

// requireNotes checks that the notes on a topic contain the given texts, one each.
func (w *world) requireNotes(notes []retention.Note, topic string, texts ...string) {
	w.t.Helper()
	notes = slices.DeleteFunc(slices.Clone(notes), func(n retention.Note) bool { return n.Topic != topic })
	ok := len(notes) == len(texts)
	for _, text := range texts {
		ok = ok && slices.ContainsFunc(notes, func(n retention.Note) bool { return strings.Contains(n.Text+string(n.Data), text) })
	}
	if !ok {
		w.t.Errorf("want %s notes with %q, got %s", topic, texts, notes)
	}
}

func (w *world) requireCounts(rule *engine.RuleReport, due, held, blocked int64) {
	w.t.Helper()
	if rule.Due.Items != due || rule.Held.Items != held || rule.Blocked.Items != blocked {
		w.t.Errorf("%s has %d due, %d held and %d blocked (%v), want %d, %d and %d",
			rule.Rule, rule.Due.Items, rule.Held.Items, rule.Blocked.Items, rule.Reasons, due, held, blocked)
	}
}
