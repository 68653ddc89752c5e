package engine_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (r *rig) tryHold(pattern string) (*legalhold.Report, error) {
	match, err := retention.ParsePattern(pattern)
	r.must(err)
	store, _ := r.Policy.Store(storetest.StoreName)
	return r.AddHold(r.t.Context(), store, retention.Hold{Name: "case", Match: match})
}

// holdWhileDown places a hold on the folder a while that cannot be reached.
func (r *rig) holdWhileDown(pattern string) {
	r.t.Helper()
	r.must(os.Rename(r.path("a"), r.path("away")))
	report, err := r.tryHold(pattern)
	if report == nil || err == nil || !strings.Contains(err.Error(), "is recorded and binds keeptil") {
		r.t.Fatalf("the hold gives %+v (%v)", report, err)
	}
	r.must(os.Rename(r.path("away"), r.path("a")))
}

func TestHoldIsInForceBeforeItsStoreIsContacted(t *testing.T) {
	r := newRig(t)
	r.once(storetest.Describe, func() error {
		r.MustApply()
		return nil
	})
	matched := r.Hold("case", "[12]").Matched
	if matched.Items != 2 {
		t.Errorf("the hold matches %+v", matched)
	}
	r.wantFiles("a", "1 2 young")
}

func TestHoldOnAStoreThatIsDown(t *testing.T) {
	r := newRig(t).stores("subject a", "second b")
	r.holdWhileDown("1")
	r.holdWhileDown("1")
	rule := r.MakePlan().Report().Rules[0]
	if rule.Held.Items != 1 {
		t.Errorf("the plan is %+v", rule)
	}
	r.MustApply()
	r.wantFiles("a", "1 young")
	r.wantFiles("b", "young")
	r.wantMarkers("a", 1)

	r.must(os.Rename(r.path("a"), r.path("moved")))
	r.stores("renamed moved").MustApply()
	r.wantFiles("moved", "1 young")
}

func TestRunResolvesAHoldThatComesInItsMiddle(t *testing.T) {
	r := newRig(t)
	r.Margins.HoldWait = 10 * time.Millisecond
	r.once(storetest.Checked, func() error {
		r.holdWhileDown("[15]")
		return nil
	})
	r.MustApply()
	r.wantFiles("a", "1 5 young")
	r.wantMarkers("a", 1)
}

func TestUnresolvedHoldBlocksWhatItMightCover(t *testing.T) {
	t.Run("a verb that reaches the store in another way", func(t *testing.T) {
		r := newRig(t)
		r.must(os.Symlink(r.path("a"), r.path("link")))
		adHoc := r.stores("verb link").Policy.Stores
		r.stores("subject a").holdWhileDown("1")
		r.wantFailure(r.Try(engine.ApplyRequest{Stores: adHoc, AdHoc: true}).Stores[0], `hold "case"`)
		r.wantFiles("a", everyFile)
	})
	t.Run("its store leaves the policy", func(t *testing.T) {
		r := newRig(t)
		r.holdWhileDown("1")
		r.must(os.Rename(r.path("a"), r.path("moved")))
		r.wantFailure(r.stores("renamed moved").apply().Stores[0], `"case"`)
		r.wantFiles("moved", everyFile)
	})
	t.Run("the store cannot use its pattern", func(t *testing.T) {
		r := newRig(t).stores("subject a saves: true")
		r.holdWhileDown("data/1")
		r.wantFailure(r.apply().Stores[0], "with no /")
		r.wantFiles("a", everyFile)
		r.wantSaved("a", everyFile)
		r.Release("case")
		r.MustApply()
		r.wantFiles("a", "young")
	})
}

func TestHoldThatTheStoreRefusesIsNotLeftInForce(t *testing.T) {
	r := newRig(t)
	report, err := r.tryHold("data/1")
	if _, refused := errors.AsType[retention.UsageError](err); report != nil || !refused {
		t.Fatalf("the hold gives %+v (%v)", report, err)
	}
	r.MustApply()
	r.wantFiles("a", "young")
}

func TestHoldSaysWhatTheBatchInFlightTook(t *testing.T) {
	r := newRig(t)
	placed := make(chan *legalhold.Report, 1)
	legal := *r.Engine
	store := r.Policy.Stores[0]
	first := true
	r.at = func(step storetest.Step) error {
		if step.Call != storetest.Act || !first {
			return nil
		}
		first = false
		go func() {
			report, err := legalhold.Add(t.Context(), &legal.Env, store, retention.Hold{Name: "case", Match: retention.WholeStore()})
			if err != nil {
				t.Error(err)
			}
			placed <- report
		}()
		for {
			holds, err := r.Holds(t.Context())
			if err != nil || len(holds) > 0 {
				return err
			}
			time.Sleep(time.Millisecond)
		}
	}
	r.MustApply()
	report := <-placed
	r.wantFiles("a", "4 5 6 young")
	if report.Matched.Items != 4 || len(report.Notes) != 1 || !strings.Contains(report.Notes[0].Text, "3 items of subject/old: 1, 2, 3") {
		t.Errorf("the hold matches %+v, with the notes %+v", report.Matched, report.Notes)
	}
}
