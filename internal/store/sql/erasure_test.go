package sql_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/sql"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// The shop's user u7 has a marker in each row. Cart 1 is old, and its items are theirs only through it.
func (d *database) shop() {
	d.exec("CREATE TABLE users (id INTEGER PRIMARY KEY, email VARCHAR(40), handle VARCHAR(9), name TEXT)",
		"CREATE TABLE carts (id INTEGER PRIMARY KEY, at $TIME, owner INTEGER NOT NULL, note TEXT, FOREIGN KEY (owner) REFERENCES users (id))",
		"CREATE TABLE items (id INTEGER PRIMARY KEY, cart INTEGER, note TEXT, FOREIGN KEY (cart) REFERENCES carts (id))",
		"CREATE TABLE orders (id INTEGER PRIMARY KEY, at $TIME, owner INTEGER, phone TEXT, FOREIGN KEY (owner) REFERENCES users (id) ON DELETE CASCADE)",
		"CREATE TABLE visits (id INTEGER PRIMARY KEY, at $TIME, handle VARCHAR(9), note TEXT)",
		"INSERT INTO users VALUES (7, 'Änn@Example.com', 'u7', 'MARKER'), (70, 'bob@example.com', 'u70', ''), (8, '', '', '')",
		"INSERT INTO carts VALUES (1, $OLD, 7, 'MARKER'), (2, $NEW, 7, 'MARKER'), (3, $OLD, 70, ''), (4, $NEW, 70, '')",
		"INSERT INTO items VALUES (1, 1, 'MARKER'), (2, 2, 'MARKER'), (3, 3, ''), (4, 4, '')",
		"INSERT INTO orders VALUES (1, $OLD, 7, 'MARKER'), (2, $NEW, 7, 'MARKER'), (3, $NEW, 70, '5')",
		"INSERT INTO visits VALUES (1, $NEW, 'u7', 'MARKER'), (2, $NEW, 'U7', ''), (3, $NEW, 'u7 ', ''), (4, $NEW, 'u70', ''), (5, $NEW, '', ''), (6, $NEW, NULL, 'see u7.')")
}

const (
	shopRules = `tables:
  - {name: carts, table: carts, time: {column: at}, older_than: 30d, children: [items], archive: {to: cold}}
  - {name: orders, table: orders, time: {column: at}, older_than: 30d, archive: {to: cold}}
`
	shopPeople = `personal:
  - {table: users, find: {email: email}, learn: {user: id, handle: handle}}
  - {table: carts, find: {user: owner}}
  - {table: orders, find: {user: owner}, clear: [owner, phone]}
  - {table: visits, find: {handle: handle}}
`
	ann = "email=änn@example.COM"
)

func newShop(t *testing.T) (*database, *storetest.Bench) {
	d := newDatabase(t, "sqlite")
	d.shop()
	return d, storetest.NewBench(t, sql.Kind).Load(d.policy(shopRules + shopPeople))
}

func TestErasureTakesOnePersonFromTablesAndArchives(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		d.shop()
		b := storetest.NewBench(t, sql.Kind).Load(d.policy(shopRules + shopPeople))
		b.MustApply()
		found, records := b.Find(true, ann)
		if len(records) != 8 || !strings.Contains(fmt.Sprintf("%+v", found), "column note of table "+d.schema+".visits") {
			t.Errorf("find gives %d records, and %+v", len(records), found)
		}
		b.Erase("ticket", ann)
		b.MustApply()
		b.RequireStatus("ticket", erasure.Done)
		if slices.ContainsFunc(b.RuleRecords(), func(r retention.Record) bool { return bytes.Contains(r.Data, []byte("MARKER")) }) {
			t.Error("the archive still has the marker")
		}
		b.MustRestore(archive.Query{})
		d.wantIDs("users", "8 70")
		d.wantIDs("carts", "3 4")
		d.wantIDs("items", "3 4")
		d.wantIDs("visits", "2 3 4 5 6")
		d.want("SELECT id, owner, phone FROM orders ORDER BY id", "1:null:null 2:null:null 3:70:5")
		for _, text := range []string{"MARKER", "nn@example.com"} {
			if len(b.FilesWith(text)) > 0 {
				t.Errorf("%v still have %s", b.FilesWith(text), text)
			}
		}
	})
}

func TestErasureLeavesNothingInASQLiteFile(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec("PRAGMA journal_mode = WAL")
	d.shop()
	b := storetest.NewBench(t, sql.Kind).Load(d.policy(shopPeople + "  - {table: items, find: {item: id}}"))
	b.Erase("ticket", ann, "item=1", "item=2")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	for _, suffix := range []string{"", "-wal"} {
		content, err := os.ReadFile(strings.TrimPrefix(d.url, "sqlite:") + suffix)
		if err != nil || bytes.Contains(content, []byte("MARKER")) {
			t.Errorf("app.db%s still has the marker (%v)", suffix, err)
		}
	}
}

func TestErasureDoesNotCascadeToWhatThePolicyLeavesOut(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		d.shop()
		b := storetest.NewBench(t, sql.Kind).Load(d.policy(shopRules + strings.Replace(shopPeople, "clear: [owner, phone]", "clear: [phone]", 1)))
		b.Erase("ticket", ann)
		b.Try(engine.ApplyRequest{})
		why := b.RequireStatus("ticket", erasure.Open).Why()
		if !strings.Contains(why, "orders") {
			t.Errorf("the request is open for %q", why)
		}
		d.wantIDs("users", "7 8 70")
		d.want("SELECT owner, phone FROM orders WHERE id = 2", "7:null")
	})
}

