package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Prove looks at the covered stores and judges each obligation. It lists past breaches from one time to another, either
// of which may be zero. It changes no store, and records the verdicts in the audit log when they have changed.
func (e *Engine) Prove(ctx context.Context, from, to time.Time) (*obligation.Report, error) {
	if err := e.openLog(ctx); err != nil {
		return nil, err
	}
	subjects := obligation.Subjects(e.Policy)
	for _, store := range e.Policy.Stores {
		own := slices.DeleteFunc(slices.Clone(subjects), func(s *obligation.Subject) bool { return s.Store.Name != store.Name })
		if len(own) == 0 {
			continue
		}
		e.progress(Progress{Store: store.Name, Stage: "prove"})
		var notes StoreReport
		err := e.withSession(ctx, store, false, &notes, func(s *session) error { return s.witness(ctx, own) })
		if notes.conclude(); err != nil {
			notes.fail(e.describe(err))
		}
		for _, subject := range own {
			subject.Error = notes.Error
		}
	}
	if err := interrupted(ctx); err != nil {
		return nil, err
	}
	now := e.Clock().UTC()
	history := obligation.NewHistory(e.Policy, from, cmp.Or(to, now))
	// Runs and past breaches are only as good as the log that tells of them.
	err := e.State.Read(ctx, func(tx state.Tx) error { return audit.Replay(ctx, tx, e.log.PublicKey(), history.Add) })
	if err != nil {
		return nil, err
	}
	report := obligation.Judge(e.Policy, subjects, history, now)
	verdicts, changed := map[string]string{}, false
	for _, o := range report.Obligations {
		verdicts[o.Name], changed = string(o.Verdict), changed || o.Verdict != o.Previous
	}
	if changed {
		err = e.record(ctx, audit.Record{Type: audit.Proof, Facts: verdicts})
	}
	return report, err
}

func (s *session) witness(ctx context.Context, subjects []*obligation.Subject) error {
	witness, ok := retention.As[retention.Witness](s.store)
	if !ok {
		return errors.New("this kind of store cannot be looked at")
	}
	if err := s.checkSkew(); err != nil {
		return err
	}
	s.run.ID = s.newID()
	s.forget()
	segments := sync.OnceValues(func() (archive.Catalog, error) { return s.segments(ctx) })
	for _, subject := range subjects {
		lifetimes, err := witness.Lifetimes(ctx, s.run, subject.Question)
		if err != nil {
			return err
		}
		subject.Identity, subject.Lifetimes = s.identity, lifetimes
		if subject.Obligation.KeepAtLeast != nil {
			catalog, err := segments()
			if err != nil {
				return err
			}
			for _, life := range subject.Covered(lifetimes) {
				subject.Damage[life.Rule] = s.damageUnder(life.Rule, catalog)
			}
		}
		window := subject.Obligation.GoneWithin
		if window == nil {
			continue
		}
		for _, life := range subject.Covered(lifetimes) {
			seen := obligation.NewObservation(s.run.Now, *window)
			inquiry := retention.Inquiry{Rule: life.Rule, From: subject.Question.From, Cutoff: seen.Cutoff()}
			seen.Method, err = witness.Observe(ctx, s.run, inquiry, seen.See)
			if err = errors.Join(err, s.observeArchives(ctx, segments, inquiry, seen)); err != nil {
				seen.Error = s.describe(err)
			}
			subject.Observations[life.Rule] = seen
		}
	}
	return nil
}

// Evidence signs a report, with digests in place of the items' names: as a page, or as a bundle.
func (e *Engine) Evidence(ctx context.Context, report *obligation.Report, page bool) ([]byte, error) {
	report, err := e.WithDigests(ctx, report)
	if err != nil {
		return nil, err
	}
	return e.sign(ctx, report, page, true)
}

// EvidenceWithNames is Evidence for a reader who may know the names.
func (e *Engine) EvidenceWithNames(ctx context.Context, report *obligation.Report, page bool) ([]byte, error) {
	return e.sign(ctx, report, page, false)
}

// WithDigests returns a report of Prove's as it may be sent away.
func (e *Engine) WithDigests(ctx context.Context, report *obligation.Report) (*obligation.Report, error) {
	var salt audit.Salt
	err := e.State.Write(ctx, func(tx state.Tx) (err error) {
		salt, err = audit.OpenSalt(ctx, tx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return report.WithDigests(salt), nil
}

func (e *Engine) sign(ctx context.Context, report *obligation.Report, page, digests bool) ([]byte, error) {
	if err := e.openLog(ctx); err != nil {
		return nil, err
	}
	var evidence obligation.Evidence
	err := e.State.Read(ctx, func(tx state.Tx) (err error) {
		evidence, err = obligation.Gather(ctx, tx, e.log, e.Policy, report, e.Actor)
		return err
	})
	if err != nil {
		return nil, err
	}
	evidence.Digests = digests
	if page {
		return evidence.Page(e.log)
	}
	return evidence.Bundle(e.log)
}
