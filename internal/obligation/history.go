package obligation

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// maxBreaches bounds a report. The rest are counted.
const maxBreaches = 500

// Period is what the audit log says of a stretch of time.
type Period struct {
	From     time.Time `json:"from,omitzero"`
	To       time.Time `json:"to"`
	Breaches []Breach  `json:"breaches"`
	Unlisted int       `json:"unlisted_breaches,omitempty"`
	// Log says when the records were verified.
	Log *audit.Verification `json:"log,omitempty"`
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
	// Unlogged counts the latest successes that are only in a sealed memo so far. Record is then the last before them.
	Unlogged int  `json:"unlogged,omitempty"`
	Late     bool `json:"late"`
	// The rest are of the period. LongIntervals counts those between successes that the schedule does not allow.
	Succeeded       int                `json:"succeeded"`
	Failed          int                `json:"failed"`
	LongIntervals   int                `json:"gaps"`
	LongestInterval retention.Duration `json:"longest_gap"`
}

// IsLate compares the interval between two runs with the longest of their schedule, if there is one.
// It leaves room for a run that takes longer than the one before.
func IsLate(interval, scheduled time.Duration) bool {
	return scheduled > 0 && interval > scheduled*3/2+time.Minute
}

func (r *Runs) tooLong(interval time.Duration) bool { return IsLate(interval, r.Interval.Fixed) }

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

// History reads the audit log for what bears on the obligations. Its JSON is kept from one proof to the next.
type History struct {
	Period
	Runs     map[string]*Runs  `json:"runs"`
	Verdicts map[string]string `json:"verdicts"`
	// Applying are the runs of the whole policy that have no result yet. A verb on one store is no scheduled run.
	Applying map[string]bool `json:"applying"`
	// Losses are of all time, whatever the period.
	Losses []loss `json:"losses"`

	policy *policy.Policy
}

// NewHistory starts on a period, either end of which may be zero. Give it every record, in order.
func NewHistory(p *policy.Policy, from, to time.Time) *History {
	h := &History{Period: Period{From: from, To: to, Breaches: []Breach{}}, policy: p, Runs: map[string]*Runs{}, Applying: map[string]bool{}}
	for _, store := range p.Stores {
		h.Runs[store.Name] = &Runs{Setting: store.ScheduleKey, Interval: retention.Span(store.Schedule.LongestInterval())}
	}
	return h
}

// ReadHistory verifies the log while it reads it. For a period with no start and no end, it goes on from where it last stopped.
func ReadHistory(ctx context.Context, db *state.DB, log *audit.Log, p *policy.Policy, from, to, now time.Time) (*History, error) {
	h := NewHistory(p, from, to)
	bookmark := ""
	if from.IsZero() && to.IsZero() {
		bookmark = h.bookmark()
	}
	verified, waiting, err := log.Replay(ctx, db, bookmark, h, now)
	if err != nil {
		return nil, err
	}
	for _, record := range waiting {
		runs := h.addRepeats(record)
		if runs != nil && record.Repeats.Status == succeeded {
			runs.Unlogged = len(record.Repeats.Intervals)
		}
	}
	h.Log = &verified
	h.To = cmp.Or(to, now)
	return h, nil
}

// bookmark names all that a History rests on besides the log. Its number changes with what Add makes of a record.
func (h *History) bookmark() string {
	sum := sha256.New()
	for _, store := range slices.Sorted(maps.Keys(h.Runs)) {
		fmt.Fprintf(sum, "%q %q %d\n", store, h.Runs[store].Setting, h.Runs[store].Interval.Fixed)
	}
	for _, o := range h.policy.Obligations {
		fmt.Fprintf(sum, "%q %q %q %v %v\n", o.Name, o.Covers, o.From, o.GoneWithin, o.KeepAtLeast)
	}
	return fmt.Sprintf("history 1 %.16x", sum.Sum(nil))
}

// succeeded is the status of a store in which a run went well.
const succeeded = "ok"

func (h *History) spans(at time.Time) bool {
	return !at.Before(h.From) && (h.To.IsZero() || !at.After(h.To))
}

// Add takes the next record.
func (h *History) Add(r audit.Record) {
	inPeriod := h.spans(r.Time)
	switch r.Type {
	case audit.Run:
		if r.Facts["command"] == audit.ApplyCommand {
			h.Applying[r.Run] = true
		}
	case audit.Result:
		for store, status := range r.Facts {
			runs := h.Runs[store]
			if runs != nil && h.Applying[r.Run] {
				runs.add(r.Time, r.Seq, status, inPeriod)
			}
		}
		delete(h.Applying, r.Run)
	case audit.Repeat:
		h.addRepeats(r)
	case audit.Proof:
		h.Verdicts = r.Facts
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

// addRepeats returns the runs that it has added to, if any.
func (h *History) addRepeats(r audit.Record) *Runs {
	runs := h.Runs[r.Store]
	if runs == nil || r.Repeats == nil || r.Facts["command"] != audit.ApplyCommand {
		return nil
	}
	for at := range r.Repeats.Times() {
		if !at.Before(runs.Last) { // else someone has put back an older memo
			runs.add(at, r.Seq, r.Repeats.Status, h.spans(at))
		}
	}
	return runs
}

func (r *Runs) add(ended time.Time, record int64, status string, inPeriod bool) {
	if status != succeeded {
		if inPeriod {
			r.Failed++
		}
		return
	}
	if inPeriod {
		r.Succeeded++
	}
	interval := ended.Sub(r.Last).Round(time.Second)
	if inPeriod && !r.Last.IsZero() {
		r.LongestInterval.Fixed = max(r.LongestInterval.Fixed, interval)
		if r.tooLong(interval) {
			r.LongIntervals++
		}
	}
	r.Last = ended
	r.Record = &record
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
	runs := *h.Runs[store]
	runs.Late = runs.tooLong(now.Sub(runs.Last))
	return &runs
}
