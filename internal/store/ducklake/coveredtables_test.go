package ducklake_test

import (
	"os"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const erasingInTenDays = "compact: {erase_deleted: 10d}\nsnapshots: {older_than: 1y}\nfiles: {older_than: 0s}\n"

func TestAnObligationOnATableCoversItsRules(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertAged(300, 150, 50)
	b := storetest.NewBench(t, ducklake.Kind)
	b.Load(w.policy(oldEvents("")+erasingInTenDays)+promise("table/main.t", "gone_within: 120d")).WantOffline(obligation.Met, "")
	result := prove(t, b)
	equal(t, "the verdict on old rows", obligation.Breached, result.Verdict)
	equal(t, "what it covers", []string{"subject/table/main.t"}, result.Covers)

	onlySome := oldEvents(`, where: "id > 200"`)
	b.Load(w.policy(onlySome+erasingInTenDays)+promise("table/main.t", "gone_within: 120d")).WantOffline(obligation.Breached, "stores.subject.rows")

	b.Load(w.policy(oldEvents("")+erasingInTenDays) + promise("table/MAIN.T", "keep_at_least: 200d")).MustApply()
	equal(t, "the live rows", []int64{50, 150}, w.liveIDs(t))
}

func TestAMinimumOnATableAsksForNoSnapshots(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertAged(300)
	w.insertAged(40)
	b := storetest.NewBench(t, ducklake.Kind).Load(w.policy("snapshots: {older_than: 1d}") + promise("table/main.t", "keep_at_least: 10y"))
	b.MustApply()
	equal(t, "the snapshots", 1, len(w.snapshots()))
	wantVerdict(t, prove(t, b), obligation.Met, "")

	b.Load(w.policy("snapshots: {older_than: 1d}") + promise("table/main.tt", "keep_at_least: 10y"))
	mistyped := prove(t, b)
	equal(t, "the verdict on a table that is not there", obligation.Unknown, mistyped.Verdict)
	mentions(t, mistyped.Reason, `no table "main.tt"`)
}

func TestADeadlineOnATableSeesOnlyItsDeletedRows(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(90, "t", 0, 3)
	w.insertPeople(90, "u", 3, 6)
	w.deletePeople(60, "u", 4)
	b := storetest.NewBench(t, ducklake.Kind)
	overdueIn := func(table string) int {
		b.Load(w.policy(erasingInTenDays) + promise(table, "from: deleted, gone_within: 30d"))
		return len(prove(t, b).Findings[0].Observation.Overdue)
	}
	equal(t, "the overdue rows of t", 0, overdueIn("table/main.t"))
	equal(t, "the overdue rows of u", 1, overdueIn("table/main.u"))
	w.applyOn(b, 0, 1)
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestACoveredTableIsNotListedAsARule(t *testing.T) {
	t.Chdir(t.TempDir())
	policy := storetest.Policy("ducklake", "catalog: sqlite:lake.sqlite") + promise("table/main.t", "keep_at_least: 10y")
	must(t, os.WriteFile("keeptil.yaml", []byte(policy), 0o600))
	said := decode[struct{ Rules []string }](t, []byte(run(t, time.Now, "validate", "--json").exits(0).stdout))
	equal(t, "the rules", []string{"subject/snapshots", "subject/files"}, said.Rules)
}
