package ducklake_test

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
)

func TestThePlanSaysWhatLaterRunsFree(t *testing.T) {
	for seed, keys := range []string{
		"snapshots: {older_than: 100d}\nfiles: {older_than: 2d}",
		"snapshots: {older_than: 0s, time_travel: 100d, keep_monthly: 2}\nfiles: {older_than: 0s}",
		"snapshots: {older_than: 100d}\nfiles: {older_than: 40d}",
	} {
		w := newWorld(t, sqldb.SQLite)
		random := rand.New(rand.NewPCG(uint64(seed), 2))
		w.open(func() {
			for days := 155; days > 0; days -= 10 {
				w.replace("t", days)
				w.randomStep(random, days)
			}
		})
		for name, days := range map[string]int{"old": 60, "young": 25, "new": 5} {
			w.stray("main/t/ducklake-"+name+".parquet", days)
		}
		b := w.bench(keys + "\norphans: {older_than: 50d}")
		b.Hold("case", "snapshot/15")
		stored := func() (all retention.Tally) {
			for _, key := range w.stored() {
				info, err := os.Stat(w.Data.Key + key)
				must(t, err)
				all.Add(retention.Tally{Items: 1, Bytes: info.Size()})
			}
			return all
		}
		before := stored()
		// Files that expire at a run wait for the grace, so there is a run that long before each date.
		grace := []int{2, 0, 40}[seed]
		freedBy := func(day int) retention.Tally {
			for _, at := range []int{max(day-grace-1, 0), day} {
				b.SetNow(w.ago(-at))
				b.MustApply()
			}
			after := stored()
			return retention.Tally{Items: before.Items - after.Items, Bytes: before.Bytes - after.Bytes}
		}
		b.SetNow(w.ago(0))
		said := decode[ducklake.Freed](t, noteOn(t, b.MakePlan().Report(), "forecast").Data)
		equal(t, keys, ducklake.Freed{Now: freedBy(0), In30Days: freedBy(30), In90Days: freedBy(90)}, said)
		if said.In90Days.Items <= said.In30Days.Items || said.In30Days.Items <= said.Now.Items {
			t.Errorf("the history frees nothing between two dates: %+v", said)
		}
	}
}
