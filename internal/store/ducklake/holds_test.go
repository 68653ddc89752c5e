package ducklake_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func holdOn(t testing.TB, pattern string) retention.Hold {
	match, err := retention.ParsePattern(pattern)
	must(t, err)
	return retention.Hold{Name: "case", Owner: "legal", Reason: "A dispute", Match: match}
}

// holdPeriod takes days ago, and 0 for no bound. It returns how many items the hold matches.
func (w *world) holdPeriod(b *storetest.Bench, pattern string, from, to int) int64 {
	hold := holdOn(w.t, pattern)
	if from != 0 {
		hold.From = w.ago(from)
	}
	if to != 0 {
		hold.To = w.ago(to)
	}
	report, err := b.AddHold(w.t.Context(), b.Policy.Stores[0], hold)
	must(w.t, err)
	return report.Matched.Items
}

func TestAPeriodKeepsWhatWasCurrentInItAndNothingElse(t *testing.T) {
	for _, pattern := range []string{"*", "table/main.t", "snapshot/*"} {
		t.Run(pattern, func(t *testing.T) {
			w := newWorld(t, sqldb.SQLite)
			w.replace("t", 200, 181, 178, 170, 60, 50, 1)
			w.stray("main/t/ducklake-before.parquet", 190)
			w.stray("main/t/ducklake-after.parquet", 55)
			w.stray("main/forgotten/ducklake-after.parquet", 55)
			b := w.bench(sweepAll)
			equal(t, "the count", 2, w.holdPeriod(b, pattern, 180, 177))
			var during []string
			if pattern != "snapshot/*" {
				during = append(during, w.stray("main/t/ducklake-during.parquet", 179))
			}
			for range 2 {
				b.MustApply()
				equal(t, "the snapshots", []int64{2, 3, 7}, w.snapshots())
				equal(t, "the files", w.needed([]int64{2, 3, 7}, during...), w.stored())
			}
			equal(t, "what keeps the first", []retention.Keeper{{Kind: "hold", Name: "case"}}, explain(t, b, "snapshot/2", retention.Expired).KeptBy)
		})
	}
}

func TestAVerbKeepsToAPeriod(t *testing.T) {
	w := aged(t)
	day := func(ago int) string { return w.ago(ago).UTC().Format(time.DateOnly) }
	must(t, os.WriteFile("keeptil.yaml", []byte(w.policy(sweepAll)), 0o600))
	run(t, time.Now, "hold", "add", "case", "--store", "subject", "--match", "*", "--from", day(55), "--to", day(50), "--reason", "A dispute").exits(0)
	w.verb("expire-snapshots", "--older-than", "now").exits(0)
	w.verb("cleanup-old-files", "--all").exits(0)
	equal(t, "the snapshots", []int64{2, 4}, w.snapshots())
	equal(t, "the files", w.needed([]int64{2, 4}), w.stored())
}

func TestAPeriodWhoseSnapshotsHaveExpiredKeepsItsQueuedFiles(t *testing.T) {
	for _, expirer := range []string{"this state", "another"} {
		t.Run(expirer, func(t *testing.T) {
			w := newWorld(t, sqldb.SQLite)
			w.replace("t", 200, 181, 178, 170, 60, 50, 1)
			b := w.bench(thirtyDays)
			b.MustApply()
			kept := []int64{2, 3, 7}
			if expirer == "another" {
				b = w.bench(thirtyDays)
				kept = []int64{1, 2, 3, 4, 5, 6, 7}
			}
			w.holdPeriod(b, "table/main.t", 180, 177)
			b.SetNow(w.ago(-3))
			if expirer == "another" {
				mentions(t, b.Entries(b.MakePlan())[0].Reason, "period of hold case", "expired")
			}
			b.MustApply()
			equal(t, "the files", w.needed(kept), w.stored())
		})
	}
}

func TestAPeriodKeepsTheLastSnapshotThatIsLeftBeforeIt(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 200, 190, 181, 170, 1)
	w.exec("snapshot", "DELETE FROM {} WHERE snapshot_id = 3")
	b := w.bench(sweepAll)
	w.holdPeriod(b, "*", 180, 177)
	b.MustApply()
	equal(t, "the snapshots", []int64{2, 5}, w.snapshots())
	equal(t, "the files", w.needed([]int64{2, 3, 5}), w.stored())
}

