package session

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// LostHolds describes the holds that match no store any more, if there are any. One of the stores at hand could
// be their store in a form that we cannot recognise. seen has their identities, empty for those that did not answer.
func (e *Env) LostHolds(ctx context.Context, seen map[string]string, adHoc bool) (string, error) {
	holds, err := e.Holds(ctx)
	if err != nil {
		return "", err
	}
	var lost []string
	for _, h := range holds {
		_, atHand := seen[h.Store]
		if h.Active() && (atHand || !adHoc) && e.isLost(ctx, h, seen) {
			lost = append(lost, fmt.Sprintf("%q (placed on %s store %s)", h.Name, h.Kind, h.Store))
		}
	}
	if len(lost) == 0 {
		return "", nil
	}
	return "legal hold " + strings.Join(slices.Compact(lost), ", ") + " can no longer be matched to any store in the policy", nil
}

func (e *Env) isLost(ctx context.Context, h state.Hold, seen map[string]string) bool {
	if h.Unresolved != nil {
		_, found := e.targetOf(h)
		return !found
	}
	named, inPolicy := e.Policy.Store(h.Store)
	if seen[h.Store] == "" && inPolicy && named.Kind == h.Kind {
		return false // its store is there, and this run leaves it alone
	}
	return e.StoreOf(ctx, h, seen) == ""
}

// StoreOf returns the name that a hold's store has now. It contacts those not in seen, and adds them.
func (e *Env) StoreOf(ctx context.Context, h state.Hold, seen map[string]string) string {
	for name, identity := range seen {
		if identity == h.Identity {
			return name
		}
	}
	for _, config := range e.Policy.Stores {
		if _, asked := seen[config.Name]; asked || config.Kind != h.Kind {
			continue
		}
		seen[config.Name] = ""
		// A store that cannot be reached does not count as the hold's.
		_ = e.WithSession(ctx, config, ReadOnly, &retention.Notes{}, func(s *Session) error {
			seen[config.Name] = s.Identity
			return nil
		})
		if seen[config.Name] == h.Identity {
			return config.Name
		}
	}
	return ""
}
