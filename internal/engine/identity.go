package engine

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// identityOf includes the kind, so that two kinds can never share an identity.
func identityOf(config policy.Store, description retention.Description) string {
	return config.Kind + ":" + description.Identity
}

// addressOf is what can be told of a store without contacting it.
func addressOf(config policy.Store) string { return config.Kind + " at " + config.Config.Location() }

func sameAddress(a, b policy.Store) bool { return addressOf(a) == addressOf(b) }

// hasAddress reports whether some store in the policy is at the same address.
func (e *Engine) hasAddress(config policy.Store) bool {
	return slices.ContainsFunc(e.Policy.Stores, func(store policy.Store) bool { return sameAddress(store, config) })
}

// identities has, for each address, the identity of the store that keeptil last changed there.
func (e *Engine) identities() retention.Memos { return e.State.Memos("identities") }

// lastIdentity is empty for a store that this state has not worked on.
func (e *Engine) lastIdentity(ctx context.Context, config policy.Store) (string, error) {
	known, err := e.identities().Load(ctx, addressOf(config))
	return known[addressOf(config)], err
}

func (s *session) rememberIdentity(ctx context.Context, write bool) error {
	if !write {
		return nil
	}
	last, err := s.lastIdentity(ctx, s.config)
	if err != nil || last == s.identity {
		return err
	}
	return s.identities().Save(ctx, map[string]string{addressOf(s.config): s.identity})
}

// access tells a store that is being opened of the policy's others of its kind.
func (e *Engine) access(config policy.Store, write bool) retention.Access {
	access := retention.Access{Write: write, Clock: e.Clock}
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
