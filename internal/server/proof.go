package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
)

// proof is the last result of prove. After an error it still has the report before that.
type proof struct {
	Stamp
	Error  string             `json:"error,omitempty"`
	Report *obligation.Report `json:"report,omitempty"`
}

// lastProof is the name of the proof's shared entry.
const lastProof = "last"

func (s *Server) nextProof(v *view) work {
	last, _ := proofs.get(v, lastProof)
	changeSeq := v.changeSeq
	// A run may mend a verdict. One that is at risk for want of runs should not stay so for an hour.
	unmet := last.Report != nil && slices.ContainsFunc(last.Report.Obligations, func(o obligation.Result) bool { return o.Verdict != obligation.Met })
	var covered []policy.Store
	for _, subject := range obligation.Subjects(v.policy.Policy) {
		covered = append(covered, subject.Store)
		if unmet {
			changeSeq = max(changeSeq, v.stores[subject.Store.Name].successSeq)
		}
	}
	if len(covered) == 0 || !s.needsRefresh(v, last.Stamp, v.policy.Serve.ProveEvery, changeSeq, covered...) {
		return nil
	}
	return func(ctx context.Context) error { return s.prove(ctx, v, last) }
}

func (s *Server) prove(ctx context.Context, v *view, last proof) error {
	report, err := inspect.Prove(ctx, &s.engineFor(v).Env, time.Time{}, time.Time{})
	if ctx.Err() != nil {
		return err
	}
	if err != nil {
		failed := proof{Stamp: v.stamp(), Error: s.scrub(err), Report: last.Report}
		s.Log.Error("prove failed", "error", failed.Error)
		if failed.Error == last.Error {
			return s.save(ctx, proofs.set(lastProof, failed))
		}
		return s.save(ctx, proofs.set(lastProof, failed), s.message(event{Type: proveFailed, Detail: failed.Error}))
	}
	changes := []change{proofs.set(lastProof, proof{Stamp: v.stamp(), Report: report})}
	sendable, err := inspect.WithDigests(ctx, &s.engineFor(v).Env, report)
	if err != nil {
		return err
	}
	for n, o := range report.Obligations {
		// Compare with the verdict that the webhook last heard of. The audit log's may be from `keeptil prove`, which sends no message.
		told := o.Previous
		if last.Report != nil {
			i := slices.IndexFunc(last.Report.Obligations, func(old obligation.Result) bool { return old.Name == o.Name })
			if i >= 0 {
				told = last.Report.Obligations[i].Verdict
			}
		}
		if o.Verdict != cmp.Or(told, obligation.Met) {
			s.Log.Warn("a verdict has changed", "obligation", o.Name, "verdict", o.Verdict, "reason", s.redact(o.Reason))
			changes = append(changes, s.message(event{Type: verdictChanged, Obligation: o.Name, Verdict: o.Verdict, Previous: told, Detail: sendable.Obligations[n].Reason}))
		}
	}
	return s.save(ctx, changes...)
}

// proof has only the obligations that the policy still has.
func (v *view) proof() proof {
	last, _ := proofs.get(v, lastProof)
	if last.Report != nil {
		last.Report.Obligations = slices.DeleteFunc(last.Report.Obligations, func(o obligation.Result) bool {
			return !slices.ContainsFunc(v.policy.Obligations, func(stated policy.Obligation) bool { return stated.Name == o.Name })
		})
	}
	return last
}

func (s *Server) getObligations(ctx context.Context, _ *noInput) (proof, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return proof{}, err
	}
	return v.proof(), nil
}
