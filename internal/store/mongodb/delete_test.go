package mongodb

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// editBeforeDelete edits a document after keeptil's last read of it. It returns the contents that have the edit.
func (w *world) editBeforeDelete(collection string, id any, pairs ...any) (edited storetest.Contents) {
	edited = storetest.Contents{}
	w.inAct(func(command string) bool {
		if command != "delete "+collection {
			return false
		}
		w.set(collection, id, pairs...)
		maps.Copy(edited, w.contents())
		return true
	})
	return edited
}

func TestAnEditJustBeforeTheDeleteIsNotLost(t *testing.T) {
	onEachServer(t, "", func(t *testing.T, w *world) {
		w.archivingRules(conversations + orphans + filterRule("{at: {$exists: true}}"))
		w.conversation(9, 1, 1)
		for _, c := range []struct {
			collection string
			id         any
			field      string
			kept       []string
		}{
			{"logs", 1, "added", []string{"logs/1"}},
			{"threads", oid(1), "name", first},
			{"events", "1.1", "data.text", first},
		} {
			w.conversation(1, 90, 80, 70)
			w.conversation(2, 90, 80)
			w.insert("logs", d("_id", 1, "at", w.ago(50)), d("_id", 2, "at", w.ago(50)))
			before := w.contents()
			edited := w.editBeforeDelete(c.collection, c.id, c.field, "edit of "+c.collection)
			w.Try(engine.ApplyRequest{})
			want := storetest.Contents{threadName(9): before[threadName(9)], "events/9.0": before["events/9.0"]}
			for _, name := range c.kept {
				want[name] = before[name]
				if edited[name] != "" {
					want[name] = edited[name]
				}
			}
			w.requireContents(want)

			w.applyRemoves(c.kept...)
			found, _ := w.Archived(archive.Query{})
			if !slices.ContainsFunc(found, func(f archive.Found) bool { return strings.Contains(string(f.Data), "edit of "+c.collection) }) {
				t.Errorf("the edit of %s is not in the archive", c.collection)
			}
		}
	})
}

func TestACollationHidesNoEdit(t *testing.T) {
	onEachServer(t, "", func(_ *testing.T, w *world) {
		w.needMongoDB("collations")
		w.archivingRules(filterRule("{at: {$exists: true}}"))
		w.command("create", "logs", "collation", d("locale", "en", "strength", 1))
		w.insert("logs", d("_id", "a", "at", w.ago(50), "text", "resume"), d("_id", "b", "at", w.ago(50)))
		edited := w.editBeforeDelete("logs", "a", "text", "Résumé")
		w.MustApply()
		w.requireContents(without(edited, "logs/b"))
	})
}

func TestTheLargestDocumentAndCappedCollectionsGo(t *testing.T) {
	onEachServer(t, "", func(_ *testing.T, w *world) {
		w.needMongoDB("capped collections")
		w.rules(conversations)
		w.command("create", "threads", "capped", true, "size", 4096)
		w.conversation(1, 90)
		message := append(w.message("large", 1, 80), d("attachment", "")...)
		empty, err := bson.Marshal(message)
		w.must(err)
		message[len(message)-1].Value = strings.Repeat("x", 16<<20-len(empty))
		w.insert("events", message)
		w.applyRemoves(threadName(1), "events/large")
	})
}

func TestAReplicaSetNeedsNoUndoCopy(t *testing.T) {
	w := newWorldOn(t, testserver.MongoReplicaSet(t), conversations)
	writes := slices.DeleteFunc(w.commands(), func(command string) bool { return strings.HasPrefix(command, "find") })
	want := []string{"delete events", "delete threads", "commitTransaction "}
	if !slices.Equal(writes, want) {
		t.Errorf("got %q, want %q", writes, want)
	}
}

func TestMessageArrivesAtEveryStepOfATransaction(t *testing.T) {
	w := newWorldOn(t, testserver.MongoReplicaSet(t), conversations)
	sent := w.commands()
	commit := slices.Index(sent, "commitTransaction ")
	for place := range sent {
		t.Logf("before command %d, %s", place, sent[place])
		want, logged := without(w.twoDue(), second...), w.logged()
		w.before(place, func() { want = w.arrive(want) })
		report := w.Try(engine.ApplyRequest{})
		w.requireContents(want)
		// Until the commit, no reader misses anything.
		if report.Any(engine.Failed) != (place >= commit) {
			t.Errorf("the run ended with %q", report.Stores[0].Error)
		}
		n := w.logged() - logged
		if n != 1 {
			t.Errorf("the log has %d conversations deleted, not 1", n)
		}
	}
}

func TestAReplicaSetRecoversAnUndoCopy(t *testing.T) {
	standalone, whole := halfDeleted(t)
	w := newWorldOn(t, testserver.MongoReplicaSet(t), "")
	for _, name := range []collectionName{"threads", undoCollection} {
		cursor, err := standalone.db.Collection(string(name)).Find(t.Context(), d())
		w.must(err)
		var documents []bson.D
		w.must(cursor.All(t.Context(), &documents))
		w.insert(string(name), documents...)
	}
	w.MustApply()
	w.requireContents(whole)
	w.requireNoCopy()
}
