package mongodb

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	threadsOfUsers = "\n  - {collection: threads, find: {user: users.user_id}}"
	usersByEmail   = "\n  - {collection: users, find: {email: email}, learn: {user: _id}}"
)

// personal loads a policy with rules, `personal` entries, an archive, and more keys of its own.
func (w *world) personal(rules, entries string, more ...string) *world {
	w.t.Helper()
	if rules != "" {
		rules = "collections:" + rules + "\n"
	}
	keys := fmt.Sprintf("url: %q\ndatabase: %s\n%spersonal:%s", w.db.URL(), w.db.Name(), rules, entries)
	w.Load(storetest.Policy("mongodb", keys) + "archives: {cold: {url: cold, keep: 1y}}\n" + strings.Join(more, ""))
	return w
}

// talk makes a conversation of some users.
func (w *world) talk(n, days int, users ...string) []string {
	w.t.Helper()
	w.conversation(n, days, days)
	var members []bson.D
	for _, user := range users {
		members = append(members, d("user_id", user))
	}
	w.set("threads", oid(n), "users", members)
	w.set("events", fmt.Sprint(n, ".0"), "data.text", "said-by-"+strings.Join(users, "-and-")+".")
	return []string{threadName(n), fmt.Sprint("events/", n, ".0")}
}

// erases adds a request, and one apply must end it with exactly the named documents gone.
func (w *world) erases(who string, names ...string) erasure.Report {
	w.t.Helper()
	name := fmt.Sprint("ticket-", len(w.Records()))
	w.Erase(name, who)
	w.applyRemoves(names...)
	return w.RequireStatus(name, erasure.Done)
}

func (w *world) requireDocument(collection string, want bson.D) {
	w.t.Helper()
	got, err := w.db.Collection(collection).FindOne(w.t.Context(), want[:1]).Raw()
	w.must(err)
	raw, err := bson.Marshal(want)
	w.must(err)
	if !slices.Equal(got, raw) {
		w.t.Errorf("got %s, want %s", got, bson.Raw(raw))
	}
}

func (w *world) requireInFiles(text string, want bool) {
	w.t.Helper()
	files := w.FilesWith(text)
	if len(files) > 0 != want {
		w.t.Errorf("%q is in the files %q", text, files)
	}
}

func TestErasureTakesOnePersonWithChildrenAndArchives(t *testing.T) {
	w := newWorld(t, "").personal(archivedConversations, usersByEmail+threadsOfUsers)
	w.insert("users", d("_id", "u7", "email", "Seven@Example.com"), d("_id", "u70", "email", "xseven@example.com"), d("_id", "", "email", ""))
	w.applyRemoves(slices.Concat(w.talk(1, 90, "u7"), w.talk(2, 90, "u70"))...)
	theirs := slices.Concat(w.talk(3, 1, "u8", "u7"), w.talk(4, 90, "u7"), []string{"users/u7"})
	w.talk(5, 1, "U7", "u7 ", "u70", "")
	w.requireInFiles("said-by-u7.", true)

	_, records := w.Find(false, "email=seven@example.com")
	exported := fmt.Sprintf("%s", records)
	if len(records) != 7 || strings.Contains(exported, `"u8"`) || !strings.Contains(exported, "said-by-u8-and-u7") {
		t.Errorf("the export is %s", exported)
	}
	w.erases("email=seven@example.com", theirs...)
	for _, text := range []string{"said-by-u7.", "seven@example.com", oid(1).Hex() + `\"`} {
		w.requireInFiles(text, false)
	}
	w.requireInFiles("said-by-u70.", true)
}

