package inspect

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/session"
)

// StoreProof is one store's share of a proof.
type StoreProof struct {
	// Named has the items' names, and Digested is the same report with their digests.
	Named, Digested *obligation.Report
	// Unread is set if the store, or some place in it, could not be read.
	Unread bool
}

// ProveStore is Prove for one store, so that a slow store need not delay the others. It records no verdict.
func ProveStore(ctx context.Context, e *session.Env, store policy.Store) (*StoreProof, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	// The other stores' subjects are judged too, since no advice may break their obligations.
	subjects := obligation.Subjects(e.Policy)
	observeStore(ctx, e, store, subjectsOf(store, subjects))
	if err := session.Interrupted(ctx); err != nil {
		return nil, err
	}
	now := e.Clock().UTC()
	history, err := obligation.ReadHistory(ctx, e.State, e.Log(), e.Policy, time.Time{}, time.Time{}, now)
	if err != nil {
		return nil, err
	}
	named := obligation.Evaluate(e.Policy, subjects, history, now)
	digested, err := WithDigests(ctx, e, named)
	if err != nil {
		return nil, err
	}
	keepOnly(store.Name, named)
	keepOnly(store.Name, digested)
	return &StoreProof{Named: named, Digested: digested, Unread: slices.ContainsFunc(subjects, isUnread)}, nil
}

func isUnread(subject *obligation.Subject) bool {
	for _, seen := range subject.Observations {
		if seen.Error != "" {
			return true
		}
	}
	return subject.Error != ""
}

func keepOnly(store string, report *obligation.Report) {
	for i, result := range report.Obligations {
		result.Findings = slices.DeleteFunc(result.Findings, func(f obligation.RuleResult) bool {
			return f.Rule != store && !strings.HasPrefix(f.Rule, store+"/")
		})
		result.Conclusion = Conclude(result.Findings)
		report.Obligations[i] = result
	}
	report.Obligations = slices.DeleteFunc(report.Obligations, func(o obligation.Result) bool { return len(o.Findings) == 0 })
}

// Conclude gives an obligation's conclusion from its findings, as Prove does: the worst, and of those the one that fails soonest.
func Conclude(findings []obligation.RuleResult) (worst obligation.Conclusion) {
	for _, f := range findings {
		isWorse := slices.Index(obligation.Verdicts, f.Verdict) > slices.Index(obligation.Verdicts, worst.Verdict)
		failsSooner := f.Verdict == worst.Verdict && !f.Date.IsZero() && (worst.Date.IsZero() || f.Date.Before(worst.Date))
		if isWorse || failsSooner {
			worst = f.Conclusion
			worst.Reason = f.Rule + ": " + f.Reason
		}
	}
	return worst
}
