package session

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A store that leaves the policy takes its `personal` key with it, and its segments stay.
// So the state keeps the last policy under which each store with that key was applied.

type rememberedPersonal struct {
	Digest   string          `json:"digest"`
	Snapshot policy.Snapshot `json:"snapshot"`
}

func (e *Env) personalMemos() retention.Memos { return e.State.Memos(personalTable) }

func (e *Env) loadPersonal(ctx context.Context, store string) (remembered rememberedPersonal, err error) {
	memos, err := e.personalMemos().Load(ctx, store)
	if err != nil || memos[store] == "" {
		return remembered, err
	}
	if err := json.Unmarshal([]byte(memos[store]), &remembered); err != nil {
		return remembered, fmt.Errorf("read the `personal` key that store %s had: %w", store, retention.MemoError{Key: store})
	}
	return remembered, nil
}

// RememberPersonal is for a store of the policy that is being applied.
func (s *Session) RememberPersonal(ctx context.Context) error {
	remembered, err := s.loadPersonal(ctx, s.Config.Name)
	digest := s.Config.PersonalDigest()
	if err != nil || remembered.Digest == digest {
		return err
	}
	if s.Config.Personal == nil {
		return storekit.Forget(ctx, s.personalMemos(), s.Config.Name)
	}
	text := storekit.Encode(rememberedPersonal{Digest: digest, Snapshot: s.Policy.Snapshot()})
	return s.personalMemos().Save(ctx, map[string]string{s.Config.Name: string(text)})
}

// FormerStore returns a store that has left the policy, as it was last applied. Its Personal is nil if it had none. It must not be opened.
func (e *Env) FormerStore(ctx context.Context, name string) (policy.Store, error) {
	remembered, err := e.loadPersonal(ctx, name)
	if err != nil || remembered.Digest == "" {
		return policy.Store{Name: name}, err
	}
	earlier, err := e.Policy.Earlier(remembered.Snapshot, name, name)
	if err != nil {
		return policy.Store{}, fmt.Errorf("read the `personal` key that store %s had: %w", name, err)
	}
	store, _ := earlier.Store(name)
	return store, nil
}

// Departed is a store that has left the policy, and still has segments.
type Departed struct {
	policy.Store
	// Heirs are the stores of the policy to which those segments fall.
	Heirs []string
}

// DepartedStores lists them all.
func (e *Env) DepartedStores(ctx context.Context) (departed []Departed, err error) {
	var owners []state.SegmentOwner
	err = e.State.Read(ctx, func(tx state.Tx) error {
		owners, err = tx.SegmentOwners(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	oldOwners, err := e.oldOwners(ctx)
	if err != nil {
		return nil, err
	}
	for _, owner := range append(owners, oldOwners...) {
		if e.InPolicy(owner.Store) || len(e.Policy.Stores) == 0 {
			continue
		}
		i := slices.IndexFunc(departed, func(d Departed) bool { return d.Name == owner.Store })
		if i < 0 {
			store, err := e.FormerStore(ctx, owner.Store)
			if err != nil {
				return nil, err
			}
			i = len(departed)
			departed = append(departed, Departed{Store: store})
		}
		departed[i].Heirs = append(departed[i].Heirs, e.heirOf(owner.Archive))
	}
	return departed, nil
}
