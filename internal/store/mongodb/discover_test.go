package mongodb

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/config"
)

func TestDiscover(t *testing.T) {
	w := newWorld(t, "")
	w.conversation(1, 900, 900, 5)
	w.conversation(2, 900, 800)
	w.insert("logs #{x}", d("_id", 1, "price", 1_700_000_000, "createdAt", w.ago(900).UnixMilli()))
	w.insert("users", d("name", planted))
	address, err := url.Parse(w.db.URL())
	w.must(err)
	address.Path, address.RawQuery = "/"+w.db.Name(), "authSource=admin"
	plain, guessed := w.Drafted(Kind, address.String())
	password, set := address.User.Password()
	if set && strings.Contains(plain, password) || strings.Contains(plain, planted) || strings.Contains(plain, "price") {
		t.Error(plain)
	}
	w.applyRemoves()
	w.Load(guessed)
	w.applyRemoves(threadName(2), "events/2.0", "logs #{x}/1")

	drafts, err := Kind.Discover(t.Context(), w.db.URL(), config.Environment{})
	if !slices.ContainsFunc(drafts, func(d config.Draft) bool { return strings.Contains(d.Text, w.db.Name()) }) {
		t.Error(drafts, err)
	}
	if drafts, err := Kind.Discover(t.Context(), os.TempDir(), config.Environment{}); drafts != nil || err != nil {
		t.Error(drafts, err)
	}
}

// drafted runs init, and loads the policy with every guess taken in.
func (w *world) drafted() string {
	w.t.Helper()
	address, err := url.Parse(w.db.URL())
	w.must(err)
	address.Path, address.RawQuery = "/"+w.db.Name(), "authSource=admin"
	plain, guessed := w.Drafted(Kind, address.String())
	w.Load(guessed)
	return plain
}

func (w *world) requireNoGuessFor(draft string, reasons map[string]string) {
	w.t.Helper()
	for collection, why := range reasons {
		_, line, found := strings.Cut(draft, "No rule is guessed for "+collection+", since ")
		line, _, _ = strings.Cut(line, "\n")
		if !found || !strings.Contains(line, why) {
			w.t.Errorf("for %s, want a comment with %q, got %q", collection, why, line)
		}
	}
}

func TestInitGuessesRulesOnlyForEvents(t *testing.T) {
	w := newWorld(t, "")
	w.needMongoDB("views")
	old := w.ago(900)
	reasons := map[string]string{
		"users": "accounts", "Customers": "accounts", "organisations": "in use", "app_settings": "in use", "products": "in use",
		"schema_migrations": "migrations", "mongockChangeLog": "migrations", "agendaJobs": "work", "outbox_events": "work",
		"__keyVault": "keys", "invoices": "law", "blogs": "events", "widgets": "events", "calendar_events": "events",
	}
	for name := range reasons {
		w.insert(name, d("created_at", old))
	}
	for name, c := range map[string]struct {
		document bson.D
		why      string
	}{
		"logins":        {d("created_at", old, "passwordHash", "x"), "accounts"},
		"domain_events": {d("created_at", old, "aggregateId", "a"), "event store"},
		"signup_events": {d("birth_date", w.ago(9000), "expires_at", old, "user", d("created_at", old)), "age"},
		"meetup_events": {d("created_at", old, "starts", w.ago(-20)), "starts"},
		"ttl_logs":      {d("created_at", w.now), "TTL index"},
	} {
		w.insert(name, c.document)
		reasons[name] = c.why
	}
	w.index("ttl_logs", d("created_at", 1), "expireAfterSeconds", 86400)
	w.command("create", "ring_logs", "capped", true, "size", 4096)
	w.insert("ring_logs", d("created_at", old))
	w.command("create", "metrics", "timeseries", d("timeField", "at"))
	w.insert("metrics", d("at", old))
	w.command("create", "user_logs", "viewOn", "users", "pipeline", bson.A{})
	w.upload(1, 900)
	reasons["ring_logs"], reasons["metrics"], reasons["user_logs"], reasons["fs.files"] = "capped", "time-series", "view", "GridFS"

	w.insert("auditlogs", d("_id", 1, "birthDate", w.ago(9000), "expiresAt", w.ago(800), "createdAt", old), d("_id", 2, "birthDate", w.ago(9000), "expiresAt", old, "createdAt", w.now))
	w.insert("change_events", d("_id", 1, "ts", stamp(old)))
	w.insert("mixed_logs", d("_id", 1, "at", stamp(old)), d("_id", 2, "at", old))
	w.insert("<<: &logs", d("_id", 1, "at", old))
	draft := w.drafted()
	w.requireNoGuessFor(draft, reasons)
	w.applyRemoves("auditlogs/1", "change_events/1", "mixed_logs/1", "mixed_logs/2", "<<: &logs/1")
}

func TestInitStrandsNoChildren(t *testing.T) {
	for why, add := range map[string]func(w *world){
		"attachments": func(w *world) { w.insert("attachments", d("thread_id", oid(1))) }, // they have no time
		"tickets":     func(w *world) { w.insert("tickets", d("origin", oid(1), "created_at", w.now)) },
		"bookmarks":   func(w *world) { w.insert("bookmarks", d("threadIds", bson.A{oid(1).Hex()})) },
		"reactions":   func(w *world) { w.insert("reactions", d("event_id", "1.0", "created_at", w.now)) },
		"fs.files":    func(w *world) { w.upload(9, 5); w.set("events", "1.0", "picture", oid(9)) },
		"private_messages": func(w *world) {
			w.insert("private_messages", d("_id", oid(8)))
			w.set("threads", oid(1), "whispers", bson.A{oid(8)})
		},
	} {
		w := newWorld(t, "")
		w.conversation(1, 900, 900)
		add(w)
		w.requireNoGuessFor(w.drafted(), map[string]string{"threads": why})
		w.applyRemoves()
	}
}

func TestInitTakesAllChildrenAlong(t *testing.T) {
	w := newWorld(t, "")
	w.insert("users", d("_id", oid(7), "created_at", w.ago(900)))
	w.insert("chat_threads", d("_id", oid(1), "owner", oid(7), "created_at", w.ago(900), "last_message_id", oid(2)))
	w.insert("messages", d("_id", oid(2), "thread", oid(1), "sender", oid(7), "sentAt", w.ago(900)))
	w.insert("attachments", d("_id", 3, "threadId", oid(1).Hex(), "created_at", w.ago(900)))
	w.drafted()
	w.applyRemoves(fmt.Sprint("chat_threads/", oid(1).Hex()), "messages/"+oid(2).Hex(), "attachments/3")
}

func TestInitErasesNothingThatOthersNeed(t *testing.T) {
	w := newWorld(t, "")
	w.insert("organisations", d("_id", 1, "user_id", "u1"))
	w.insert("invoices", d("_id", 1, "user_id", "u1"))
	theirs := w.upload(1, 5)
	w.upload(2, 5)
	w.drafted()
	w.Erase("ticket", "user=u1")
	w.MustApply()
	w.requireDocument("organisations", d("_id", 1, "user_id", nil))
	w.requireDocument("invoices", d("_id", 1, "user_id", nil))
	left := w.contents()
	if slices.ContainsFunc(theirs, func(name string) bool { return left[name] != "" }) {
		t.Errorf("some of %s are left", theirs)
	}
	w.requireDownload(2)
}
