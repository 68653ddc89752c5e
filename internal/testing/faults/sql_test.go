package faults

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

func sqlOnPostgres(w *scenario) {
	db := w.postgres()
	w.keys = "url: " + db.URL()
	sqlScenario(w, onServer(db), "public")
}

func sqlOnMySQL(w *scenario) {
	db := w.mysql()
	w.keys = "url: " + db.URL()
	sqlScenario(w, onServer(db), db.Name)
}

func sqlOnSQLite(w *scenario) { sqlScenario(w, w.appInSQLite(), "main") }

func (w *scenario) appInSQLite() database {
	path := filepath.Join(w.dir, "app.db")
	w.keys = fmt.Sprintf("url: %q", "sqlite:"+path)
	return w.sqlite(path, "journal_mode(wal)")
}

const loginsTable = "CREATE TABLE logins (id integer PRIMARY KEY, at bigint, owner integer, note text)"

// keySpan is how the log names the rows that one DELETE takes on PostgreSQL.
var keySpan = regexp.MustCompile(`^logins/\((-?\d+), (\d+)\]$`)

// sqlScenario has plain rows, rows with children, and rows whose address is cleared. A row's name is TABLE/KEY.
func sqlScenario(w *scenario, db database, schema string) {
	w.kind = "sql"
	w.changing = commits
	w.rules = fmt.Sprintf(`tables:
  - {name: logins, table: logins, time: {column: at, as: seconds}, older_than: 30d%s}
  - {name: carts, table: carts, time: {column: at, as: seconds}, older_than: 30d, children: [items]%[1]s}
  - {name: addresses, table: orders, time: {column: at, as: seconds}, older_than: 30d, clear: [address]%[1]s}`, w.archive())
	w.hold.patterns = []string{schema + ".logins/1?", schema + ".items/5"}
	w.hold.covers = append(span("logins/", "10-16", "-"), "carts/5", "items/5")
	logins, carts, addresses := w.promise("logins", "created", 30), w.promise("carts", "created", 30), w.promise("addresses", "created", 30)
	rows := map[string][]string{}
	for id := 1; id <= 16; id++ {
		days := 14 * id
		add := func(table, values string, p *promise, name string) {
			rows[table] = append(rows[table], fmt.Sprintf("(%d, %d, %s)", id, daysAgo(days).Unix(), values))
			w.add(days >= 30, name)
			p.covers(days, name)
		}
		add("logins", "NULL, 'text'", logins, fmt.Sprint("logins/", id))
		if id <= 8 {
			add("carts", "'text'", carts, fmt.Sprint("carts/", id))
			add("items", strconv.Itoa(id), carts, fmt.Sprint("items/", id))
			add("orders", "'text'", addresses, fmt.Sprint("addresses/", id))
			w.add(false, fmt.Sprint("orders/", id))
		}
	}
	w.toArchive = w.due
	statements := []string{
		loginsTable,
		"CREATE TABLE carts (id integer PRIMARY KEY, at bigint, note text)",
		"CREATE TABLE items (id integer PRIMARY KEY, at bigint, cart integer, FOREIGN KEY (cart) REFERENCES carts (id))",
		"CREATE TABLE orders (id integer PRIMARY KEY, at bigint, address text)",
	}
	for _, table := range []string{"logins", "carts", "items", "orders"} {
		statements = append(statements, "INSERT INTO "+table+" VALUES "+strings.Join(rows[table], ", "))
	}
	must(w.t, db.exec(w.ctx(), statements...))

	w.present = func() ([]string, error) {
		return db.texts(w.ctx(), `SELECT CASE WHEN note = 'text' THEN concat('logins/', id) ELSE note END FROM logins
			UNION ALL SELECT concat('carts/', id) FROM carts UNION ALL SELECT concat('items/', id) FROM items
			UNION ALL SELECT concat('orders/', id) FROM orders UNION ALL SELECT concat('addresses/', id) FROM orders WHERE address IS NOT NULL`)
	}
	w.write = func(name string) ([]string, error) {
		return []string{name}, db.exec(w.ctx(), fmt.Sprintf("INSERT INTO logins VALUES (%d, %d, NULL, '%s')", 100+len(w.kept), time.Now().Unix(), name))
	}
	nameOf := func(id retention.ID) string {
		return strings.Replace(strings.TrimPrefix(string(id), schema+"."), "orders/", "addresses/", 1)
	}
	w.logged = func(_ *entry, item retention.Item) []string {
		name := nameOf(item.ID)
		ends := keySpan.FindStringSubmatch(name)
		if ends != nil {
			return among(without(span("logins/", ends[1]+".."+ends[2], ".."), []string{"logins/" + ends[1]}), w.due)
		}
		if id, isCart := strings.CutPrefix(name, "carts/"); isCart {
			return []string{name, "items/" + id}
		}
		return []string{name}
	}
	w.archived = func(r retention.Record) string { return nameOf(r.Name) }
	if w.has(erasing) {
		addAccounts(w, db)
	}
}

// addAccounts gives each person a row that teaches their number, an old and a new message, and an invoice that is cleared.
func addAccounts(w *scenario, db database) {
	statements := []string{
		"CREATE TABLE users (id integer PRIMARY KEY, email text, note text)",
		"CREATE TABLE messages (id integer PRIMARY KEY, at bigint, owner integer, note text)",
		"CREATE TABLE invoices (id integer PRIMARY KEY, owner integer, note text)",
	}
	for _, p := range everybody {
		statements = append(statements,
			fmt.Sprintf("INSERT INTO users VALUES (%d, '%s', '%s')", p, p.email(), p.mark("account")),
			fmt.Sprintf("INSERT INTO messages VALUES (10%d, %d, %[1]d, '%[3]s'), (20%[1]d, %[4]d, %[1]d, '%[5]s')", p, daysAgo(400).Unix(), p.mark("old"), daysAgo(1).Unix(), p.mark("new")),
			fmt.Sprintf("INSERT INTO invoices VALUES (30%d, %[1]d, '%s')", p, p.mark("invoice")))
	}
	must(w.t, db.exec(w.ctx(), statements...))
	w.people.keys = `personal:
  - {table: messages, find: {user: owner}}
  - {table: logins, find: {user: owner}}
  - {table: invoices, find: {user: owner}, clear: [owner, note]}
  - {table: users, find: {user: id}}`
	if w.name == accounts {
		w.people.keys = strings.Replace(w.people.keys, "find: {user: id}", "find: {email: email}, learn: {user: id}", 1)
	}
	w.people.earlierRules = "tables: [{name: messages, table: messages, time: {column: at, as: seconds}, older_than: 1y, archive: {to: cold}}]"
	w.people.dump = func() (string, error) {
		if w.address == "" {
			return dumpFiles(w.dir)
		}
		notes, err := db.texts(w.ctx(), "SELECT note FROM users UNION SELECT note FROM messages UNION SELECT note FROM invoices WHERE note IS NOT NULL")
		return strings.Join(notes, "\n"), err
	}
}
