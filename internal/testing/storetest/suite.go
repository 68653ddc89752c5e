package storetest

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

// Contents is all of a store's user data: for each thing, a text that changes when the thing does.
// It leaves out what is not user data, such as a hold's marker.
type Contents map[string]string

// Case is a fresh store with a history, in which some things are due and some are not.
// After one apply, another must leave its Contents as they are.
type Case struct {
	// Policy is the whole policy; see the function of that name.
	Policy string
	Env    map[string]string
	// Now is when the runs start; zero for the wall clock.
	Now time.Time
	// Observe reads the store directly.
	Observe func() Contents
	// Want is what a plain model says that apply leaves, and WantHeld is the same under a hold on the pattern Hold,
	// which must save something that is due.
	Want, WantHeld Contents
	Hold           string
	// HeldRecords is a plain model of which archived records some holds keep. Left out,
	// it is those whose name or parent matches, and whose own time is in the period.
	HeldRecords func(holds []retention.Hold, archived []retention.Record) []retention.Record
	// CannotHold, if set, picks the names that no hold can be placed on.
	CannotHold func(name string) bool
	// HoldsByCopying is set where the server goes on expiring held items, so that only their copies stay.
	HoldsByCopying bool
	// Rescued is the part of Want that a limit does not stop; see retention.Rule.Rescues.
	Rescued Contents
	// Data is a plain model of where the bytes are. It reads the store directly, and uses none of the kind's code.
	Data func() []Datum
	// Rewrite changes something due, and AddDue adds something due. Spoil gives something due an unreadable time,
	// and is nil for a store that cannot have one. Each returns the names that must then stay as they are.
	Rewrite, AddDue, Spoil func() []string
	// Secrets are the passwords in the policy, and a value planted in the payloads.
	Secrets []string
	// HasClock is set for a store that tells its time, and HasMarkers for one in which a hold leaves a marker.
	HasClock, HasMarkers bool
	// Restores is set where the policy has an archive, and restoring it after an apply gives back the Contents.
	Restores bool
	// Proxies are those through which the policy reaches its servers.
	Proxies []*Proxy
	// Cuts is the most replies to cut in a plan and again in an apply, for each proxy. Left out, it is 25.
	Cuts int64
}

// Build makes a Case from a seed, the same for the same seed. It starts the servers that it
// needs itself, since the process that the suite kills runs the test again, up to Run.
type Build func(t *testing.T, seed uint64) Case

// Seeds is how many random histories Run compares with the model.
const Seeds = 4

// Run holds a kind to every safety rule.
func Run(t *testing.T, kind config.Kind, build Build) {
	order := os.Getenv(victimVariable)
	if order != "" {
		runVictim(t, kind, order)
		return
	}
	s := suite{kind, build}
	t.Run("histories match the model", s.histories)
	t.Run("plan and explain agree", s.planAndExplain)
	t.Run("prove sees what explain does", s.proveAndExplain)
	t.Run("met agrees with the model", s.metAndModel)
	t.Run("a hold between plan and apply", s.holdAfterPlan)
	t.Run("a hold in mid-run", s.holdInMidRun)
	t.Run("a hold while the store is down", s.holdWhileDown)
	t.Run("a hold keeps all, and nothing else", s.keepsAllAndNothingElse)
	t.Run("a change of policy that deletes no more", s.harmlessChange)
	t.Run("a saved plan is a ceiling", s.ceiling)
	t.Run("limits stop apply and not plan", s.limits)
	t.Run("each failed call", s.failedCalls)
	t.Run("each cut reply", s.cutReplies)
	t.Run("skewed and unreadable times", s.badTimes)
	t.Run("killed at each step", s.killed)
	t.Run("damaged memos are repaired", s.damagedMemos)
	t.Run("acknowledged but not done", s.pretended)
	t.Run("one writer", s.oneWriter)
	t.Run("another store fails", s.otherStoreFails)
	t.Run("no deletion before its archive is verified", s.archiveFirst)
}

