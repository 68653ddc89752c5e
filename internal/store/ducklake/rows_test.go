package ducklake_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// oldEvents takes the column cents for a time.
func oldEvents(more string) string {
	return "rows:\n  - {name: events, table: t, time: {column: cents, as: seconds}, older_than: 100d" + more + "}\n"
}

// insertAged makes one file of rows, each of which has its age in days as its id.
func (w *world) insertAged(ages ...int) {
	var rows []sample.Row
	for _, age := range ages {
		rows = append(rows, sample.Row{ID: int64(age), Customer: person(int64(age)), Cents: w.ago(age).Unix()})
	}
	w.commit(5, func(c *sample.Commit) { c.Insert("t", rows...) })
}

func (w *world) liveIDs(t *testing.T) []int64 { return w.idsAt(t, slices.Max(w.snapshots())) }

func TestOldRowsAreDeletedByACommit(t *testing.T) {
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			w := newWorld(t, dialect)
			w.insertAged(300, 200)
			w.insertAged(150, 120, 110, 90, 80)
			w.insertAged(20, 10)
			w.deletePeople(4, "t", 120)
			before := w.history(t, w.dir)
			// The statistics settle the first file and the last, which therefore need not be readable.
			contents := map[string][]byte{}
			for _, key := range []string{w.reads[3]["t"][0], w.reads[3]["t"][2]} {
				content, err := os.ReadFile(w.Data.Key + key)
				must(t, err)
				contents[key] = content
				must(t, os.Truncate(w.Data.Key+key, 0))
			}
			b := w.bench(oldEvents("") + aYearOfTravel)
			rule := ruleIn(t, b.MustApply(), "events")
			equal(t, "the rows deleted and covered", []int64{4, 8}, []int64{rule.Done.Items, rule.Covered})
			equal(t, "whether they have a size", true, rule.Done.Bytes > int64(len(contents[w.reads[3]["t"][0]])))
			for key, content := range contents {
				must(t, os.WriteFile(w.Data.Key+key, content, 0o600))
			}
			after := w.history(t, w.dir)
			equal(t, "the live rows", []int64{10, 20, 80, 90}, w.liveIDs(t))
			delete(after, 5)
			delete(before, 0) // it has expired
			equal(t, "the earlier snapshots", before, after)
			equal(t, "the rows of a second run", 0, ruleIn(t, b.MustApply(), "events").Done.Items)
			b.Load(w.policy(strings.Replace(oldEvents(""), "100d", "85d", 1) + aYearOfTravel)).MustApply()
			equal(t, "the live rows later", []int64{10, 20, 80}, w.liveIDs(t))
			equal(t, "the rows in between", []int64{10, 20, 80, 90}, w.idsAt(t, 5))
		})
	}
}

func TestRowsAreGoneWithinATimeOfTheirCreation(t *testing.T) {
	for _, condition := range []string{"", `, where: "id <> 300"`} {
		w := newWorld(t, sqldb.SQLite)
		w.insertAged(300, 200, 50)
		keys := oldEvents(condition) + aYearOfTravel
		b := storetest.NewBench(t, ducklake.Kind).Load(w.policy(keys) + promise("events", "gone_within: 140d"))
		b.WantOffline(obligation.Breached, "stores.subject.compact.erase_deleted")
		b.Load(w.policy(keys+after30Days) + promise("events", "gone_within: 140d"))
		mentions(t, b.WantOffline(obligation.Met, "").Reason, "135d")
		// Neither the delete nor the rewrite is the end of the row.
		for _, day := range []int{0, 31} {
			w.applyOn(b, day)
			equal(t, fmt.Sprint("the verdict on day ", day), obligation.Breached, prove(t, b).Verdict)
		}
		w.applyOn(b, 34)
		wantVerdict(t, prove(t, b), obligation.Met, "")
		want := map[bool][]int64{true: {50}, false: {50, 300}}[condition == ""]
		equal(t, "who is stored", want, w.storedPeople(301))
		mentions(t, strings.Join(explain(t, b, "table/main.t", retention.Live).Details, "\n"), "rule events deletes")
	}
}

