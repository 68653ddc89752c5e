// Package inspect is the read side: it works out prove and explain from the findings of stores, archives and keeptil's own copies.
package inspect

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// Prove looks at the covered stores and judges each obligation. It lists past breaches from one time to another, either
// of which may be zero. It changes no store, and records the verdicts in the audit log when they have changed.
func Prove(ctx context.Context, e *session.Env, from, to time.Time) (*obligation.Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	subjects := obligation.Subjects(e.Policy)
	for _, store := range e.Policy.Stores {
		observeStore(ctx, e, store, subjectsOf(store, subjects))
	}
	if err := session.Interrupted(ctx); err != nil {
		return nil, err
	}

	now := e.Clock().UTC()
	history, err := obligation.ReadHistory(ctx, e.State, e.Log(), e.Policy, from, to, now)
	if err != nil {
		return nil, err
	}
	report := obligation.Evaluate(e.Policy, subjects, history, now)
	requests, err := erasure.List(ctx, e, false)
	if err != nil {
		return nil, err
	}
	for _, r := range requests {
		report.Erasures = append(report.Erasures, obligation.Erasure{Name: r.Name, Status: string(r.Status), Deadline: r.Deadline, IsOverdue: r.Status == erasure.Overdue})
	}
	verdicts := map[string]string{}
	changed := false
	for _, o := range report.Obligations {
		verdicts[o.Name] = string(o.Verdict)
		changed = changed || o.Verdict != o.Previous
	}
	if changed {
		err = e.Record(ctx, audit.Record{Type: audit.Proof, Facts: verdicts})
	}
	return report, err
}

func subjectsOf(store policy.Store, all []*obligation.Subject) []*obligation.Subject {
	return slices.DeleteFunc(slices.Clone(all), func(s *obligation.Subject) bool { return s.Store.Name != store.Name })
}

// observeStore leaves its error with the subjects, since one store's fault must not hide the others' verdicts.
func observeStore(ctx context.Context, e *session.Env, store policy.Store, subjects []*obligation.Subject) {
	if len(subjects) == 0 {
		return
	}
	e.ShowProgress(session.Progress{Store: store.Name, Stage: "prove"})
	var notes retention.Notes
	err := e.WithSession(ctx, store, session.ReadOnly, &notes, func(s *session.Session) error {
		return newInspection(ctx, s).observe(ctx, subjects)
	})
	err = errors.Join(notes.Err(), err)
	if err == nil {
		return
	}
	for _, subject := range subjects {
		subject.Error = strings.ReplaceAll(e.ErrorText(err), "\n", "; ")
	}
}

// inspection is a store that is open to be looked at. It remembers nothing.
type inspection struct {
	*session.Session
	// segments lists the store's archives once, and describes them by the index. A file that is missing, or has another size than was written, shows as damage.
	segments    func() (archive.Catalog, error)
	oldSegments func() ([]archive.OldSegment, error)
	// holding compares the store's holds with its archived records.
	holding func() (archive.Holding, error)
}

func newInspection(ctx context.Context, s *session.Session) inspection {
	s.Run.ID = s.NewID()
	s.DropMemoWrites()
	segments := sync.OnceValues(func() (archive.Catalog, error) { return s.SegmentsFor(ctx, session.FromIndex("")) })
	holding := sync.OnceValues(func() (archive.Holding, error) { return s.Holding(ctx, s.Run.Holds, segments) })
	oldSegments := sync.OnceValues(func() ([]archive.OldSegment, error) { return s.OldSegments(ctx) })
	return inspection{Session: s, segments: segments, oldSegments: oldSegments, holding: holding}
}

func (in inspection) lifetimes(ctx context.Context, q retention.Question) ([]retention.Lifetime, error) {
	if in.Features.Lifetimes == nil {
		return in.Config.Config.Lifetimes(q), nil
	}
	return in.Features.Lifetimes(ctx, in.Run, q)
}

// observe fills in what the subjects' verdicts rest on.
func (in inspection) observe(ctx context.Context, subjects []*obligation.Subject) error {
	if err := in.CheckSkew(); err != nil {
		return err
	}
	coveredBefore, err := in.CoveredRules(ctx)
	if err != nil {
		return err
	}
	for _, subject := range subjects {
		subject.Remember(coveredBefore)
		lifetimes, err := in.lifetimes(ctx, subject.Question)
		if err != nil {
			return err
		}
		if err := in.addBucketWaits(ctx, subject.Question, lifetimes); err != nil {
			return err
		}
		subject.Identity = in.Identity
		subject.Lifetimes = lifetimes
		for _, life := range subject.Covered(lifetimes) {
			if subject.Obligation.KeepAtLeast != nil {
				subject.Damage[life.Rule], err = in.damageAmong(subject.SegmentsOf(life.Rule))
			}
			if err != nil {
				return err
			}
			if subject.Obligation.GoneWithin != nil {
				subject.Observations[life.Rule] = in.observeDeadline(ctx, subject, life)
			}
		}
	}
	return in.CheckMayProve(ctx)
}

// observeDeadline folds the findings of every place that can have a rule's data.
func (in inspection) observeDeadline(ctx context.Context, subject *obligation.Subject, life retention.Lifetime) *obligation.Observation {
	seen := obligation.NewObservation(in.Run.Now, subject.Question.From, *subject.Obligation.GoneWithin)
	deadline := retention.Deadline{Rule: life.Rule, From: subject.Question.From, Cutoff: seen.Cutoff()}
	method, storeErr := in.Inspect(ctx, retention.Query{Deadline: &deadline}, seen.See)
	seen.Method = method
	archives, archiveErr := in.inspectArchives(ctx, subject.SegmentsOf(life.Rule), deadline, seen.See)
	for _, name := range archives {
		seen.How += "; listed the segments in archive " + name
	}
	listsErr := in.inspectItemLists(ctx, subject.ListsOf(life), deadline.Cutoff, seen.See)
	if err := errors.Join(storeErr, archiveErr, listsErr); err != nil {
		seen.Error = in.ErrorText(err)
	}
	return seen
}
