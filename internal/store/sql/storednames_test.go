package sql_test

import (
	"fmt"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestExplainOpensOnlyTheSegmentsThatCanHaveARow(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at $TIME)", "CREATE TABLE b (id INTEGER PRIMARY KEY, a INTEGER REFERENCES a (id))",
		"CREATE TABLE c (id INTEGER PRIMARY KEY, b INTEGER REFERENCES b (id))")
	b := d.bench("table: a, children: [b, c], archive: {to: cold}")
	for n := range 3 {
		d.exec(fmt.Sprintf("INSERT INTO a VALUES (%d, $OLD)", n), fmt.Sprintf("INSERT INTO b VALUES (%d, %[1]d)", n), fmt.Sprintf("INSERT INTO c VALUES (%d, %[1]d)", n))
		b.MustApply()
	}
	for name, want := range map[string]storetest.Search{
		"main.a/1": {Opened: 1, Records: 3},
		"main.c/1": {Opened: 1, Records: 1},
		"main.a/7": {},
		// Only the record of its child says that this row is between the two.
		"main.b/1": {Opened: 3, Records: 2},
	} {
		b.RequireSearch(name, want)
	}
}
