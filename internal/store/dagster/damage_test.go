package dagster

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (f *fixture) pathOf(run string) string { return filepath.Join(f.Home, sample.FileOf(run)) }

// rewrite changes the bytes of a run's file, and returns a function that puts them back.
func (f *fixture) rewrite(run string, change func([]byte) []byte) (repair func()) {
	whole, err := os.ReadFile(f.pathOf(run))
	f.must(err)
	f.must(os.WriteFile(f.pathOf(run), change(bytes.Clone(whole)), 0o600))
	return func() { f.must(os.WriteFile(f.pathOf(run), whole, 0o600)) }
}

// lock runs statements on a run's file, on a connection that stays open until unlock.
func (f *fixture) lock(run string, statements ...string) (unlock func()) {
	db, err := sqldb.OpenSQLite(f.t.Context(), f.pathOf(run), true)
	f.must(err)
	db.SetMaxOpenConns(1)
	f.must(sqldb.ExecAll(f.t.Context(), db, statements...))
	return func() { f.must(db.Close()) }
}

const pageSize = 4096

// unreadable are the ways in which the file of the run "bad" cannot be read. Each returns its repair.
var unreadable = map[string]func(*fixture) func(){
	"truncated":      func(f *fixture) func() { return f.rewrite("bad", func(b []byte) []byte { return b[:pageSize] }) },
	"cut in a page":  func(f *fixture) func() { return f.rewrite("bad", func(b []byte) []byte { return b[:len(b)-100] }) },
	"empty":          func(f *fixture) func() { return f.rewrite("bad", func([]byte) []byte { return nil }) },
	"not a database": func(f *fixture) func() { return f.rewrite("bad", bytes.ToUpper) },
	"a bad page": func(f *fixture) func() {
		return f.rewrite("bad", func(b []byte) []byte {
			clear(b[pageSize : 2*pageSize])
			return b
		})
	},
	"no table": func(f *fixture) func() {
		f.exec(sample.FileOf("bad"), "ALTER TABLE event_logs RENAME TO other")
		return func() { f.exec(sample.FileOf("bad"), "ALTER TABLE other RENAME TO event_logs") }
	},
	"locked": func(f *fixture) func() { return f.lock("bad", "PRAGMA locking_mode = EXCLUSIVE", "BEGIN EXCLUSIVE") },
	"cannot be opened": func(f *fixture) func() { // root may read any file, but not through a loop of links
		path := f.pathOf("bad")
		f.must(os.Rename(path, path+".away"))
		f.must(os.Symlink(path, path))
		return func() { f.must(os.Rename(path+".away", path)) }
	},
}

// unwritable are those that show only when rows are deleted.
var unwritable = map[string]func(*fixture) func(){
	"write lock": func(f *fixture) func() { return f.lock("bad", "BEGIN IMMEDIATE") },
	"read-only": func(f *fixture) func() {
		f.must(os.Chmod(f.pathOf("bad"), 0o400))
		return func() { f.must(os.Chmod(f.pathOf("bad"), 0o600)) }
	},
	"a bad index": func(f *fixture) func() {
		return f.rewrite("bad", func(b []byte) []byte {
			clear(b[2*pageSize : 3*pageSize])
			return b
		})
	},
}

// some picks a few damages by their names, where the others would fail in the same way.
func some(names ...string) map[string]func(*fixture) func() {
	picked := maps.Clone(unreadable)
	maps.Copy(picked, unwritable)
	maps.DeleteFunc(picked, func(name string, _ func(*fixture) func()) bool { return !slices.Contains(names, name) })
	return picked
}

// onEachDamage runs a test with the run "bad" between two sound ones. All three belong to one user.
func onEachDamage(t *testing.T, damages map[string]func(*fixture) func(), test func(t *testing.T, f *fixture, damage func() func())) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, sqldb.SQLite)
			for _, run := range []string{"a", "bad", "c"} {
				f.addTagged(run, "SUCCESS", of("u7"), f.log(run+"-debug", 10, 99), f.log(run+"-info", 20, 99), f.log(run+"-warning", 30, 99),
					f.event(run+"-event", "ENGINE_EVENT", 99), f.log(run+"-error", 40, 99))
			}
			test(t, f, func() func() { return damage(f) })
		})
	}
}

const (
	impatient = "lock_timeout: 5ms\n"
	badFile   = "bad.db"
)

func doneIn(report *engine.Report) (items int64) {
	for _, rule := range report.Rules {
		if rule.Outcome != nil {
			items += rule.Done.Items
		}
	}
	return items
}

