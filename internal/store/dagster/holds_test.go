package dagster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// deleteRun does what Dagster's delete_run does. A SQLite instance keeps the run's file.
func (f *fixture) deleteRun(run string) {
	f.t.Helper()
	for _, file := range []string{sample.FileOf(run), sample.IndexFile} {
		f.exec(file, "DELETE FROM asset_event_tags WHERE event_id IN (SELECT id FROM event_logs WHERE run_id = '%s')", run)
		f.exec(file, "DELETE FROM event_logs WHERE run_id = '%s'", run)
	}
	for _, table := range []string{runTagsTable, runsTable} {
		f.exec(sample.RunsFile, "DELETE FROM %s WHERE run_id = '%s'", table, run)
	}
}

// requireCopied compares the archive's events by name, and has "record" for a run's. One that was copied twice comes twice.
func (f *fixture) requireCopied(b *storetest.Bench, want ...string) {
	f.t.Helper()
	var got []string
	_, err := b.Catalog().Each(f.t.Context(), func(_ archive.Listed, record retention.Record) {
		match := eventName.FindStringSubmatch(strings.ReplaceAll(string(record.Data), `\\`, `\`))
		switch {
		case match == nil:
			got = append(got, "record")
		case !strings.HasPrefix(string(record.ID), indexFile):
			got = append(got, match[1])
		}
	})
	f.must(err)
	requireSame(f.t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
}

func (f *fixture) holdDays(b *storetest.Bench, name, pattern string, from, to float64) {
	f.t.Helper()
	match, err := retention.ParsePattern(pattern)
	f.must(err)
	_, err = b.AddHold(f.t.Context(), b.Policy.Stores[0], retention.Hold{Name: name, Match: match, From: f.ago(from), To: f.ago(to)})
	f.must(err)
}

func TestDeletingAHeldRunDestroysNothing(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("held", "STARTED", f.log("debug", 10, 99), f.log("error", 40, 99), f.asset("asset", materialized, "a", "", 99))
		f.exec(sample.RunsFile, `INSERT INTO run_tags (run_id, "key", value) VALUES ('held', 'team', 'legal')`)
		f.add("other", "SUCCESS", f.log("other", 40, 1))
		b := f.archiving("")
		b.Hold("case", "run/held")
		f.requireCopied(b, "debug", "error", "asset", "record")
		b.MustApply()

		f.add("held", "", f.event("end", "PIPELINE_SUCCESS", 0))
		f.exec(sample.RunsFile, "UPDATE runs SET status = 'SUCCESS'")
		b.MustApply()
		b.MustApply()
		f.requireCopied(b, "debug", "error", "asset", "end", "record", "record")

		before := f.contents()
		f.deleteRun("held")
		b.MustApply()
		b.MustRestore(archive.Query{})
		requireSame(t, before, f.contents())
		b.MustRestore(archive.Query{})
		requireSame(t, 1, f.count(sample.RunsFile, "runs WHERE run_id = 'held' AND status = 'SUCCESS'"))
		requireSame(t, 1, f.count(sample.RunsFile, "run_tags WHERE run_id = 'held' AND value = 'legal'"))

		b.Release("case")
		b.MustApply()
		f.requireCopied(b)
	})
}

func TestAnUnfinishedRunIsNotRestoredToTheQueue(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "QUEUED", f.event("queued", "PIPELINE_ENQUEUED", 0))
	b := f.archiving("")
	b.Hold("case", "run/r")
	f.deleteRun("r")
	requireIn(t, fmt.Sprint(b.MustRestore(archive.Query{}).Notes), "copied as QUEUED")
	f.requireLeft("queued")
	requireSame(t, 0, f.count(sample.RunsFile, runsTable))
}

func TestEachHoldCopiesOnlyWhatItAdds(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("a", "SUCCESS", f.log("before", 40, 99), f.log("during", 40, 80), f.log("untimed", 40, 99))
		f.change("a", "untimed", `"timestamp" = NULL`)
		f.add("b", "SUCCESS", f.log("outside", 40, 99))
		f.add("due", "SUCCESS", f.log("due", 10, 99))
		b := f.archiving("")
		f.holdDays(b, "period", "run/*", 85, 75)
		f.requireCopied(b, "during", "untimed", "record")
		b.MustApply() // which deletes the log's last row
		b.Hold("whole", "run/a*")
		f.requireCopied(b, "before", "during", "untimed", "record")
		b.Release("whole")
		b.MustApply()
		f.requireCopied(b, "during", "untimed", "record")
		b.Hold("again", "run/a")
		f.requireCopied(b, "before", "during", "untimed", "record")
	})
}

func TestRowsBehindTheWatermarkAreCopied(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		insert := func(id int, run, name string) {
			f.must(f.In(t.Context(), sample.IndexFile, func(db *sqldb.DB) error {
				e := f.log(name, 40, float64(len(name)))
				return db.Dialect.Insert(t.Context(), db, eventsTable, []string{"id", "run_id", "event", "timestamp"},
					[][]any{{id, run, e.JSON(run), e.Time.Format(time.DateTime)}})
			}))
		}
		copies := func(b *storetest.Bench) (n int64) {
			b.MustApply()
			for _, segment := range b.Catalog() {
				n += segment.Manifest.Records
			}
			return n
		}
		insert(1, "held", "first")
		insert(3, "other", "last")
		b := f.archiving("")
		b.Hold("case", "run/held")
		requireSame(t, 1, copies(b))

		f.exec(sample.IndexFile, "DELETE FROM event_logs WHERE id = 3")
		insert(3, "held", "reuses an id")
		requireSame(t, 2, copies(b))
		if f.Home == "" {
			insert(2, "held", "commits late")
			requireSame(t, 3, copies(b))
			requireSame(t, 3, copies(b))
		}
	})
}

func TestLostCopiesAreMadeAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "", f.log("held", 40, 1))
	dir := t.TempDir()
	b := f.bench("").Load(f.policy("") + fmt.Sprintf("archives:\n  cold: {url: %q, keep: 1y}\n", dir))
	b.Hold("case", "run/r")
	f.must(os.RemoveAll(filepath.Join(dir, storetest.StoreName)))
	b.Try(engine.ApplyRequest{})
	found, _ := b.Archived(archive.Query{})
	requireSame(t, 1, len(found))
}

func TestManyHolds(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		patterns := []string{"run/"}
		for n := range sqlrows.MaxValues + 100 {
			patterns = append(patterns, fmt.Sprint("run/r", n))
		}
		f.add("r0", "", f.log("first", 10, 99))
		f.add("r99", "", f.log("last", 10, 99))
		f.add("R99", "", f.log("upper", 10, 99))
		f.add("", "", f.log("runless", 10, 99))
		b := f.archiving("")
		requireSame(t, 3, b.HoldEach("case", patterns...).Matched.Items)
		requireSame(t, int64(len(patterns)), f.count(sample.RunsFile, "kvs"))
		requireSame(t, 1, b.Hold("wildcard", "run/R*").Matched.Items)
		b.Release("wildcard")
		b.MustApply()
		f.requireLeft("first", "last", "runless")
		f.requireCopied(b, "first", "last", "runless")
		b.Release("case")
		requireSame(t, 0, f.count(sample.RunsFile, "kvs"))
	}, sqldb.Postgres, sqldb.MySQL)
}

func TestAHoldThatCannotMatchIsToldTheSpelling(t *testing.T) {
	for text, want := range map[string]string{"5f0c*": "run/5f0c*", "runs/5f0c": "run/5f0c", "http://dagster/runs/5f0c": "run/5f0c", "runs": "run/*"} {
		match, err := retention.ParsePattern(text)
		if err != nil {
			t.Fatal(err)
		}
		requireIn(t, fmt.Sprint(checkHold(t.Context(), retention.Run{}, retention.Hold{Match: match})), fmt.Sprintf("write %q", want))
	}
}