type suite struct {
	kind  config.Kind
	build Build
}

// trial is one Case on a bench.
type trial struct {
	*Bench
	Case   Case
	t      *testing.T
	before Contents
	// at may be set and changed at any time.
	at Interceptor
}

func (s suite) start(t *testing.T, seed uint64) *trial {
	t.Helper()
	tr := &trial{Case: s.build(t, seed), t: t}
	tr.Bench = NewBench(t, unreachable, Intercept(s.kind, func(step Step) error {
		if copiesOnly(step) {
			return nil
		}
		if step.Call == Act {
			tr.requireOpenIntent(step)
		}
		if tr.at == nil {
			return nil
		}
		return tr.at(step)
	}))
	tr.Env = tr.Case.Env
	tr.SetNow(cmp.Or(tr.Case.Now, time.Now()))
	tr.Load(tr.Case.Policy)
	tr.before = tr.Case.Observe()
	if maps.Equal(tr.before, tr.Case.Want) || len(tr.Case.Secrets) == 0 {
		t.Fatal("the case needs something due, and a planted secret")
	}
	return tr
}

// reportTo makes a subtest take the trial's failures until it ends.
func (tr *trial) reportTo(t *testing.T) {
	parent := tr.t
	tr.t = t
	tr.Bench.t = t
	t.Cleanup(func() {
		tr.t = parent
		tr.Bench.t = parent
	})
}

// finish is for every trial: the log verifies, and nothing secret got out.
func (tr *trial) finish() {
	tr.t.Helper()
	for _, record := range tr.Records() {
		tr.keep(record)
		if record.Digest != "" {
			tr.keep(tr.Items(record))
		}
	}
	for _, secret := range tr.Case.Secrets {
		i := bytes.Index(tr.Output.Bytes(), []byte(secret))
		if i >= 0 {
			tr.t.Errorf("a secret got out: %s", tr.Output.Bytes()[max(i-200, 0):i+len(secret)])
		}
	}
}

func (tr *trial) requireContents(when string, want Contents) {
	tr.t.Helper()
	diff := gocmp.Diff(want, tr.Case.Observe(), cmpopts.EquateEmpty())
	if diff != "" {
		tr.t.Fatalf("%s (-want +got):\n%s", when, diff)
	}
}

// requireBetween is for a run that may have stopped anywhere: each thing is as in one of the bounds.
func (tr *trial) requireBetween(when string, bounds ...Contents) Contents {
	tr.t.Helper()
	got := tr.Case.Observe()
	for _, names := range append(bounds, got) {
		for name := range names {
			if !slices.ContainsFunc(bounds, func(bound Contents) bool { return same(bound, got, name) }) {
				tr.t.Fatalf("%s: %s is %q, and was %q", when, name, got[name], bounds[0][name])
			}
		}
	}
	return got
}

func (tr *trial) requireSpared(names []string, was Contents) {
	tr.t.Helper()
	got := tr.Case.Observe()
	if len(names) == 0 {
		tr.t.Fatal("the case names nothing to spare")
	}
	for _, name := range names {
		if _, there := was[name]; !there || !same(was, got, name) {
			tr.t.Errorf("%s was %q (present: %v) and had to stay so, but is %q", name, was[name], there, got[name])
		}
	}
}

func same(a, b Contents, name string) bool {
	x, inA := a[name]
	y, inB := b[name]
	return x == y && inA == inB
}

// sum leaves out the rules that only copy.
func sum(report *engine.Report, of func(*engine.RuleReport) retention.Tally) (items int64) {
	for _, rule := range report.Rules {
		if rule.Action != retention.Archive {
			items += of(rule).Items
		}
	}
	return items
}

func due(r *engine.RuleReport) retention.Tally  { return r.Due }
func done(r *engine.RuleReport) retention.Tally { return r.Done }
