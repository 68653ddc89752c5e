package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// baseline is what a store's policy is compared with before an unattended run deletes anything.
//
// The policy last applied is not enough. A mistyped window that has nothing due tonight
// would be applied, and then delete tomorrow with nothing left to compare it with.
type baseline struct {
	Address string `json:"address"`
	// Identity is empty until the store has been applied.
	Identity string `json:"identity,omitempty"`
	// Approved is the last policy that someone has seen a plan for, or one that surely deletes no more than that.
	Approved pastPolicy `json:"approved"`
	// Applied is the last one that a run went ahead under. It is nil when that is Approved.
	Applied *pastPolicy `json:"applied,omitempty"`
}

type pastPolicy struct {
	// Store is the name that the store had.
	Store    string          `json:"store"`
	Terms    policy.Terms    `json:"terms"`
	Snapshot policy.Snapshot `json:"snapshot"`
}

func (b baseline) policies() []pastPolicy {
	if b.Applied == nil {
		return []pastPolicy{b.Approved}
	}
	return []pastPolicy{b.Approved, *b.Applied}
}

// baselineMemos has a baseline under each store's name.
func (e *Engine) baselineMemos() retention.Memos { return e.State.Memos(session.BaselinesTable) }

func (e *Engine) policyNow(store policy.Store) pastPolicy {
	return pastPolicy{Store: store.Name, Terms: e.Policy.Terms(store), Snapshot: e.Policy.Snapshot()}
}

// findBaseline follows a store that has been renamed, or is reached in another way. It returns no name if there is none.
func (e *Engine) findBaseline(ctx context.Context, store policy.Store, identity string) (name string, found baseline, err error) {
	memos, err := e.baselineMemos().Load(ctx, "")
	if err != nil {
		return "", baseline{}, err
	}
	departed := slices.DeleteFunc(slices.Sorted(maps.Keys(memos)), e.InPolicy)
	for _, name := range slices.Insert(departed, 0, store.Name) {
		if memos[name] == "" {
			continue
		}
		var b baseline
		if err := json.Unmarshal([]byte(memos[name]), &b); err != nil {
			return "", baseline{}, fmt.Errorf("read the policy last applied to store %s: %w", name, retention.MemoError{Key: name})
		}
		if b.Address == session.AddressOf(store) || b.Identity == identity {
			return name, b, nil
		}
	}
	return "", baseline{}, nil
}

// advanceBaseline follows the decision to let a plan delete.
func (a *applying) advanceBaseline(ctx context.Context, s *StoreRun, plan *StorePlan) error {
	if a.AdHoc || a.onlyCopies {
		return nil
	}
	terms := a.Policy.Terms(s.Config)
	// A saved plan that was made under other obligations or archives shows nobody what these would delete.
	if plan.Terms != terms.Digest() {
		return nil
	}
	name, b, err := a.findBaseline(ctx, s.Config, s.Identity)
	if err != nil {
		return err
	}
	if name == "" && a.reviews() {
		return nil // nothing was due in a new store, so its first deletion is still to be approved
	}
	last := b.policies()[len(b.policies())-1]
	approves := !a.reviews() || len(plan.changesSince(terms, b.Approved)) == 0
	unchanged := name == s.Config.Name && b.Identity == s.Identity && last.Terms.Digest() == plan.Terms
	if unchanged && (b.Applied == nil || !approves) {
		return nil
	}
	b.Address = session.AddressOf(s.Config)
	b.Identity = s.Identity
	b.Applied = new(a.policyNow(s.Config))
	if approves {
		b.Approved = *b.Applied
		b.Applied = nil
	}
	text, err := json.Marshal(b)
	if err != nil {
		return err
	}
	memos := map[string]string{name: ""}
	memos[s.Config.Name] = string(text)
	return a.baselineMemos().Save(ctx, memos)
}

// AdoptPolicy takes the policy as approved for the stores that have no baseline, unless it may be a change. It is none
// if no other policy has been applied from this state, or if the state has no baselines yet and this policy was applied last.
func (e *Engine) AdoptPolicy(ctx context.Context) error {
	known, err := e.baselineMemos().Load(ctx, "")
	if err != nil {
		return err
	}
	unknown := slices.DeleteFunc(slices.Clone(e.Policy.Stores), func(store policy.Store) bool { return known[store.Name] != "" })
	if len(unknown) == 0 {
		return nil
	}
	isApply := func(r audit.Record) bool { return r.Type == audit.Run && r.Facts["command"] == audit.ApplyCommand }
	var applied *audit.Record
	err = e.State.Read(ctx, func(tx state.Tx) (err error) {
		if len(known) == 0 {
			applied, err = audit.Last(ctx, tx, isApply)
		} else {
			applied, err = audit.First(ctx, tx, func(r audit.Record) bool { return isApply(r) && r.PolicyHash != e.Policy.Hash })
		}
		return err
	})
	if err != nil || applied != nil && applied.PolicyHash != e.Policy.Hash {
		return err
	}
	adopted := map[string]string{}
	for _, store := range unknown {
		text, err := json.Marshal(baseline{Address: session.AddressOf(store), Approved: e.policyNow(store)})
		if err != nil {
			return err
		}
		adopted[store.Name] = string(text)
	}
	return e.baselineMemos().Save(ctx, adopted)
}
