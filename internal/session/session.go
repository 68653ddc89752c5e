package session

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
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Mode says whether a store is opened to be changed.
type Mode bool

// The modes. ReadOnly must work with read-only credentials.
const (
	ReadOnly  Mode = false
	ReadWrite Mode = true
)

// Session is one open store, with its holds.
type Session struct {
	*Env
	Config   policy.Store
	Store    retention.Store
	Features retention.Features
	// Identity includes the kind, so that two kinds can never share one.
	Identity string
	// Settings are the policy's and those that the store resolved.
	Settings map[string]string
	Run      retention.Run
	// Claims are the leases that a session which applies must still have.
	Claims []state.Claim
	skew   time.Duration

	// OwnHolds are those on this store, released ones too.
	OwnHolds []state.Hold
	signed   *audit.Holds
	// ended were released on other identities. A store that was restored or copied may still carry their markers.
	ended []state.Hold
	// Unresolved are the new holds that might be on this store. unresolvable says, by their ids, why some stay so.
	Unresolved   []state.Hold
	unresolvable map[string]error

	// requested are the persons of all open requests as the state has them, and erasing are those of Run.Erasing.
	requested, erasing []retention.Person
	// admitted has the names of the only requests that the session may erase for. It is nil until they are first read.
	admitted []string
	// lastWithdrawal is what the state said when they were read.
	lastWithdrawal string

	restored restoredRecords
	// arithmetic is worked out when it is first needed.
	arithmetic *obligation.Report

	archives map[string]*archive.Archive // those that are open
	expiring []policy.Archive
	// versioned are the archives from which old versions of the store's segments go.
	versioned []policy.Archive
	owners    []state.SegmentOwner
	// checkedCopies has what isIntact found, by copyKey.
	checkedCopies map[string]bool
	// ArchivesDown stop deletion at the next batch, whatever the stage made of their errors.
	ArchivesDown map[string]bool
}

func (e *Env) openSession(ctx context.Context, config policy.Store, mode Mode, notes *retention.Notes) (*Session, error) {
	if len(config.Unset) > 0 {
		return nil, config.Unset
	}
	// This comes first, since it may open the very file that the store is about to lock.
	obliged, err := e.obligedStores(ctx, config)
	if err != nil {
		return nil, err
	}
	store, err := config.Open(ctx, e.access(config, mode))
	if err != nil {
		return nil, err
	}
	description, err := store.Describe(ctx)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	s := &Session{
		Env: e, Config: config, Store: store, Features: store.Features(), Identity: identityOf(config, description),
		Settings:     map[string]string{"location": config.Config.Location()},
		archives:     map[string]*archive.Archive{},
		ArchivesDown: map[string]bool{},
		unresolvable: map[string]error{},
	}
	maps.Copy(s.Settings, config.Settings)
	maps.Copy(s.Settings, description.Resolved)

	now := e.Clock().UTC()
	if !description.Now.IsZero() {
		s.skew = description.Now.Sub(now)
	}
	var noting sync.Mutex
	s.Run = retention.Run{
		Store: config.Name, HoldArchive: config.HoldArchive, Now: now.Add(min(s.skew, 0)), Clock: e.Clock,
		Interval:  cmp.Or(config.Schedule.LongestInterval(), e.Policy.Schedule.LongestInterval()),
		Memos:     e.State.Memos(s.Identity),
		KindMemos: e.State.Memos(kindPrefix + config.Kind),
		Places:    e.places(s.Identity),
		Minimums:  e.minimums(obliged, config, s.Identity),
		Note: func(note retention.Note) {
			noting.Lock()
			defer noting.Unlock()
			note.Text = e.Policy.Secrets.Scrub(note.Text)
			notes.Add(note)
		},
	}
	s.checkedCopies = map[string]bool{}
	s.Run.HasCopy = s.hasCopy
	if mode == ReadWrite {
		s.Run.Copy = s.copySegment
		s.Run.Intact = s.intact
	}
	if description.Unstable {
		if err := s.inheritMemos(ctx, mode); err != nil {
			return nil, errors.Join(err, store.Close())
		}
	}
	err = errors.Join(s.LoadHolds(ctx), s.loadExpiring(ctx), s.loadRestored(ctx), s.rememberIdentity(ctx, mode))
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return s, nil
}

// StoreError tells which store an error came from. Its text leaves that out, since a report has the store's name beside it.
type StoreError struct {
	Store string
	Err   error
}

func (e StoreError) Error() string { return e.Err.Error() }

func (e StoreError) Unwrap() error { return e.Err }

// WithSession runs work on an open store. What the store has to say is added to notes.
func (e *Env) WithSession(ctx context.Context, config policy.Store, mode Mode, notes *retention.Notes, work func(*Session) error) (err error) {
	defer e.ShowProgress(Progress{Store: config.Name, Finished: true})
	defer func() {
		if err != nil {
			err = StoreError{Store: config.Name, Err: err}
		}
	}()
	s, err := e.openSession(ctx, config, mode, notes)
	if err != nil {
		return err
	}
	err = errors.Join(work(s), s.Store.Close())
	for _, a := range s.archives {
		err = errors.Join(err, a.Close())
	}
	return err
}

// CheckSkew fails where the store's clock is too far from ours.
func (s *Session) CheckSkew() error {
	if s.skew.Abs() > s.Margins.MaxSkew {
		return fmt.Errorf("clock skew: the store's clock and ours are %s apart, and more than %s is too much to tell what is due",
			s.skew.Abs().Round(time.Second), s.Margins.MaxSkew)
	}
	return nil
}

// Stages are the store's own, and then those that work on its archives.
func (s *Session) Stages() []retention.Stage {
	return append(slices.Clone(s.Store.Stages()), archiveErasure{s}, oldErasure{s}, expiry{s}, s.archiveVersions(), merging{s})
}

// Stage finds a stage by its name.
func (s *Session) Stage(name string) (retention.Stage, error) {
	for _, stage := range s.Stages() {
		if stage.Info().Name == name {
			return stage, nil
		}
	}
	return nil, fmt.Errorf("a %s store has no stage %q", s.Config.Kind, name)
}

// DropMemoWrites makes the session drop what its store would remember.
func (s *Session) DropMemoWrites() {
	s.Run.Memos = storekit.ReadOnly{Memos: s.Run.Memos}
	s.Run.KindMemos = storekit.ReadOnly{Memos: s.Run.KindMemos}
	s.Run.Places = storekit.ReadOnly{Memos: s.Run.Places}
}