func TestADamagedRunFileStopsNoOther(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, f *fixture, damage func() func()) {
		b := f.archiving(impatient + "archive: {to: cold}\nreclaim: vacuum")
		repair := damage()
		report := b.Try(engine.ApplyRequest{})
		requireIn(t, report.Stores[0].Error, badFile)
		requireSame(t, 8, doneIn(report))
		f.requireRows("a", 1)
		f.requireRows("c", 1)

		repair()
		requireSame(t, 4, doneIn(b.MustApply()))
		f.requireLeft("a-error", "bad-error", "c-error")
	}
	onEachDamage(t, unreadable, test)
	onEachDamage(t, unwritable, test)
}

func TestAFileThatIsDamagedDuringARunIsNotCalledDone(t *testing.T) {
	t.Parallel()
	for _, call := range []storetest.Call{storetest.Check, storetest.Act} {
		t.Run(fmt.Sprint(call), func(t *testing.T) {
			t.Parallel()
			onEachDamage(t, some("empty", "locked"), func(t *testing.T, f *fixture, damage func() func()) {
				var repair func()
				f.at = func(step storetest.Step) error {
					if step.Call == call && repair == nil {
						repair = damage()
					}
					return nil
				}
				report := f.bench(impatient).Try(engine.ApplyRequest{})
				requireIn(t, report.Stores[0].Error, badFile)
				requireIn(t, fmt.Sprint(reasons(report)), badFile)
				requireSame(t, 8, doneIn(report))
				repair()
				f.requireRows("bad", 5)
			})
		})
	}
}

func TestNothingIsClaimedOfAFileThatCannotBeRead(t *testing.T) {
	t.Parallel()
	onEachDamage(t, some("empty", "no table", "a bad page", "locked"), func(t *testing.T, f *fixture, damage func() func()) {
		b := f.bench("").Load(f.policy(impatient+byUser) + promise("logs.debug", "gone_within: 30d"))
		repair := damage()
		plan := b.MakePlan().Report()
		requireIn(t, plan.Stores[0].Error, badFile)
		requireSame(t, 2, plan.Rules[0].Due.Items)

		b.Erase("seven", "user=u7")
		b.Try(engine.ApplyRequest{})
		f.requireRows("c", 0)
		requireIn(t, fmt.Sprint(b.RequireStatus("seven", erasure.Open).Failures), "was left out")
		requireIn(t, b.WantProof(obligation.Unknown, "").Reason, badFile)
		b.WantStanding("run/c", retention.Gone)
		story, err := b.Explain(t.Context(), b.Policy.Stores[0], "run/bad")
		requireIn(t, fmt.Sprint(err), badFile)
		requireSame(t, retention.Live, story.Standing)

		repair()
		b.MustApply()
		b.RequireStatus("seven", erasure.Done)
		b.WantProof(obligation.Met, "")
	})
}

func TestAHoldOnADamagedFileStopsNoPruning(t *testing.T) {
	t.Parallel()
	onEachDamage(t, some("truncated", "no table"), func(t *testing.T, f *fixture, damage func() func()) {
		f.add("free", "SUCCESS", f.log("free", 10, 99))
		b := f.archiving(impatient + byUser)
		repair := damage()
		match, err := retention.ParsePattern("run/[bc]*")
		f.must(err)
		report, err := b.AddHold(t.Context(), b.Policy.Stores[0], retention.Hold{Name: "case", Match: match})
		requireIn(t, fmt.Sprint(err), "is recorded", badFile)
		requireSame(t, 5+2, len(b.HoldCopies())) // the events of c, and both records
		requireSame(t, false, report.Holds[0].MatchesNothing)

		requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, badFile)
		f.requireRows("free", 0)
		f.requireRows("c", 5)
		repair()
		b.MustApply()
		f.requireRows("bad", 5)
		requireSame(t, 10+2, len(b.HoldCopies()))
	})
}

func TestAHeldPersonsDamagedFileStopsNoPruning(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.addTagged("bad", "SUCCESS", of("u7"), f.log("held", 10, 99))
	f.add("free", "SUCCESS", f.log("free", 10, 99))
	b := f.bench(byUser)
	b.HoldPerson("case", "user=u7")
	b.Erase("seven", "user=u7")
	unreadable["truncated"](f)
	requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, badFile)
	f.requireRows("free", 0)
	if b.Request("seven").Status == erasure.Done {
		t.Error("the request is done")
	}
}

func TestAFileThatDagsterHasYetToSetUpIsNotDamaged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("new", "NOT_STARTED")
	f.exec(sample.FileOf("new"), "DROP TABLE event_logs")
	f.bench("").MustApply()
}

func TestADamagedIndexIsNotBlamedOnARunsFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.asset("planned", planned, "a", "", 99))
	f.rewrite("index", func(b []byte) []byte {
		clear(b[pageSize:])
		return b
	})
	failure := f.bench("").Try(engine.ApplyRequest{}).Stores[0].Error
	requireIn(t, failure, indexFile)
	requireSame(t, false, strings.Contains(failure, "r.db"))
	f.requireRows("r", 1)
}