func TestErasureComparesTextWhateverTheTypeOrCollation(t *testing.T) {
	w := newWorld(t, "").personal("", "\n  - {collection: logs, find: {user: by}}")
	w.needMongoDB("collation")
	w.command("create", "logs", "collation", d("locale", "en", "strength", 1, "numericOrdering", true))
	uuid := bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte("0123456789abcdef")}
	const uuidText = "30313233-3435-3637-3839-616263646566"
	decimal, err := bson.ParseDecimal128("7.00")
	w.must(err)
	for i, by := range []any{7, int64(7), 7.0, decimal, "7", bson.A{8, 7}, oid(1), oid(1).Hex(), uuid, uuidText, "rene", 7.5, "07", 70, "René", "RENE", nil, true} {
		w.insert("logs", d("_id", i, "by", by))
	}
	w.Erase("all", "user=7", "user="+oid(1).Hex(), "user="+uuidText, "user=rene")
	var theirs []string
	for i := range 11 {
		theirs = append(theirs, fmt.Sprint("logs/", i))
	}
	w.applyRemoves(theirs...)
	w.RequireStatus("all", erasure.Done)
	w.erases("user=7.5", "logs/11")
}

func TestClearAndLearnTouchOnlyThePersonsElements(t *testing.T) {
	w := newWorld(t, "").personal("", `
  - {collection: teams, find: {user: users.id}, learn: {email: users.email}, clear: [users.id, users.email]}
  - {collection: orders, find: {email: email}, clear: [email, ship, ship.city, phones]}`)
	member := func(id, email any) bson.D { return d("id", id, "email", email, "role", "admin") }
	w.insert("teams", d("_id", 1, "users", bson.A{member("u8", "eight@x"), member("u7", "seven@x"), member("u9", "nine@x")}))
	other := d("_id", 2, "email", "eight@x", "ship", d("city", "Bern"), "phones", bson.A{"8"})
	w.insert("orders", d("_id", 1, "email", "seven@x", "ship", d("city", "Graz"), "total", 5), other, d("_id", 3, "email", "nine@x"))
	w.Erase("seven", "user=u7")
	w.Erase("nine", "user=u9")
	w.MustApply()
	w.RequireStatus("seven", erasure.Done)
	w.requireDocument("teams", d("_id", 1, "users", bson.A{member("u8", "eight@x"), member(nil, nil), member(nil, nil)}))
	w.requireDocument("orders", d("_id", 1, "email", nil, "ship", nil, "total", 5))
	w.requireDocument("orders", other)
	erased := w.RequireStatus("nine", erasure.Done).Total().Erased
	if erased != 2 {
		t.Errorf("%d documents count as erased for one of the two", erased)
	}
}

func TestAnArchivedDocumentOfTwoPeopleTeachesEachTheirOwn(t *testing.T) {
	w := newWorld(t, "").personal(archivedConversations, `
  - {collection: threads, find: {user: users.user_id}, learn: {email: users.email}}
  - {collection: orders, find: {email: email}}`)
	archived := w.talk(1, 90)
	w.set("threads", oid(1), "users", bson.A{d("user_id", "u7", "email", "seven@x"), d("user_id", "u9", "email", "nine@x")})
	w.talk(2, 1)
	w.set("threads", oid(2), "users", bson.A{d("user_id", "u8", "email", "eight@x")})
	w.insert("orders", d("_id", 7, "email", "seven@x"), d("_id", 8, "email", "eight@x"), d("_id", 9, "email", "nine@x"))
	w.applyRemoves(archived...)
	var both erasure.Adding
	for i, user := range []string{"u7", "u9"} {
		both.Drafts = append(both.Drafts, erasure.Draft{Name: fmt.Sprint("ticket-", i), Who: []retention.Who{{Identifier: "user", Value: user}}})
	}
	_, err := erasure.Add(t.Context(), &w.Engine.Env, both)
	w.must(err)
	w.applyRemoves("orders/7", "orders/9")
}

