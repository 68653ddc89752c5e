package legalhold

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// InFlight is a batch whose intent was recorded before a hold, and which acted without it.
type InFlight struct {
	// Intent is its record in the audit log.
	Intent int64            `json:"intent"`
	Run    string           `json:"run"`
	Rule   string           `json:"rule"`
	Action retention.Action `json:"action"`
	Scope  string           `json:"scope,omitempty"`
	Done   retention.Tally  `json:"done"`
	// Items are all that it acted on, whether or not the hold names them.
	Items []retention.ID `json:"items"`
}

// maxNamedInFlight keeps the note short. The report has all the items.
const maxNamedInFlight = 10

func (f InFlight) String() string {
	var names []string
	for _, id := range f.Items[:min(len(f.Items), maxNamedInFlight)] {
		names = append(names, string(id))
	}
	if len(f.Items) > maxNamedInFlight {
		names = append(names, "and more, which --json lists")
	}
	return fmt.Sprintf("Run %s had begun a batch before the hold, and its %s took %d items of %s: %s. Restore those that the hold needs from an archive or a backup.", f.Run, f.Action, f.Done.Items, f.Rule, strings.Join(names, ", "))
}

// noteInFlight goes with the hold's record, so that every other intent was checked against the hold.
// The store's identity is not known yet, so it takes the intents of all stores.
func (p *placing) noteInFlight(ctx context.Context, tx state.Tx) (err error) {
	p.since, err = tx.AuditSize(ctx)
	if err != nil {
		return err
	}
	open, err := tx.AllOpenIntents(ctx)
	if err != nil {
		return err
	}
	p.inFlight = nil
	for _, seq := range open {
		intent, err := audit.Get(ctx, tx, seq)
		if err != nil {
			return err
		}
		// A duplicate that was placed earlier has bound the batches since then.
		if slices.ContainsFunc(p.rows, func(h state.Hold) bool { return h.Unresolved != nil || !intent.Time.After(h.PlacedAt) }) {
			p.inFlight = append(p.inFlight, intent)
		}
	}
	return nil
}

func (p *placing) recordsSince(ctx context.Context, tx state.Tx) ([]audit.Record, error) {
	return audit.Range(ctx, tx, p.since, math.MaxInt64)
}

func (p *placing) concerns(intent audit.Record) bool {
	return slices.ContainsFunc(p.rows, func(h state.Hold) bool {
		if h.Unresolved == nil {
			return intent.Identity == h.Identity
		}
		return intent.Identity == h.Unresolved.LastIdentity || intent.Store == h.Store
	})
}

// reportInFlight says what the batches in flight took. Those that are still open are its error.
func (p *placing) reportInFlight(ctx context.Context, report *Report) error {
	intents := slices.DeleteFunc(p.inFlight, func(r audit.Record) bool { return !p.concerns(r) })
	if len(intents) == 0 {
		return nil
	}
	var open []string
	err := p.State.Read(ctx, func(tx state.Tx) error {
		records, err := p.recordsSince(ctx, tx)
		if err != nil {
			return err
		}
		for _, intent := range intents {
			i := slices.IndexFunc(records, func(r audit.Record) bool { return r.Intent != nil && *r.Intent == intent.Seq })
			if i < 0 {
				open = append(open, fmt.Sprintf("intent %d of run %s (%s, %d items)", intent.Seq, intent.Run, intent.Rule, intent.Items.Items))
			} else if records[i].Done.Items > 0 {
				took, err := itemsTaken(ctx, tx, intent, records[i])
				if err != nil {
					return err
				}
				report.InFlight = append(report.InFlight, took)
				p.notes.Add(retention.Note{Level: retention.Warning, Topic: "in_flight", Text: took.String()})
			}
		}
		return nil
	})
	if len(open) > 0 {
		return errors.Join(err, fmt.Errorf("these batches began before it, are still open, and may remove held items: %s", strings.Join(open, ", ")))
	}
	return err
}

func itemsTaken(ctx context.Context, tx state.Tx, intent, outcome audit.Record) (InFlight, error) {
	listed := intent
	if outcome.Digest != "" { // only some were done
		listed = outcome
	}
	batch, err := audit.Items(ctx, tx, listed)
	took := InFlight{Intent: intent.Seq, Run: intent.Run, Rule: intent.Rule, Action: intent.Action, Scope: batch.Scope, Done: *outcome.Done}
	for _, item := range batch.Items {
		took.Items = append(took.Items, item.ID)
	}
	return took, err
}

// awaitIntents waits until the intents are closed, or the time for that is over.
func awaitIntents(ctx context.Context, s *session.Session, intents []audit.Record) (err error) {
	stillOpen := func() (bool, error) {
		open, err := s.OpenIntents(ctx)
		return slices.ContainsFunc(open, func(r audit.Record) bool {
			return slices.ContainsFunc(intents, func(earlier audit.Record) bool { return earlier.Seq == r.Seq })
		}), err
	}
	open, err := stillOpen()
	if err != nil || !open {
		return err
	}
	leases, err := s.NewLeases(ctx, s.Run.ID)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, leases.Close(ctx)) }()
	deadline := time.After(s.Margins.HoldWait)
	for open && err == nil {
		// If the lease is free their run is dead, and they are ours to settle.
		err = leases.Acquire(ctx, s.Identity)
		if err == nil {
			return s.Settle(ctx)
		}
		if _, taken := errors.AsType[state.LeaseError](err); !taken {
			return err
		}
		if !pauseUntil(ctx, s.Env, deadline) {
			return nil
		}
		open, err = stillOpen()
	}
	return err
}

// pauseUntil is the wait between two looks at a run. It is false once the deadline has come, or ctx has ended.
func pauseUntil(ctx context.Context, e *session.Env, deadline <-chan time.Time) bool {
	select {
	case <-time.After(min(e.Margins.HoldWait/10, 100*time.Millisecond)):
		return true
	case <-deadline:
	case <-ctx.Done():
	}
	return false
}
