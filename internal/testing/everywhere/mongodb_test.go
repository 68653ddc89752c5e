package everywhere

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/store/mongodb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func init() { platforms["history"] = platform{kind: mongodb.Kind, plant: plantMongoDB} }

// plantMongoDB gives each person a conversation that teaches their thread, an old one that is archived, and an invoice that is cleared.
func plantMongoDB(t *testing.T, now time.Time, people []person) planted {
	ctx := t.Context()
	db := testserver.MongoDB(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	message := func(p person, thread string, at time.Time) bson.M {
		return bson.M{"thread_id": thread, "at": at, "text": p.marker}
	}
	documents := map[string][]bson.M{}
	for _, p := range people {
		for thread, at := range map[string]time.Time{p.thread: now.Add(-time.Hour), "old" + p.thread: now.AddDate(0, 0, -90)} {
			documents["threads"] = append(documents["threads"], bson.M{"_id": thread, "at": at, "name": p.marker, "users": []bson.M{{"user_id": p.user}}})
			documents["messages"] = append(documents["messages"], message(p, thread, at), message(p, thread, at))
		}
		documents["invoices"] = append(documents["invoices"], bson.M{"customer": p.user, "ship_to": bson.M{"street": p.marker}, "total": 12})
	}
	for name, all := range documents {
		_, err := db.Collection(name).InsertMany(ctx, all)
		must(err)
	}
	return planted{
		keys: fmt.Sprintf(`url: %q
database: %s
collections:
  - {collection: threads, time: {field: at}, older_than: 30d, archive: {to: cold}, children: [{collection: messages, key: thread_id, time: {field: at}}]}
personal:
  - {collection: threads, find: {user: users.user_id}, learn: {thread: _id}}
  - {collection: invoices, find: {user: customer}, clear: [customer, ship_to]}`, db.URL(), db.Name()),
		dump: func() string {
			var dump strings.Builder
			names, err := db.ListCollectionNames(ctx, bson.M{})
			must(err)
			for _, name := range names {
				var all []bson.Raw
				cursor, err := db.Collection(name).Find(ctx, bson.M{})
				must(err)
				must(cursor.All(ctx, &all))
				for _, document := range all {
					dump.Write(document)
				}
			}
			return dump.String()
		},
		write: func(p person) error {
			_, err := db.Collection("messages").InsertOne(ctx, message(p, p.thread, now))
			return err
		},
	}
}
