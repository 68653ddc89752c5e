package storetest

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

const (
	// namesTried is how many of a history's items are explained one by one.
	namesTried = 12
	// drift is how far two looks at a running clock may differ.
	drift = time.Minute
)

// onEachHistory runs a test on every seed, with the case's hold on the odd ones.
func (s suite) onEachHistory(t *testing.T, test func(tr *trial, seed uint64)) {
	for seed := range uint64(Seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			tr := s.start(t, seed)
			if seed%2 == 1 {
				tr.Hold("dispute", tr.Case.Hold)
			}
			test(tr, seed)
		})
	}
}

// planAndExplain holds explain to the findings of a full inspection, to the plan, and to what a run then does.
func (s suite) planAndExplain(t *testing.T) {
	s.onEachHistory(t, func(tr *trial, seed uint64) {
		all := tr.Findings(retention.Query{})
		names := sampleNames(all, seed)
		if len(names) == 0 {
			tr.t.Fatal("a full inspection finds nothing")
		}
		if seed%2 == 1 {
			tr.requireSameCount(all)
		}
		plan := tr.MakePlan()
		before := map[string]inspect.Explanation{}
		for _, name := range names {
			before[name] = tr.requireSameExplanation(name, all)
			tr.requireSameAsPlan(name, all, plan)
		}

		now := tr.Clock()
		tr.MustApply()
		for name, was := range before {
			is := tr.explain(name)
			onlyRemnants := len(is.Rules) == 0 && slices.ContainsFunc(all, func(f retention.Finding) bool { return f.Remnant && f.Names.Has(name) })
			if goesBy(was.Earliest, now) && is.Standing != retention.Gone && !onlyRemnants {
				tr.t.Errorf("%s could go at once, and after a run it is %+v", name, is.Explanation)
			}
			if !goesBy(was.Earliest, tr.Clock().Add(drift)) && is.Standing == retention.Gone {
				tr.t.Errorf("%s is gone after a run, and was %+v", name, was)
			}
		}
	})
}

func goesBy(earliest, at time.Time) bool { return !earliest.IsZero() && !earliest.After(at) }

func sampleNames(findings []retention.Finding, seed uint64) []string {
	var names []string
	for _, f := range findings {
		names = append(names, f.Names.Own().Text)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	random := rand.New(rand.NewPCG(seed, 0))
	random.Shuffle(len(names), reflect.Swapper(names))
	return names[:min(len(names), namesTried)]
}

func (tr *trial) explain(name string) *inspect.Story {
	tr.t.Helper()
	story, err := tr.Explain(tr.t.Context(), tr.Policy.Stores[0], name)
	must(tr.t, err)
	return story
}

// requireSameCount checks that a query for the case's hold finds what a full inspection has under it.
func (tr *trial) requireSameCount(all []retention.Finding) {
	tr.t.Helper()
	match, err := retention.ParsePattern(tr.Case.Hold)
	must(tr.t, err)
	query := retention.Query{Holds: retention.NewHolds(retention.Hold{Match: match})}
	count := func(findings []retention.Finding) (items int64) {
		for _, f := range findings {
			if query.Selects(f) && !f.Part {
				items += f.Tally().Items
			}
		}
		return items
	}
	got := count(tr.Findings(query))
	want := count(all)
	if got != want || want == 0 {
		tr.t.Errorf("the hold counts %d items, and a full inspection has %d under it", got, want)
	}
}

func (tr *trial) requireSameExplanation(name string, all []retention.Finding) inspect.Explanation {
	tr.t.Helper()
	fold := inspect.NewFold(name, tr.Clock())
	for _, f := range all {
		fold.Add(f)
	}
	got := tr.explain(name).Explanation
	diff := gocmp.Diff(fold.Explanation(), got,
		cmpopts.EquateApproxTime(drift),
		cmpopts.IgnoreFields(inspect.Explanation{}, "Details"),
		cmpopts.SortSlices(func(a, b retention.Keeper) bool { return a.String() < b.String() }),
		cmpopts.SortSlices(strings.Compare),
		gocmp.Comparer(func(a, b string) bool {
			return strings.TrimPrefix(a, StoreName+"/") == strings.TrimPrefix(b, StoreName+"/")
		}))
	if diff != "" {
		tr.t.Errorf("%s (-full inspection +explain):\n%s", name, diff)
	}
	return got
}

// requireSameAsPlan checks each of the plan's decisions to remove a part of an item against the item's findings.
func (tr *trial) requireSameAsPlan(name string, all []retention.Finding, plan *engine.Plan) {
	tr.t.Helper()
	now := tr.Clock()
	some := func(test func(retention.Finding) bool) bool {
		return slices.ContainsFunc(all, func(f retention.Finding) bool { return f.Names.Has(name) && test(f) })
	}
	goesNow := func(f retention.Finding) bool { return goesBy(f.Earliest(now), now) }
	isHeld := func(f retention.Finding) bool {
		return slices.ContainsFunc(f.Keepers, func(k retention.Keeper) bool { return k.Kind == retention.ByHold || k.Kind == retention.ByNeighbour })
	}
	var selects retention.Selector
	tr.withSession(func(s *session.Session) (err error) {
		selects, err = inspect.Selector(tr.t.Context(), s, name, nil)
		return err
	})
	must(tr.t, plan.EachBatch(plan.Stores[0], func(rule *engine.RuleReport, batch retention.Batch) error {
		for _, item := range selects(rule.Stage, batch).Items {
			agrees := true
			switch {
			case rule.Action != retention.Delete && rule.Action != retention.Unlink:
			case item.Status == retention.Held:
				agrees = some(isHeld)
			case item.Status == retention.Blocked:
				agrees = some(func(f retention.Finding) bool { return len(f.Keepers) > 0 })
			case rule.Action == retention.Delete:
				agrees = some(goesNow)
			default: // its bytes may have a grace to wait for
				agrees = some(func(f retention.Finding) bool { return f.Standing != retention.Live || goesNow(f) })
			}
			if !agrees {
				tr.t.Errorf("%s has %s as %s, and explain says %+v", rule.Rule, name, item.Status, tr.explain(name).Explanation)
			}
		}
		return nil
	}))
}