func TestAMinimumOnLiveRowsAsksForNoSnapshots(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertAged(300, 150, 50)
	w.insertAged(40)
	keys := w.policy(oldEvents("") + "snapshots: {older_than: 1d}")
	b := storetest.NewBench(t, ducklake.Kind).Load(keys + promise("events", "keep_at_least: 100d"))
	b.WantOffline(obligation.Met, "")
	b.Load(keys + promise("events", "keep_at_least: 200d"))
	b.WantOffline(obligation.Breached, "stores.subject.rows.0.older_than")
	report := b.MustApply()
	equal(t, "the rows blocked", 1, ruleIn(t, report, "events").Blocked.Items)
	equal(t, "the live rows", []int64{40, 50, 150}, w.liveIDs(t))
	equal(t, "the snapshots", []int64{2, 3}, w.snapshots())
}

func TestHeldRowsAreNotDeleted(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertAged(300, 50)
	b := w.bench(oldEvents(""))
	plan := b.SavedPlan()
	b.Hold("case", "table/main.t")
	b.Try(engine.ApplyRequest{Saved: plan})
	equal(t, "the rows held", 1, ruleIn(t, b.MustApply(), "events").Held.Items)
	equal(t, "the live rows", []int64{50, 300}, w.liveIDs(t))
}

func TestRowsAreArchivedFirst(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertAged(300, 250)
	w.insertAged(200, 50)
	w.deletePeople(4, "t", 250)
	b := storetest.NewBench(t, ducklake.Kind).Load(w.policy(oldEvents(", archive: {to: cold}")) + "archives: {cold: {url: cold, keep: 1y}}\n")
	b.MustApply()
	found, _ := b.Archived(archive.Query{})
	var got []string
	for _, record := range found {
		got = append(got, fmt.Sprint(record.Name, " ", record.Time.Unix(), " ", string(record.Data)))
	}
	line := func(id int, age int) string {
		return fmt.Sprintf(`table/main.t %d {"row_id":%d,"row":{"id":%d,"customer":"person-%[3]d-","cents":%[1]d}}`, w.ago(age).Unix(), id, age)
	}
	equal(t, "the records", []string{line(0, 300), line(2, 200)}, got)
	equal(t, "the live rows", []int64{50}, w.liveIDs(t))
}

func TestARuleThatDoesNotSuitTheLakeDeletesNothing(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertAged(300)
	for rule, says := range map[string]string{
		"table: u, time: {column: cents, as: seconds}":                  `no table "main.u"`,
		"table: t, time: {column: cent, as: seconds}":                   `did you mean "cents"`,
		"table: t, time: {column: cents}":                               "an integer needs seconds",
		"table: t, time: {column: cents, as: seconds}, where: idd = 1":  `no column "idd"`,
		"table: t, time: {column: cents, as: seconds}, where: id = 'x'": "has the type int64",
	} {
		b := w.bench("rows: [{older_than: 1d, " + rule + "}]")
		mentions(t, failureOf(b), says)
		equal(t, "the live rows", []int64{300}, w.liveIDs(t))
	}
	for keys, says := range map[string]string{
		oldEvents(", where: f(x)"): "expected AND or OR", strings.Replace(oldEvents(""), "events", "files", 1): "duplicate name", "compact: {erase_deleted: soon}": "is not a duration",
	} {
		_, err := storetest.NewBench(t, ducklake.Kind).Parse(w.policy(keys))
		mentions(t, fmt.Sprint(err), says)
	}
}

func TestTheManualsExampleKeepsItsObligations(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/ducklake.md")
	must(t, err)
	_, example, _ := strings.Cut(string(manual), "```yaml\nversion: 1\n")
	example, _, _ = strings.Cut(example, "```")
	b := storetest.NewBench(t, ducklake.Kind).Load("version: 1\n" + example)
	var verdicts []obligation.Verdict
	for _, result := range obligation.Offline(b.Policy, b.Clock()).Obligations {
		verdicts = append(verdicts, result.Verdict)
	}
	equal(t, "the verdicts", slices.Repeat([]obligation.Verdict{obligation.Met}, 3), verdicts)
}
