package dagster

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
)

func TestAPlanNamesTheRightsThatApplyLacks(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addOld(sample.Run{ID: "old", Tags: tags("team", "data")})
		f.addNewest()
		f.addTicks("s", "SKIPPED", 99, 1)
		const keys = "runs: {older_than: 90d}\nticks: {older_than: 30d}\n"
		const read = "SELECT ON event_logs runs run_tags instance_info kvs job_ticks bulk_actions concurrency_slots pending_steps " + checksTable
		b := f.bench("").Load(f.asUser(keys+"reclaim: vacuum", read, "DELETE ON event_logs"))
		report := b.SavedPlan().Report()
		requireIn(t, noteOn(report, "rights"), "lacks SELECT, DELETE on asset_event_tags.",
			"lacks DELETE on runs, run_tags, asset_check_executions, job_ticks.", "fail to reclaim space")
		requireSame(t, 1, report.Rules[len(report.Rules)-1].Due.Items)

		b.Load(f.asUser(keys, read, "SELECT, DELETE ON event_logs runs run_tags job_ticks "+tagsTable+" "+checksTable))
		requireSame(t, "", noteOn(b.MustApply(), "rights"))
		f.requireRuns("newest")
		f.requireTicks(2)
		requireSame(t, "", noteOn(b.Load(f.policy("reclaim: vacuum")).SavedPlan().Report(), "rights"))
		requireSame(t, "", noteOn(b.Load(f.asUser("default_rules: false", read)).SavedPlan().Report(), "rights"))
	}, sqldb.Postgres, sqldb.MySQL)
}

func TestAPlanNamesReadOnlyFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("due", 10, 99))
	b := f.bench("")
	requireSame(t, "", noteOn(b.SavedPlan().Report(), "rights"))
	f.must(os.Chmod(f.pathOf("r"), 0o400))
	f.must(os.Chmod(filepath.Join(f.Home, sample.RunsFile), 0o400))
	requireIn(t, noteOn(b.SavedPlan().Report(), "rights"), "r.db", "runs.db")
}
