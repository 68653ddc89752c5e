package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/policy"
)

// What starts a run.
const (
	bySchedule = "schedule"
	byRequest  = "request"
	byApproval = "approval"
)

// outcome is how the scheduler's last run on a store ended.
type outcome struct {
	Stamp
	Status engine.Status `json:"status"`
	Error  string        `json:"error,omitempty"`
	// Interrupted is set for a run that was told to stop. That is nobody's failure.
	Interrupted bool           `json:"interrupted,omitempty"`
	Report      *engine.Report `json:"report,omitempty"`
	// Repeats is the store's history.repeats before the run.
	Repeats int64 `json:"repeats,omitempty"`
}

// archiveOutcome is how the last pass of continuous archiving ended.
type archiveOutcome struct {
	Stamp
	Error       string    `json:"error,omitempty"`
	LastSuccess time.Time `json:"last_success,omitzero"`
	// Needless is set for a store with no rule that only archives.
	Needless bool `json:"needless,omitempty"`
}

// storeJob is all the work that changes one store. It is one job, so that no two pieces of it run at once.
func (s *Server) storeJob(name string) job {
	return job{name: storeJob(name), next: func(v *view) work {
		store, inPolicy := v.policy.Store(name)
		pending, waiting := plans.get(v, name)
		// A plan made after this copy loaded its policy is left alone: the copy that made it may have a newer policy.
		outdated := inPolicy && !v.policy.fits(pending) && !pending.At.After(v.policy.at)
		if waiting && (outdated || pending.At.Before(s.engine().PlanCutoff()) || v.stores[name].successSeq > pending.AuditSize) {
			return func(ctx context.Context) error { return s.withdraw(ctx, pending.Plan) }
		}
		if !inPolicy {
			return nil
		}
		if _, seen := firstSeen.get(v, name); !seen {
			return func(ctx context.Context) error { return s.save(ctx, firstSeen.set(name, v.now)) }
		}
		if approval, approved := approvals.get(v, name); approved {
			return func(ctx context.Context) error { return s.applyApproved(ctx, v, store, pending, approval) }
		}
		asked := v.requested(name)
		if asked != nil {
			return func(ctx context.Context) error {
				return s.apply(ctx, v, store, attempt{trigger: byRequest, by: asked.By, slot: v.now, request: asked.ID, answered: answered.set(name, *asked)})
			}
		}
		due := v.nextRun(store)
		if !due.IsZero() && !v.now.Before(due) {
			return func(ctx context.Context) error {
				return s.apply(ctx, v, store, attempt{trigger: bySchedule, by: s.Engine.Actor, slot: slotFor(due, v.now, s.Poll)})
			}
		}
		last, _ := archivePasses.get(v, name)
		if len(store.Archives) > 0 && (v.policy.outdates(last.Stamp) || !last.Needless && !v.now.Before(v.policy.Serve.ArchiveEvery.After(last.At))) {
			return func(ctx context.Context) error { return s.copyNew(ctx, v, store, last) }
		}
		if waiting && v.needsRecount(pending) {
			return func(ctx context.Context) error { return s.recount(ctx, v, store, pending) }
		}
		return nil
	}}
}

// engineFor is an engine under the very policy that the work was chosen by.
func (s *Server) engineFor(v *view) *engine.Engine {
	e := s.engine()
	e.Policy = v.policy.Policy
	return e
}

// attempt is a run to be made.
type attempt struct {
	trigger, by string
	slot        time.Time
	approved    *engine.Plan
	// answered ends the request for the run. After an interruption the request stays, for the next start.
	answered change
	// request is the id of that request.
	request string
}

