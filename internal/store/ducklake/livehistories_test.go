package ducklake_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// liveWriter changes a realLake's table while keeptil does, and knows what each of its commits must read.
type liveWriter struct {
	writer
	random *rand.Rand
	// acting has a value once a run has begun to change the lake.
	acting chan struct{}
	// rows has the v of each row, after the snapshots that the writer has committed. It knows nothing of keeptil's deletes.
	rows              map[int64][]int64
	newest            int64
	writes, conflicts int64
}

// kind tells the writer when a run acts. A nil writer is told nothing.
func (w *liveWriter) kind() config.Kind {
	if w == nil {
		return ducklake.Kind
	}
	return storetest.Intercept(ducklake.Kind, func(step storetest.Step) error {
		if step.Call == storetest.Act && len(w.acting) == 0 {
			w.acting <- struct{}{}
		}
		return nil
	})
}

// An update adds a multiple of updateStep to v, so the remainder still tells which row it is.
const updateStep = 100_000_000

// nextChange returns a statement, and the rows that it leaves. Each is on one side or the other of the inlining limit.
func (w *liveWriter) nextChange() (statement string, rows []int64) {
	w.writes++
	// The history's rows have a lower v. A new row has no time, as a multiple of 11 there has none.
	base := 100_000 * w.writes
	rows = slices.Clone(w.rows[w.newest])
	count := []int{2, 15}[w.random.IntN(2)]
	choice := w.random.IntN(3)
	if choice == 0 || len(rows) < count {
		for i := range int64(count) {
			rows = append(rows, base+11*i)
		}
		return fmt.Sprintf("INSERT INTO t (v, part) SELECT %d + 11 * range, range %% 2 FROM range(%d)", base, count), rows
	}
	w.random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	chosen := sqldb.IDList(rows[:count])
	if choice == 1 {
		return "DELETE FROM t WHERE v IN (" + chosen + ")", rows[count:]
	}
	for i := range count {
		rows[i] += updateStep * w.writes
	}
	return fmt.Sprintf("UPDATE t SET v = v + %d, secret = 'secret-' || (v + %[1]d) || '-', tags = ['new'] WHERE v IN (%s)", updateStep*w.writes, chosen), rows
}

// write keeps its transaction open until wait returns.
func (w *liveWriter) write(wait func()) {
	statement, rows := w.nextChange()
	w.do("BEGIN; " + statement)
	wait()
	if !w.commits("COMMIT") {
		if strings.HasPrefix(statement, "INSERT") {
			w.t.Fatal("an insert was refused")
		}
		w.conflicts++
		return
	}
	id, err := strconv.ParseInt(w.do("SELECT coalesce(max(id), 0) FROM lake.last_committed_snapshot()"), 10, 64)
	must(w.t, err)
	w.newest = max(w.newest, id) // a change to rows that keeptil has deleted makes no snapshot
	w.rows[w.newest] = rows
}

// writeBeside applies once. The first transaction is open before the run begins, and all commit once it has begun to act.
func (w *liveWriter) writeBeside(b *storetest.Bench) {
	var report *engine.Report
	var err error
	w.acting = make(chan struct{}, 1)
	done := make(chan struct{})
	pause := func() { time.Sleep(time.Duration(w.random.IntN(150)) * time.Millisecond) }
	w.write(func() {
		go func() {
			defer close(done)
			report, err = b.Apply(w.t.Context(), engine.ApplyRequest{Stores: b.Policy.Stores})
		}()
		w.t.Cleanup(func() { <-done }) // a test that has failed must not end under a run
		select {
		case <-w.acting:
		case <-done:
		}
		pause()
	})
	for range 3 {
		w.write(pause)
	}
	<-done
	must(w.t, err)
	storetest.RequireOK(w.t, report)
}

// requireItsChanges compares each snapshot from the writer's first on. A row that a rule selects may be missing, and once it is stays so.
func (w *liveWriter) requireItsChanges(seen []sighting, last int64, isDue func(v int64) bool) {
	var want []int64
	deleted := map[int64]bool{}
	for id := slices.Min(slices.Collect(maps.Keys(w.rows))); id <= last; id++ {
		if rows, isOwn := w.rows[id]; isOwn {
			want = slices.Sorted(slices.Values(rows))
		}
		got := valuesAt(seen, id)
		for _, v := range want {
			deleted[v%updateStep] = deleted[v%updateStep] || isDue(v) && (id == last || !slices.Contains(got, v))
		}
		equal(w.t, fmt.Sprint("the rows of snapshot ", id), slices.DeleteFunc(slices.Clone(want), func(v int64) bool { return deleted[v%updateStep] }), got)
	}
}

func valuesAt(seen []sighting, snapshot int64) (values []int64) {
	for _, s := range at(seen, snapshot) {
		values = append(values, s.V)
	}
	return slices.Sorted(slices.Values(values))
}

func TestHistoriesBesideAWriter(t *testing.T) {
	needExtension(t)
	for seed := *firstSeed; seed < *firstSeed+*liveHistories; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			l, ids, seen := newHistory(t, seed, sqldb.Postgres, func(t testing.TB) testserver.Bucket { return testserver.MinIO(t, testserver.Plain) })
			newest := ids[len(ids)-1]
			w := &liveWriter{writer: startWriter(t, strings.TrimSuffix(l.attach, ";\n")), random: l.random, newest: newest}
			w.rows = map[int64][]int64{newest: valuesAt(seen, newest)}
			l.live = w
			l.erasesUpTo(2+l.random.Int64N(newest-1), ids, seen)

			days := l.random.Int64N(120)
			b := storetest.NewBench(t, w.kind()).Load(l.policy(l.storage + "rows: [{table: t, time: {column: at_}, older_than: " + l.olderThan(days) + "}]"))
			w.writeBeside(b)
			b.MustApply()
			ids = l.snapshots()[1:]
			seen = l.read(ids)
			w.requireItsChanges(seen, ids[len(ids)-1], func(v int64) bool { return v%1000%11 > 0 && v%1000 <= days })
			t.Logf("%d writes, %d conflicts", w.writes, w.conflicts)

			// What the writer and the rule have deleted leaves history too.
			l.live = nil
			l.spreadOverDays()
			l.erasesUpTo(ids[len(ids)-1], ids, seen)
			l.staysUsable()
		})
	}
}
