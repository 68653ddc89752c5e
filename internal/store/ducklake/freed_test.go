package ducklake_test

import (
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/storekit"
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

func TestThePlanSaysWhatLaterErasuresFree(t *testing.T) {
	for _, keys := range []string{
		"compact: {erase_deleted: 60d}\nsnapshots: {older_than: 1y}\n",
		"compact: {erase_deleted: true}\nsnapshots: {older_than: 0s, time_travel: 60d}\n",
	} {
		w := newWorld(t, sqldb.SQLite)
		w.insertPeople(52, "t", 0, 4)
		w.insertPeople(51, "t", 4, 8)
		w.insertPeople(50, "t", 8, 10)
		w.deletePeople(40, "t", 0)
		deletes := storekit.Filter(w.reads[4]["t"], func(key string) bool { return strings.HasSuffix(key, "-delete.parquet") })[0]
		w.deletePeople(10, "t", 4, 5, 6, 7)
		size := func(key string) int64 {
			info, err := os.Stat(w.Data.Key + key)
			must(t, err)
			return info.Size()
		}
		// The first file loses one row of four, and the second all.
		want := ducklake.Freed{In30Days: retention.Tally{Items: 2, Bytes: size(w.reads[1]["t"][0])/4 + size(deletes)}}
		want.In90Days = retention.Tally{Items: 3, Bytes: want.In30Days.Bytes + size(w.reads[2]["t"][1])}
		b := w.bench(keys + "files: {older_than: 2d}")
		forecast := func() ducklake.Freed {
			return decode[ducklake.Freed](t, noteOn(t, b.MakePlan().Report(), "forecast").Data)
		}
		equal(t, keys, want, forecast())
		b.Hold("case", "table/main.t")
		equal(t, "the forecast under a hold", ducklake.Freed{}, forecast())
		b.Release("case")

		var deleted int64
		for _, day := range []int{0, 26, 27, 30, 86, 87, 90} {
			deleted += ruleIn(t, w.applyOn(b, day), "files").Done.Items
			if day == 30 {
				equal(t, "the files deleted within 30 days", want.In30Days.Items, deleted)
			}
		}
		equal(t, "the files deleted within 90 days", want.In90Days.Items, deleted)
	}
}