func TestErasureTakesCyclesAndNobodyElsesReplies(t *testing.T) {
	d := newDatabase(t, "postgres")
	d.exec("CREATE TABLE posts (id int PRIMARY KEY, at $TIME, author int, readers text[], reply_to int REFERENCES posts ON DELETE CASCADE)",
		"INSERT INTO posts SELECT i, $NEW, 7, '{}', i % 1100 + 1 FROM generate_series(1, 1100) i",
		`INSERT INTO posts VALUES (2001, $NEW, 7, NULL, NULL), (2002, $NEW, 8, '{70}', 2001), (2003, $NEW, 8, '{"a b",7}', NULL)`)
	b := storetest.NewBench(t, sql.Kind).Load(d.policy(oneRule("table: posts, children: [posts]") + `
personal: [{table: posts, find: {user: author}}, {table: posts, find: {user: readers}, clear: [readers]}]`))
	b.Erase("ticket", "user=7", "user=not a number")
	b.Try(engine.ApplyRequest{})
	d.want("SELECT id, readers FROM posts ORDER BY id", "2001:null 2002:{70} 2003:null")
}

func TestHoldsAndMinimumsWinRowByRow(t *testing.T) {
	d, b := newShop(t)
	b.Hold("case", "main.visits/1")
	b.Erase("ticket", ann)
	b.MustApply()
	b.RequireStatus("ticket", erasure.Held)
	d.wantIDs("users", "8 70")
	b.Release("case")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)

	d, b = newShop(t)
	policy := d.policy(`tables: [{name: visits, table: visits, time: {column: at}, older_than: 2y}, {name: orders, table: orders, time: {column: at}, older_than: 2y}]
personal: [{table: visits, find: {handle: handle}}, {table: orders, find: {user: owner}, clear: [phone]}]`)
	b.Load(policy + "obligations: [{name: books, covers: [subject/visits, subject/orders], from: created, keep_at_least: 1y}]")
	b.Erase("ticket", "handle=u7", "user=7")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Held)
	d.want("SELECT phone FROM orders ORDER BY id", "null null 5")
	b.SetNow(today.AddDate(1, 0, 1))
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
}

func TestAHoldOnAPersonKeepsTheirRowsAndTheirChildren(t *testing.T) {
	d, b := newShop(t)
	b.MustApply()
	if *b.HoldPerson("case", ann).Archived != 3 {
		t.Error("the hold should have an archived cart, its item and an order")
	}
	d.exec("UPDATE carts SET at = $OLD", "INSERT INTO carts VALUES (5, $OLD, 7, '')")
	b.Erase("other", "email=bob@example.com")
	b.MustApply()
	b.RequireStatus("other", erasure.Done)
	d.wantIDs("carts", "2 5")
	d.wantIDs("items", "2")
	b.Release("case")
	b.MustApply()
	d.wantIDs("carts", "")
}

func TestAnEntryThatDoesNotFitIsAnError(t *testing.T) {
	d, b := newShop(t)
	for entry, want := range map[string]string{"{table: user, find: {x: id}}": "no table", "{table: users, find: {x: mail}}": "no column"} {
		found, _ := b.Load(d.policy(shopPeople+"  - "+entry)).Find(false, ann)
		if !strings.Contains(fmt.Sprint(found.Failures), want) {
			t.Errorf("%s gives %+v", entry, found)
		}
	}
}

func TestAnErasureThatFailsIsFinishedByTheNextRun(t *testing.T) {
	d, _ := newShop(t)
	fault := errors.New("injected fault")
	b := storetest.NewBench(t, storetest.Intercept(sql.Kind, func(step storetest.Step) error {
		if step.Call == storetest.Act {
			return fault
		}
		return nil
	})).Load(d.policy(shopRules + shopPeople))
	b.Erase("ticket", ann)
	wantFailure(t, b, fault.Error())
	b.RequireStatus("ticket", erasure.Open)
	fault = nil
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	d.wantIDs("users", "8 70")
}

func TestInitGuessesWherePeopleAre(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec("CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT, referrer_id INTEGER REFERENCES users)",
		"CREATE TABLE logins (id INTEGER PRIMARY KEY, user_id INTEGER REFERENCES users)",
		"CREATE TABLE invoices (id INTEGER PRIMARY KEY, user_id INTEGER REFERENCES users, phone TEXT, total INTEGER)",
		"INSERT INTO users VALUES (1, 'a@example.com', NULL), (2, 'b@example.com', 1)", "INSERT INTO logins VALUES (1, 1), (2, 2)", "INSERT INTO invoices VALUES (1, 1, '5', 9)")
	b := storetest.NewBench(t, sql.Kind)
	_, guessed := b.Drafted(sql.Kind, d.url)
	b.Load(guessed).Erase("ticket", "email=a@example.com")
	b.MustApply()
	b.RequireStatus("ticket", erasure.Done)
	d.want("SELECT * FROM users", "2:b@example.com:null")
	d.wantIDs("logins", "2")
	d.want("SELECT * FROM invoices", "1:null:null:9")
}
