package session

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// doubtMemos is the identity under which the doubts are kept, each by its ID.
const doubtMemos = "doubts"

// Doubt stands in for memos that were dropped, until someone has made sure that nothing depends on them.
// Meanwhile prove gives no verdict for the stores in its scope, and its Risks say what else waits.
type Doubt struct {
	ID string `json:"id"`
	Scope
	Lost string `json:"lost"`
	retention.Risks
}

// Scope is the stores that some memos were kept for. The zero value is every store.
type Scope struct {
	Kind     string `json:"kind,omitempty"`
	Identity string `json:"identity,omitempty"`
	// Store is the name that the store of that identity had, if it was in the policy. Some kinds' identities can change.
	Store string `json:"store,omitempty"`
}

func (s Scope) String() string {
	switch {
	case s.Store != "":
		return "store " + s.Store
	case s.Identity != "":
		return "the store with the identity " + s.Identity
	case s.Kind != "":
		return "every " + s.Kind + " store"
	}
	return "every store"
}

func (s Scope) has(open *Session) bool {
	if s.Identity == "" {
		return s.Kind == "" || s.Kind == open.Config.Kind
	}
	return s.Identity == open.Identity || s.Store == open.Config.Name
}

// DoubtError is a doubt as the reason why something is not done.
type DoubtError struct{ Doubt }

func (e DoubtError) Error() string {
	return fmt.Sprintf("a damaged memo was dropped, so keeptil no longer knows %s; check that, and run `keeptil state repair --clear %s --reason TEXT`", e.Lost, e.ID)
}

// loadDoubts takes a doubt that is itself damaged for the worst that there can be.
func loadDoubts(ctx context.Context, tx state.Tx) ([]Doubt, error) {
	memos, err := tx.LoadMemos(ctx, doubtMemos, "")
	doubts := []Doubt{}
	for _, id := range slices.Sorted(maps.Keys(memos)) {
		var d Doubt
		if json.Unmarshal([]byte(memos[id]), &d) != nil || d.ID != id {
			d = Doubt{ID: id, Lost: "what it told of", Risks: retention.Risks{Deletion: true, Erasure: true}}
		}
		doubts = append(doubts, d)
	}
	return doubts, err
}

// checkDoubts reads the state afresh. A repair drops a memo and leaves its doubt in one transaction,
// so a check that follows the reading of the memos cannot miss both.
func (s *Session) checkDoubts(ctx context.Context, matters func(retention.Risks) bool) error {
	return s.State.Read(ctx, func(tx state.Tx) error {
		doubts, err := loadDoubts(ctx, tx)
		for _, d := range doubts {
			if d.has(s) && matters(d.Risks) {
				return DoubtError{d}
			}
		}
		return err
	})
}

// CheckMayDelete fails with a DoubtError while a dropped memo might have kept some of the store's data.
func (s *Session) CheckMayDelete(ctx context.Context) error {
	return s.checkDoubts(ctx, func(risks retention.Risks) bool { return risks.Deletion })
}

// CheckMayProve fails with a DoubtError while a dropped memo might have changed a verdict.
func (s *Session) CheckMayProve(ctx context.Context) error {
	return s.checkDoubts(ctx, func(retention.Risks) bool { return true })
}

// checkAllSearched fails with a DoubtError while a dropped memo might have told of another place to search.
func (s *Session) checkAllSearched(ctx context.Context) error {
	return s.checkDoubts(ctx, func(risks retention.Risks) bool { return risks.Erasure })
}

// ClearDoubt ends a doubt. The record is someone's word that nothing depends on what the memos knew.
func (e *Env) ClearDoubt(ctx context.Context, id, reason string) error {
	if err := e.OpenLog(ctx); err != nil {
		return err
	}
	return e.State.Write(ctx, func(tx state.Tx) error {
		doubts, err := loadDoubts(ctx, tx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(doubts, func(d Doubt) bool { return d.ID == id })
		if i < 0 {
			return retention.Usagef("there is no doubt %q; `keeptil state repair` lists them", id)
		}
		d := doubts[i]
		record := audit.Record{Type: audit.Retirement, Store: d.Store, Identity: d.Identity, Reason: reason, Facts: map[string]string{"doubt": id}}
		if _, err := e.Append(ctx, tx, record, nil); err != nil {
			return err
		}
		return tx.SaveMemo(ctx, doubtMemos, id, "")
	})
}
