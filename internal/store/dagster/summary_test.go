package dagster

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// fill adds n unnamed copies of an event to a run that exists, with ids from first.
func (f *fixture) fill(run string, first, n int, e sample.Event) {
	f.t.Helper()
	e.Message = "filler"
	kind := "NULL"
	if e.Type != "" {
		kind = "'" + e.Type + "'"
	}
	f.must(f.In(f.t.Context(), sample.FileOf(run), func(db *sqldb.DB) error {
		_, err := db.ExecContext(f.t.Context(), fmt.Sprintf(`INSERT INTO event_logs (id, run_id, event, dagster_event_type, timestamp)
			WITH RECURSIVE d(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 199)
			SELECT %d + a.i * 200 + b.i, '%s', '%s', %s, '%s' FROM d a, d b WHERE a.i * 200 + b.i < %d`,
			first, run, e.JSON(run), kind, e.Time.Format(time.DateTime), n))
		return err
	}))
}

func (f *fixture) requireRows(run string, want int64) {
	f.t.Helper()
	got := f.count(sample.FileOf(run), "event_logs WHERE run_id = '"+run+"'")
	if got != want {
		f.t.Fatalf("run %s has %d rows, not %d", run, got, want)
	}
}

// summarised leaves one range with 200 young INFO entries and a summary, after ten rows were deleted from it.
func summarised(f *fixture, keys string) *storetest.Bench {
	f.t.Helper()
	f.add("r", "SUCCESS")
	f.fill("r", 1, 10, f.log("", 10, 99))
	f.fill("r", 11, 200, f.log("", 20, 50))
	b := f.bench(keys)
	b.MustApply()
	f.requireRows("r", 200)
	return b
}

// A row that is aged behind keeptil's back shows whether its range was read again.
func TestAQuietRangeIsNotReadUntilAWindowChanges(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		b := summarised(f, "")
		f.exec(sample.FileOf("r"), "UPDATE event_logs SET %s WHERE id = 100", stampAt(f.ago(99)))
		f.fill("r", 211, 5, f.log("", 10, 8))
		f.fill("r", 216, 3, f.log("", 20, 1))
		report := b.MustApply()
		if report.Rules[0].Done.Items != 5 || report.Rules[1].Covered != 203 {
			t.Errorf("the new rows gave %+v and %+v", report.Rules[0], report.Rules[1])
		}
		f.requireRows("r", 203)
		b.Load(f.policy("logs: {info: 59d}")).MustApply()
		f.requireRows("r", 202)
		b.Load(f.policy("logs: {info: 40d}")).MustApply()
		f.requireRows("r", 3)
	})
}

func TestTimeAloneMakesASummarisedRangeDue(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	b := summarised(f, "")
	for _, c := range []struct {
		days float64
		left int64
	}{{1, 200}, {9, 200}, {10 - anHour, 200}, {10 + anHour, 0}} {
		b.SetNow(f.ago(-c.days))
		b.MustApply()
		f.requireRows("r", c.left)
	}
}

func TestASummaryIsNotBelievedOnceTheTableHasChanged(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*fixture) int64{
		"a backup is restored": func(f *fixture) int64 {
			f.fill("r", 1, 10, f.log("", 10, 99))
			return 200
		},
		"all rows are retimed": func(f *fixture) int64 {
			f.exec(sample.FileOf("r"), "UPDATE event_logs SET %s", stampAt(f.ago(99)))
			return 0
		},
		"ids are reused": func(f *fixture) int64 {
			f.exec(sample.FileOf("r"), "DELETE FROM event_logs WHERE id > 200")
			f.fill("r", 201, 10, f.log("", 10, 99))
			return 190
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEach(t, func(_ *testing.T, f *fixture) {
				b := summarised(f, "")
				want := change(f)
				b.MustApply()
				f.requireRows("r", want)
			}, sqldb.Postgres, sqldb.SQLite)
		})
	}
}

func TestARowThatCommitsLateIsFound(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS")
	f.fill("r", 2, 200, f.event("", "STEP_SUCCESS", 0))
	b := f.bench("")
	b.MustApply()
	f.fill("r", 1, 1, f.log("", 10, 0))
	b.SetNow(f.ago(-8))
	b.MustApply()
	f.requireRows("r", 200)
}

