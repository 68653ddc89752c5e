package everywhere

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/sql"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func init() { platforms["accounts"] = platform{kind: sql.Kind, plant: plantSQL} }

const sqlKeys = `url: ${ACCOUNTS_URL}
tables:
  - {name: carts, table: public.carts, time: {column: at}, older_than: 30d, children: [public.items], archive: {to: cold}}
  - {name: addresses, table: public.orders, time: {column: at}, older_than: 30d, clear: [ship_to], archive: {to: cold}}
personal:
  - {table: public.users, find: {email: email}, learn: {user: id}}
  - {table: public.carts, find: {user: owner}}
  - {table: public.orders, find: {user: customer}, clear: [customer, ship_to]}
`

func plantSQL(t *testing.T, now time.Time, people []person) planted {
	db := testserver.Postgres(t)
	err := sqldb.ExecAll(t.Context(), db,
		"CREATE TABLE users (id text PRIMARY KEY, email text UNIQUE, name text)",
		"CREATE TABLE carts (id serial PRIMARY KEY, at timestamptz, owner text NOT NULL REFERENCES users, note text)",
		"CREATE TABLE items (id serial PRIMARY KEY, cart int REFERENCES carts, note text)",
		"CREATE TABLE orders (id serial PRIMARY KEY, at timestamptz, customer text REFERENCES users, ship_to text)")
	shop := func(p person, at time.Time) error {
		_, err := db.ExecContext(t.Context(), `WITH cart AS (INSERT INTO carts (at, owner, note) VALUES ($1, $2, $3) RETURNING id),
			item AS (INSERT INTO items (cart, note) SELECT id, $3 FROM cart) INSERT INTO orders (at, customer, ship_to) VALUES ($1, $2, $3)`, at, p.user, p.marker)
		return err
	}
	for i := 0; err == nil && i < len(people); i++ {
		p := people[i]
		_, err = db.ExecContext(t.Context(), "INSERT INTO users VALUES ($1, $2, $3)", p.user, strings.ToUpper(p.email[:1])+p.email[1:], p.marker)
		err = errors.Join(err, shop(p, now.AddDate(0, 0, -100)), shop(p, now))
	}
	if err != nil {
		t.Fatal(err)
	}
	dump := func() (text string) {
		for _, table := range []string{"users", "carts", "items", "orders"} {
			rows, err := sqldb.Column[string](t.Context(), db, "SELECT t::text FROM "+table+" t")
			if err != nil {
				t.Fatal(err)
			}
			text += fmt.Sprintln(rows)
		}
		return text
	}
	return planted{keys: sqlKeys, env: map[string]string{"ACCOUNTS_URL": db.URL()}, dump: dump, write: func(p person) error { return shop(p, now) }}
}