func TestAPeriodIsNoExceptionForOtherTimes(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 181, 170, 60, 1)
	b := w.promised(thirtyDays, "files")
	w.holdPeriod(b, "*", 180, 177)
	result := prove(t, b)
	equal(t, "the verdict", obligation.Breached, result.Verdict)
	seen := result.Findings[0].Observation
	equal(t, "the exceptions", []obligation.Example{{Item: "table/main.t", Time: w.ago(170), Count: 1, Hold: "case"}}, seen.Exceptions)
	equal(t, "what is overdue", w.ago(60).UTC(), seen.Overdue[0].Time)
}

// Several holds with random periods, on random histories, against the writer's own record.
func TestPeriodsOnRandomHistories(t *testing.T) {
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 1))
		w := newWorld(t, sqldb.SQLite)
		w.replace("steady", 200)
		w.open(func() {
			for days := 190; days > 40; days -= 10 {
				w.randomStep(random, days)
			}
		})
		b := w.bench(sweepAll)
		want := []int64{w.Snapshot}
		for _, pattern := range []string{"*", "table/main.steady", "snapshot/*"} {
			from := 45 + random.IntN(150)
			to := from - random.IntN(20)
			w.holdPeriod(b, pattern, from, to)
			for id := range w.Snapshot {
				if !w.times[id].After(w.ago(to)) && w.times[id+1].After(w.ago(from)) {
					want = append(want, id)
				}
			}
		}
		want = slices.Compact(slices.Sorted(slices.Values(want)))
		b.MustApply()
		b.MustApply()
		equal(t, fmt.Sprint("the snapshots of seed ", seed), want, w.snapshots())
		equal(t, fmt.Sprint("the files of seed ", seed), w.needed(want), w.stored())
	}
}

func TestAPatternThatNamesNothingInALakeIsRefused(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("orders", 90)
	b := w.bench(sweepAll)
	for pattern, right := range map[string]string{
		"main.orders": "table/main.orders", "orders": "table/main.orders", "table/orders": "table/main.orders", "tables/main.orders": "table/main.orders",
		"table/main/orders": "table/main.orders", "lake.main.orders": "table/main.orders", `"main"."orders"`: "table/main.orders",
		"[main].[orders]": "table/main.orders", "main.*": "table/main.*", "ord*": "table/main.ord*", "later": "table/main.later",
		"snapshot3": "snapshot/3", "3": "snapshot/3", "Snapshot/3": "snapshot/3", "snapshots/03": "snapshot/3", "snapshot/03": "snapshot/3",
		"snapshots/*": "snapshot/*", "s3a://b/k.parquet": "s3://b/k.parquet", "main/orders/a.parquet": w.Data.Key + "main/orders/a.parquet",
	} {
		_, err := b.AddHold(t.Context(), b.Policy.Stores[0], holdOn(t, pattern))
		if _, refused := errors.AsType[retention.UsageError](err); !refused {
			t.Fatalf("%s was not refused: %v", pattern, err)
		}
		mentions(t, err.Error(), "write "+right)
	}
	for _, pattern := range []string{"*", "*.orders", "TABLE/MAIN.ORDERS", "table/*", "t*", "table/main.later", "snapshot/0", "snapshot/1?", "[st]*", w.Data.Key + "*", "s3://b/*"} {
		b.Hold("case", pattern)
	}
}

func TestAPastedTableNameIsHeld(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("sales[2024]", 90, 80)
	w.commit(70, func(c *sample.Commit) { c.Drop("sales[2024]") })
	w.stray("main/forgotten/ducklake-lost.parquet", 50)
	b := w.bench(sweepAll)
	equal(t, "the count", 2, b.Hold("case", "table/main.sales[2024]").Matched.Items)
	b.MustApply()
	equal(t, "the files", w.needed([]int64{1, 2}), w.stored())
}

