package faults

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// mongodbScenario has conversations and plain documents. The writer adds messages to a young conversation.
func mongodbScenario(w *scenario) {
	t, ctx, server := w.t, w.ctx(), testserver.MongoDB(w.t)
	w.isAt(server.Address, (*localserver.Server).Kill)
	// A write is then in the journal, and outlives a crash.
	db := server.Client().Database(server.Name(), options.Database().SetWriteConcern(writeconcern.Majority()))
	w.kind = "mongodb"
	w.keys = fmt.Sprintf("url: %s\ndatabase: %s", server.URL(), db.Name())
	w.rules = fmt.Sprintf(`collections:
  - {name: threads, collection: threads, time: {field: at}, older_than: 30d%s, children: [{collection: messages, key: thread, time: {field: at}}]}
  - {name: logs, collection: logs, time: {field: at}, older_than: 30d%[1]s}`, w.archive())
	w.hold.patterns = []string{"threads/t1?", "logs/t1?"}
	threads, logs := w.promise("threads", "last_activity", 30), w.promise("logs", "created", 30)
	w.changing = regexp.MustCompile(`\bdeletes\b`)
	collections := map[string][]bson.M{"keeptil_undo": nil}
	for n := range 14 {
		id, days := fmt.Sprint("t", n), 7*n
		add := func(p *promise, collection, key string, at time.Time) {
			collections[collection] = append(collections[collection], bson.M{"_id": key, "thread": id, "at": at})
			name := collection + "/" + key
			w.add(days >= 30, name)
			p.covers(days, name)
			addIf(n >= 10, &w.hold.covers, name)
		}
		add(logs, "logs", id, daysAgo(days))
		add(threads, "threads", id, daysAgo(200))
		add(threads, "messages", id+"a", daysAgo(200))
		add(threads, "messages", id+"b", daysAgo(days))
	}
	w.toArchive = w.due
	for name, documents := range collections {
		if documents != nil {
			_, err := db.Collection(name).InsertMany(ctx, documents)
			must(t, err)
		}
	}
	w.present = func() (names []string, err error) {
		for name := range collections {
			var ids []string
			if err := db.Collection(name).Distinct(ctx, "_id", bson.M{}).Decode(&ids); err != nil {
				return nil, err
			}
			for _, id := range ids {
				names = append(names, name+"/"+id)
			}
		}
		return names, nil
	}
	w.write = func(name string) ([]string, error) {
		_, err := db.Collection("messages").InsertOne(ctx, bson.M{"_id": name, "thread": "t0", "at": time.Now()})
		return []string{"messages/" + name}, err
	}
	w.logged = func(_ *entry, item retention.Item) []string {
		if id, isThread := strings.CutPrefix(string(item.ID), "threads/"); isThread {
			return []string{string(item.ID), "messages/" + id + "a", "messages/" + id + "b"}
		}
		return []string{string(item.ID)}
	}
	w.archived = func(r retention.Record) string { return string(r.Name) }
	if w.has(erasing) {
		addNotesOfPeople(w, db.Collection("notes"))
	}
}

func addNotesOfPeople(w *scenario, notes *mongo.Collection) {
	var documents []bson.M
	for _, p := range everybody {
		documents = append(documents, bson.M{"user": int(p), "at": daysAgo(400), "text": p.mark("old")}, bson.M{"user": int(p), "at": daysAgo(1), "text": p.mark("new")})
	}
	_, err := notes.InsertMany(w.ctx(), documents)
	must(w.t, err)
	w.people.keys = "personal: [{collection: notes, find: {user: user}}]"
	w.people.earlierRules = "collections: [{name: notes, collection: notes, time: {field: at}, older_than: 1y, archive: {to: cold}}]"
	w.people.dump = func() (string, error) {
		var texts []string
		err := notes.Distinct(w.ctx(), "text", bson.M{}).Decode(&texts)
		return strings.Join(texts, "\n"), err
	}
}
