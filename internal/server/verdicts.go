package server

import (
	"cmp"
	"context"
	"maps"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
)

// verdictWatch is what the webhook last heard. The audit log cannot tell, since `keeptil prove` writes there and sends no message.
type verdictWatch struct {
	Told  map[string]string `json:"told,omitempty"`
	Error string            `json:"error,omitempty"`
}

// settledVerdict is one that rests only on checks that still hold.
type settledVerdict struct {
	obligation.Conclusion
	// sendable is the reason with digests in place of names.
	sendable string
}

// settle needs a check of each store, unless one store alone breaches the obligation.
func settle(name string, shares []share) (verdict settledVerdict, isSettled bool) {
	var findings []obligation.RuleResult
	sendable := map[string]string{}
	isComplete := true
	for _, one := range shares {
		result, found := one.check.resultOf(name)
		if !found || one.stale != nil {
			isComplete = false
			continue
		}
		findings = append(findings, result.Findings...)
		sendable[result.Reason] = one.check.Sendable[name]
	}
	worst := inspect.Conclude(findings)
	return settledVerdict{worst, sendable[worst.Reason]}, len(findings) > 0 && (isComplete || worst.Verdict == obligation.Breached)
}

// nextVerdictWatch records the verdicts that have changed, and queues their messages.
func (s *Server) nextVerdictWatch(v *view) work {
	last, _ := verdictWatches.get(v, lastWatch)
	watch := verdictWatch{Told: map[string]string{}}
	settled := map[string]settledVerdict{}
	isNews := false
	shares := v.shares()
	for _, o := range v.policy.Obligations {
		for _, one := range shares[o.Name] {
			watch.Error = cmp.Or(watch.Error, one.check.Error)
		}
		told := cmp.Or(last.Told[o.Name], v.verdicts[o.Name])
		verdict, isSettled := settle(o.Name, shares[o.Name])
		if isSettled {
			settled[o.Name] = verdict
			told = string(verdict.Verdict)
			isNews = isNews || told != last.Told[o.Name] || told != v.verdicts[o.Name]
		}
		if told != "" {
			watch.Told[o.Name] = told
		}
	}
	if !isNews && watch.Error == last.Error {
		return nil
	}
	return func(ctx context.Context) error { return s.tellVerdicts(ctx, v, last, watch, settled) }
}

func (s *Server) tellVerdicts(ctx context.Context, v *view, last, watch verdictWatch, settled map[string]settledVerdict) error {
	changes := []change{verdictWatches.set(lastWatch, watch)}
	if watch.Error != "" && watch.Error != last.Error {
		changes = append(changes, s.message(event{Type: proveFailed, Detail: watch.Error}))
	}
	logged := map[string]string{}
	hasChanged := false
	for _, o := range v.policy.Obligations {
		verdict, isSettled := settled[o.Name]
		logged[o.Name] = cmp.Or(string(verdict.Verdict), v.verdicts[o.Name])
		hasChanged = hasChanged || logged[o.Name] != v.verdicts[o.Name]
		previous := obligation.Verdict(cmp.Or(last.Told[o.Name], v.verdicts[o.Name]))
		if isSettled && verdict.Verdict != cmp.Or(previous, obligation.Met) {
			s.Log.Warn("a verdict has changed", "obligation", o.Name, "verdict", verdict.Verdict, "reason", s.redact(verdict.Reason))
			changes = append(changes, s.message(event{Type: verdictChanged, Obligation: o.Name, Verdict: verdict.Verdict, Previous: previous, Detail: verdict.sendable}))
		}
	}
	if !hasChanged {
		return s.save(ctx, changes...)
	}
	maps.DeleteFunc(logged, func(_, verdict string) bool { return verdict == "" })
	// The record goes first: were it to fail after the entry was saved, nothing would try it again.
	if err := s.engineFor(v).Record(ctx, audit.Record{Type: audit.Proof, Reason: checkedByServe, Facts: logged}); err != nil {
		return err
	}
	return s.save(ctx, changes...)
}

// checkedByServe tells the scheduler's records of verdicts from those of `keeptil prove`.
const checkedByServe = "checked by serve"
