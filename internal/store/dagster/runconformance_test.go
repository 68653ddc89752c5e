package dagster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestConformanceOfRunsTicksAndObservations(t *testing.T) {
	t.Parallel()
	// A run has the most parts in SQLite. The servers differ only in their SQL, which the other tests cover.
	storetest.Run(t, Kind, func(t *testing.T, seed uint64) storetest.Case { return runHistory(newFixture(t, sqldb.SQLite), seed) })
}

// runHistory has runs that each observe an asset, and may be retries. Each event is named like its run.
func runHistory(f *fixture, seed uint64) storetest.Case {
	random := rand.New(rand.NewPCG(seed, 5))
	runs := []sample.Run{{ID: "r0", Status: "SUCCESS", Time: f.ago(100)}, {ID: "r1", Status: "SUCCESS", Time: f.ago(100)}}
	for i := 2; i < 2+min(int(seed), 1)*5; i++ {
		runs = append(runs, sample.Run{
			ID: fmt.Sprint("r", i), Status: []string{"SUCCESS", "SUCCESS", "FAILURE", "STARTED"}[random.IntN(4)],
			Parent: []string{"", fmt.Sprint("r", max(i-1, 2))}[random.IntN(2)], Time: f.ago([]float64{100, 100, 50, 5}[random.IntN(4)]),
		})
	}
	runs = append(runs, sample.Run{ID: "r9", Status: "SUCCESS", Time: f.ago(1)})
	for _, run := range runs {
		days := f.now.Sub(run.Time).Hours() / 24
		entry := f.log(run.ID, 40, days)
		entry.Message += payload
		run.Events = []sample.Event{entry, f.asset(run.ID+"-seen", observed, "a", "", days)}
		run.Tags = tags("team", "data")
		f.must(f.Add(f.t.Context(), run))
	}
	f.addTicks("s", "SKIPPED", 100, 99, 1)
	f.addTicks("stopped", "SUCCESS", 100)

	want := func(held string) storetest.Contents {
		gone, stays := map[string]bool{"tick1": true, "tick2": true}, map[string]bool{held: true}
		for _, run := range slices.Backward(runs) {
			stays[run.ID] = stays[run.ID] || run.Status == "STARTED" || run.Time.After(f.ago(90))
			stays[run.Parent] = stays[run.Parent] || stays[run.ID]
			gone[run.ID] = !stays[run.ID]
			gone[run.ID+"-seen"] = run.ID != held && run.Status != "STARTED" && run.Time.Before(f.ago(30))
		}
		contents := f.everything()
		maps.DeleteFunc(contents, func(key, _ string) bool { return gone[strings.Fields(key)[0]] })
		return contents
	}
	return storetest.Case{
		Policy:  f.policy(onlyRuns+"ticks: {older_than: 30d}\nobservations: {older_than: 30d}\narchive: {to: cold}") + storetest.Archives(f.t),
		Observe: f.everything, Want: want(""), WantHeld: want("r0"), Hold: "run/r0", Restores: true,
		Secrets: []string{payload}, HasMarkers: true,
		Rewrite: func() []string {
			f.exec(sample.RunsFile, "UPDATE runs SET update_timestamp = '%s' WHERE run_id = 'r0'", f.ago(99).Format(time.DateTime))
			f.exec(sample.TicksFile, "UPDATE job_ticks SET status = 'FAILURE' WHERE id = 1")
			return []string{"r0 runs", "r0", "tick1 job_ticks"}
		},
		AddDue: func() []string {
			f.addTicks("s", "SKIPPED", 98)
			return []string{"tick5 job_ticks"}
		},
		Spoil: func() []string {
			f.exec(sample.RunsFile, "UPDATE runs SET update_timestamp = NULL WHERE run_id = 'r0'")
			f.exec(sample.TicksFile, `UPDATE job_ticks SET "timestamp" = NULL WHERE id = 1`)
			return []string{"r0 runs", "r0", "tick1 job_ticks"}
		},
		Data: func() (data []storetest.Datum) {
			contents := f.everything()
			for _, run := range runs {
				for name, rule := range map[string]string{run.ID + " runs": runsRule, run.ID: runsRule, run.ID + "-seen": observationsRule} {
					if contents[name] != "" {
						data = append(data, storetest.Datum{Name: name, Rule: rule, Times: retention.Times{Created: run.Time, LastActivity: run.Time}, Held: run.ID == "r0"})
					}
				}
			}
			return data
		},
	}
}
