package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

const shopSchema = `
CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT NOT NULL UNIQUE, name TEXT, support_thread TEXT, created_at DATETIME NOT NULL);
CREATE TABLE logins (id INTEGER PRIMARY KEY, user_id INTEGER NOT NULL REFERENCES users, at DATETIME NOT NULL, address TEXT, outcome TEXT NOT NULL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES users, shipped_at DATETIME, total_cents INTEGER NOT NULL, ship_to TEXT, phone TEXT)`

var shopUsers = []string{"ada", "ben", "cleo", "dev", "elif", "finn", "gus", "hana"}

// sqlSample is a shop's SQLite database. Each of its users has logged in for half a year, and ordered for three.
func sqlSample(ctx context.Context, at workspace) (_ sample, err error) {
	path := filepath.Join(at.dir, "shop.sqlite")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return sample{}, err
	}
	db, err := sqldb.OpenSQLite(ctx, path, true, "secure_delete(ON)")
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	ago := func(days int) string { return at.now.UTC().AddDate(0, 0, -days).Format(time.DateTime) }
	var users, logins, orders [][]any
	for i, name := range shopUsers {
		id := i + 1
		users = append(users, []any{id, name + "@example.com", name, fmt.Sprint("thread-", 50+id), ago(1200)})
		for days := 175 + i; days > 0; days -= 20 {
			outcome := "ok"
			if days == 177 {
				outcome = "fraud"
			}
			logins = append(logins, []any{id, ago(days), fmt.Sprint("192.0.2.", id), outcome})
		}
		for days := 1100 + i; days > 0; days -= 250 {
			orders = append(orders, []any{id, ago(days), 1500 + days, fmt.Sprint(id, " Harbour Road"), fmt.Sprint("555-010", id)})
		}
	}
	err = errors.Join(
		sqldb.ExecAll(ctx, db, shopSchema),
		db.Dialect.Insert(ctx, db, "users", []string{"id", "email", "name", "support_thread", "created_at"}, users),
		db.Dialect.Insert(ctx, db, "logins", []string{"user_id", "at", "address", "outcome"}, logins),
		db.Dialect.Insert(ctx, db, "orders", []string{"customer_id", "shipped_at", "total_cents", "ship_to", "phone"}, orders))
	return sample{archives: "cold: {url: archive/cold, keep: 1y}", store: `
shop:
  kind: sql
  url: sqlite:shop.sqlite
  tables:
    - {name: logins, table: logins, time: {column: at}, older_than: 90d, where: "outcome <> 'fraud'", archive: {to: cold}}
    - {name: addresses, table: orders, time: {column: shipped_at}, older_than: 2y, clear: [ship_to, phone]}
  personal:
    - {table: users, find: {email: email}, learn: {user: id, thread: support_thread}}
    - {table: logins, find: {user: user_id}}
    - {table: orders, find: {user: customer_id}, clear: [customer_id, ship_to, phone]}
`}, err
}
