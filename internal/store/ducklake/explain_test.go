package ducklake_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func explain(t *testing.T, b *storetest.Bench, name string, standing retention.Standing) *inspect.Story {
	t.Helper()
	story, err := b.Explain(t.Context(), b.Policy.Stores[0], name)
	must(t, err)
	equal(t, "the standing of "+name, standing, story.Standing)
	return story
}

func TestExplainASnapshot(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 90, 80, 50, 10, 5)
	b := w.bench("snapshots: {older_than: 30d, time_travel: 20d}")
	b.Hold("case", "snapshot/2")
	due := explain(t, b, "snapshot/1", retention.Expired)
	if len(due.KeptBy) > 0 || due.Earliest.Before(w.now) {
		t.Errorf("got %+v", due)
	}
	b.MustApply()
	gone := explain(t, b, "snapshot/1", retention.Gone).History
	if len(gone) != 1 || gone[0].Rule != "subject/snapshots" || gone[0].Items != 1 {
		t.Errorf("got %+v", gone)
	}
	held := explain(t, b, "snapshot/2", retention.Expired)
	equal(t, "what keeps a held one", []retention.Keeper{{Kind: "hold", Name: "case"}}, held.KeptBy)
	equal(t, "whether it can go", true, held.Earliest.IsZero())
	equal(t, "what keeps the last before the window",
		[]retention.Keeper{{Kind: "rule", Name: "snapshots.time_travel", Until: w.ago(10).Add(20 * retention.Day)}}, explain(t, b, "snapshot/3", retention.Expired).KeptBy)
	equal(t, "when a young one can go", w.ago(10).Add(30*retention.Day), explain(t, b, "snapshot/4", retention.Live).Earliest)
	equal(t, "whether the newest can go", true, explain(t, b, "snapshot/5", retention.Live).Earliest.IsZero())
	for _, name := range []string{"7", "snapshot/-1", "snapshot/*", "table/t"} {
		_, err := b.Explain(t.Context(), b.Policy.Stores[0], name)
		mentions(t, fmt.Sprint(err), "snapshot/ID or table/SCHEMA.TABLE")
	}
}

func TestExplainATable(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("old", 20, 19)
	w.replace("older", 15)
	w.commit(12, func(c *sample.Commit) { c.Rename("older", "kept") })
	w.commit(11, func(c *sample.Commit) { c.Delete("kept", func(r sample.Row) bool { return r.ID == 15 }) })
	w.commit(10, func(c *sample.Commit) { c.Drop("old") })
	b := w.bench(thirtyDays)
	mentions(t, strings.Join(explain(t, b, "table/main.OLDER", retention.Live).Details, "\n"), "renamed to main.kept", "still stores deleted rows")
	dropped := explain(t, b, "table/main.old", retention.Expired)
	snapshots := slices.DeleteFunc(dropped.KeptBy, func(k retention.Keeper) bool { return k.Kind != "snapshot" })
	equal(t, "the snapshots that keep it", 5, len(snapshots))
	equal(t, "when it can go", w.ago(11).Add(32*retention.Day), dropped.Earliest)

	b.Hold("case", "table/main.old")
	held := explain(t, b, "table/main.old", retention.Expired)
	equal(t, "what keeps it", retention.Keeper{Kind: "hold", Name: "case"}, held.KeptBy[0])
	equal(t, "whether it can go", true, held.Earliest.IsZero())
	b.Release("case")

	b.SetNow(w.ago(-25))
	b.MustApply()
	wait := explain(t, b, "table/main.old", retention.Unreferenced).Earliest.Sub(b.Clock())
	if wait.Round(retention.Day) != 2*retention.Day {
		t.Errorf("its files wait %s", wait)
	}
	b.SetNow(w.ago(-28))
	b.MustApply()
	gone := explain(t, b, "table/main.old", retention.Gone).History
	if len(gone) != 1 || gone[0].Rule != "subject/files" || gone[0].Items != 2 {
		t.Errorf("got %+v", gone)
	}
}
