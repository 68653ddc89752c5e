package dagster

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// These tests are not parallel, since any other open transaction on the server holds the horizon back.

// backlog adds runs r0, r1 and so on, each with 1,000 due DEBUG entries, from id 1,000.
func (f *fixture) backlog(runs int) {
	for i := range runs {
		f.add(fmt.Sprint("r", i), "SUCCESS")
		f.fill(fmt.Sprint("r", i), 1000*(i+1), 1000, f.log("", 10, 99))
	}
}

// countUnread counts the rows that are deleted with neither a check's read nor a look's.
func (f *fixture) countUnread() *int64 {
	var unread int64
	f.at = func(step storetest.Step) error {
		if step.Call != storetest.Look {
			return nil
		}
		data, err := dataOf(step.Batch)
		if data.Counted {
			unread += step.Batch.Tally().Items
		}
		return err
	}
	return &unread
}

func afterThePlan(change func()) engine.ApplyRequest {
	return engine.ApplyRequest{Confirm: func(*engine.Plan) error {
		change()
		return nil
	}}
}

func TestTheDefaultPolicyReadsItsRowsOnce(t *testing.T) {
	f := newFixture(t, sqldb.Postgres)
	f.add("failed", "FAILURE", f.event("needed", stepOutput, 99), f.event("routine", "ENGINE_EVENT", 99), f.asset("unanswered", planned, "b", "", 99))
	f.add("done", "SUCCESS", f.event("output", stepOutput, 99), f.asset("answered", planned, "a", "", 99), f.asset("answer", materialized, "a", "", 99))
	f.add("held", "SUCCESS", f.log("held", 10, 99))
	f.backlog(50)
	f.exec("", "UPDATE event_logs SET dagster_event_type = 'STEP_SUCCESS' WHERE id > 1000 AND id %% 10 = 3")
	b := f.bench("")
	b.Hold("case", "run/held")
	unread := f.countUnread()
	report := b.MustApply()
	f.requireLeft("needed", "unanswered", "answer", "held")
	requireSame(t, [3]int64{45_003, 45_003, 5004}, [3]int64{*unread, report.Rules[0].Done.Items + report.Rules[3].Done.Items, f.count("", "event_logs")})
	requireSame(t, 5000, f.count("", "event_logs WHERE dagster_event_type = 'STEP_SUCCESS'"))
}

func TestWhatChangesAfterARunsOwnPlanIsSpared(t *testing.T) {
	for name, c := range map[string]struct {
		change        string
		left, skipped int64
	}{
		"a level":          {`UPDATE event_logs SET event = replace(event, '"level": 10', '"level": 40') WHERE id = 1500`, 1, 1},
		"a run's id":       {"UPDATE event_logs SET run_id = 'other' WHERE id = 1500", 1, 1},
		"a step's key":     {"UPDATE event_logs SET step_key = 'other' WHERE id = 1500", 0, 0},
		"a status":         {"UPDATE runs SET status = 'STARTED' WHERE run_id = 'r1'", 999, 999},
		"a row is deleted": {"DELETE FROM event_logs WHERE id = 1500", 0, 1},
		"a gap is filled":  {"INSERT INTO event_logs SELECT 2500, run_id, event, NULL, timestamp FROM event_logs WHERE id = 2499", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, sqldb.Postgres)
			f.backlog(4)
			f.exec("", "DELETE FROM event_logs WHERE id = 2500")
			debug := storetest.RequireOK(t, f.bench("").Try(afterThePlan(func() { f.exec("", "%s", c.change) }))).Rules[0]
			requireSame(t, [3]int64{c.left, c.skipped, 3999 - c.skipped}, [3]int64{f.count("", "event_logs"), debug.Skipped.Items, debug.Done.Items})
		})
	}
}

func TestWhatComesToBeNeededAfterARunsOwnPlanIsSpared(t *testing.T) {
	f := newFixture(t, sqldb.Postgres)
	f.add("first", "SUCCESS", f.asset("planned", planned, "a", "mon", 99), f.event("routine", "ENGINE_EVENT", 99))
	f.add("second", "SUCCESS", f.asset("answer", materialized, "a", "mon", 99))
	f.add("held", "SUCCESS", f.log("held", 10, 99))
	f.add("other", "SUCCESS", f.log("other", 10, 99))
	b := f.bench("")
	report := b.Try(afterThePlan(func() {
		f.exec("", "DELETE FROM asset_event_tags")
		f.exec("", "DELETE FROM event_logs WHERE run_id = 'second'")
		b.Hold("case", "run/held")
	}))
	f.requireLeft("planned", "held")
	requireSame(t, 1, storetest.RequireOK(t, report).Rules[0].Held.Items)
}

