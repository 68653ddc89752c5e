// Package legalhold places and releases legal holds. Package session enforces them.
package legalhold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// Report is the result of placing or releasing a hold.
type Report struct {
	Holds []state.Hold `json:"holds"`
	// Matched is what a new hold matches now. It is nil when the store could not be asked.
	Matched *retention.Tally `json:"matched,omitempty"`
	// InFlight is what batches that began before a new hold have acted on since.
	InFlight []InFlight      `json:"in_flight,omitempty"`
	Notes    retention.Notes `json:"notes,omitempty"`
}

// maxHoldName keeps a name short enough for every store's marker.
const maxHoldName = 200

// CheckName says what is wrong with the name of a new hold.
func CheckName(name string) error {
	if strings.TrimSpace(name) == "" || len(name) > maxHoldName || !utf8.ValidString(name) {
		return retention.Usagef("a hold's name is 1 to %d bytes of UTF-8", maxHoldName)
	}
	return nil
}

// placing is one call of Add.
type placing struct {
	*session.Env
	config policy.Store
	hold   state.Hold
	// since is the size of the audit log when the hold was recorded, and inFlight are the intents that were open then.
	since    int64
	inFlight []audit.Record
	matched  *retention.Tally
	notes    retention.Notes
	// contacted is set once the store is open, and refusal if it cannot keep such a hold.
	contacted bool
	refusal   error
}

// Add places a hold. It returns a report whenever the hold is in force, even with an error.
//
// The hold is recorded before the store is contacted, since a run may be deleting meanwhile and the store may be slow,
// locked or down. Resolving it, marking the store and counting come afterwards. If they fail, the next run does them.
func Add(ctx context.Context, e *session.Env, config policy.Store, hold retention.Hold) (*Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	p := &placing{Env: e, config: config}
	if err := p.recordHold(ctx, hold); err != nil {
		return nil, err
	}
	err := p.tellStore(ctx)
	if !p.contacted {
		err = p.awaitRun(ctx, err)
	}
	if p.refusal != nil {
		return nil, p.refusal
	}
	report := &Report{Holds: []state.Hold{p.hold}, Matched: p.matched}
	err = errors.Join(err, p.reportInFlight(context.WithoutCancel(ctx), report))
	report.Notes = p.notes
	err = cmp.Or(err, p.notes.Err())
	if err != nil {
		// The cause is only text here: a variable that is not set must not make this look like a refusal.
		return report, fmt.Errorf("hold %s is recorded and binds keeptil from now on, but: %s", hold.Name, err.Error())
	}
	return report, nil
}

// recordHold stores the hold, unless one with all the same fields is in force already.
func (p *placing) recordHold(ctx context.Context, hold retention.Hold) error {
	last, err := p.LastIdentity(ctx, p.config)
	if err != nil {
		return err
	}
	hold.ID = p.NewID()
	hold.Pins = nil
	target := &state.Target{Address: session.AddressOf(p.config), LastIdentity: last}
	p.hold = state.Hold{Hold: hold, Store: p.config.Name, Kind: p.config.Kind, Unresolved: target, PlacedAt: p.Clock().UTC()}
	return p.State.Write(ctx, func(tx state.Tx) error {
		holds, err := tx.Holds(ctx)
		if err != nil {
			return err
		}
		duplicate := slices.IndexFunc(holds, p.isDuplicate)
		if duplicate >= 0 {
			p.hold = holds[duplicate]
			return p.noteInFlight(ctx, tx)
		}
		if err := p.RecordHold(ctx, tx, p.hold); err != nil {
			return err
		}
		return p.noteInFlight(ctx, tx)
	})
}

func (p *placing) isDuplicate(h state.Hold) bool {
	mine := p.hold
	sameStore := h.Unresolved == nil && h.Identity == mine.Unresolved.LastIdentity ||
		h.Unresolved != nil && h.Unresolved.Address == mine.Unresolved.Address
	return h.Active() && sameStore && h.Name == mine.Name && h.Owner == mine.Owner && h.Reason == mine.Reason &&
		h.Match.String() == mine.Match.String() && h.From.Equal(mine.From) && h.To.Equal(mine.To)
}

