// Package erasure has the requests to erase a person: their learning, limits, deadlines and receipts.
// The erasing itself is a rule of each store, which the engine plans and applies like any other.
package erasure

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Status is where a request stands.
type Status string

// The statuses.
const (
	Open      Status = "open"    // something is left, or a store could not be searched
	Held      Status = "held"    // all that is left is under a legal hold or a keep_at_least
	Overdue   Status = "overdue" // open after its deadline
	Done      Status = "done"    // a fresh search found nothing in any place
	Cancelled Status = "cancelled"
)

// Report is a request as it may be shown to anyone. It has no identifier's value.
type Report struct {
	Name     string    `json:"name"`
	Status   Status    `json:"status"`
	Received time.Time `json:"received"`
	Deadline time.Time `json:"deadline"`
	Places   []Place   `json:"places"`
	// Identifiers counts the values that are known of each. It is empty once the request has ended.
	Identifiers map[string]int `json:"identifiers,omitempty"`
	// Waiting says why it needs approval.
	Waiting string `json:"waiting,omitempty"`
	// Failures are the stores that could not be searched, or have not been yet.
	Failures []Failure `json:"failures,omitempty"`
	// NotSearched are the stores with no `personal` key.
	NotSearched []string `json:"not_searched,omitempty"`
	// Stays and NotObserved are sentences that start with their store's name.
	Stays       []string `json:"stays,omitempty"`
	NotObserved []string `json:"not_observed,omitempty"`
	// SearchedAt is the time of the oldest search that the places are from.
	SearchedAt   time.Time `json:"searched_at,omitzero"`
	DoneAt       time.Time `json:"done_at,omitzero"`
	CancelledAt  time.Time `json:"cancelled_at,omitzero"`
	CancelReason string    `json:"cancel_reason,omitempty"`
	// Records are its records in the audit log.
	Records []int64 `json:"records,omitempty"`

	isPurging bool
}

// Place is one place of one store.
type Place struct {
	Store string `json:"store"`
	state.Place
}

// Failure is a store of which nothing can be claimed.
type Failure struct {
	Store string `json:"store"`
	Error string `json:"error"`
}

// ownStore stands for keeptil itself among the stores. No store can have this name.
const ownStore = "(keeptil)"

// These failures are no error of a store.
const (
	neverSearched = "it has not been searched with all that is known of the person; the next apply does that"
	leftPolicy    = "the policy has lost this store or its `personal` key, and it may still have some of the person's items"
)

// reporter has what the state says of every request alike.
type reporter struct {
	*session.Env
	now time.Time
	// stores are those that can have people, and holds has the names of the holds in force.
	stores []policy.Store
	holds  map[string]bool
	// unlifted are the released holds that their stores have yet to hear of.
	unlifted []state.Hold
}

func newReporter(ctx context.Context, e *session.Env) (*reporter, error) {
	stores, err := (&people.Search{Env: e}).Stores(ctx)
	if err != nil {
		return nil, err
	}
	r := &reporter{Env: e, now: e.Clock(), stores: stores, holds: map[string]bool{}}
	holds, err := e.Holds(ctx)
	for _, h := range storekit.Filter(holds, state.Hold.Active) {
		r.holds[h.Name] = true
	}
	r.unlifted = storekit.Filter(holds, e.AwaitsLift)
	return r, err
}

func (r *reporter) report(request state.Request) Report {
	report := Report{
		Name: request.Name, Received: request.Received, Deadline: request.Deadline, Places: []Place{}, Waiting: request.Waiting,
		NotSearched: request.NotSearched, DoneAt: request.DoneAt, CancelledAt: request.CancelledAt, CancelReason: request.CancelReason,
		Records: request.Records, Identifiers: countValues(request), isPurging: request.IsPurging,
	}
	for _, search := range request.Searches {
		report.add(search)
	}
	report.Places = append(report.Places, Place{Store: ownStore, Place: state.Place{Place: "plans, item lists and memos", Erased: request.OwnCopies}})
	report.Stays = append(report.Stays, storekit.Map(request.NamedByHolds, staysInHold)...)
	report.NotObserved = append(report.NotObserved, ownStore+": backups of the state, plans saved with --out, exports, and the names and reasons that people typed")
	if !request.HasEnded() && !request.IsPurging {
		report.Failures = r.failures(request)
	}
	switch {
	case !request.DoneAt.IsZero():
		report.Status = Done
	case !request.CancelledAt.IsZero():
		report.Status = Cancelled
	case request.AreCopiesGone && r.isOnlyHeld(report):
		report.Status = Held
	case r.now.After(request.Deadline):
		report.Status = Overdue
	default:
		report.Status = Open
	}
	return report
}

