package dagster

import (
	"fmt"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const unprotected = "protect: {retries: false, partition_status: false}"

// output is a STEP_OUTPUT with two mapping keys, each as JSON: the output's own, and that of the step that made it.
func (f *fixture) output(name, outputKey, stepKey string) sample.Event {
	e := f.event(name, stepOutput, 99)
	e.Text = fmt.Sprintf(`{"__class__": "EventLogEntry", "dagster_event": {"__class__": "DagsterEvent", "event_specific_data": {"__class__": "StepOutputData", `+
		`"step_output_handle": {"__class__": "StepOutputHandle", "mapping_key": %s, "output_name": "result", "step_key": "split"}}, `+
		`"event_type_value": "STEP_OUTPUT", "step_handle": {"mapping_key": %s}}, "level": 10, "user_message": "<%s>"}`, outputKey, stepKey, name)
	return e
}

func (f *fixture) addChild(run, status, parent string, events ...sample.Event) {
	f.t.Helper()
	f.must(f.Add(f.t.Context(), sample.Run{ID: run, Status: status, Parent: parent, Events: events}))
}

func TestTheDefaultsKeepWhatDagsterWillRead(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("failed", "FAILURE", f.event("retried", stepOutput, 99), f.asset("unanswered", planned, "a", "mon", 99))
		f.add("grandparent", "SUCCESS", f.event("grandparent", stepOutput, 99), f.log("chatter", 10, 99))
		f.addChild("parent", "SUCCESS", "grandparent", f.event("parent", stepOutput, 99))
		f.addChild("queued", "QUEUED", "parent")
		f.add("fanned", "SUCCESS", f.output("dynamic", `"eu"`, "null"), f.output("damaged", `"us", "x": NaN`, "null"),
			f.output("plain", "null", "null"), f.output("mapped", "null", `"eu"`))
		f.add("deleted", "", f.output("of a deleted run", `"eu"`, "null"))
		b := f.bench("")
		b.MustApply()
		f.requireLeft("retried", "unanswered", "grandparent", "parent", "dynamic", "damaged")

		f.exec(sample.RunsFile, "UPDATE runs SET status = 'SUCCESS' WHERE run_id = 'queued'")
		b.MustApply()
		f.requireLeft("retried", "unanswered", "dynamic", "damaged")
		requireIn(t, noteOn(b.Load(f.policy(unprotected)).MustApply(), "retries"), "(1 in all", "(2 in all")
		f.requireLeft()
	})
}

// A release that protected less by default left summaries like these.
func TestSummariesHoldWhenAProtectionChanges(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.add("r", "FAILURE", f.event("old", stepOutput, 99), f.event("young", stepOutput, 25))
	f.fill("r", 3, 2*fewRows, f.log("", 40, 99))
	b := f.bench(unprotected)
	b.Margins.MaxSkew = 30 * retention.Day
	b.SetNow(f.ago(10))
	b.MustApply()
	f.requireLeft("young")
	f.change("r", "young", stampAt(f.ago(31)))
	b.SetNow(f.now)
	requireSame(t, map[string]int64{forRetry.ofRun("r"): 1}, reasons(b.Load(f.policy("")).MustApply()))
	b.Load(f.policy(unprotected)).MustApply()
	f.requireLeft()
}

func TestARunThatIsResumedOrRetriedAfterTheCheckLosesNothing(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("resumed", "FAILURE", f.log("resumed", 10, 99))
		f.add("grandparent", "SUCCESS", f.event("output", stepOutput, 99))
		f.addChild("parent", "SUCCESS", "grandparent", f.event("routine", "ENGINE_EVENT", 99))
		f.add("r", "SUCCESS", f.log("due", 10, 99), f.event("due output", stepOutput, 99))
		f.at = func(step storetest.Step) error {
			if step.Call == storetest.Act && step.Batch.Rule == "events" {
				f.addChild("retry", "STARTED", "parent")
			} else if step.Call == storetest.Act {
				f.exec(sample.RunsFile, "UPDATE runs SET status = 'STARTED' WHERE run_id = 'resumed'")
			}
			return nil
		}
		report := f.bench("").MustApply()
		f.requireLeft("resumed", "output")
		requireSame(t, [2]int64{1, 1}, [2]int64{report.Rules[0].Skipped.Items, report.Rules[3].Skipped.Items})
	})
}

func TestAMinimumKeepsRowsPastTheirWindow(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.log("covered", 10, 20), f.log("past", 10, 31), f.log("local", 10, 30-anHour), f.log("info", 20, 61))
		f.change("r", "local", stampAt(f.ago(30-anHour).Add(-5*time.Hour)))
		b := f.bench("").Load(f.policy("") + promise("logs.debug", "keep_at_least: 30d, gone_within: 40d"))
		requireSame(t, map[string]int64{"obligation promise (keep_at_least 30d)": 2}, reasons(b.MustApply()))
		f.requireLeft("covered", "local")
		story := b.WantStanding("run/r", retention.Expired)
		requireSame(t, []retention.Keeper{{Kind: "obligation", Name: "promise", Until: f.ago(20 - 30)}}, story.KeptBy)
		requireSame(t, f.ago(20-30), story.Earliest)
		requireSame(t, 0, len(f.prove(b, obligation.Breached, "logs.debug.older_than").Findings[0].Observation.Pinned))

		// An archive keeps another copy.
		b.Load(f.policy("archive: {to: cold}") + storetest.Archives(t) + promise("", "keep_at_least: 30d")).MustApply()
		f.requireLeft()
	})
}

func TestAMinimumBindsASecondStoreOnTheInstance(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.event("covered", "ENGINE_EVENT", 99), f.event("other type", "LOADED_INPUT", 99), f.log("debug", 10, 99))
	policy := f.policy("events: {older_than: 1y, types: [ENGINE_EVENT]}") + fmt.Sprintf("  other: {kind: dagster, home: %q}\n", f.Home)
	b := f.bench("").Load(policy + promise("events", "keep_at_least: 1y"))
	other, _ := b.Policy.Store("other")
	storetest.RequireOK(t, b.Try(engine.ApplyRequest{Stores: append(b.Policy.Stores[:0:0], other)}))
	f.requireLeft("covered")
}
