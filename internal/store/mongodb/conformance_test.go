package mongodb

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestConformance(t *testing.T) { storetest.Run(t, Kind, build) }

func TestConformanceInTransactions(t *testing.T) {
	storetest.Run(t, Kind, func(t *testing.T, seed uint64) storetest.Case { return buildOn(t, testserver.MongoReplicaSet(t), seed) })
}

func TestArchiveConformance(t *testing.T) {
	storetest.RunArchive(t, Kind, func(t *testing.T, seed uint64) storetest.Case {
		c := build(t, seed)
		c.Policy, c.Restores = archiving(t, c.Policy), true
		return c
	})
}

// data is a plain model of buildOn's database. It reads with the driver alone.
func (w *world) data() (data []storetest.Datum) {
	type document struct {
		ID      any       `bson:"_id"`
		Created time.Time `bson:"created_at"`
		At      time.Time `bson:"at"`
		Pinned  bool      `bson:"pinned"`
		Thread  string    `bson:"thread_id"`
		Data    struct{ At int64 }
	}
	read := func(collection string) (all []document) {
		cursor, err := w.db.Collection(collection).Find(w.t.Context(), d())
		w.must(err)
		w.must(cursor.All(w.t.Context(), &all))
		return all
	}
	// active has the time of each conversation's newest document, whether or not its parent is there.
	active := map[string]time.Time{}
	created := map[string]time.Time{}
	for _, thread := range read("threads") {
		id := thread.ID.(bson.ObjectID).Hex()
		created[id], active[id] = thread.Created, thread.Created
	}
	events := read("events")
	for _, event := range events {
		active[event.Thread] = retention.Latest(active[event.Thread], time.Unix(0, event.Data.At))
	}

	add := func(name, rule, thread string, created time.Time) {
		times := retention.Times{Created: created, LastActivity: cmp.Or(active[thread], created)}
		data = append(data, storetest.Datum{Name: name, Rule: rule, Times: times, Held: thread == oid(1).Hex()})
	}
	for id, at := range created {
		add("threads/"+id, "conversations", id, at)
	}
	for _, event := range events {
		rule := "conversations"
		if created[event.Thread].IsZero() {
			rule = "orphans"
		}
		add(fmt.Sprint("events/", event.ID), rule, event.Thread, time.Unix(0, event.Data.At))
	}
	for _, line := range read("logs") {
		rule := "collections.2"
		if line.Pinned {
			rule = ""
		}
		add(fmt.Sprint("logs/", line.ID), rule, "", line.At)
	}
	return data
}

// heldRecords is a plain model of buildOn's archive, where a conversation is all there or not at all.
// One that has its parent is kept whole for any of its records. An orphan is kept only for itself.
func heldRecords(holds []retention.Hold, archived []retention.Record) []retention.Record {
	named := func(r retention.Record) bool {
		return slices.ContainsFunc(holds, func(h retention.Hold) bool {
			return h.Spans(r.Time) && (h.Match.Match(string(r.Name)) || h.Match.Match(string(r.Parent)))
		})
	}
	present, held := map[retention.ID]bool{}, map[retention.ID]bool{}
	for _, r := range archived {
		present[r.Name] = true
		if named(r) {
			held[cmp.Or(r.Parent, r.Name)] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(archived), func(r retention.Record) bool {
		conversation := cmp.Or(r.Parent, r.Name)
		return !named(r) && (!held[conversation] || !present[conversation])
	})
}

func build(t *testing.T, seed uint64) storetest.Case { return buildOn(t, testserver.MongoDB(t), seed) }

// buildOn has conversations, orphans and plain documents. Conversations 0 and 1 are always due, and the hold is on 1.
func buildOn(t *testing.T, db testserver.Mongo, seed uint64) storetest.Case {
	w := &world{t: t, db: db, now: time.Now()}
	random := rand.New(rand.NewPCG(seed, 0))
	var threads, events, plain []bson.D
	var due, saved []string
	for n := range 20 {
		age := func() int {
			if n < 2 {
				return 99
			}
			return 20 + random.IntN(60)
		}
		youngest, names := age(), []string{threadName(n)}
		orphaned := n > 15
		if !orphaned {
			threads = append(threads, w.thread(n, youngest))
		}
		for i := range (n + 2) % 5 {
			id, days := fmt.Sprintf("%d.%d", n, i), age()
			events = append(events, w.message(id, n, days))
			names = append(names, "events/"+id)
			youngest = min(youngest, days)
			if orphaned && days > 30 {
				due = append(due, "events/"+id)
			}
		}
		if n == 1 {
			saved = names
		} else if !orphaned && youngest > 30 {
			due = append(due, names...)
		}
		days, pinned := age(), random.IntN(4) == 0
		plain = append(plain, d("_id", n, "at", w.ago(days), "pinned", pinned, "text", planted))
		if days > 30 && !pinned {
			due = append(due, fmt.Sprint("logs/", n))
		}
	}
	w.insert("threads", threads...)
	w.insert("events", events...)
	w.insert("logs", plain...)

	proxy := storetest.NewProxy(t, w.db.Address)
	address, _, _ := strings.Cut(db.URLAt(proxy.Address), "/?")
	held := without(w.contents(), due...)
	return storetest.Case{
		// The driver would otherwise hide every cut read by trying it again.
		Policy:  policyFor(address+"/?directConnection=true&retryReads=false", w.db.Name(), conversations+orphans+filterRule("{pinned: {$ne: true}}")),
		Observe: w.contents, Want: without(held, saved...), WantHeld: held, Hold: threadName(1), Data: w.data, HeldRecords: heldRecords,
		Rewrite: func() []string {
			w.set("events", "0.1", "data.text", "edited")
			return []string{threadName(0), "events/0.0", "events/0.1"}
		},
		AddDue: func() []string {
			w.conversation(50, 99, 99)
			return []string{threadName(50), "events/50.0"}
		},
		Spoil: func() []string {
			w.set("events", "0.1", "data.at", w.ago(99).Unix())
			return []string{threadName(0), "events/0.0", "events/0.1"}
		},
		Secrets: []string{planted, testserver.Password}, HasClock: true, HasMarkers: true,
		Proxies: []*storetest.Proxy{proxy}, Cuts: 12,
	}
}
