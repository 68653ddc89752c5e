package session

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// erasedPatterns is the identity of a memo for each hold whose pattern has an erased person's identifier, by the hold's id.
// The hold can outlast the request, and then nothing else tells that its pattern must go.
const erasedPatterns = "patterns to erase"

// AwaitsLift reports whether a store of the policy has yet to hear of a hold's release. That takes the hold's pattern.
func (e *Env) AwaitsLift(h state.Hold) bool {
	isItsStore := func(store policy.Store) bool { return store.Name == h.Store }
	return !h.Active() && h.Unresolved == nil && !h.Lifted && slices.ContainsFunc(e.Policy.Stores, isItsStore)
}

// ErasePatterns puts digests in place of some holds' patterns. The log has only those anyway.
// A hold that still needs its pattern keeps it until EraseReleasedPatterns finds that it does not.
func (e *Env) ErasePatterns(ctx context.Context, tx state.Tx, holds []state.Hold) error {
	for _, h := range holds {
		if err := tx.SaveMemo(ctx, erasedPatterns, h.ID, "once released"); err != nil {
			return err
		}
	}
	return e.eraseSpentPatterns(ctx, tx)
}

// EraseReleasedPatterns ends what ErasePatterns had to leave. It follows all that can lift a hold.
func (e *Env) EraseReleasedPatterns(ctx context.Context) error {
	var spent []state.Hold
	err := e.State.Read(ctx, func(tx state.Tx) (err error) {
		spent, err = e.withSpentPatterns(ctx, tx)
		return err
	})
	if err != nil || len(spent) == 0 {
		return err
	}
	if err := e.State.Write(ctx, func(tx state.Tx) error { return e.eraseSpentPatterns(ctx, tx) }); err != nil {
		return err
	}
	return e.State.Purge(ctx, e.Clock())
}

// withSpentPatterns returns the holds whose patterns are to be erased, and are not needed any more.
func (e *Env) withSpentPatterns(ctx context.Context, tx state.Tx) ([]state.Hold, error) {
	marked, err := tx.LoadMemos(ctx, erasedPatterns, "")
	if err != nil || len(marked) == 0 {
		return nil, err
	}
	signed, err := e.signedHolds(ctx, tx)
	if err != nil {
		return nil, err
	}
	return storekit.Filter(signed.All, func(h state.Hold) bool {
		return marked[h.ID] != "" && !h.Active() && !e.AwaitsLift(h) && !signed.Disputes(h.ID)
	}), nil
}

func (e *Env) eraseSpentPatterns(ctx context.Context, tx state.Tx) error {
	spent, err := e.withSpentPatterns(ctx, tx)
	if err != nil || len(spent) == 0 {
		return err
	}
	salt, err := audit.OpenSalt(ctx, tx)
	if err != nil {
		return err
	}
	for _, h := range spent {
		if !audit.IsDigest(h.Match.String()) {
			h.Match, err = retention.ParsePattern(salt.Pattern(h.Match))
		}
		if err != nil {
			return err
		}
		h.Pins = nil
		if err := errors.Join(tx.SaveHold(ctx, h), tx.SaveMemo(ctx, erasedPatterns, h.ID, "")); err != nil {
			return err
		}
	}
	return tx.PurgeBy(ctx, e.Clock())
}
