package dagster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const payload = "planted-payload"

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, Kind, func(t *testing.T, seed uint64) storetest.Case { return history(newFixture(t, dialect), seed) })
		})
	}
}

func TestArchiveConformance(t *testing.T) {
	t.Parallel()
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			storetest.RunArchive(t, Kind, func(t *testing.T, seed uint64) storetest.Case {
				c := history(newFixture(t, dialect), seed)
				c.Policy, c.Restores = c.Policy+"    archive: {to: cold}\n"+storetest.Archives(t), true
				return c
			})
		})
	}
}

func history(f *fixture, seed uint64) storetest.Case {
	random := rand.New(rand.NewPCG(seed, 4))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	runs := []sample.Run{{ID: "r0", Status: "SUCCESS", Events: []sample.Event{
		f.log("first", 10, 99), f.log("second", 10, 99), f.event("third", "ENGINE_EVENT", 99), f.asset("fourth", planned, "a", "x", 99),
	}}}
	for i := 1; i <= 2+min(int(seed), 1)*4; i++ {
		run := sample.Run{ID: fmt.Sprint("r", i), Status: pick("SUCCESS", "SUCCESS", "FAILURE", "CANCELED", "STARTED", ""), Parent: pick("", runs[i-1].ID)}
		for j := range 3 + min(int(seed), 1)*12 {
			name, days := fmt.Sprintf("e%d.%d", i, j), float64(random.IntN(90))+0.25
			e := f.log(name, 10*(1+random.IntN(5)), days)
			e.Type = pick("", "", "", "STEP_OUTPUT", "ENGINE_EVENT", "STEP_SUCCESS", string(planned), string(materialized))
			if strings.HasPrefix(e.Type, "ASSET") {
				e.Asset, e.Partition = pick("a", "b"), pick("", "x", "X")
			}
			e.Message += payload
			run.Events = append(run.Events, e)
		}
		runs = append(runs, run)
	}
	for _, run := range runs {
		f.must(f.Add(f.t.Context(), run))
	}

	protect := protections{UnfinishedRuns: seed != 3, Retries: seed == 1 || seed == 2, PartitionStatus: seed >= 2}
	keys := fmt.Sprintf("protect: {unfinished_runs: %v, retries: %v, partition_status: %v}", protect.UnfinishedRuns, protect.Retries, protect.PartitionStatus)
	c := storetest.Case{
		Policy: f.policy(keys), Observe: f.contents, Want: f.contents(), WantHeld: f.contents(),
		Hold: "run/r[02]", Secrets: []string{payload, testserver.Password}, HasClock: f.Home == "", HasMarkers: true, Cuts: 12,
		Data: func() []storetest.Datum { return modelData(f, runs) },
		Rewrite: func() []string {
			f.change("r0", "first", stampAt(f.ago(98)))
			f.change("r0", "third", "dagster_event_type = 'STEP_FAILURE'")
			return []string{"first", "third"}
		},
		AddDue: func() []string {
			f.add("r0", "", f.log("late", 10, 99))
			return []string{"late"}
		},
		Spoil: func() []string {
			f.change("r0", "first", `"timestamp" = NULL`)
			f.change("r0", "second", `"timestamp" = `+map[sqldb.Dialect]string{sqldb.Postgres: "'-infinity'", sqldb.MySQL: "0", sqldb.SQLite: "'12 June'"}[f.dialect])
			return []string{"first", "second"}
		},
	}
	if f.Home == "" {
		proxy := storetest.NewProxy(f.t, f.server.Address)
		c.Policy, c.Proxies = strings.Replace(c.Policy, f.server.Address, proxy.Address, 1), []*storetest.Proxy{proxy}
	}
	for name, run := range modelDue(f, runs, protect) {
		goes := func(key, _ string) bool { return strings.Fields(key)[0] == name }
		maps.DeleteFunc(c.Want, goes)
		if run != "r0" && run != "r2" {
			maps.DeleteFunc(c.WantHeld, goes)
		}
	}
	return c
}

// modelDue returns the names of the events that the default windows remove, each with its run.
func modelDue(f *fixture, runs []sample.Run, protect protections) map[string]string {
	windows := map[string]int{"10": 7, "20": 60, "30": 60, "STEP_OUTPUT": 30, "ENGINE_EVENT": 30, string(planned): 30}
	forRetry, lastWord := map[string]bool{}, map[string]string{}
	for _, run := range slices.Backward(runs) {
		if forRetry[run.ID] || run.Status == "FAILURE" || run.Status == "CANCELED" {
			forRetry[run.ID] = true
			forRetry[run.Parent] = forRetry[run.Parent] || run.Status != "" // a run with no record names no parent
		}
		if run.Status == "STARTED" {
			forRetry[run.Parent] = true
		}
	}
	for _, run := range runs {
		for _, e := range run.Events {
			lastWord[e.Asset+"/"+e.Partition] = e.Message
		}
	}
	due := map[string]string{}
	for _, run := range runs {
		for _, e := range run.Events {
			days, covered := windows[e.Type]
			if e.Type == "" {
				days, covered = windows[fmt.Sprint(e.Level)]
			}
			switch {
			case !covered || int(f.now.Sub(e.Time)/retention.Day) < days:
			case protect.UnfinishedRuns && run.Status == "STARTED":
			case protect.Retries && e.Type == "STEP_OUTPUT" && forRetry[run.ID]:
			case protect.PartitionStatus && e.Type == string(planned) && lastWord[e.Asset+"/"+e.Partition] == e.Message:
			default:
				due[eventName.FindStringSubmatch(e.Message)[1]] = run.ID
			}
		}
	}
	return due
}

// modelData has each event of which a copy or a tag is still in a table, with the time and rule that it was written for.
func modelData(f *fixture, runs []sample.Run) (data []storetest.Datum) {
	byLevel := map[int]string{10: "logs.debug", 20: "logs.info", 30: "logs.warning"}
	byType := map[string]string{"STEP_OUTPUT": "events", "ENGINE_EVENT": "events", string(planned): "events"}
	contents := f.contents()
	for _, run := range runs {
		for _, e := range run.Events {
			name := eventName.FindStringSubmatch(e.Message)[1]
			if contents[name]+contents[name+" index"]+contents[name+" tag"] == "" {
				continue
			}
			rule := byType[e.Type]
			if e.Type == "" {
				rule = byLevel[e.Level]
			}
			times := retention.Times{Created: e.Time, LastActivity: e.Time}
			data = append(data, storetest.Datum{Name: name, Rule: rule, Times: times, Held: run.ID == "r0" || run.ID == "r2"})
		}
	}
	return data
}