func TestWhatWasKeptIsRevisited(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("held", "SUCCESS")
		f.add("open", "STARTED")
		f.fill("held", 1, 150, f.log("", 10, 99))
		f.fill("open", 151, 150, f.log("", 10, 99))
		f.fill("open", 301, 1, f.log("", 40, 99))
		b := f.bench("")
		b.Hold("case", "run/held")
		for range 3 {
			debug := b.MustApply().Rules[0]
			if debug.Held.Items != 150 || debug.Blocked.Items != 150 || debug.Covered != 300 {
				t.Fatalf("got %+v", debug)
			}
		}
		f.exec(sample.RunsFile, "UPDATE runs SET status = 'SUCCESS'")
		b.MustApply()
		f.requireRows("open", 1)
		f.requireRows("held", 150)
		b.Release("case")
		b.MustApply()
		f.requireRows("held", 0)
	})
}

func TestARowThatWasSparedIsRevisited(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.add("r", "SUCCESS", f.log("first", 10, 99), f.log("spared", 10, 99))
	f.fill("r", 3, 200, f.log("", 40, 99))
	b := f.bench("")
	plan := b.SavedPlan()
	f.change("r", "spared", stampAt(f.ago(50)))
	storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan}))
	f.requireLeft("spared")
	b.MustApply()
	f.requireLeft()
}

func TestABacklogDrainsInBoundedBatches(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS")
		f.fill("r", 9_000, 12_000, f.log("", 10, 99))
		f.fill("r", 2_000_000_000, 5, f.log("", 10, 99))
		f.exec("", "UPDATE event_logs SET id = 9223372036854775807 WHERE id = 2000000000")
		f.at = func(step storetest.Step) error {
			n := step.Batch.Tally().Items
			if n > sqlrows.RangeSize {
				t.Errorf("a batch has %d rows", n)
			}
			return nil
		}
		done := f.bench("").MustApply().Rules[0].Done
		if done.Items != 12_005 || done.Bytes != 12_005*int64(len(f.log("filler", 10, 99).JSON("r"))-12) {
			t.Errorf("done: %+v", done)
		}
		f.requireRows("r", 0)
	}, sqldb.Postgres, sqldb.MySQL)
}

func TestABatchGathersARunFromSeveralRanges(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS")
		for i := range 3 {
			f.fill("r", 1+i*sqlrows.RangeWidth, 10, f.log("", 10, 99))
		}
		b := f.bench("")
		entries := b.Entries(b.MakePlan())
		if len(entries) != 1 || entries[0].Count != 30 {
			t.Errorf("the plan has %+v", entries)
		}
		b.MustApply()
		f.requireRows("r", 0)
	}, sqldb.Postgres)
}

func TestAnUnchangedFileIsNotOpened(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("young", 10, 1))
	b := f.bench("")
	b.MustApply()
	path := filepath.Join(f.Home, sample.FileOf("r"))
	info, err := os.Stat(path)
	f.must(err)
	f.must(os.WriteFile(path, append([]byte("no database"), make([]byte, info.Size()-11)...), 0o600))
	f.must(os.Chtimes(path, info.ModTime(), info.ModTime()))
	covered := b.MustApply().Rules[0].Covered
	if covered != 1 {
		t.Errorf("%d rows are covered", covered)
	}
	b.SetNow(f.now.Add(7 * retention.Day))
	requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, path, "not a database")

	f.must(os.Remove(path))
	identity := b.MustApply().Stores[0].Identity
	if memos, err := b.State.Memos(identity).Load(t.Context(), summaryPrefix); err != nil || len(memos) > 0 {
		t.Errorf("a deleted file leaves %v, %v", memos, err)
	}
}

func TestTimesAtTheEndOfTheCalendar(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	b := summarised(f, "")
	f.exec(sample.FileOf("r"), "UPDATE event_logs SET timestamp = '9999-12-31 23:59:59-05:00' WHERE id = 210")
	f.add("s", "SUCCESS", f.log("error", 40, 1))
	plan, err := b.Plan(t.Context(), engine.PlanRequest{Stores: b.Policy.Stores, AsOf: time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)})
	f.must(err)
	defer plan.Close()
	info := storetest.RequireOK(t, plan.Report()).Rules[1]
	if info.Due.Items != 199 || info.Reasons[badTime+" (row 210 of run/r)"] != 1 {
		t.Errorf("got %+v", info)
	}
}

func TestACheckWritesNoMemo(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("spared", 10, 99))
	b := f.bench("")
	plan := b.SavedPlan()
	f.change("r", "spared", stampAt(f.ago(50)))
	epochs := func() int {
		memos, err := b.State.Memos(plan.Report().Stores[0].Identity).Load(t.Context(), epochMemo)
		f.must(err)
		return len(memos)
	}
	afterCheck := -1
	f.at = func(step storetest.Step) error {
		if step.Call == storetest.Checked {
			afterCheck = epochs()
		}
		return nil
	}
	storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan}))
	requireSame(t, [2]int{0, 1}, [2]int{afterCheck, epochs()})
}
