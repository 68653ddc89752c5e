package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// proof is the last result of prove. After an error it still has the report before that.
type proof struct {
	stamp
	Error  string             `json:"error,omitempty"`
	Report *obligation.Report `json:"report,omitempty"`
}

// lastProof is the proof's name on the board.
const lastProof = "last"

// horizons are the days ahead that a forecast plans for. Each costs a scan.
var horizons = []int{7, 30, 90}

// forecast is what falls due in a store.
type forecast struct {
	stamp
	Store string         `json:"store"`
	Error string         `json:"error,omitempty"`
	Rules []ruleForecast `json:"rules"`
}

type ruleForecast struct {
	Rule   string           `json:"rule"`
	Action retention.Action `json:"action"`
	Within []dueWithin      `json:"within"`
}

// dueWithin includes all that is due sooner.
type dueWithin struct {
	Days int             `json:"days"`
	Due  retention.Tally `json:"due"`
}

// Table is what one table of a store holds now.
type Table struct {
	Name  string `json:"name"`
	Files int64  `json:"files"`
	Bytes int64  `json:"bytes"`
}

// maxTables bounds what is kept of a store with very many. They are the largest.
const maxTables = 200

type measure struct {
	At     time.Time `json:"at"`
	Store  string    `json:"store"`
	Error  string    `json:"error,omitempty"`
	Tables []Table   `json:"tables"`
	// Unlisted counts the smaller tables that are left out.
	Unlisted int `json:"unlisted,omitempty"`
}

// stale reports whether a look at some stores should be taken again. While one of them is being changed or is due,
// the result would be out of date at once, so the look waits, but for no more than another period.
func (s *Server) stale(v *view, last stamp, every retention.Duration, changeSeq int64, stores ...policy.Store) bool {
	if !v.policy.outdates(last) && changeSeq <= last.AuditSize && v.now.Before(every.After(last.At)) {
		return false
	}
	busy := slices.ContainsFunc(stores, func(store policy.Store) bool {
		due := v.nextRun(store)
		return s.jobs.active(storeJob(store.Name)) || !due.IsZero() && !v.now.Before(due)
	})
	return !busy || v.now.After(every.After(s.started)) && v.now.After(every.After(every.After(last.At)))
}

func (s *Server) nextProof(v *view) work {
	last, _ := proofs.get(v, lastProof)
	changeSeq := v.changeSeq
	// A run may mend a verdict. One that is at risk for want of runs should not stay so for an hour.
	unmet := last.Report != nil && slices.ContainsFunc(last.Report.Obligations, func(o obligation.Result) bool { return o.Verdict != obligation.Met })
	var covered []policy.Store
	for _, subject := range obligation.Subjects(v.policy.Policy) {
		if covered = append(covered, subject.Store); unmet {
			changeSeq = max(changeSeq, v.stores[subject.Store.Name].successSeq)
		}
	}
	if len(covered) == 0 || !s.stale(v, last.stamp, v.policy.Serve.ProveEvery, changeSeq, covered...) {
		return nil
	}
	return func(ctx context.Context) error { return s.prove(ctx, v, last) }
}

func (s *Server) prove(ctx context.Context, v *view, last proof) error {
	report, err := inspect.Prove(ctx, &s.engineFor(v).Env, time.Time{}, time.Time{})
	if ctx.Err() != nil {
		return err
	} else if err != nil {
		failed := proof{stamp: v.stamp(), Error: s.describe(err), Report: last.Report}
		s.Log.Error("prove failed", "error", failed.Error)
		if failed.Error == last.Error {
			return s.post(ctx, proofs.set(lastProof, failed))
		}
		return s.post(ctx, proofs.set(lastProof, failed), s.message(event{Type: proveFailed, Detail: failed.Error}))
	}
	changes := []change{proofs.set(lastProof, proof{stamp: v.stamp(), Report: report})}
	sendable, err := inspect.WithDigests(ctx, &s.engineFor(v).Env, report)
	if err != nil {
		return err
	}
	for n, o := range report.Obligations {
		// The audit log has the last verdict, but `keeptil prove` may have put it there, and told nobody.
		told := o.Previous
		if last.Report != nil {
			if i := slices.IndexFunc(last.Report.Obligations, func(old obligation.Result) bool { return old.Name == o.Name }); i >= 0 {
				told = last.Report.Obligations[i].Verdict
			}
		}
		if o.Verdict != cmp.Or(told, obligation.Met) {
			s.Log.Warn("a verdict has changed", "obligation", o.Name, "verdict", o.Verdict, "reason", o.Reason)
			changes = append(changes, s.message(event{Type: verdictChanged, Obligation: o.Name, Verdict: o.Verdict, Previous: told, Detail: sendable.Obligations[n].Reason}))
		}
	}
	return s.post(ctx, changes...)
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

func (s *Server) forecastJob(store policy.Store) job {
	return job{forecastJob(store.Name), func(v *view) work {
		last, _ := forecasts.get(v, store.Name)
		changeSeq := v.changeSeq
		if last.Error != "" {
			changeSeq = max(changeSeq, v.stores[store.Name].successSeq)
		}
		current, inPolicy := v.policy.Store(store.Name)
		if !inPolicy || !s.stale(v, last.stamp, v.policy.Serve.ForecastEvery, changeSeq, current) {
			return nil
		}
		return func(ctx context.Context) error { return s.forecast(ctx, v, current) }
	}}
}

func (s *Server) forecast(ctx context.Context, v *view, store policy.Store) error {
	result := forecast{stamp: v.stamp(), Store: store.Name, Rules: []ruleForecast{}}
	for _, days := range horizons {
		plan, err := s.engineFor(v).Plan(ctx, engine.PlanRequest{Stores: []policy.Store{store}, AsOf: v.now.AddDate(0, 0, days)})
		if err != nil {
			return err
		}
		report := plan.Report()
		if err := plan.Close(); err != nil {
			return err
		}
		if result.Error = report.Stores[0].Error; result.Error != "" {
			result.Rules = []ruleForecast{}
			break
		}
		for _, rule := range report.Rules {
			if rule.Action != retention.Archive {
				result.add(rule, days)
			}
		}
	}
	if err := s.measure(ctx, v, store); err != nil {
		return err
	}
	return s.post(ctx, forecasts.set(store.Name, result))
}

func (f *forecast) add(rule *engine.RuleReport, days int) {
	i := slices.IndexFunc(f.Rules, func(r ruleForecast) bool { return r.Rule == rule.Rule && r.Action == rule.Action })
	if i < 0 {
		i, f.Rules = len(f.Rules), append(f.Rules, ruleForecast{Rule: rule.Rule, Action: rule.Action})
		for _, horizon := range horizons {
			f.Rules[i].Within = append(f.Rules[i].Within, dueWithin{Days: horizon})
		}
	}
	f.Rules[i].Within[slices.Index(horizons, days)].Due.Add(rule.Due)
}

func (s *Server) measure(ctx context.Context, v *view, store policy.Store) error {
	tables, err := s.Tables(ctx, store)
	slices.SortStableFunc(tables, func(a, b Table) int { return cmp.Compare(b.Bytes, a.Bytes) })
	result := measure{At: v.now, Store: store.Name, Tables: append([]Table{}, tables[:min(len(tables), maxTables)]...), Unlisted: max(len(tables)-maxTables, 0)}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		result.Error = s.describe(err)
	case len(tables) == 0:
		return s.post(ctx, measures.remove(store.Name))
	}
	return s.post(ctx, measures.set(store.Name, result))
}
