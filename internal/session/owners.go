package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
)

// InPolicy reports whether the policy has a store of that name.
func (e *Env) InPolicy(store string) bool {
	_, found := e.Policy.Store(store)
	return found
}

// owns reports whether expiring a segment falls to this store. The segments of a store that has left
// the policy must expire too, so they fall to the first store that uses their archive, else to the first of all.
func (s *Session) owns(segment state.Segment) bool {
	if s.InPolicy(segment.Store) {
		return segment.Store == s.Config.Name
	}
	heir := max(slices.IndexFunc(s.Policy.Stores, func(store policy.Store) bool { return slices.Contains(store.Archives, segment.Archive) }), 0)
	return segment.Identity == s.Identity || s.Policy.Stores[heir].Name == s.Config.Name
}

// loadExpiring finds the archives with a keep in which the store has segments, or will have.
func (s *Session) loadExpiring(ctx context.Context) error {
	// One job on a store outside the policy leaves the policy's archives alone.
	if named, found := s.Policy.Store(s.Config.Name); !found || !maps.Equal(named.Settings, s.Config.Settings) {
		return nil
	}
	return s.State.Read(ctx, func(tx state.Tx) (err error) {
		s.owners, err = tx.SegmentOwners(ctx)
		for _, a := range s.Policy.Archives {
			used := slices.ContainsFunc(s.owners, func(owner state.Segment) bool { return owner.Archive == a.Name && s.owns(owner) })
			if a.Keep != nil && (used || slices.Contains(s.Config.Archives, a.Name)) {
				s.expiring = append(s.expiring, a)
				maps.Copy(s.Settings, a.Settings())
			}
		}
		return err
	})
}

// ClaimSegments keeps a renamed store's segments its own.
func (s *Session) ClaimSegments(ctx context.Context) error {
	for _, owner := range s.owners {
		if owner.Identity != s.Identity || s.InPolicy(owner.Store) {
			continue
		}
		if err := s.State.Write(ctx, func(tx state.Tx) error { return tx.RenameSegmentOwner(ctx, s.Identity, owner.Store, s.Config.Name) }); err != nil {
			return err
		}
	}
	return nil
}
