package demo

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
)

const historyStore = `
history:
  kind: mongodb
  url: %s
  database: chat
  collections:
    - name: conversations
      collection: threads
      time: {field: created_at}
      older_than: 2y                # counted from the newest message
      children:
        - {collection: messages, key: thread_id, key_as: hex, time: {field: sent_at, as: nanos}}
      archive: {to: transcripts}
    - name: orphans
      collection: messages
      time: {field: sent_at, as: nanos}
      older_than: 30d
      orphans_of: {collection: threads, key: thread_id, key_as: hex}
`

// mongodbSample is three years of chat history, on a mongod that runs as long as the demo.
func mongodbSample(ctx context.Context, at workspace) (sample, error) {
	p, err := at.prepare(ctx, "MongoDB", "mongod")
	if err != nil {
		return sample{}, err
	}
	server, err := localserver.MongoDB(ctx, p.program, p.dir, p.port)
	if err != nil {
		return sample{}, err
	}
	stop := func() {
		server.Stop()
		_ = os.RemoveAll(p.dir) // its journal alone is 200 MB, and nothing will open it again
	}
	url := "mongodb://" + net.JoinHostPort(localserver.Host, p.port)
	if err := fillHistory(ctx, url, at.now); err != nil {
		stop()
		return sample{}, fmt.Errorf("fill the sample MongoDB: %w", err)
	}
	return sample{store: fmt.Sprintf(historyStore, url), archives: "transcripts: {url: transcripts, keep: 1y}", stop: stop}, nil
}

// threadID is made from a hash, as chat applications do, so it tells no time.
func threadID(n int) bson.ObjectID {
	sum := sha256.Sum256(fmt.Append(nil, "chat ", n))
	return bson.ObjectID(sum[:12])
}

// fillHistory starts a conversation each month. Of the twelve that are over two years old, one has a recent
// message, one has a time in the wrong unit, and one has lost its thread. No rule covers the users.
func fillHistory(ctx context.Context, url string, now time.Time) error {
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()

	const revived, misdated, orphaned = 30, 31, 32
	collections := map[string][]bson.M{"users": {{"name": "analyst"}, {"name": "support"}}}
	for month := range 36 {
		id, began := threadID(month), retention.Duration{Months: month, Fixed: 10 * retention.Day}.Before(now)
		if month != orphaned {
			collections["threads"] = append(collections["threads"], bson.M{"_id": id, "created_at": began})
		}
		for i, text := range []string{"Where is my order?", "It left the warehouse today.", "Thank you."} {
			sent := began.Add(time.Duration(i+1) * time.Minute).UnixNano()
			if i == 2 && month == revived {
				sent = now.Add(-retention.Day).UnixNano()
			} else if i == 2 && month == misdated {
				sent = began.Unix()
			}
			collections["messages"] = append(collections["messages"], bson.M{"thread_id": id.Hex(), "sent_at": sent, "text": text})
		}
	}
	db := client.Database("chat")
	for name, documents := range collections {
		if _, err := db.Collection(name).InsertMany(ctx, documents); err != nil {
			return err
		}
	}
	for _, index := range [][2]string{{"threads", "created_at"}, {"messages", "thread_id"}, {"messages", "sent_at"}} {
		if _, err := db.Collection(index[0]).Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.M{index[1]: 1}}); err != nil {
			return err
		}
	}
	return nil
}
