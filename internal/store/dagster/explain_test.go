package dagster

import (
	"fmt"
	"testing"

	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

func TestExplain(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("live", "SUCCESS", f.log("a", 10, 1), f.log("b", 20, 2))
		f.add("lasting", "SUCCESS", f.log("h", 30, 2), f.log("c", 40, 2))
		f.add("held", "SUCCESS", f.log("d", 10, 50))
		f.add("running", "STARTED", f.log("e", 10, 1))
		f.add("old", "SUCCESS", f.log("f", 10, 50), f.log("g", 10, 40))
		b := f.archiving("archive: {to: cold}")
		explain := func(run string, standing retention.Standing) *inspect.Story {
			t.Helper()
			story, err := b.Explain(t.Context(), b.Policy.Stores[0], runPrefix+run)
			f.must(err)
			requireSame(t, standing, story.Standing)
			return story
		}
		b.Hold("case", "run/held")
		old := explain("old", retention.Expired)
		if len(old.KeptBy) > 0 || old.Earliest.Before(f.ago(anHour)) {
			t.Errorf("got %+v", old)
		}
		b.MustApply()

		live := explain("live", retention.Live)
		requireSame(t, []string{"subject/logs.debug", "subject/logs.info"}, live.Rules)
		requireSame(t, f.ago(2-60), live.Earliest)
		requireSame(t, "rows under logs.info: 1, with 0 past its window of 60d", live.Details[1])
		lasting := explain("lasting", retention.Live)
		requireIn(t, lasting.Details[1], "no rule covers: 1")
		requireSame(t, []retention.Keeper{{Kind: retention.ByRule, Name: "logs.warning", Until: f.ago(2 - 60)}}, lasting.KeptBy)
		requireSame(t, f.ago(2-60), lasting.Earliest)
		held, running := explain("held", retention.Expired), explain("running", retention.Live)
		requireSame(t, []retention.Keeper{{Kind: "hold", Name: "case"}}, held.KeptBy)
		requireSame(t, retention.Keeper{Kind: "protection", Name: `unfinished run "running" (protect.unfinished_runs)`}, running.KeptBy[0])
		requireSame(t, true, held.Earliest.IsZero() && running.Earliest.IsZero())
		old = explain("old", retention.Gone)
		if len(old.History) != 1 || old.History[0].Items != 2 || len(old.Archived) != 1 || old.Archived[0].Records != 2 {
			t.Errorf("got %+v", old)
		}
		for _, run := range []string{"LIVE", "", "../runs", "' OR ''='"} {
			requireSame(t, 0, len(explain(run, retention.Gone).History))
		}
		_, err := b.Explain(t.Context(), b.Policy.Stores[0], "live")
		requireIn(t, fmt.Sprint(err), `write "run/live"`)
	})
}

func TestInspectReadsPageAfterPage(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		const long, many = sqlrows.RangeSize + 10, sqlrows.MaxValues + 10
		f.fill("long", 1, long, f.log("", 10, 99))
		f.fill("short", 100_000, many, f.log("", 10, 99))
		f.exec("", "UPDATE event_logs SET run_id = CONCAT('short', id) WHERE run_id = 'short'")
		b := f.bench("")
		for pattern, want := range map[string]int64{"run/long": long, "run/l*": long, "run/short*": many, "run/x*": 0, "*": long + many} {
			requireSame(t, want, b.Hold(pattern, pattern).Matched.Items)
		}
	}, sqldb.Postgres, sqldb.MySQL)
}
