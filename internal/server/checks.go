package server

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// checkRest is a check's renewal.rest.
const checkRest = 3

// check is one store's share of a proof. Each store is checked by itself, so that none waits for another.
type check struct {
	Stamp
	// Error says why there is no report. A store that could not be read is no such error, but a verdict.
	Error  string             `json:"error,omitempty"`
	Report *obligation.Report `json:"report,omitempty"`
	Unread bool               `json:"unread,omitempty"`
	// Sendable has each obligation's reason with digests in place of names.
	Sendable map[string]string `json:"sendable,omitempty"`
}

// resultOf returns what the check says of one obligation.
func (c check) resultOf(name string) (obligation.Result, bool) {
	if c.Report != nil {
		for _, result := range c.Report.Obligations {
			if result.Name == name {
				return result, true
			}
		}
	}
	return obligation.Result{}, false
}

func (c check) hasFinding(such func(obligation.RuleResult) bool) bool {
	return c.Report != nil && slices.ContainsFunc(c.Report.Obligations, func(o obligation.Result) bool { return slices.ContainsFunc(o.Findings, such) })
}

func (v *view) checkStaleness(store policy.Store, last check) *staleness {
	h := v.stores[store.Name]
	runSeq := h.ranSeq
	// Even a run that finds nothing to do mends a verdict that is at risk for want of runs.
	if last.hasFinding(func(f obligation.RuleResult) bool { return f.Runs != nil && f.Runs.Late }) {
		runSeq = max(runSeq, h.successSeq)
	}
	stale := v.staleness(store.Name, last.Stamp, v.policy.Serve.ProveEvery, runSeq)
	switch {
	case stale != nil:
		return stale
	case v.isLate(store, h.succeeded, v.now) && !v.isLate(store, h.succeeded, last.At):
		return staleBy(runsLate, store.Name, last.Stamp)
	case v.provedSeq > last.AuditSize:
		return staleBy(provedByHand, store.Name, last.Stamp)
	}
	return nil
}

func (s *Server) checkJob(store policy.Store) job {
	return job{name: "serve prove " + store.Name, reads: s.lockOn(store), next: func(v *view) work {
		store, inPolicy := v.policy.Store(store.Name)
		if !inPolicy || len(obligation.SubjectsIn(v.policy.Policy, store)) == 0 {
			return nil
		}
		last, _ := checks.get(v, store.Name)
		r := renewal{made: last.Stamp, stale: v.checkStaleness(store, last), every: v.policy.Serve.ProveEvery, failed: last.Unread || last.Error != "", rest: checkRest}
		if !s.isDue(v, store, r) {
			return nil
		}
		return func(ctx context.Context) error { return s.check(ctx, v, store) }
	}}
}

func (s *Server) check(ctx context.Context, v *view, store policy.Store) error {
	proved, err := inspect.ProveStore(ctx, &s.engineFor(v).Env, store)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	result := check{Stamp: s.stampOn(v, store.Name), Sendable: map[string]string{}}
	if err != nil {
		result.Error = s.scrub(err)
		s.Log.Error("prove failed", "store", store.Name, "error", result.Error)
		return s.save(ctx, checks.set(store.Name, result))
	}
	result.Report, result.Unread = proved.Named, proved.Unread
	for _, o := range proved.Digested.Obligations {
		result.Sendable[o.Name] = o.Reason
	}
	return s.save(ctx, checks.set(store.Name, result))
}

// share is what one store's last check says of one obligation.
type share struct {
	store string
	check check
	stale *staleness
	// findings are never empty. Where the check has none, one stands in for them, and is unknown.
	findings []obligation.RuleResult
}

// shares lists each obligation's, by its name.
func (v *view) shares() map[string][]share {
	all := map[string][]share{}
	for _, subject := range obligation.Subjects(v.policy.Policy) {
		one := share{store: subject.Store.Name}
		one.check, _ = checks.get(v, one.store)
		one.stale = v.checkStaleness(subject.Store, one.check)
		result, found := one.check.resultOf(subject.Obligation.Name)
		one.findings = result.Findings
		if !found {
			one.findings = []obligation.RuleResult{one.unchecked()}
		}
		all[subject.Obligation.Name] = append(all[subject.Obligation.Name], one)
	}
	return all
}

func (s share) unchecked() obligation.RuleResult {
	reason := "it has not been checked yet"
	switch {
	case s.stale != nil && s.stale.Cause == storeDown:
		reason = s.stale.Why
	case s.check.Error != "":
		reason = "the check failed: " + s.check.Error
	}
	unknown := obligation.Conclusion{Verdict: obligation.Unknown, Basis: obligation.Observed, Reason: reason}
	return obligation.RuleResult{Rule: s.store, Conclusion: unknown, Terms: []retention.Term{}}
}
