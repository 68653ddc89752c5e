package sql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// asNewUser makes the policy connect as a user with no rights, and returns a function that grants it some.
func (d *database) asNewUser() (grant func(rights string)) {
	user := testserver.Name()
	d.url = strings.Replace(d.url, "keeptil:", user+":", 1)
	if d.Dialect == sqldb.Postgres {
		d.exec("CREATE USER " + user + " PASSWORD '" + testserver.Password + "'")
	} else {
		d.exec("CREATE USER " + user + " IDENTIFIED BY '" + testserver.Password + "'")
	}
	return func(rights string) { d.exec("GRANT " + rights + " TO " + user) }
}

func TestLeastPermissions(t *testing.T) {
	onEach(t, []string{"postgres", "mysql", "mariadb"}, func(t *testing.T, d *database) {
		d.parentsAndChildren("CASCADE")
		grant := d.asNewUser()
		grant("SELECT, DELETE ON a")
		if d.Dialect == sqldb.MySQL { // which hides b, and would cascade to it
			wantCounts(t, d.bench("table: a").MustApply(), 0, 0, 3)
			grant("REFERENCES ON *.*")
		}
		wantFailure(t, d.bench("table: a"), "denied")
		grant("SELECT ON b")
		b := d.bench("table: a, children: [b], archive: {to: cold}")
		notes := fmt.Sprint(storetest.RequireOK(t, b.MakePlan().Report()).Stores[0].Notes)
		if strings.Count(notes, "lacks") != 1 || !strings.Contains(notes, "lacks DELETE on "+d.schema+".b") {
			t.Errorf("the plan's notes are %s", notes)
		}
		grant("DELETE ON b")
		b.Hold("case", d.schema+".a/1")
		wantCounts(t, b.MustApply(), 3, 2, 0)
		b.Release("case")
		grant("INSERT ON a")
		grant("INSERT ON b")
		b.MustRestore(archive.Query{})
		d.wantIDs("b", "1 2")
	})
}

func TestRowLevelSecurityIsNoProofOfAnything(t *testing.T) {
	d := newDatabase(t, "postgres")
	d.parentsAndChildren("CASCADE")
	d.exec("ALTER TABLE b ENABLE ROW LEVEL SECURITY")
	d.asNewUser()("ALL ON a, b")
	wantFailure(t, d.bench("table: a"), "row-level security")
	d.wantIDs("b", "1 2")
}
