package dagster

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/storekit"
)

const onlyTicks = "default_rules: false\nticks: {older_than: 30d}\n"

func (f *fixture) addTicks(instigator, status string, days ...float64) {
	f.t.Helper()
	f.must(f.AddTicks(f.t.Context(), storekit.Map(days, func(age float64) sample.Tick {
		return sample.Tick{Instigator: instigator, Status: status, Time: f.ago(age)}
	})...))
}

func (f *fixture) requireTicks(ids ...int) {
	f.t.Helper()
	requireSame(f.t, storekit.Map(ids, func(id int) string { return fmt.Sprint(id) }), f.column(sample.TicksFile, "SELECT id FROM job_ticks"))
}

func TestTicks(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addTicks("stopped", "SUCCESS", 90, 100) // the newest by time is not the last by id
		f.addTicks("busy", "STARTED", 100)
		f.addTicks("busy", "FAILURE", 100, 100, 30-anHour, 1)
		f.addTicks("ancient", "SKIPPED", 100, 99)
		f.exec(sample.TicksFile, "UPDATE job_ticks SET selector_id = NULL WHERE id > 7")
		f.exec(sample.TicksFile, "UPDATE job_ticks SET job_origin_id = 'an earlier deployment' WHERE id = 4")
		f.exec(sample.TicksFile, "UPDATE job_ticks SET %s WHERE id = 6", stampAt(f.ago(30-anHour).Add(-5*time.Hour)))
		b := f.archiving(onlyTicks)
		requireSame(t, 1, b.Hold("case", "tick/5").Matched.Items)
		requireSame(t, 1, len(b.HoldCopies()))
		requireSame(t, map[string]string{
			"tick/1": `newest tick of "stopped"`, "tick/2": "", "tick/3": "unfinished tick 3", "tick/4": "", "tick/5": "hold case",
			"tick/8": "", "tick/9": `newest tick of "ancient"`,
		}, reasonsByItem(b))
		b.MustApply()
		f.requireTicks(1, 3, 5, 6, 7, 9)
		requireSame(t, 1, len(b.WantStanding("tick/2", retention.Gone).History))
		requireSame(t, f.ago(1-30), b.WantStanding("tick/7", retention.Live).KeptBy[0].Until)
		b.Load(f.policy("")).WantStanding("tick/1", retention.Live)
	})
}

func TestProveTicks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.addTicks("s", "SKIPPED", 50, 35, 1)
	b := f.bench("").Load(f.policy(onlyTicks) + promise(ticksRule, "keep_at_least: 40d"))
	b.MustApply()
	f.requireTicks(2, 3)
	b.Load(f.policy(onlyTicks)+promise(ticksRule, "gone_within: 32d")).WantProof(obligation.Breached, "")
	b.MustApply()
	b.WantProof(obligation.Met, "")
}

func TestTicksThatCannotBeReadStopNoOtherRule(t *testing.T) {
	t.Parallel()
	for want, damage := range map[string]func(path string) error{
		"not with the event log": os.Remove,
		ticksFile:                func(path string) error { return os.Truncate(path, 100) },
	} {
		f := newFixture(t, sqldb.SQLite)
		f.add("r", "SUCCESS", f.log("due", 10, 99))
		f.must(damage(filepath.Join(f.Home, sample.TicksFile)))
		b := f.bench("").Load(f.policy("ticks: {older_than: 30d}") + promise(ticksRule, "gone_within: 40d"))
		requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, want)
		f.requireLeft()
		b.WantProof(obligation.Unknown, "")
	}
}
