package engine_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestStoresRunSideBySideAndAreReportedInOrder(t *testing.T) {
	r := newRig(t).stores("subject a", "second b")
	r.Policy.Engine.StoresAtOnce = 2
	r.must(os.Remove(r.path("b/data/1")))
	// Neither store gets past one of these calls until the other has come to it too.
	meetings := map[storetest.Call]chan bool{storetest.Scan: make(chan bool), storetest.Act: make(chan bool)}
	r.at = func(step storetest.Step) error {
		meeting := meetings[step.Call]
		if meeting != nil && len(step.Batch.Items) > 0 {
			select {
			case meeting <- true:
			case <-meeting:
			case <-time.After(time.Minute):
				return errors.New("it ran alone")
			}
		}
		return nil
	}
	var inHook sync.Mutex
	alone := func() {
		if !inHook.TryLock() {
			t.Error("two hooks ran at once")
			return
		}
		time.Sleep(time.Millisecond)
		inHook.Unlock()
	}
	working := map[string]bool{}
	r.OnProgress = func(p session.Progress) { alone(); working[p.Store] = !p.Finished }

	plan := r.SavedPlan()
	var order []string
	for _, entry := range r.Entries(plan) {
		order = append(order, entry.Rule.Store[:2]+string(entry.ID))
	}
	got := strings.Join(order, " ")
	if got != "su1 su2 su3 su4 su5 su6 se2 se3 se4 se5 se6" {
		t.Errorf("the plan lists %s", got)
	}
	report := storetest.RequireOK(t, r.Try(engine.ApplyRequest{Saved: plan, OnDone: func(string, retention.Batch) { alone() }}))
	r.wantCounts(report.Rules[0], "due 6 held 0 done 6 failed 0 skipped 0")
	r.wantCounts(report.Rules[1], "due 5 held 0 done 5 failed 0 skipped 0")
	if len(r.recordsOf(audit.Outcome)) != 4 || len(working) != 2 || working["subject"] || working["second"] {
		t.Errorf("the log is %v, and still working are %v", r.Records(), working)
	}
}

func TestOneSystemUnderTwoNamesTakesTurns(t *testing.T) {
	r := newRig(t)
	r.must(os.Symlink(r.path("a"), r.path("link")))
	r.stores("subject a", "other-route link").Policy.Engine.StoresAtOnce = 2
	r.at = func(storetest.Step) error {
		time.Sleep(5 * time.Millisecond)
		return nil
	}
	report := r.MustApply()
	r.wantCounts(report.Rules[0], "due 6 held 0 done 6 failed 0 skipped 0")
	r.wantCounts(report.Rules[1], "due 6 held 0 done 0 failed 0 skipped 6")
}

func TestRateCutsBatchesAndSpacesThem(t *testing.T) {
	r := newRig(t).stores("subject a batch_size: 6")
	plan := r.SavedPlan()
	r.stores("subject a batch_size: 6, rate: 240/min") // a new rate needs no new plan
	var sizes []int
	start := time.Now()
	r.at = func(step storetest.Step) error {
		if step.Call == storetest.Act {
			sizes = append(sizes, len(step.Batch.Items))
			if len(sizes) > 1 && time.Since(start) < time.Second {
				t.Errorf("the second piece came after %v", time.Since(start))
			}
		}
		return nil
	}
	r.wantCounts(r.Try(engine.ApplyRequest{Saved: plan}).Rules[0], "due 6 held 0 done 6 failed 0 skipped 0")
	if !slices.Equal(sizes, []int{4, 2}) {
		t.Errorf("the pieces are %v", sizes)
	}
}

func TestRateSlowsTheScanAndItsWaitCanBeInterrupted(t *testing.T) {
	r := newRig(t).stores("subject a batch_size: 1, rate: 1/h")
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	scanned := 0
	r.at = func(step storetest.Step) error {
		scanned += len(step.Batch.Items)
		return nil
	}
	if _, err := r.Plan(ctx, engine.PlanRequest{Stores: r.Policy.Stores}); !errors.Is(err, session.ErrInterrupted) || scanned > 2 {
		t.Errorf("it scanned %d, and gave %v", scanned, err)
	}
}