func (s *Server) apply(ctx context.Context, v *view, store policy.Store, a attempt) error {
	if err := s.save(ctx, running.set(store.Name, request{ID: a.request, Store: store.Name, By: s.Engine.Actor, At: v.now})); err != nil {
		return err
	}
	e := s.engineFor(v)
	e.Actor = a.by
	namedBefore := s.named.Load()
	report, failure := erasure.Apply(ctx, e, engine.ApplyRequest{
		Command: audit.ApplyCommand, Stores: []policy.Store{store}, Saved: a.approved, OverLimit: a.approved != nil, Yield: true, Unattended: true,
		OnRecord: a.trigger != bySchedule,
		Facts:    map[string]string{slotFact: a.slot.Format(time.RFC3339Nano), triggerFact: a.trigger, storeFact: store.Name},
	})
	stopped := ctx.Err() != nil
	if report == nil && (stopped || isLeaseHeld(failure)) {
		return errors.Join(failure, s.save(ctx, running.remove(store.Name)))
	}
	// The run may have learnt more of some people, and ended the requests of others.
	namedAfter, err := s.loadNamed(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	redactReport(report, *namedBefore)
	redactReport(report, namedAfter)
	result := outcome{Stamp: v.stamp(), Report: report, Repeats: v.stores[store.Name].repeats}
	result.Status, result.Error = s.statusOf(report, failure)
	result.Interrupted = stopped && result.Status == engine.Failed
	if result.Interrupted {
		a.answered = nil
	}
	s.logRun(ctx, store.Name, a.trigger, result)

	after, err := s.readView(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	last, _ := lastRuns.get(after, store.Name)
	if now, _ := running.get(after, store.Name); last.At.After(result.At) || now.At.After(result.At) {
		return nil // this copy was paused, and another has taken over
	}
	err = s.save(ctx, running.remove(store.Name), a.answered, lastRuns.set(store.Name, result), s.runMessage(store.Name, last, result))
	if report != nil && report.SavedPlan != "" {
		err = errors.Join(err, s.awaitApproval(context.WithoutCancel(ctx), after, v, report))
	}
	if failure != nil { // the audit log may have no record of this run, so only an error keeps it from being tried again at once
		return errors.Join(failure, err)
	}
	return errors.Join(err, s.measureTables(ctx, after, store))
}

func (s *Server) statusOf(report *engine.Report, err error) (engine.Status, string) {
	switch {
	case report != nil && report.Any(engine.Failed):
		return engine.Failed, s.redact(report.Stores[0].Error)
	case err != nil:
		return engine.Failed, s.scrub(err)
	}
	return report.Stores[0].Status, ""
}

func (s *Server) logRun(ctx context.Context, store, trigger string, result outcome) {
	level, facts := slog.LevelInfo, []slog.Attr{slog.String("store", store), slog.String("status", string(result.Status)), slog.String("trigger", trigger)}
	if result.Report != nil {
		totals := engine.TotalsOf(result.Report.Rules)
		var done int64
		for _, rule := range result.Report.Rules {
			done += rule.Done.Items
		}
		facts = append(facts, slog.String("run", result.Report.Run), slog.Int64("done", done),
			slog.Int64("deletions", totals.Deletions.Items), slog.Int64("copies", totals.Copies), slog.Int64("settings", totals.Settings))
	}
	if result.Error != "" {
		level, facts = slog.LevelError, append(facts, slog.String("error", result.Error))
	}
	s.Log.LogAttrs(ctx, level, "run ended", facts...)
}

// runMessage tells of a failure once, and not at every run for as long as it lasts.
func (s *Server) runMessage(store string, last, result outcome) change {
	told := last.Status == engine.Failed && !last.Interrupted
	switch {
	case result.Interrupted:
	case result.Status == engine.Failed && (!told || result.Error != last.Error):
		return s.message(event{Type: runFailed, Store: store, Detail: result.Error})
	case result.Status == engine.OK && told:
		return s.message(event{Type: runRecovered, Store: store})
	}
	return nil
}

func (s *Server) copyNew(ctx context.Context, v *view, store policy.Store, last archiveOutcome) error {
	report, err := s.engineFor(v).CopyNew(ctx, store)
	if ctx.Err() != nil || isLeaseHeld(err) {
		return err
	}
	result := archiveOutcome{Stamp: v.stamp(), LastSuccess: last.LastSuccess}
	var message change
	_, result.Error = s.statusOf(report, err)
	if result.Error == "" {
		result.LastSuccess, result.Needless = v.now, len(report.Rules) == 0
	} else if result.Error != last.Error {
		s.Log.Error("archiving failed", "store", store.Name, "error", result.Error)
	}
	if result.Error != "" && last.Error == "" {
		message = s.message(event{Type: runFailed, Store: store.Name, Detail: fmt.Sprint("archiving: ", result.Error)})
	}
	return s.save(ctx, archivePasses.set(store.Name, result), message)
}
