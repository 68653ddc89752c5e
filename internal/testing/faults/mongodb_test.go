package faults

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// mongodbScenario has conversations and plain documents. The writer adds messages to a young conversation.
func mongodbScenario(t *testing.T) *scenario {
	ctx, server := t.Context(), testserver.MongoDB(t)
	// A write is then in the journal, and outlives a crash.
	db := server.Client().Database(server.Name(), options.Database().SetWriteConcern(writeconcern.Majority()))
	w := &scenario{kind: "mongodb", address: server.Address, keys: fmt.Sprintf(`url: %s
database: %s
collections:
  - {collection: threads, time: {field: at}, older_than: 30d, archive: {to: cold}, children: [{collection: messages, key: thread, time: {field: at}}]}
  - {collection: logs, time: {field: at}, older_than: 30d, archive: {to: cold}}`, server.URL(), db.Name())}

	w.changing = regexp.MustCompile(`\bdeletes\b`)
	collections := map[string][]bson.M{"keeptil_undo": nil}
	for n := range 20 {
		id, days := fmt.Sprint("t", n), 5*n
		add := func(collection, name string, days int, due bool) {
			collections[collection] = append(collections[collection], bson.M{"_id": name, "thread": id, "at": daysAgo(days)})
			w.add(due, collection+"/"+name)
		}
		add("logs", id, days, days >= 30)
		add("threads", id, 200, days >= 30)
		add("messages", id+"a", 200, days >= 30)
		add("messages", id+"b", days, days >= 30)
	}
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
	w.logged = func(_ audit.Record, item retention.Item) []string {
		if id, isThread := strings.CutPrefix(string(item.ID), "threads/"); isThread {
			return []string{string(item.ID), "messages/" + id + "a", "messages/" + id + "b"}
		}
		return []string{string(item.ID)}
	}
	w.archived = func(r retention.Record) string { return string(r.Name) }
	if server.FerretDB {
		return w
	}
	return w.crashes(t, "mongod", (*localserver.Server).Kill)
}
