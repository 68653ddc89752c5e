package obligation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// maxBreaches bounds a report. The rest are counted.
const maxBreaches = 500

// Period is what the audit log says of a stretch of time.
type Period struct {
	From     time.Time `json:"from,omitzero"`
	To       time.Time `json:"to"`
	Breaches []Breach  `json:"breaches"`
	Unlisted int       `json:"unlisted_breaches,omitempty"`
}

// Breach is a promise that was not kept.
type Breach struct {
	Obligation string    `json:"obligation"`
	Time       time.Time `json:"time"`
	What       string    `json:"what"`
	// Record is the audit record that shows it.
	Record int64 `json:"record"`
}

// Runs says whether a store's runs really happened.
type Runs struct {
	// Setting is the key of its schedule, and Interval the longest that this allows between two runs.
	Setting  string             `json:"setting"`
	Interval retention.Duration `json:"interval"`
	// Last is the latest run that succeeded, and Record its audit record.
	Last   time.Time `json:"last,omitzero"`
	Record *int64    `json:"record,omitempty"`
	Late   bool      `json:"late"`
	// The rest are of the period. LongIntervals counts those between successes that the schedule does not allow.
	Succeeded       int                `json:"succeeded"`
	Failed          int                `json:"failed"`
	LongIntervals   int                `json:"gaps"`
	LongestInterval retention.Duration `json:"longest_gap"`
}

// tooLong leaves room for a run that takes longer than the one before.
func (r *Runs) tooLong(interval time.Duration) bool {
	return !r.Interval.IsZero() && interval > r.Interval.Fixed*3/2+time.Minute
}

func (r *Runs) String() string {
	switch {
	case r.Last.IsZero():
		return "no run has succeeded yet"
	case r.Late:
		return fmt.Sprintf("no run has succeeded since %s, though one is due every %s", retention.FormatTime(r.Last), r.Interval)
	}
	return fmt.Sprintf("the last run succeeded at %s; in the period %d succeeded, %d did not, and %d came late",
		retention.FormatTime(r.Last), r.Succeeded, r.Failed, r.LongIntervals)
}

// History reads the audit log for what bears on the obligations.
type History struct {
	Period
	policy   *policy.Policy
	runs     map[string]*Runs
	verdicts map[string]string
	// applying are the runs of the whole policy that have no result yet. A verb on one store is no scheduled run.
	applying map[string]bool
	// losses are of all time, whatever the period.
	losses map[lossKey]loss
}

// NewHistory starts on a period. Give it every record, in order.
func NewHistory(p *policy.Policy, from, to time.Time) *History {
	h := &History{Period: Period{From: from, To: to, Breaches: []Breach{}}, policy: p, runs: map[string]*Runs{}, applying: map[string]bool{}}
	h.losses = map[lossKey]loss{}
	for _, store := range p.Stores {
		h.runs[store.Name] = &Runs{Setting: store.ScheduleKey, Interval: retention.Span(store.Schedule.LongestInterval())}
	}
	return h
}

// Add takes the next record.
func (h *History) Add(r audit.Record) {
	inPeriod := !r.Time.Before(h.From) && !r.Time.After(h.To)
	switch r.Type {
	case audit.Run:
		if r.Facts["command"] == audit.ApplyCommand {
			h.applying[r.Run] = true
		}
	case audit.Result:
		for store, status := range r.Facts {
			runs := h.runs[store]
			if runs != nil && h.applying[r.Run] {
				runs.add(r, status == "ok", inPeriod)
			}
		}
		delete(h.applying, r.Run)
	case audit.Proof:
		h.verdicts = r.Facts
	case audit.Outcome, audit.Segment:
		h.noteLosses(r)
	}
	for _, o := range h.policy.Obligations {
		what := breachIn(r, o)
		if what != "" && inPeriod && len(h.Breaches) < maxBreaches {
			h.Breaches = append(h.Breaches, Breach{Obligation: o.Name, Time: r.Time, What: what, Record: r.Seq})
		} else if what != "" && inPeriod {
			h.Unlisted++
		}
	}
}

func (r *Runs) add(result audit.Record, succeeded, inPeriod bool) {
	if !succeeded {
		if inPeriod {
			r.Failed++
		}
		return
	}
	if inPeriod {
		r.Succeeded++
	}
	interval := result.Time.Sub(r.Last).Round(time.Second)
	if inPeriod && !r.Last.IsZero() {
		r.LongestInterval.Fixed = max(r.LongestInterval.Fixed, interval)
		if r.tooLong(interval) {
			r.LongIntervals++
		}
	}
	r.Last = result.Time
	r.Record = &result.Seq
}

// breachIn says what a record shows to have gone wrong, by the obligation as it now stands.
func breachIn(r audit.Record, o policy.Obligation) string {
	covered := slices.ContainsFunc(o.Covers, func(name string) bool {
		return name == r.Store || name == r.Rule || strings.HasPrefix(r.Rule, name+".")
	})
	switch {
	case r.Type == audit.Proof && r.Facts[o.Name] == string(Breached):
		return "prove found it breached"
	case !covered:
	case o.KeepAtLeast != nil && len(r.Gaps) > 0:
		return r.Rule + " lost data before it was archived: " + r.Gaps[0].Reason
	case o.GoneWithin != nil && r.Type == audit.Outcome && o.From != retention.FromDeleted && !r.Oldest.IsZero() && r.Oldest.Before(o.GoneWithin.Before(r.Time)):
		return fmt.Sprintf("%s removed an item from %s, after its deadline (a hold may have been the cause)", r.Rule, retention.FormatTime(r.Oldest))
	}
	return ""
}

func (h *History) runsOf(store string, now time.Time) *Runs {
	runs := *h.runs[store]
	runs.Late = runs.tooLong(now.Sub(runs.Last))
	return &runs
}
