package server

import (
	"cmp"
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// proof puts the stores' last checks together. Its stamp is that of the oldest.
type proof struct {
	Stamp
	Error  string                 `json:"error,omitempty"`
	Report *obligation.Report     `json:"report,omitempty"`
	Stale  map[string][]staleness `json:"stale,omitempty" doc:"The checks that may no longer be true, by obligation. None of them counts as met"`
	// checked has the time of each obligation's oldest check. It is zero while a store has had none.
	checked map[string]Stamp
}

// proof has the obligations as the policy states them now.
func (v *view) proof() proof {
	if len(v.policy.Obligations) == 0 {
		return proof{}
	}
	whole := proof{Stamp: v.stamp(), Report: &obligation.Report{}, Stale: map[string][]staleness{}, checked: map[string]Stamp{}}
	shares := v.shares()
	for _, o := range v.policy.Obligations {
		result := obligation.Result{
			Name: o.Name, Covers: o.Written, From: o.From, GoneWithin: o.GoneWithin, KeepAtLeast: o.KeepAtLeast,
			Previous: obligation.Verdict(v.verdicts[o.Name]),
		}
		whole.checked[o.Name] = v.stamp()
		for _, one := range shares[o.Name] {
			whole.add(o.Name, one)
			for _, f := range one.findings {
				f.Conclusion = v.trueNow(f, one)
				result.Findings = append(result.Findings, f)
			}
		}
		result.Conclusion = inspect.Conclude(result.Findings)
		whole.Report.Obligations = append(whole.Report.Obligations, result)
	}
	whole.Report.Time = whole.At
	whole.Report.PolicyHash = whole.PolicyHash
	return whole
}

func (p *proof) add(name string, one share) {
	made := one.check.Stamp
	if !made.At.After(p.At) {
		p.Stamp = made
	}
	if made.At.Before(p.checked[name].At) {
		p.checked[name] = made
	}
	p.Error = cmp.Or(p.Error, one.check.Error)
	if one.stale != nil {
		p.Stale[name] = append(p.Stale[name], *one.stale)
	}
	report := one.check.Report
	if report != nil && (p.Report.Period == nil || report.Period.To.After(p.Report.Period.To)) {
		p.Report.Period = report.Period
	}
}

// trueNow takes back a "met" that cannot be vouched for any more. A worse verdict stands until a check mends it.
func (v *view) trueNow(f obligation.RuleResult, from share) obligation.Conclusion {
	now := obligation.Conclusion{Basis: obligation.Observed}
	switch {
	case f.Verdict != obligation.Met:
		return f.Conclusion
	case from.stale != nil:
		now.Verdict = obligation.Unknown
		now.Reason = fmt.Sprintf("the last check was at %s, and %s", retention.FormatTime(from.stale.Made), from.stale.Why)
	case f.Promise == obligation.GoneWithin && v.lastRun(from.store).status == engine.Failed:
		now.Verdict = obligation.AtRisk
		now.Reason = "nothing is overdue yet, but the store's last run failed"
	default:
		return f.Conclusion
	}
	return now
}

func (s *Server) getObligations(ctx context.Context, _ *noInput) (proof, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return proof{}, err
	}
	whole := v.proof()
	if whole.Report == nil {
		return whole, nil
	}
	open, err := erasure.List(ctx, &s.engineFor(v).Env, false)
	for _, r := range open {
		whole.Report.Erasures = append(whole.Report.Erasures, obligation.Erasure{Name: r.Name, Status: string(r.Status), Deadline: r.Deadline, IsOverdue: r.Status == erasure.Overdue})
	}
	return whole, err
}