// tellStore resolves the hold, waits for the batches in flight, and marks the store.
func (p *placing) tellStore(ctx context.Context) error {
	return p.WithSession(ctx, p.config, session.ReadWrite, &p.notes, func(s *session.Session) error {
		p.contacted = true
		// The duplicate is on the store that was at this address before, so this one needs a hold of its own.
		if p.hold.Unresolved == nil && p.hold.Identity != s.Identity {
			if err := p.recordHold(ctx, p.hold.Hold); err != nil {
				return err
			}
		}
		s.Run.ID = p.hold.ID
		match, err := s.Resolve(ctx, p.hold.Hold)
		if _, refused := errors.AsType[retention.UsageError](err); refused && p.hold.Unresolved != nil {
			return p.withdraw(context.WithoutCancel(ctx), err)
		} else if err != nil {
			return err
		}
		p.matched = new(match.Tally)
		p.hold, err = s.Bind(context.WithoutCancel(ctx), p.hold.ID, match)
		if err != nil {
			return err
		}
		// The store is told last, so that no batch in flight undoes it, and whether or not they finish.
		p.inFlight = slices.DeleteFunc(p.inFlight, func(r audit.Record) bool { return !p.concerns(r) })
		err = awaitIntents(ctx, s, p.inFlight)
		err = errors.Join(err, s.EnforceAgain(context.WithoutCancel(ctx), p.hold.ID))
		if err != nil {
			return err
		}
		if len(p.inFlight) > 0 {
			match, err = s.Resolve(ctx, p.hold.Hold)
			if err != nil {
				return err
			}
			p.matched = new(match.Tally)
		}
		if match.Tally.Items == 0 {
			s.Run.Warnf("matched_nothing", "hold %s matches nothing now; it will cover whatever matches later", p.hold.Name)
		}
		return nil
	})
}

// withdraw ends a hold that its store refuses. Left in force, it would stop all deletion there and keep nothing that it names.
func (p *placing) withdraw(ctx context.Context, refusal error) error {
	err := p.State.Write(ctx, func(tx state.Tx) error {
		_, err := p.RecordRelease(ctx, tx, p.hold, "the store cannot keep this hold as it was given")
		return err
	})
	if err != nil {
		return errors.Join(refusal, err)
	}
	p.refusal = refusal
	return nil
}

// awaitRun is for a store that would not open. A run may have its file locked. That run
// resolves the hold before its next batch, or else it ends and the store can be opened.
func (p *placing) awaitRun(ctx context.Context, unopened error) (err error) {
	leases, err := p.NewLeases(ctx, p.hold.ID)
	if err != nil {
		return errors.Join(unopened, err)
	}
	defer func() { err = errors.Join(err, leases.Close(ctx)) }()
	deadline := time.After(p.Margins.HoldWait)
	for waited := false; ; waited = true {
		err := leases.Acquire(ctx, session.LocationLease(p.config))
		if err == nil && waited {
			return p.tellStore(ctx)
		}
		if _, running := errors.AsType[state.LeaseError](err); !running {
			return errors.Join(notToldError(unopened), err)
		}
		resolved, err := p.findResolution(ctx)
		if resolved || err != nil {
			return err
		}
		if !pauseUntil(ctx, p.Env, deadline) {
			return notToldError(unopened)
		}
	}
}

func notToldError(cause error) error {
	return fmt.Errorf("the store could not be told, so its own expiry goes on until a run reaches it: %w", cause)
}

// findResolution takes over the count of a run that has resolved the hold.
func (p *placing) findResolution(ctx context.Context) (found bool, err error) {
	err = p.State.Read(ctx, func(tx state.Tx) error {
		records, err := p.recordsSince(ctx, tx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(records, func(r audit.Record) bool { return r.Type == audit.Resolution && r.Facts[session.HoldFact] == p.hold.ID })
		if i < 0 {
			return nil
		}
		found = true
		p.matched = records[i].Items
		p.hold, err = tx.Hold(ctx, p.hold.ID)
		return err
	})
	return found, err
}
