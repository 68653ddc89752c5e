package ducklake_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestAHoldKeepsATablesArchivedRows(t *testing.T) {
	const archives = "archives: {cold: {url: cold, keep: 1d}}\n"
	for name, c := range map[string]struct {
		hold func(*world, *storetest.Bench)
		kept int
	}{
		"in another case": {func(_ *world, b *storetest.Bench) { b.Hold("case", "table/MAIN.T") }, 2},
		"after a rename": {func(w *world, b *storetest.Bench) {
			w.exec("table", "UPDATE {} SET table_name = 'renamed' WHERE table_name = 't'")
			b.Hold("case", "table/main.renamed")
		}, 2},
		"for a period in which one row stood": {func(w *world, b *storetest.Bench) { w.holdPeriod(b, "table/main.t", 260, 250) }, 1},
		"on another table":                    {func(_ *world, b *storetest.Bench) { b.Hold("case", "table/main.other") }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, sqldb.SQLite)
			w.insertAged(300, 200, 50)
			b := storetest.NewBench(t, ducklake.Kind).Load(w.policy(oldEvents(", archive: {to: cold}")) + archives)
			b.MustApply()
			c.hold(w, b)
			b.Load(w.policy("snapshots: {older_than: 1y}") + archives).SetNow(w.ago(-2))
			b.MustApply()
			equal(t, "the archived rows", c.kept, len(b.RuleRecords()))
		})
	}
}

func TestExplainOpensOnlyTheSegmentsOfItsTable(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertAged(300, 200, 50)
	b := storetest.NewBench(t, ducklake.Kind).Load(w.policy(oldEvents(", archive: {to: cold}")) + "archives: {cold: {url: cold}}\n")
	b.MustApply()
	b.RequireSearch("snapshot/1", storetest.Search{})
	b.RequireSearch("table/MAIN.T", storetest.Search{Opened: len(b.Catalog()), Records: 2})
}
