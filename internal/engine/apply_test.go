package engine_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestEveryRecordSaysWhoWhenAndUnderWhichPolicy(t *testing.T) {
	r := newRig(t)
	r.Hold("case", "1")
	r.MustApply()
	r.Release("case")
	r.wantLog("hold resolution run intent outcome intent outcome result release")
	for _, record := range r.Records() {
		if record.Actor != "tester" || !record.Time.Equal(newYear) || record.PolicyHash != r.Policy.Hash {
			t.Errorf("got %+v", record)
		}
	}
}

func TestCtrlCFinishesTheBatchInHand(t *testing.T) {
	for _, keys := range []string{"", "together: true"} {
		t.Run(keys, func(t *testing.T) {
			r := newRig(t).stores("subject a "+keys, "second b")
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			r.once(storetest.Act, func() error {
				interrupt()
				return nil
			})
			report, err := r.Apply(ctx, engine.ApplyRequest{Stores: r.Policy.Stores})
			r.must(err)
			r.wantFailure(report.Stores[0], "interrupted")
			r.wantFailure(report.Stores[1], "interrupted")
			r.wantFiles("a", "4 5 6 young")
			r.wantFiles("b", everyFile)
			r.wantLog("run intent outcome result")
			r.MustApply()
		})
	}
}

func TestCtrlCWhilePlanningChangesNothing(t *testing.T) {
	r := newRig(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r.once(storetest.Scan, func() error {
		interrupt()
		return nil
	})
	if _, err := r.Apply(ctx, engine.ApplyRequest{Stores: r.Policy.Stores}); !errors.Is(err, session.ErrInterrupted) {
		t.Errorf("got %v", err)
	}
	r.wantFiles("a", everyFile)
}

func TestLeaseIsOnTheStoreByAnyRoute(t *testing.T) {
	r := newRig(t)
	r.must(os.Symlink(r.path("a"), r.path("link")))
	others := r.stores("other-route link", "second b").Policy.Stores
	r.stores("subject a").once(storetest.Act, func() error {
		r.wantFailure(r.Try(engine.ApplyRequest{Stores: others}).Stores[0], "by tester (process ")
		return nil
	})
	r.wantCounts(r.MustApply().Rules[0], "due 6 held 0 done 6 failed 0 skipped 0")
	r.wantFiles("b", "young")
}

func TestRunThatLostItsLeaseFinishesOnlyWhatItRecorded(t *testing.T) {
	for call, left := range map[storetest.Call]string{storetest.Checked: everyFile, storetest.Act: "4 5 6 young"} {
		r := newRig(t)
		r.once(call, func() error {
			r.expireLeases("TRUE")
			rival, err := r.NewLeases(t.Context(), "rival")
			r.must(err)
			t.Cleanup(func() { _ = rival.Close(context.Background()) })
			return rival.Acquire(t.Context(), "folder:a")
		})
		r.wantFailure(r.apply().Stores[0], "lapsed")
		r.wantFiles("a", left)
		if memos, err := r.State.Memos("folder:a").Load(t.Context(), ""); len(memos) > 0 || err != nil {
			t.Errorf("it went on to save %v (%v)", memos, err)
		}
	}
}

func TestFailedBatch(t *testing.T) {
	for name, c := range map[string]struct {
		keys             string
		fault            error
		faults           int
		counts, passedTo string
	}{
		"transient":        {"", retention.Transient(errors.New("busy")), 5, "due 6 held 0 done 6 failed 0 skipped 0", "young"},
		"others go on":     {"", errors.New("denied"), 1, "due 6 held 0 done 5 failed 1 skipped 0", "1"},
		"ordered stops":    {"ordered: true", errors.New("denied"), 1, "due 6 held 0 done 1 failed 1 skipped 0", "1"},
		"three in a row":   {"", errors.New("denied"), 9, "due 6 held 0 done 1 failed 3 skipped 0", "1"},
		"group is dropped": {"together: true", errors.New("denied"), 1, "due 6 held 0 done 0 failed 2 skipped 0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).stores("subject a batch_size: 1, " + c.keys)
			r.at = func(step storetest.Step) error {
				if step.Call != storetest.Act || step.Batch.Items[0].ID == "1" || c.faults == 0 {
					return nil
				}
				c.faults--
				return c.fault
			}
			report := r.apply()
			r.wantCounts(report.Rules[0], c.counts)
			if report.Any(engine.Failed) == retention.IsTransient(c.fault) {
				t.Errorf("the store is %+v", report.Stores[0])
			}
			if memos, err := r.State.Memos("folder:a").Load(t.Context(), ""); memos["last"] != c.passedTo || err != nil {
				t.Errorf("the watermark is %v (%v)", memos, err)
			}
		})
	}
}

func TestStageCannotGoBeyondItsBatch(t *testing.T) {
	r := newRig(t)
	r.at = func(step storetest.Step) error {
		if step.Call == storetest.Checked {
			step.Batch.Items[0].ID = "young"
		}
		return nil
	}
	r.wantFailure(r.apply().Stores[0], "beyond its batch")
	r.wantFiles("a", everyFile)
}

func TestFailureInMidRunSparesOtherStoresAndSecrets(t *testing.T) {
	r := newRig(t).stores("subject a password: hunter2", "second b")
	r.once(storetest.Check, func() error { return errors.New("bad password hunter2") })
	report := r.apply()
	r.wantFailure(report.Stores[0], "bad password [hidden]")
	r.wantFiles("b", "young")
	got := r.recordsOf(audit.Result)[0].Facts
	if got["subject"] != "failed" || got["second"] != "ok" {
		t.Errorf("the result is %v", got)
	}
}

func TestAgesCountFromTheEarlierClock(t *testing.T) {
	// young is due a minute after the new year.
	for _, c := range []struct {
		ours, theirs time.Duration
		left         string
	}{
		{5 * time.Minute, 0, "young"}, {0, 5 * time.Minute, "young"}, {2 * time.Minute, 2 * time.Minute, ""},
		{0, 5*time.Minute + time.Second, everyFile}, {5*time.Minute + time.Second, 0, everyFile},
	} {
		r := newRig(t).stores("subject a clock: '"+retention.FormatTime(newYear.Add(c.theirs))+"'", "second b")
		r.stopClock(newYear.Add(c.ours))
		report := r.apply()
		r.wantFiles("a", c.left)
		if report.Any(engine.Failed) != (c.left == everyFile) || report.Stores[1].Status != engine.OK {
			t.Errorf("at %v and %v the stores are %+v and %+v", c.ours, c.theirs, report.Stores[0], report.Stores[1])
		}
	}
}

// expireLeases is as if their holders had been paused for the whole term.
func (r *rig) expireLeases(where string) {
	raw, err := sqldb.OpenSQLite(r.t.Context(), r.Policy.State, true)
	r.must(err)
	_, err = raw.ExecContext(r.t.Context(), "UPDATE leases SET expires_at = 0 WHERE "+where)
	r.must(errors.Join(err, raw.Close()))
}
