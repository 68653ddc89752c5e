package engine

import (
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
	"github.com/keeptil/keeptil/internal/state"
)

// HoldReport is the result of placing or releasing a hold.
type HoldReport struct {
	Holds []state.Hold `json:"holds"`
	// Matched is what a new hold matches now.
	Matched *retention.Tally `json:"matched,omitempty"`
	Notes   []retention.Note `json:"notes,omitempty"`
}

// maxHoldName keeps a name short enough for every store's marker.
const maxHoldName = 200

// CheckHoldName says what is wrong with the name of a new hold.
func CheckHoldName(name string) error {
	if strings.TrimSpace(name) == "" || len(name) > maxHoldName || !utf8.ValidString(name) {
		return retention.Usagef("a hold's name is 1 to %d bytes of UTF-8", maxHoldName)
	}
	return nil
}

// Holds returns every hold, released ones too.
func (e *Engine) Holds(ctx context.Context) (holds []state.Hold, err error) {
	err = e.State.Read(ctx, func(tx state.Tx) error {
		holds, err = tx.Holds(ctx)
		return err
	})
	return holds, err
}

// AddHold places a hold. It returns a report whenever the hold is in force, even with an error.
func (e *Engine) AddHold(ctx context.Context, config policy.Store, hold retention.Hold) (report *HoldReport, err error) {
	if err := e.openLog(ctx); err != nil {
		return nil, err
	}
	var notes StoreReport
	err = e.withSession(ctx, config, true, &notes, func(s *session) error {
		hold.ID = e.newID()
		s.run.ID = hold.ID
		match, err := s.store.Resolve(ctx, s.run, hold)
		if err != nil {
			return err
		}
		hold.Pins = match.Pins
		placed, err := s.recordHold(ctx, hold, match.Tally)
		if err != nil {
			return err
		}
		report = &HoldReport{Holds: []state.Hold{placed}, Matched: &match.Tally}
		// The store is told last, so that no batch in flight undoes it, and whether or not they finish.
		waited, err := s.awaitIntents(ctx)
		err = errors.Join(err, s.loadHolds(context.WithoutCancel(ctx)))
		if err := errors.Join(err, s.store.Enforce(context.WithoutCancel(ctx), s.run, placed.Hold)); err != nil {
			return fmt.Errorf("hold %s is recorded and binds keeptil from now on, but: %w", hold.Name, err)
		}
		if waited {
			match, err = s.store.Resolve(ctx, s.run, placed.Hold)
		}
		if err == nil && match.Tally.Items == 0 {
			s.run.Warnf("matched_nothing", "hold %s matches nothing now; it will cover whatever matches later", hold.Name)
		}
		return err
	})
	if report != nil {
		report.Notes = notes.Notes
	}
	if notes.conclude(); err == nil && notes.Error != "" {
		err = errors.New(notes.Error)
	}
	return report, err
}

// recordHold stores the hold, unless its very twin is in force already.
func (s *session) recordHold(ctx context.Context, hold retention.Hold, matched retention.Tally) (state.Hold, error) {
	for _, h := range s.holds {
		if h.Active() && h.Name == hold.Name && h.Match.String() == hold.Match.String() && h.From.Equal(hold.From) && h.To.Equal(hold.To) &&
			h.Owner == hold.Owner && h.Reason == hold.Reason && slices.Equal(h.Pins, hold.Pins) {
			return h, nil
		}
	}
	placed := state.Hold{Hold: hold, Store: s.config.Name, Kind: s.config.Kind, Identity: s.identity, PlacedAt: s.Clock().UTC()}
	hold.Pins = nil // they name items, which the log must not
	return placed, s.State.Write(ctx, func(tx state.Tx) error {
		record := audit.Record{Type: audit.Hold, Store: placed.Store, Identity: s.identity, Hold: &hold, Reason: hold.Reason, Items: &matched}
		if _, err := s.append(ctx, tx, record, nil); err != nil {
			return err
		}
		return tx.AddHold(ctx, placed)
	})
}

// awaitIntents waits until no batch that was checked without the new hold is in flight.
func (s *session) awaitIntents(ctx context.Context) (waited bool, err error) {
	inFlight, err := s.openIntents(ctx)
	if err != nil || len(inFlight) == 0 {
		return false, err
	}
	newest := inFlight[len(inFlight)-1].Seq
	leases, err := s.NewLeases(ctx, s.run.ID)
	if err != nil {
		return true, err
	}
	defer func() { err = errors.Join(err, leases.Close(ctx)) }()
	for deadline := time.After(s.Margins.HoldWait); len(inFlight) > 0; {
		// If the lease is free their run is dead, and they are ours to settle.
		err := leases.Acquire(ctx, s.identity)
		if err == nil {
			return true, s.settle(ctx)
		} else if _, taken := errors.AsType[state.LeaseError](err); !taken {
			return true, err
		}
		select {
		case <-time.After(min(s.Margins.HoldWait/10, 100*time.Millisecond)):
		case <-deadline:
			return true, stillOpen(inFlight)
		case <-ctx.Done():
			return true, stillOpen(inFlight)
		}
		if inFlight, err = s.openIntents(ctx); err != nil {
			return true, err
		}
		inFlight = slices.DeleteFunc(inFlight, func(r audit.Record) bool { return r.Seq > newest })
	}
	return true, nil
}

func stillOpen(intents []audit.Record) error {
	var names []string
	for _, r := range intents {
		names = append(names, fmt.Sprintf("intent %d of run %s (%s, %d items)", r.Seq, r.Run, r.Rule, r.Items.Items))
	}
	return fmt.Errorf("these batches began before it, are still open, and may remove held items: %s", strings.Join(names, ", "))
}
