package bench

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// newHistory makes a collection of documents of about 200 bytes, in the order of their indexed time. The first half is 100 days old.
func newHistory(t *testing.T, documents int) (testserver.Mongo, *mongo.Collection) {
	db, now := testserver.MongoDB(t), time.Now()
	admin := db.Client().Database("admin")
	// The tests' server has the smallest cache there is, which would make this a test of eviction.
	must(t, admin.RunCommand(t.Context(), bson.D{{Key: "setParameter", Value: 1}, {Key: "wiredTigerEngineRuntimeConfig", Value: "cache_size=2G"}}).Err())
	type message struct {
		ID      bson.ObjectID `bson:"_id"`
		N       int
		Created time.Time
		Text    string
	}
	messages, chunk := db.Collection("messages"), []message(nil)
	for n := range documents {
		created := now.AddDate(0, 0, -100+n*2/documents*50).Add(time.Duration(n) * time.Second)
		chunk = append(chunk, message{bson.NewObjectIDFromTimestamp(created), n, created, strings.Repeat(fmt.Sprintf("message %07d ", n), 9)})
		if len(chunk) == 10_000 || n == documents-1 {
			_, err := messages.InsertMany(t.Context(), chunk)
			must(t, err)
			chunk = chunk[:0]
		}
	}
	_, err := messages.Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"created": 1}})
	must(t, errors.Join(err, admin.RunCommand(t.Context(), bson.M{"fsync": 1}).Err()))
	return db, messages
}

// checkHalf makes sure that exactly the newer half is left.
func checkHalf(t *testing.T, messages *mongo.Collection, documents int) {
	for operator, want := range map[string]int{"$lt": 0, "$gte": documents / 2} {
		left, err := messages.CountDocuments(t.Context(), bson.M{"n": bson.M{operator: documents / 2}})
		must(t, err)
		same(t, "documents left with n "+operator+" half", int(left), want)
	}
}

// slowestOperation asks the server's profiler about the operations of work. It is zero if none took 20 ms.
func slowestOperation(t *testing.T, db testserver.Mongo, work func()) time.Duration {
	must(t, db.CreateCollection(t.Context(), "system.profile", options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<30)))
	must(t, db.RunCommand(t.Context(), bson.D{{Key: "profile", Value: 1}, {Key: "filter", Value: bson.M{"millis": bson.M{"$gte": 20}}}}).Err())
	work()
	must(t, db.RunCommand(t.Context(), bson.M{"profile": 0}).Err())
	var slowest struct{ Millis int64 }
	err := db.Collection("system.profile").FindOne(t.Context(), bson.M{}, options.FindOne().SetSort(bson.M{"millis": -1})).Decode(&slowest)
	if !errors.Is(err, mongo.ErrNoDocuments) {
		must(t, err)
	}
	return time.Duration(slowest.Millis) * time.Millisecond
}

func TestMongoDB(t *testing.T) {
	documents := scaled(t, 1_000_000)
	db, messages := newHistory(t, documents)
	baseline := timed(func() {
		_, err := messages.DeleteMany(t.Context(), bson.M{"created": bson.M{"$lt": time.Now().AddDate(0, 0, -90)}})
		must(t, err)
	})
	checkHalf(t, messages, documents)
	must(t, db.Drop(t.Context()))

	db, messages = newHistory(t, documents)
	p := newProject(t, "mongodb", `stores:
  history: {kind: mongodb, url: %q, database: %s, collections: [{name: messages, collection: messages, time: {field: created}, older_than: 90d}]}`,
		db.URL(), db.Name())
	var ours cost
	var done int
	slowest := slowestOperation(t, db, func() { ours, done = p.apply() })
	same(t, "documents reported as deleted", done, documents/2)
	checkHalf(t, messages, documents)
	p.verifyLog()
	printRow(fmt.Sprintf("MongoDB: %s documents, half due", count(documents)), ours, baseline.of("One `deleteMany`"),
		slowdown(ours, baseline, 2), longest("operation", slowest, 200*time.Millisecond))
}
