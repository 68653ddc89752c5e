package session

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// identityOf includes the kind, so that two kinds can never share an identity.
func identityOf(config policy.Store, description retention.Description) string {
	return config.Kind + ":" + description.Identity
}

// AddressOf is what can be told of a store without contacting it.
func AddressOf(config policy.Store) string { return config.Kind + " at " + config.Config.Location() }

func sameAddress(a, b policy.Store) bool { return AddressOf(a) == AddressOf(b) }

// hasAddress reports whether some store in the policy is at the same address.
func (e *Env) hasAddress(config policy.Store) bool {
	return slices.ContainsFunc(e.Policy.Stores, func(store policy.Store) bool { return sameAddress(store, config) })
}

// identities has, for each address, the identity of the store that keeptil last changed there.
func (e *Env) identities() retention.Memos { return e.State.Memos("identities") }

// LastIdentity is empty for a store that this state has not worked on.
func (e *Env) LastIdentity(ctx context.Context, config policy.Store) (string, error) {
	known, err := e.identities().Load(ctx, AddressOf(config))
	return known[AddressOf(config)], err
}

func (s *Session) rememberIdentity(ctx context.Context, mode Mode) error {
	if mode == ReadOnly {
		return nil
	}
	last, err := s.LastIdentity(ctx, s.Config)
	if err != nil || last == s.Identity {
		return err
	}
	return s.identities().Save(ctx, map[string]string{AddressOf(s.Config): s.Identity})
}

// inheritMemos gives the store the memos and places of the last identity at its address. It must come before rememberIdentity.
// A session that only reads leaves that identity as the last one, and so goes on with its memos, as RetirePlace does.
func (s *Session) inheritMemos(ctx context.Context, mode Mode) error {
	last, err := s.LastIdentity(ctx, s.Config)
	if err != nil || last == "" || last == s.Identity {
		return err
	}
	memos, places := s.State.Memos(last), s.places(last)
	if mode == ReadOnly {
		s.Run.Memos = memos
		s.Run.Places = places
		return nil
	}
	return errors.Join(copyMissing(ctx, memos, s.Run.Memos), copyMissing(ctx, places, s.Run.Places))
}

// copyMissing overwrites nothing, since a run by another route to the store may have written something newer.
func copyMissing(ctx context.Context, from, to retention.Memos) error {
	memos, err := from.Load(ctx, "")
	if err != nil {
		return err
	}
	present, err := to.Load(ctx, "")
	if err != nil {
		return err
	}
	for key := range present {
		delete(memos, key)
	}
	return to.Save(ctx, memos)
}

// access tells a store that is being opened of the policy's others of its kind.
func (e *Env) access(config policy.Store, mode Mode) retention.Access {
	access := retention.Access{Write: mode == ReadWrite, Clock: e.Clock, Footprints: e.Policy.FootprintsBeside(config)}
	for _, store := range e.Policy.Stores {
		if store.Kind != config.Kind {
			continue
		}
		peer := retention.Peer{Name: store.Name}
		if len(store.Unset) == 0 {
			peer.Config = store.Config
		}
		access.Peers = append(access.Peers, peer)
	}
	return access
}