func (r *Report) add(search state.Search) {
	for _, place := range search.Places {
		r.Places = append(r.Places, Place{Store: search.Store, Place: place})
	}
	for _, text := range search.Stays {
		r.Stays = append(r.Stays, search.Store+": "+text)
	}
	for _, text := range search.NotObserved {
		r.NotObserved = append(r.NotObserved, search.Store+": "+text)
	}
	if !search.At.IsZero() && (r.SearchedAt.IsZero() || search.At.Before(r.SearchedAt)) {
		r.SearchedAt = search.At
	}
}

func countValues(request state.Request) map[string]int {
	counts := map[string]int{}
	for _, value := range request.Values {
		if !strings.HasPrefix(value.Identifier, retention.OwnIdentifier) {
			counts[value.Identifier]++
		}
	}
	return counts
}

// failures lists the stores whose last search does not stand.
func (r *reporter) failures(request state.Request) (failures []Failure) {
	for _, store := range r.stores {
		search := searchOf(&request, store.Name)
		switch {
		case search != nil && search.Error != "":
			failures = append(failures, Failure{Store: store.Name, Error: search.Error})
		case search == nil || search.IsOutdated || search.Entries != store.PersonalDigest():
			failures = append(failures, Failure{Store: store.Name, Error: neverSearched})
		}
	}
	for _, search := range request.Searches {
		isSearched := slices.ContainsFunc(r.stores, func(store policy.Store) bool { return store.Name == search.Store })
		if !isSearched && (leftIn(search) > 0 || search.Error != "") {
			failures = append(failures, Failure{Store: search.Store, Error: leftPolicy})
		}
	}
	return append(failures, r.unliftedHolds(request)...)
}

// isOnlyHeld does not believe a search whose holds or obligations have ended since.
func (r *reporter) isOnlyHeld(report Report) bool {
	total := report.Total()
	hasEnded := func(k retention.Keeper) bool {
		return !k.Keeps(r.now) || k.Kind == retention.ByHold && !r.holds[k.Name] || !r.isInPolicy(k)
	}
	return total.Held > 0 && total.Remaining == 0 && report.Waiting == "" && len(report.Failures) == 0 && !slices.ContainsFunc(total.KeptBy, hasEnded)
}

func (r *reporter) isInPolicy(keeper retention.Keeper) bool {
	isIt := func(o policy.Obligation) bool { return o.Name == keeper.Name && o.KeepAtLeast != nil }
	return keeper.Kind != retention.ByObligation || slices.ContainsFunc(r.Policy.Obligations, isIt)
}

// Total adds up the places.
func (r Report) Total() (total state.Place) {
	for _, place := range r.Places {
		total.Erased += place.Erased
		total.Held += place.Held
		total.Remaining += place.Remaining
		total.KeptBy = append(total.KeptBy, place.KeptBy...)
		total.BlockedBy = append(total.BlockedBy, place.BlockedBy...)
	}
	return total
}

// DaysLeft counts a day that has begun, on either side of the deadline. It is negative after that.
func (r Report) DaysLeft(now time.Time) int {
	days := float64(r.Deadline.Sub(now)) / float64(retention.Day)
	return int(math.Copysign(math.Ceil(math.Abs(days)), days))
}

// Verdict is the end of a sentence that starts with the request's name.
func (r Report) Verdict() string {
	deadline := retention.FormatTime(r.Deadline)
	switch {
	case r.Status == Done && r.DoneAt.After(r.Deadline):
		return "is done, at " + retention.FormatTime(r.DoneAt) + ", which was after its deadline of " + deadline + "."
	case r.Status == Done:
		return "is done, at " + retention.FormatTime(r.DoneAt) + ", before its deadline of " + deadline + "."
	case r.Status == Cancelled:
		return "was cancelled at " + retention.FormatTime(r.CancelledAt) + ": " + r.CancelReason
	}
	return "is " + string(r.Status) + ", with a deadline of " + deadline + ": " + r.Why() + "."
}

// Why says in a sentence what keeps the request from being done. It is empty for one that has ended.
func (r Report) Why() string {
	total := r.Total()
	switch {
	case r.Status == Done || r.Status == Cancelled:
		return ""
	case r.Waiting != "":
		return "it waits for approval, since " + r.Waiting
	case len(r.Failures) > 0:
		return "store " + r.Failures[0].Store + ": " + r.Failures[0].Error
	case r.isPurging && len(total.BlockedBy) > 0:
		return "the " + scratchPlace + " may still name the person: " + total.BlockedBy[0]
	case r.isPurging:
		return "the state's free pages are not purged yet, which a reader with an open transaction prevents"
	case len(total.BlockedBy) > 0:
		return fmt.Sprintf("%d left, and some are kept by %s", total.Remaining, total.BlockedBy[0])
	case total.Remaining > 0:
		return fmt.Sprintf("%d left for the next apply", total.Remaining)
	case r.Status == Held:
		names := storekit.Map(total.KeptBy, retention.Keeper.String)
		slices.Sort(names)
		return fmt.Sprintf("%d kept by %s", total.Held, storekit.FirstFew(slices.Compact(names)))
	}
	return "the next apply searches again"
}