func TestErasureReachesRestoredCopies(t *testing.T) {
	const orders = "\n  - {name: orders, collection: orders, time: {field: at}, older_than: 30d, archive: {to: cold}}"
	w := newPastWorld(t, conversations).personal(archivedConversations+orders, threadsOfUsers+"\n  - {collection: orders, find: {user: by}, clear: [by, note]}")
	w.insert("orders", d("_id", 1, "at", w.ago(90), "by", "u7", "note", "said-by-u7."))
	w.applyRemoves(slices.Concat(w.talk(1, 90, "u7"), w.talk(2, 90, "u70"), []string{"orders/1"})...)
	other := newWorld(t, "")
	_, err := w.restoreInto(other.db.Name())
	w.must(err)

	w.erases("user=u7")
	w.requireInFiles("said-by-u7.", false)
	other.requireDocument("orders", d("_id", 1, "at", w.ago(90), "by", nil, "note", nil))
	left := without(other.contents(), threadName(2), "events/2.0", "orders/1")
	entries, err := database{w.db.Database}.count(t.Context(), copiesCollection, bson.D{})
	if len(left) > 0 || entries != 3 || err != nil {
		t.Errorf("also left: %q, with %d entries (%v)", left, entries, err)
	}
	w.after(8).MustApply()
	other.requireContents(nil)
}

func TestErasureTakesWhatADeadRunLeftHalfDeleted(t *testing.T) {
	w, _ := halfDeleted(t)
	w.set("threads", oid(1), "users", bson.A{d("user_id", "u7")})
	w.personal(strings.Replace(conversations, "30d", "10y", 1), threadsOfUsers)
	w.Erase("seven", "user=u7")
	w.MustApply()
	w.RequireStatus("seven", erasure.Done)
	w.requireNoCopy()
	left := without(w.contents(), second...)
	if len(left) > 0 {
		t.Errorf("also left: %q", left)
	}
}

func TestHoldsAndMinimumsKeepDocumentsFromAnErasure(t *testing.T) {
	rules := strings.Replace(archivedConversations, "30d", "1y", 1)
	w := newWorld(t, "").personal(rules, threadsOfUsers, storetest.Promise("conversations", "keep_at_least: 60d"))
	young := w.talk(1, 50, "u7")
	held := w.talk(2, 90, "u7")
	free := w.talk(3, 90, "u7")
	w.talk(4, 90, "u8")
	w.Hold("dispute", threadName(2))
	w.Erase("seven", "user=u7")
	w.applyRemoves(free...)
	w.RequireStatus("seven", erasure.Held)
	w.Release("dispute")
	w.applyRemoves(held...)
	w.RequireStatus("seven", erasure.Held)
	w.personal(rules, threadsOfUsers).applyRemoves(young...)
	w.RequireStatus("seven", erasure.Done)
	w.requireInFiles("said-by-u7.", false)
}

func TestAHoldOnAPersonKeepsTheirDocumentsAndLaterOnes(t *testing.T) {
	w := newWorld(t, "").personal(conversations+messagesAlone+logs, threadsOfUsers+"\n  - {collection: logs, find: {user: by}, clear: [by]}")
	held := append(w.talk(1, 90, "u7"), "logs/1")
	w.insert("logs", d("_id", 1, "at", w.ago(90), "by", "u7"), d("_id", 2, "at", w.ago(90), "by", "u70"))
	expired := append(w.talk(2, 90, "u70"), "logs/2")
	erased := w.talk(3, 1, "u8")
	report := w.HoldPerson("dispute", "user=u7")
	if report.Matched == nil || report.Matched.Items < 2 || len(w.HoldCopies()) != 3 {
		t.Errorf("the hold matched %+v, and copied %d", report.Matched, len(w.HoldCopies()))
	}
	held = append(held, w.talk(4, 90, "u7", "u9")...)
	w.requireCounts(w.plan().Rules[1], 1, 2, 0)
	w.erases("user=u8", slices.Concat(expired, erased)...)
	w.Erase("nine", "user=u9")
	w.applyRemoves()
	w.RequireStatus("nine", erasure.Held)

	// The messages stay with their conversations after the link has left the policy.
	w.personal(messagesAlone, threadsOfUsers).applyRemoves()

	// A misspelt field would leave the hold with nothing to keep.
	want := w.contents()
	w.personal(logs, "\n  - {collection: logs, find: {user: whom}}").Try(engine.ApplyRequest{})
	w.requireContents(want)

	w.personal(conversations+messagesAlone+logs, threadsOfUsers)
	w.Release("dispute")
	w.applyRemoves(held...)
}

