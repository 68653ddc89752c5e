package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const everyTenSeconds = "schedule: 10s\n" + withToken

func (i instance) nextRunUnder(policy string) instance {
	i.Helper()
	i.reload(everyTenSeconds + policy)
	return i.after(10 * time.Second)
}

func TestMistypedMongoDBPolicyDeletesNothing(t *testing.T) {
	r, db := newRealFixture(t), testserver.MongoDB(t)
	chats := db.Collection("chats")
	for i := range 20 {
		_, err := chats.InsertMany(t.Context(), []bson.M{
			{"at": time.Now().AddDate(-3, 0, -i), "pinned": true}, {"at": time.Now().AddDate(-3, 0, -i)}, {"at": time.Now().AddDate(0, -1, -i)},
		})
		r.must(err)
	}
	wantChats := func(want int64) {
		t.Helper()
		got, err := chats.CountDocuments(t.Context(), bson.M{})
		if got != want {
			t.Errorf("%d chats are left, not %d (%v)", got, want, err)
		}
	}
	whole := fmt.Sprintf(`stores:
  history:
    kind: mongodb
    url: %s
    database: %s
    collections:
      - collection: chats
        time: {field: at}
        older_than: 2y
        filter: {pinned: {$ne: true}}
`, db.URL(), db.Name())
	r.policy(everyTenSeconds + whole)
	s := r.start("one").settle()
	wantChats(40)

	cutOff, _, _ := strings.Cut(whole, "        filter")
	r.wantIn(s.nextRunUnder(cutOff).pending().OverLimit[0], "(collections.0.filter), and 20 items are due")
	r.wantIn(s.nextRunUnder(strings.Replace(whole, "2y", "2d", 1)).pending().OverLimit[0], "(collections.0.older_than), and 20 items are due")
	r.start("restarted").after(10 * time.Second).pending()
	wantChats(40)

	s.nextRunUnder(whole).wantNoPlan()
	wantChats(40)
}

func TestShorterRedisWindowWaitsAndALongerOneDoesNot(t *testing.T) {
	r, redis := newRealFixture(t), testserver.Redis(t, "redis-server")
	policy := func(ttl string) string {
		return fmt.Sprintf("stores: {memory: {kind: redis, url: %q, keys: [{match: 'run_*', ttl: %s}]}}\n", redis.URL(), ttl)
	}
	wantDays := func(key string, want int) {
		t.Helper()
		got := int(redis.TTL(t.Context(), key).Val().Round(retention.Day) / retention.Day)
		if got != want {
			t.Errorf("%s has %d days, not %d", key, got, want)
		}
	}
	r.policy(everyTenSeconds + policy("30d"))
	s := r.start("one").settle()

	// Both policies would give this key a TTL, so only their lengths tell them apart.
	redis.Must("set", "run_1", "text")
	s.nextRunUnder(policy("2d")).pending()
	wantDays("run_1", 0)

	s.nextRunUnder(policy("60d")).wantNoPlan()
	wantDays("run_1", 60)
}

func TestLowerStreamLimitWaitsAndAHigherOneDoesNot(t *testing.T) {
	r, server := newRealFixture(t), testserver.NATS(t, "")
	conn, err := nats.Connect(server.ClientURL())
	r.must(err)
	t.Cleanup(conn.Close)
	streams, err := jetstream.New(conn)
	r.must(err)
	stream, err := streams.CreateStream(t.Context(), jetstream.StreamConfig{Name: "work"})
	r.must(err)
	policy := func(limits string) string {
		return fmt.Sprintf("stores: {events: {kind: jetstream, url: %q, streams: [{match: work, %s}]}}\n", server.ClientURL(), limits)
	}
	wantLimits := func(days int, messages int64) {
		t.Helper()
		info, err := stream.Info(t.Context())
		r.must(err)
		if info.Config.MaxAge != time.Duration(days)*retention.Day || info.Config.MaxMsgs != messages {
			t.Errorf("the stream keeps %d messages for %v", info.Config.MaxMsgs, info.Config.MaxAge)
		}
	}
	r.policy(everyTenSeconds + policy("max_age: 30d, max_messages: 100"))
	s := r.start("one").settle()
	s.nextRunUnder(policy("max_age: 60d, max_messages: 200")).wantNoPlan()
	wantLimits(60, 200)

	// The stream is empty, so it is the server that would delete, and later.
	plan := s.nextRunUnder(policy("max_age: 2d, max_messages: 200")).pending()
	wantLimits(60, 200)
	s.change(http.StatusAccepted, "/plans/"+plan.ID+"/approve", "")
	s.settle()
	wantLimits(2, 200)
}
