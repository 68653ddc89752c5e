package sql_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/sql"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestConformance(t *testing.T) {
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			storetest.Run(t, sql.Kind, func(t *testing.T, seed uint64) storetest.Case { return history(newDatabase(t, engine), seed) })
		})
	}
}

// Sessions go with their events, unless an invoice refers to them. Orders stay, and lose their phone.
const historyRules = `tables:
  - {name: sessions, table: sessions, time: {column: at}, older_than: 30d, where: "body <> 'fraud'", children: [events], archive: {to: cold}}
  - {name: phones, table: orders, time: {column: at, as: millis}, older_than: 30d, clear: [phone], archive: {to: cold}}`

func history(d *database, seed uint64) storetest.Case {
	d.exec("CREATE TABLE sessions (id INTEGER PRIMARY KEY, at $TIME, body TEXT)",
		"CREATE TABLE events (session INTEGER, n INTEGER, body TEXT, PRIMARY KEY (session, n), FOREIGN KEY (session) REFERENCES sessions (id))",
		"CREATE TABLE invoices (id INTEGER PRIMARY KEY, session INTEGER, FOREIGN KEY (session) REFERENCES sessions (id) ON DELETE CASCADE)",
		"CREATE TABLE orders (id VARCHAR(20) PRIMARY KEY, at BIGINT, phone TEXT)")
	name := func(table string, key ...string) string { return d.schema + "." + table + "/" + strings.Join(key, "/") }
	c := storetest.Case{Hold: name("sessions", "1*"), HasMarkers: true, Restores: true, Cuts: 6, Secrets: []string{"planted", testserver.Password}}
	if d.Address != "" {
		c.Proxies = []*storetest.Proxy{storetest.NewProxy(d.t, d.Address)}
		d.url, c.HasClock = d.URLAt(c.Proxies[0].Address), true
	}
	c.Policy = d.policy(historyRules)
	c.Observe = func() storetest.Contents {
		contents := storetest.Contents{}
		for table, keyLength := range map[string]int{"sessions": 1, "events": 2, "invoices": 1, "orders": 1} {
			for _, row := range d.rows("SELECT * FROM " + table) {
				contents[name(table, row[:keyLength]...)] = strings.Join(row, ":")
			}
		}
		return contents
	}

	random := rand.New(rand.NewPCG(seed, 0))
	var sessions, events, orders, gone []string
	cleared := storetest.Contents{}
	var data []storetest.Datum
	for i := range 16 {
		id, days, body := fmt.Sprint(i), 1+2*random.IntN(30), "planted"
		if i < 5 {
			days = 99
		}
		at := today.AddDate(0, 0, -days)
		datum := storetest.Datum{Rule: "sessions", Times: retention.Times{Created: at, LastActivity: at}, Held: id[0] == '1'}
		if i == 3 {
			body, datum.Rule = "fraud", ""
		}
		sessions = append(sessions, fmt.Sprintf("(%d, %s, '%s')", i, daysAgo(days), body))
		family := []string{name("sessions", id)}
		for n := range i % 3 {
			events = append(events, fmt.Sprintf("(%d, %d, 'planted')", i, n))
			family = append(family, name("events", id, fmt.Sprint(n)))
		}
		for _, datum.Name = range family {
			data = append(data, datum)
		}
		if days > 30 && i != 3 && i != 4 {
			gone = append(gone, family...)
		}
		orders = append(orders, fmt.Sprintf("('o/%d', %d, 'planted')", i, at.UnixMilli()))
		data = append(data, storetest.Datum{Name: name("orders", "o", id), Rule: "phones", Times: datum.Times})
		if days > 30 {
			cleared[name("orders", "o", id)] = fmt.Sprintf("o/%d:%d:null", i, at.UnixMilli())
		}
	}
	d.exec("INSERT INTO sessions VALUES "+strings.Join(sessions, ", "), "INSERT INTO events VALUES "+strings.Join(events, ", "),
		"INSERT INTO orders VALUES "+strings.Join(orders, ", "), "INSERT INTO invoices VALUES (1, 4)")

	c.WantHeld = c.Observe()
	maps.Copy(c.WantHeld, cleared)
	c.Want = maps.Clone(c.WantHeld)
	for _, row := range gone {
		delete(c.Want, row)
		if _, key, _ := strings.Cut(row, "/"); key[0] != '1' {
			delete(c.WantHeld, row)
		}
	}
	c.Data = func() (left []storetest.Datum) {
		contents := c.Observe()
		for _, datum := range data {
			if strings.HasSuffix(contents[datum.Name], ":planted") {
				left = append(left, datum)
			}
		}
		return left
	}
	c.Rewrite = func() []string {
		d.exec("UPDATE sessions SET at = "+daysAgo(50)+" WHERE id = 0", "INSERT INTO events VALUES (2, 9, 'late')")
		return []string{name("sessions", "0"), name("sessions", "2"), name("events", "2", "0"), name("events", "2", "9")}
	}
	c.AddDue = func() []string {
		d.exec("INSERT INTO sessions VALUES (77, $OLD, 'late')")
		return []string{name("sessions", "77")}
	}
	c.Spoil = func() []string {
		d.exec("UPDATE sessions SET at = NULL WHERE id = 0", fmt.Sprintf("UPDATE orders SET at = %d WHERE id = 'o/0'", time.Now().Unix()))
		return []string{name("sessions", "0"), name("orders", "o", "0")}
	}
	return c
}