// manyHolds is a lake with a table and a snapshot for each hold. A third of the holds name a table, a third a snapshot, and a third a period.
func manyHolds(t testing.TB, count int) (retention.Store, retention.Run) {
	w := newWorld(t, sqldb.SQLite)
	var holds []retention.Hold
	w.open(func() {
		for i := range count {
			at := w.ago(900).Add(time.Duration(i) * time.Hour)
			must(t, w.Commit(t.Context(), at, func(c *sample.Commit) { c.Insert(fmt.Sprint("t", i), rows(0, 1)...) }))
			hold := holdOn(t, []string{fmt.Sprint("table/main.t", i), fmt.Sprint("snapshot/", i), "snapshot/*"}[i%3])
			hold.ID = fmt.Sprint("id", i)
			hold.From = at
			hold.To = at.Add(time.Hour)
			holds = append(holds, hold)
		}
	})
	b := w.bench(sweepAll)
	store, err := b.Policy.Stores[0].Config.Open(t.Context(), retention.Access{Write: true})
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	memos := storekit.ReadOnly{Memos: b.State.Memos("lake")}
	return store, retention.Run{Now: w.now, Holds: retention.NewHolds(holds...), Memos: memos, KindMemos: memos, Places: memos, Note: func(retention.Note) {}}
}

func TestMarkersAreWrittenAndLiftedTogether(t *testing.T) {
	store, run := manyHolds(t, 30)
	features := store.Features()
	marked := func() int {
		markers, err := features.Markers(t.Context())
		must(t, err)
		return len(markers)
	}
	for range 2 {
		must(t, features.Enforce(t.Context(), run, run.Holds, nil))
		equal(t, "the markers", 30, marked())
	}
	must(t, features.Lift(t.Context(), run, retention.NewHolds(run.Holds.All()[:20]...)))
	equal(t, "the markers that are left", 10, marked())
}

func TestEachOfManyHoldsOnTablesHasACount(t *testing.T) {
	store, run := manyHolds(t, 101)
	count := func(patterns ...string) map[string]int64 {
		holds := retention.NewHolds(storekit.Map(patterns, func(pattern string) retention.Hold { return holdOn(t, pattern) })...)
		counts := map[string]int64{}
		_, err := store.Inspect(t.Context(), run, retention.Query{Holds: holds}, func(f retention.Finding) {
			for _, hold := range holds.AllCovering(f.Names...) {
				if !f.Part {
					counts[hold.Match.String()] += f.Tally().Items
				}
			}
		})
		must(t, err)
		return counts
	}
	equal(t, "the snapshots of a few holds", map[string]int64{"*": 102, "table/*": 101, "table/main.t100": 1, "table/main.t9?": 11, "snapshot/?": 10},
		count("*", "table/*", "table/main.t100", "table/main.t9?", "snapshot/?"))
	want := map[string]int64{"snapshot/?": 10}
	for i := range 101 {
		want[fmt.Sprint("table/main.t", i)] = 1
	}
	equal(t, "the tables of many", want, count(slices.Collect(maps.Keys(want))...))
}

func BenchmarkManyHolds(b *testing.B) {
	defer func(before int) { catalog.RowsAtOnce = before }(catalog.RowsAtOnce)
	catalog.RowsAtOnce = 25_000
	store, held := manyHolds(b, 5000)
	free := held
	free.Holds = retention.Holds{}
	for name, run := range map[string]retention.Run{"5000": held, "none": free} {
		b.Run("plan/"+name, func(b *testing.B) {
			for b.Loop() {
				must(b, store.Features().Enforce(b.Context(), run, run.Holds, nil))
				for _, stage := range store.Stages() {
					if len(stage.Info().Rules) > 0 {
						must(b, stage.Scan(b.Context(), run, func(retention.Batch) error { return nil }))
					}
				}
			}
		})
		for query, asked := range map[string]retention.Query{"prove": {Deadline: &retention.Deadline{Rule: ducklake.StageFiles}}, "count": {Holds: held.Holds}} {
			b.Run(query+"/"+name, func(b *testing.B) {
				for b.Loop() {
					_, err := store.Inspect(b.Context(), run, asked, func(retention.Finding) {})
					must(b, err)
				}
			})
		}
	}
}
