package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/storekit"
)

// concern is one thing that needs an operator's attention.
type concern struct {
	Urgent  bool      `json:"urgent" doc:"Set when something has gone wrong already"`
	Subject string    `json:"subject" doc:"policy, store, plan, obligation, erasure or hold"`
	Name    string    `json:"name,omitempty"`
	Title   string    `json:"title"`
	Since   time.Time `json:"since,omitzero"`
	Detail  string    `json:"detail,omitempty" doc:"The error or the reason, as it was given"`
	Advice  string    `json:"advice,omitempty" doc:"What will happen, and what to do"`
	Link    string    `json:"link" doc:"Its address on the page"`
}

type concernList struct {
	Concerns []concern `json:"concerns"`
}

func (s *Server) listConcerns(ctx context.Context, _ *noInput) (concernList, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return concernList{}, err
	}
	open, err := erasure.List(ctx, &s.engineFor(v).Env, false)
	return concernList{v.concerns(open)}, err
}

// concerns has the urgent ones first.
func (v *view) concerns(open []erasure.Report) []concern {
	all := []concern{}
	if v.policy.rejected != "" {
		all = append(all, concern{
			Urgent: true, Subject: "policy", Title: "The policy file does not load", Detail: v.policy.rejected, Link: "#/",
			Advice: "The old policy stays in force, and a restart may fail. Mend the file.",
		})
	}
	for _, store := range v.status().Stores {
		all = append(all, v.storeConcerns(store)...)
	}
	all = append(all, v.holdConcerns()...)
	all = append(all, obligationConcerns(v.proof())...)
	for _, report := range open {
		all = append(all, v.erasureConcerns(report)...)
	}
	slices.SortStableFunc(all, func(a, b concern) int { return cmp.Compare(flag(b.Urgent), flag(a.Urgent)) })
	return all
}

func (v *view) storeConcerns(store storeStatus) (all []concern) {
	add := func(c concern) {
		c.Subject, c.Name, c.Link = cmp.Or(c.Subject, "store"), store.Name, link("stores", store.Name)
		c.Title = fmt.Sprintf(c.Title, store.Name)
		all = append(all, c)
	}
	plan := v.waitingIn(store.Name)
	switch {
	case store.Health == unreachable:
		add(concern{Urgent: true, Title: "Store %s cannot be reached", Since: store.DownSince, Detail: store.Error,
			Advice: "Nothing is deleted or checked there until it answers. Repair the store, or its address in the policy."})
	case store.Health == failing:
		add(concern{Urgent: true, Title: "The last run of store %s failed", Since: store.Ended, Detail: store.Error,
			Advice: "What is due stays until a run succeeds. Mend the cause, and run the store again."})
	case store.Health == limited && plan == nil:
		add(concern{Title: "A limit stopped the last run of store %s", Since: store.Ended,
			Advice: "What is due stays, and no plan waits for approval. Run the store again to get one."})
	case store.Health == late:
		add(concern{Urgent: true, Title: "The runs of store %s are late", Detail: lateness(store),
			Advice: "What is due stays until a run succeeds. Find out what delays it, or lengthen the schedule."})
	case store.Health == unprobed:
		add(concern{Title: "It is not known whether store %s answers"})
	}
	if plan != nil && plan.Approval == nil {
		add(concern{Subject: "plan", Title: "A plan for store %s waits for approval", Since: plan.Made, Detail: storekit.FirstFew(plan.OverLimit),
			Advice: "What is due there stays until the plan is approved. Review it."})
	}
	if store.Health == unreachable {
		return all // the rest would only repeat it
	}
	if store.Archiving != nil && store.Archiving.Error != "" {
		add(concern{Urgent: true, Title: "Store %s is not being archived", Detail: store.Archiving.Error,
			Advice: "Its server may expire data that has no copy yet. Mend the cause."})
	}
	forecast, _ := forecasts.get(v, store.Name)
	if forecast.Error != "" && store.Health != failing && v.forecastStaleness(store.Name, forecast.Stamp) == nil {
		add(concern{Title: "The forecast of store %s failed", Since: forecast.At, Detail: forecast.Error})
	}
	return all
}

func lateness(store storeStatus) string {
	text := "No run has succeeded yet."
	if !store.LastSuccess.IsZero() {
		text = "No run has succeeded since " + when(store.LastSuccess) + "."
	}
	if store.Running != nil {
		text += " One has been going on since " + when(store.Running.At) + "."
	}
	return text
}

func (v *view) holdConcerns() (all []concern) {
	for _, store := range slices.Sorted(maps.Keys(v.unresolved)) {
		for _, hold := range v.unresolved[store] {
			one := concern{
				Urgent: true, Subject: "hold", Name: hold.Name, Link: link("holds", hold.Name), Since: hold.PlacedAt,
				Title:  fmt.Sprintf("Hold %s has not reached store %s", hold.Name, store),
				Advice: "The store's own server may still expire what the hold covers. Repair the store, and keeptil will tell it.",
			}
			isListed := slices.ContainsFunc(all, func(other concern) bool { return other.Title == one.Title })
			if !isListed && v.now.Sub(hold.PlacedAt) >= pauseAfterError { // a newer one is still being placed
				all = append(all, one)
			}
		}
	}
	return all
}

func obligationConcerns(whole proof) (all []concern) {
	for _, o := range cmp.Or(whole.Report, &obligation.Report{}).Obligations {
		if o.Verdict == obligation.Met {
			continue
		}
		one := concern{
			Urgent: o.Verdict == obligation.Breached, Subject: "obligation", Name: o.Name, Link: link("obligations", o.Name),
			Title: "Obligation " + o.Name + " is " + o.Verdict.Words(), Detail: o.Reason,
		}
		stale := whole.Stale[o.Name]
		switch {
		case len(stale) == 0:
		case o.Verdict == obligation.Unknown && stale[0].Cause != storeDown:
			one.Title = "Obligation " + o.Name + " is unknown until it is checked"
		case o.Verdict != obligation.Unknown && !stale[0].Made.IsZero():
			one.Title = "Obligation " + o.Name + " was " + o.Verdict.Words()
			one.Since = stale[0].Made
			one.Advice = "That verdict is old: " + stale[0].Why + "."
		}
		all = append(all, one)
	}
	return all
}

func (v *view) erasureConcerns(report erasure.Report) []concern {
	one := concern{Subject: "erasure", Name: report.Name, Link: link("requests", report.Name), Detail: report.Why()}
	switch {
	case report.Status == erasure.Overdue:
		one.Urgent, one.Title, one.Since = true, "Request "+report.Name+" is past its deadline", report.Deadline
	case report.Waiting != "":
		one.Title = "Request " + report.Name + " waits for approval"
		one.Advice = "It erases nothing until it is approved. Review it before " + when(report.Deadline) + "."
	case isNear(report, v.now):
		one.Title = "Request " + report.Name + " is near its deadline of " + when(report.Deadline)
	default:
		return nil
	}
	return []concern{one}
}
