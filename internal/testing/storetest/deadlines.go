package storetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// Datum is some data whose bytes are in a store, as a plain model sees it.
type Datum struct {
	Name string
	// Rule is the one that covers it, or empty.
	Rule string
	// Times leaves zero the clocks that have not started, or that the model does not know.
	Times retention.Times
	// Held is set if Case.Hold names it.
	Held bool
}

var starts = []retention.Start{retention.FromCreated, retention.FromLastActivity, retention.FromDeleted}

// windowsBetween returns windows whose cutoffs lie in the intervals between some times: the first, a middle one and the last.
func windowsBetween(times []time.Time, now time.Time) []retention.Duration {
	times = slices.DeleteFunc(append(times, now), func(t time.Time) bool { return t.IsZero() || t.After(now) })
	slices.SortFunc(times, time.Time.Compare)
	times = slices.Insert(times, 0, times[0].Add(-2*retention.Day))
	var windows []retention.Duration
	for i := 1; i < len(times); i++ {
		interval := times[i].Sub(times[i-1])
		if interval > 2*drift {
			windows = append(windows, retention.Span(now.Sub(times[i].Add(-interval/2)).Round(time.Second)))
		}
	}
	last := len(windows) - 1
	return slices.Compact([]retention.Duration{windows[0], windows[min(1, last)], windows[(last+1)/2], windows[last]})
}

// proveAndExplain checks that the narrow query of prove misses nothing that a full inspection has.
func (s suite) proveAndExplain(t *testing.T) {
	s.onEachHistory(t, func(tr *trial, seed uint64) {
		if seed >= Seeds/2 {
			tr.MustApply()
		}
		all := tr.Findings(retention.Query{})
		for _, rule := range append(tr.Policy.Stores[0].Config.RuleNames(), "") {
			for _, from := range starts {
				tr.requireSameObservations(all, rule, from)
			}
		}
	})
}

// totals are the figures of an observation that a verdict rests on.
type totals struct {
	Overdue, Exceptions int64
	Pinned, Unreadable  bool
	Oldest              time.Time
}

func totalsOf(findings []retention.Finding, rule string, seen *obligation.Observation) totals {
	for _, f := range findings {
		if f.Under(rule) {
			seen.See(f)
		}
	}
	t := totals{Overdue: seen.OverdueItems(), Pinned: len(seen.Pinned) > 0, Unreadable: seen.Unreadable != nil}
	for _, exception := range seen.Exceptions {
		t.Exceptions += exception.Count
	}
	if seen.Oldest != nil {
		t.Oldest = seen.Oldest.Time
	}
	return t
}

func (tr *trial) requireSameObservations(all []retention.Finding, rule string, from retention.Start) {
	tr.t.Helper()
	now := tr.Clock()
	var times []time.Time
	for _, f := range all {
		if f.Under(rule) {
			times = append(times, f.Times.Start(from))
		}
	}
	for _, window := range windowsBetween(times, now) {
		narrow := tr.Findings(retention.Query{Deadline: &retention.Deadline{Rule: rule, From: from, Cutoff: window.Before(now)}})
		want := totalsOf(all, rule, obligation.NewObservation(now, from, window))
		got := totalsOf(narrow, rule, obligation.NewObservation(now, from, window))
		diff := gocmp.Diff(want, got, cmpopts.EquateApproxTime(drift))
		if diff != "" {
			tr.t.Errorf("rule %q, %s from %s (-full inspection +prove):\n%s", rule, window, from, diff)
		}
	}
}

// metAndModel checks that prove finds a store clear only where the model has no overdue bytes, before a run and after it.
func (s suite) metAndModel(t *testing.T) {
	s.onEachHistory(t, func(tr *trial, seed uint64) {
		if tr.Case.Data == nil {
			tr.t.Skip("the case has no model of where the bytes are")
		}
		held := seed%2 == 1
		tr.requireNoFalseMet(held)
		tr.Load(tr.Case.Policy).MustApply()
		tr.requireNoFalseMet(held)
	})
}

func (tr *trial) requireNoFalseMet(held bool) {
	tr.t.Helper()
	data := tr.Case.Data()
	var obligations []string
	for _, from := range starts {
		var times []time.Time
		for _, datum := range data {
			times = append(times, datum.Times.Start(from))
		}
		for _, window := range windowsBetween(times, tr.Clock()) {
			obligations = append(obligations, fmt.Sprintf("{name: o%d, covers: [%s], from: %s, gone_within: %s}", len(obligations), StoreName, from, window))
		}
	}
	tr.Load(tr.Case.Policy + "\nobligations: [" + strings.Join(obligations, ", ") + "]\n")
	report, err := tr.Prove(tr.t.Context(), time.Time{}, time.Time{})
	must(tr.t, err)

	clear := 0
	for _, result := range report.Obligations {
		cutoff := result.GoneWithin.Before(report.Time)
		for _, finding := range result.Findings {
			seen := finding.Observation
			if seen == nil || seen.Error != "" {
				tr.t.Fatalf("%s was not looked at: %s", finding.Rule, finding.Reason)
			}
			if len(seen.Overdue) > 0 || seen.Unreadable != nil {
				continue
			}
			clear++
			for _, datum := range data {
				start := datum.Times.Start(result.From)
				isOverdue := !start.IsZero() && start.Before(cutoff) && (!held || !datum.Held)
				if isOverdue && strings.TrimSuffix(retention.RuleName(StoreName, datum.Rule), "/") == finding.Rule {
					tr.t.Errorf("prove sees nothing overdue under %s within %s from %s, and the model has %+v", finding.Rule, result.GoneWithin, result.From, datum)
				}
			}
		}
	}
	if clear == 0 {
		tr.t.Error("prove finds something overdue under every window, even those longer than all of the data's life")
	}
}