func TestAMissingCollectionOrFieldIsAnError(t *testing.T) {
	w := newWorld(t, "")
	w.insert("users", d("_id", "u7", "email", "seven@x", "phone", "7"), d("_id", "u8"))
	w.personal("", usersByEmail).Erase("seven", "email=seven@x")
	want := w.contents()
	for entry, problem := range map[string]string{
		"{collection: user, find: {email: email}}":                       "collection user does not exist",
		"{collection: users, find: {email: email}, learn: {user: user}}": "no document in users has the field user",
	} {
		w.personal("", "\n  - "+entry).Try(engine.ApplyRequest{})
		w.requireContents(want)
		failures := fmt.Sprint(w.RequireStatus("seven", erasure.Open).Failures)
		if !strings.Contains(failures, problem) {
			t.Errorf("the failures are %s", failures)
		}
	}
	// The person has the last document with these fields.
	w.personal("", "\n  - {collection: users, find: {email: email, phone: phone}}").applyRemoves("users/u7")
	w.RequireStatus("seven", erasure.Done)

	for _, keys := range []string{"find: {user: $where}", "find: {user: a}, clear: [_id]", "find: {user: a}, learn: {email: a..b}"} {
		if _, err := w.Parse(storetest.Policy("mongodb", "url: mongodb://localhost\ndatabase: a\npersonal: [{collection: a, "+keys+"}]")); err == nil {
			t.Errorf("%s is accepted", keys)
		}
	}
}

func TestChildrenAreErasedAfterTheirParentIsGone(t *testing.T) {
	onEachServer(t, "", func(t *testing.T, w *world) {
		w.personal(conversations, threadsOfUsers)
		w.talk(1, 1, "u7")
		w.atStep = func(step storetest.Step) error {
			if step.Call == storetest.Act && strings.HasSuffix(step.Batch.Scope, ".events") {
				return errors.New("the server is gone")
			}
			return nil
		}
		w.Erase("seven", "user=u7")
		w.Try(engine.ApplyRequest{})
		w.RequireStatus("seven", erasure.Open)
		w.atStep = nil
		w.applyRemoves("events/1.0")
		w.RequireStatus("seven", erasure.Done)
	})
}

func TestChildrenOfASharedKeyAreNotErased(t *testing.T) {
	w := newWorld(t, "").personal(conversations, threadsOfUsers)
	w.talk(1, 1, "u7")
	w.insert("threads", d("_id", oid(1).Hex(), "created_at", w.ago(1), "users", bson.A{d("user_id", "u8")}))
	want := w.contents()
	w.Erase("seven", "user=u7")
	w.Try(engine.ApplyRequest{})
	w.requireContents(want)
	w.RequireStatus("seven", erasure.Open)
}

func TestFindEverywhereAndGuessedEntries(t *testing.T) {
	w := newWorld(t, "").personal("", usersByEmail)
	w.insert("users", d("_id", "u7", "email", "seven@x", "account_id", 1))
	theirs := append(w.talk(1, 1, "u7"), "users/u7")
	w.insert("notes", d("_id", 1, "lines", bson.A{d("text", "call u7 back")}), d("_id", 2, "text", "u70"))
	found, _ := w.Find(true, "email=seven@x")
	mentions := fmt.Sprint(found.Mentions)
	if !strings.Contains(mentions, "field lines.text of collection notes 1") || strings.Contains(mentions, "field text of") {
		t.Errorf("the mentions are %s", mentions)
	}

	address, err := url.Parse(w.db.URL())
	w.must(err)
	address.Path, address.RawQuery = "/"+w.db.Name(), "authSource=admin"
	_, guessed := w.Drafted(Kind, address.String())
	w.Load(guessed)
	w.erases("email=seven@x", theirs...)
}
