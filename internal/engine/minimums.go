package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// obligedStore is a store in the policy that a keep_at_least obligation covers.
type obligedStore struct {
	policy.Store
	// identity is empty where it is not known.
	identity string
}

// minimumsOn lists the keep_at_least obligations that name a store in the policy.
func (e *Engine) minimumsOn(store policy.Store) retention.Minimums {
	var minimums retention.Minimums
	for _, o := range e.Policy.Obligations {
		for _, covered := range o.Covers {
			name, rule, _ := strings.Cut(covered, "/")
			if name == store.Name && o.KeepAtLeast != nil {
				minimums = append(minimums, retention.Minimum{Obligation: o.Name, Config: store.Config, Rule: rule, From: o.From, Length: *o.KeepAtLeast})
			}
		}
	}
	return minimums
}

// obligedStores finds the stores whose obligations could bind the given one, which may be
// the same system under another name or at another address.
func (e *Engine) obligedStores(ctx context.Context, config policy.Store) ([]obligedStore, error) {
	var stores []obligedStore
	for _, store := range e.Policy.Stores {
		if store.Kind != config.Kind || len(e.minimumsOn(store)) == 0 {
			continue
		}
		identity, err := e.lastIdentity(ctx, store)
		if err != nil {
			return nil, err
		}
		// A verb can name a system in any way, so its state may never have seen the policy's way.
		if !sameAddress(store, config) && !slices.ContainsFunc(e.Policy.Stores, func(s policy.Store) bool { return sameAddress(s, config) }) {
			if answer, err := e.askIdentity(ctx, store); err == nil {
				identity = answer
			}
		}
		stores = append(stores, obligedStore{Store: store, identity: identity})
	}
	return stores, nil
}

// minimums returns the obligations that bind an open store.
func (e *Engine) minimums(obliged []obligedStore, config policy.Store, identity string) retention.Minimums {
	var minimums retention.Minimums
	for _, store := range obliged {
		if sameAddress(store.Store, config) || store.identity == identity {
			minimums = append(minimums, e.minimumsOn(store.Store)...)
		}
	}
	return minimums
}

func (e *Engine) askIdentity(ctx context.Context, config policy.Store) (string, error) {
	if len(config.Unset) > 0 {
		return "", config.Unset
	}
	store, err := config.Config.Open(ctx, e.access(config, false))
	if err != nil {
		return "", err
	}
	description, err := store.Describe(ctx)
	return identityOf(config, description), errors.Join(err, store.Close())
}
