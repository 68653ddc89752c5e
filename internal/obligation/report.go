// Package obligation works out whether a policy's promises are kept, and writes the evidence.
package obligation

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// Verdict says whether a promise is kept.
type Verdict string

// The verdicts.
const (
	Met      Verdict = "met"
	AtRisk   Verdict = "at_risk"
	Unknown  Verdict = "unknown"
	Breached Verdict = "breached"
)

// Verdicts go from the best to the worst.
var Verdicts = []Verdict{Met, AtRisk, Unknown, Breached}

// Fails reports whether the verdict fails a check.
func (v Verdict) Fails() bool { return v == Unknown || v == Breached }

// Basis is what a verdict rests on.
type Basis string

// The bases.
const (
	ByPolicy Basis = "policy"
	Observed Basis = "observed"
)

// Conclusion is a verdict with its cause.
type Conclusion struct {
	Verdict Verdict `json:"verdict"`
	Basis   Basis   `json:"basis"`
	Reason  string  `json:"reason"`
	// Culprit is a policy key, or the name of what pins the data.
	Culprit string `json:"culprit,omitempty"`
	// Date is when a promise at risk will fail, where that can be told.
	Date time.Time `json:"date,omitzero"`
}

// worsen takes the other conclusion if it is worse, or fails sooner.
func (c *Conclusion) worsen(other Conclusion) {
	ours := slices.Index(Verdicts, c.Verdict)
	theirs := slices.Index(Verdicts, other.Verdict)
	if theirs > ours || theirs == ours && !other.Date.IsZero() && (c.Date.IsZero() || other.Date.Before(c.Date)) {
		*c = other
	}
}

// Report is the result of prove.
type Report struct {
	Time        time.Time `json:"time"`
	PolicyHash  string    `json:"policy_hash"`
	Offline     bool      `json:"offline"`
	Obligations []Result  `json:"obligations"`
	// Period is nil offline.
	Period *Period `json:"period,omitempty"`
	// Erasures are the requests to erase a person that have not ended.
	Erasures []Erasure `json:"erasures,omitempty"`

	evaluated inputs
}

// inputs are what Evaluate made a report from.
type inputs struct {
	policy   *policy.Policy
	subjects []*Subject
	history  *History
	now      time.Time
}

// Erasure is where a request stands against its deadline.
type Erasure struct {
	Name      string    `json:"name"`
	Status    string    `json:"status"`
	Deadline  time.Time `json:"deadline"`
	IsOverdue bool      `json:"overdue,omitempty"`
}

// Fails reports whether some obligation is breached or unknown, or some erasure is overdue.
func (r *Report) Fails() bool {
	return slices.ContainsFunc(r.Obligations, func(o Result) bool { return o.Verdict.Fails() }) ||
		slices.ContainsFunc(r.Erasures, func(e Erasure) bool { return e.IsOverdue })
}

// Result is one obligation. Its conclusion is the worst of its rules'.
type Result struct {
	Name string `json:"name"`
	Conclusion
	Covers      []string            `json:"covers"`
	From        retention.Start     `json:"from"`
	GoneWithin  *retention.Duration `json:"gone_within,omitempty"`
	KeepAtLeast *retention.Duration `json:"keep_at_least,omitempty"`
	Findings    []RuleResult        `json:"findings"`
	// Previous is the verdict that the audit log had last, if any.
	Previous Verdict `json:"previous,omitempty"`
}

// The promises, as the policy spells them.
const (
	GoneWithin  = "gone_within"
	KeepAtLeast = "keep_at_least"
)

// RuleResult is the verdict on one rule under one promise.
type RuleResult struct {
	// Rule is STORE/RULE, or the store alone for its data that no rule covers.
	Rule    string             `json:"rule"`
	Promise string             `json:"promise"`
	Window  retention.Duration `json:"window"`
	Conclusion
	// Terms are the chain that comes off worst, and Total is their sum, unless one is open.
	Terms       []retention.Term    `json:"terms"`
	Total       *retention.Duration `json:"total"`
	Fixes       []Fix               `json:"fixes,omitempty"`
	Assumptions []string            `json:"assumptions,omitempty"`
	Observation *Observation        `json:"observation,omitempty"`
	Runs        *Runs               `json:"runs,omitempty"`
}
