package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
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
	return segment.Identity == s.Identity || s.heirOf(segment.Archive) == s.Config.Name
}

func (e *Env) heirOf(archive string) string {
	heir := max(slices.IndexFunc(e.Policy.Stores, func(store policy.Store) bool { return slices.Contains(store.Archives, archive) }), 0)
	return e.Policy.Stores[heir].Name
}

// bearsOnSegments reports whether a hold on another store may cover segments that fall to this one.
func (s *Session) bearsOnSegments(h state.Hold) bool {
	return slices.ContainsFunc(s.owners, func(owner state.SegmentOwner) bool {
		isForeign := owner.Identity != s.Identity && s.owns(owner.Segment)
		return isForeign && (h.Store == owner.Store || h.Identity == owner.Identity || isOnPerson(h.Hold))
	})
}

// loadExpiring finds the archives with a keep in which the store has segments or will have, and those that have its hold copies.
func (s *Session) loadExpiring(ctx context.Context) error {
	// One job on a store outside the policy leaves the policy's archives alone.
	if named, found := s.Policy.Store(s.Config.Name); !found || !maps.Equal(named.Settings, s.Config.Settings) {
		return nil
	}
	oldOwners, err := s.oldOwners(ctx)
	if err != nil {
		return err
	}
	return s.State.Read(ctx, func(tx state.Tx) (err error) {
		s.owners, err = tx.SegmentOwners(ctx)
		s.owners = append(s.owners, oldOwners...)
		for _, a := range s.Policy.Archives {
			owned := storekit.Filter(s.owners, func(owner state.SegmentOwner) bool { return owner.Archive == a.Name && s.owns(owner.Segment) })
			ofRules := slices.Contains(s.Config.Archives, a.Name) || slices.ContainsFunc(owned, func(owner state.SegmentOwner) bool { return owner.HasOthers })
			// A hold's first copies must not change the settings, or they would void a saved plan.
			if a.Keep != nil && ofRules {
				maps.Copy(s.Settings, a.Settings())
			}
			if a.Keep != nil && ofRules || slices.ContainsFunc(owned, func(owner state.SegmentOwner) bool { return owner.HasHoldCopies }) {
				s.expiring = append(s.expiring, a)
			}
			if a.Options.Versions.OlderThan != nil && (ofRules || len(owned) > 0) {
				s.versioned = append(s.versioned, a)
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