func TestRowsThatAnotherPlanHasTakenAreInNoIntent(t *testing.T) {
	f := newFixture(t, sqldb.Postgres)
	f.backlog(2)
	b := f.bench("").Load(f.policy("") + fmt.Sprintf("  other: {kind: dagster, url: %q}\n", f.server.URL()+"&application_name=other"))
	var intended int64
	f.at = func(step storetest.Step) error {
		if step.Call == storetest.Act {
			intended += step.Batch.Tally().Items
		}
		return nil
	}
	other, _ := b.Policy.Store("other")
	plan := b.SavedPlan()
	request := afterThePlan(func() {
		storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan, Stores: append(b.Policy.Stores[:0:0], other)}))
	})
	request.Stores = b.Policy.Stores[:1]
	storetest.RequireOK(t, b.Try(request))
	requireSame(t, [2]int64{2000, 0}, [2]int64{intended, f.count("", "event_logs")})
}

func TestASecondTryCountsWhatTheFirstDeleted(t *testing.T) {
	f := newFixture(t, sqldb.Postgres)
	f.backlog(4)
	tx, err := f.server.BeginTx(t.Context(), nil)
	f.must(err)
	acts := 0
	f.at = func(step storetest.Step) (err error) {
		if step.Call != storetest.Act {
			return nil
		}
		acts++
		if acts == 1 {
			_, err = tx.ExecContext(t.Context(), "SELECT FROM event_logs WHERE id = 4999 FOR UPDATE")
			return err
		}
		return tx.Rollback()
	}
	debug := f.bench("lock_timeout: 50ms").MustApply().Rules[0]
	requireSame(t, [3]int64{2, 4000, 0}, [3]int64{int64(acts), debug.Done.Items, f.count("", "event_logs")})
}

func TestARowThatATriggerPutsBackIsNotDone(t *testing.T) {
	f := newFixture(t, sqldb.Postgres)
	f.add("r", "SUCCESS", f.log("back", 10, 99))
	f.exec("", "CREATE FUNCTION back() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO event_logs SELECT OLD.*; RETURN NULL; END'")
	report := f.bench("").Try(afterThePlan(func() {
		f.exec("", "CREATE TRIGGER back AFTER DELETE ON event_logs FOR EACH ROW EXECUTE FUNCTION back()")
	}))
	requireSame(t, [2]int64{0, 1}, [2]int64{report.Rules[0].Done.Items, report.Rules[0].Failed.Items})
}

func TestPiecesAreBoundedAndLoseNoItem(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var plan, joined plannedItems
		largest := 1 + random.IntN(sqlrows.RangeSize)
		for i := range 1 + random.IntN(30) {
			plan = append(plan, plannedItem{run: fmt.Sprint(i), itemData: itemData{IDs: make(sqlrows.IDs, 1+random.IntN(largest))}})
		}
		for _, piece := range plan.pieces() {
			if len(piece) == 0 || len(piece.ids()) > sqlrows.RangeSize {
				t.Fatalf("a piece has %d rows", len(piece.ids()))
			}
			joined = append(joined, piece...)
		}
		requireSame(t, plan.runs(), joined.runs())
	}
}

func TestTheServerReadsALevelOrLeavesItToTheEntry(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		long := `, "user_message": "` + strings.Repeat("é", 5000) + `"}`
		var events []sample.Event
		var want []int
		for rest, level := range map[string]int{
			"10,": 10, "20, é": 20, "30,~": 30, "40" + long: 40, "50, ": 50, "10" + long: 10,
			"10": -1, "10-": -1, "10+": -1, "10.5,": -1, "100,": -1, "15,": -1, "1,": -1, "60,": -1, "10}": -1, "": -1, "100" + long: -1,
		} {
			events = append(events, sample.Event{Time: f.now, Text: plainEntry + rest})
			want = append(want, level)
		}
		f.add("r", "SUCCESS", events...)
		address, err := config.ParseURL(f.server.URL())
		f.must(err)
		db, err := sqlrows.OpenServer(t.Context(), address, time.Minute)
		f.must(err)
		defer db.Close()
		rows, err := logIn(db, "").rows(t.Context(), 0, "TRUE")
		f.must(err)
		requireSame(t, want, storekit.Map(rows, func(r row) int { return r.level }))
	}, sqldb.Postgres, sqldb.MySQL)
}
