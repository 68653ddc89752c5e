package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// session is one open store, with its holds.
type session struct {
	*Engine
	config policy.Store
	store  retention.Store
	// identity includes the kind, so that two kinds can never share one.
	identity string
	// settings are the policy's and those that the store resolved.
	settings map[string]string
	run      retention.Run
	skew     time.Duration
	pacer    pacer
	// claims are the leases that a session which applies must still have.
	claims []state.Claim
	// tags are facts for the records of a worker's task.
	tags map[string]string

	holds        []state.Hold // released ones too
	holdsVersion int64
	// ended were released on other identities. A store that was restored or copied may still carry their markers.
	ended []state.Hold
	// unresolved are the new holds that might be on this store. unresolvable says, by their ids, why some stay so.
	unresolved   []state.Hold
	unresolvable map[string]error

	restored restoredRecords
	// arithmetic is worked out when it is first needed.
	arithmetic *obligation.Report

	report   *StoreReport
	archives map[string]*archive.Archive // those that are open
	expiring []policy.Archive
	owners   []state.Segment
	// archivesDown stop deletion at the next batch, whatever the stage made of their errors.
	archivesDown map[string]bool
}

// openSession connects to a store. Its notes go to report.
func (e *Engine) openSession(ctx context.Context, config policy.Store, write bool, report *StoreReport) (*session, error) {
	if len(config.Unset) > 0 {
		return nil, config.Unset
	}
	// This comes first, since it may open the very file that the store is about to lock.
	obliged, err := e.obligedStores(ctx, config)
	if err != nil {
		return nil, err
	}
	store, err := config.Config.Open(ctx, e.access(config, write))
	if err != nil {
		return nil, err
	}
	description, err := store.Describe(ctx)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	s := &session{Engine: e, config: config, store: store, identity: identityOf(config, description)}
	s.report, s.archives, s.pacer = report, map[string]*archive.Archive{}, pacer{rate: config.Rate}
	s.archivesDown, s.unresolvable = map[string]bool{}, map[string]error{}
	s.settings = map[string]string{"location": config.Config.Location()}
	maps.Copy(s.settings, config.Settings)
	maps.Copy(s.settings, description.Resolved)

	now := e.Clock().UTC()
	if !description.Now.IsZero() {
		s.skew = description.Now.Sub(now)
	}
	var notes sync.Mutex
	s.run = retention.Run{
		Store: config.Name, Now: now.Add(min(s.skew, 0)), Clock: e.Clock,
		Interval: cmp.Or(config.Schedule.LongestGap(), e.Policy.Schedule.LongestGap()), Memos: e.State.Memos(s.identity),
		KindMemos: e.State.Memos("kind " + config.Kind), Minimums: e.minimums(obliged, config, s.identity),
		Note: func(note retention.Note) {
			notes.Lock()
			defer notes.Unlock()
			note.Text = e.Policy.Secrets.Scrub(note.Text)
			report.note(note)
		},
	}
	if write {
		s.run.Copy, s.run.Intact = s.copySegment, s.intact
	}
	if err := errors.Join(s.loadHolds(ctx), s.loadExpiring(ctx), s.loadRestored(ctx), s.rememberIdentity(ctx, write)); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return s, nil
}

// withSession runs work on an open store.
func (e *Engine) withSession(ctx context.Context, config policy.Store, write bool, report *StoreReport, work func(*session) error) error {
	defer e.progress(Progress{Store: config.Name, Finished: true})
	s, err := e.openSession(ctx, config, write, report)
	if err != nil {
		return err
	}
	err = errors.Join(work(s), s.store.Close())
	for _, a := range s.archives {
		err = errors.Join(err, a.Close())
	}
	return err
}

func (s *session) checkSkew() error {
	if s.skew.Abs() > s.Margins.MaxSkew {
		return fmt.Errorf("clock skew: the store's clock and ours are %s apart, and more than %s is too much to tell what is due",
			s.skew.Abs().Round(time.Second), s.Margins.MaxSkew)
	}
	return nil
}

func (s *session) loadHolds(ctx context.Context) error {
	return s.State.Read(ctx, func(tx state.Tx) error {
		all, err := tx.Holds(ctx)
		if err != nil {
			return err
		}
		s.holds, s.ended, s.unresolved, s.run.Holds = nil, nil, nil, nil
		for _, h := range all {
			switch {
			case h.Identity == s.identity:
				s.holds = append(s.holds, h)
			case !h.Active():
				s.ended = append(s.ended, h)
			case s.mightBeBoundBy(h):
				s.unresolved = append(s.unresolved, h)
			}
		}
		for _, h := range slices.Concat(s.holds, s.unresolved) {
			// A hold that is only perhaps on this store stops deletion, but must not have its items copied or changed.
			if h.Active() && (h.Unresolved == nil || s.isTargetOf(h)) {
				s.run.Holds = append(s.run.Holds, h.Hold)
			}
		}
		s.holdsVersion, err = tx.HoldsVersion(ctx, s.identity)
		return err
	})
}

func (s *session) stages() []retention.Stage {
	return append(slices.Clone(s.store.Stages()), expiry{s})
}

func (s *session) stage(name string) (retention.Stage, error) {
	for _, stage := range s.stages() {
		if stage.Info().Name == name {
			return stage, nil
		}
	}
	return nil, fmt.Errorf("a %s store has no stage %q", s.config.Kind, name)
}

// forget makes the session drop what its store would remember.
func (s *session) forget() {
	s.run.Memos, s.run.KindMemos = forgetful{s.run.Memos}, forgetful{s.run.KindMemos}
}

// forgetful reads memos and drops writes.
type forgetful struct{ retention.Memos }

func (forgetful) Save(context.Context, map[string]string) error { return nil }
