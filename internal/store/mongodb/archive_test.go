package mongodb

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// archiving gives an archive to every rule that is written in block style.
func archiving(t *testing.T, policy string) string {
	return regexp.MustCompile(`(?m)^( +)older_than: 30d$`).ReplaceAllString(policy, "$0\n${1}archive: {to: cold}") + storetest.Archives(t)
}

func newArchivingWorld(t *testing.T, rules string) *world {
	return newWorld(t, "").archivingRules(rules)
}

func (w *world) archivingRules(rules string) *world {
	w.Load(archiving(w.t, policyFor(w.db.URL(), w.db.Name(), rules)))
	return w
}

func TestEveryTypeComesBackExactly(t *testing.T) {
	w := newArchivingWorld(t, filterRule("{at: {$exists: true}}"))
	values := []any{
		int32(1), int64(1), 1.0, 0.1 + 0.2, 5e-324, int64(math.MaxInt64), "é<\u2028😀\"\x00", "", true, nil, oid(1), bson.DateTime(-1),
		bson.Binary{Subtype: 0x80, Data: []byte{0, 0xff}}, bson.Binary{Subtype: bson.TypeBinaryUUID, Data: make([]byte, 16)},
		bson.Timestamp{T: 1, I: 2}, bson.Regex{Pattern: "^a", Options: "i"}, d("z", 1, "a", bson.A{d(), "x"}),
	}
	readable := len(values)
	if !w.db.FerretDB {
		values = append(values, math.Copysign(0, -1), math.Inf(1), math.Float64frombits(0x7ff8000000000123), bson.NewDecimal128(0x3040000000000000, 10),
			bson.NewDecimal128(0x7c00000000000000, 1), bson.MinKey{}, bson.MaxKey{}, bson.Undefined{}, bson.JavaScript("x"), bson.Symbol("x"),
			bson.CodeWithScope{Code: "x", Scope: d("a", 1)}, bson.DBPointer{DB: "a.b", Pointer: oid(1)}, bson.Binary{Subtype: 2, Data: []byte{1}},
			"\xff\xfe", d("$numberLong", "5"), d("$oid", "no id"), d("a", 1, "a", 2), d("a.b", 1))
	}
	for n, v := range values {
		w.insert("logs", d("_id", n, "v", v, "at", w.ago(50)))
	}
	before := w.contents()
	w.MustApply()
	w.requireContents(nil)

	found, _ := w.Archived(archive.Query{})
	var plain int
	for _, f := range found {
		var data archived
		w.must(json.Unmarshal(f.Data, &data))
		if data.BSON == nil && bytes.Contains(data.Document, []byte(`"at":{"$date"`)) {
			plain++
		}
	}
	if len(found) != len(values) || plain < readable {
		t.Errorf("%d records, of which %d are plain JSON; want %d, and at least %d", len(found), plain, len(values), readable)
	}
	w.MustRestore(archive.Query{})
	w.requireContents(before)
}

func TestRestoreOfOneConversationOverwritesNothing(t *testing.T) {
	w := newArchivingWorld(t, conversations)
	want := without(w.twoDue(), second...)
	w.MustApply()
	w.conversation(1, 0, 0) // the same ids, with newer content
	maps.Copy(want, w.contents())

	var query archive.Query
	w.must(query.Match.UnmarshalText([]byte(threadName(1))))
	report := w.MustRestore(query)
	if report.Restored != (retention.Restored{Written: 1, Present: 2}) {
		t.Errorf("got %+v", report.Restored)
	}
	w.requireContents(want)
}

func TestRestoreIntoAnotherDatabase(t *testing.T) {
	w := newArchivingWorld(t, conversations)
	want, other := w.twoDue(), &world{t: t, db: testserver.MongoDB(t)}
	w.MustApply()
	_, err := w.Restore(t.Context(), restore.Request{Store: w.Policy.Stores[0], Catalog: w.Catalog(), Into: other.db.Name()})
	w.must(err)
	w.requireContents(nil)
	other.requireContents(want)
}

func TestRestoreToADroppedDatabase(t *testing.T) {
	w := newArchivingWorld(t, conversations)
	want := w.twoDue()
	w.MustApply()
	w.must(w.db.Drop(t.Context()))
	w.MustRestore(archive.Query{})
	w.requireContents(want)
}

func TestRestoreYieldsToAUniqueIndex(t *testing.T) {
	w := newArchivingWorld(t, filterRule("{at: {$exists: true}}"))
	w.index("logs", d("user", 1), "unique", true)
	w.insert("logs", d("_id", 1, "user", planted, "at", w.ago(50)), d("_id", 2, "user", "other", "at", w.ago(50)))
	want := without(w.contents(), "logs/1")
	w.MustApply()
	w.insert("logs", d("_id", 3, "user", planted, "at", w.now))
	maps.Copy(want, w.contents())
	report, _ := w.Restore(t.Context(), restore.Request{Store: w.Policy.Stores[0], Catalog: w.Catalog()})
	w.requireNotes(report.Notes, "not_restored", "logs/1, which has the same value")
	note := report.Notes[0]
	if note.Level != retention.Failure || strings.Contains(note.Text, planted) {
		t.Errorf("got %+v", note)
	}
	w.requireContents(want)
}

func TestWhatChangesAfterItsExportStays(t *testing.T) {
	w := newArchivingWorld(t, conversations+filterRule("{at: {$exists: true}}"))
	w.twoDue()
	w.insert("logs", d("_id", 1, "at", w.ago(50)))
	w.atStep = func(step storetest.Step) error {
		if step.Call == storetest.Act && step.Batch.Scope == "threads" {
			w.insert("events", w.message("backdated", 1, 80))
		} else if step.Call == storetest.Act {
			w.set("logs", 1, "text", "not in the archive")
		}
		return nil
	}
	w.MustApply()
	left := without(without(w.contents(), first...), "events/backdated", "logs/1")
	if len(left) > 0 {
		t.Errorf("also left: %q", left)
	}
}

func TestOrphansAreFoundByTheirConversation(t *testing.T) {
	w := newArchivingWorld(t, orphans)
	w.twoDue()
	w.remove("threads", d("_id", oid(1)))
	w.MustApply()
	var query archive.Query
	w.must(query.Match.UnmarshalText([]byte(threadName(1))))
	found, _ := w.Archived(query)
	if len(found) != 2 || found[0].Name != "events/1.0" || found[1].Name != "events/1.1" {
		t.Errorf("got %+v", found)
	}
}
