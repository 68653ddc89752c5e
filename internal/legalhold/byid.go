package legalhold

import (
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// withIDs narrows some parts of a hold to those with the given ids. With no ids it keeps them all.
func withIDs(parts []state.Hold, ids []string) ([]state.Hold, error) {
	if len(ids) == 0 {
		return parts, nil
	}
	present := session.HoldsOf(parts)
	for _, id := range ids {
		if !present.Has(id) {
			return nil, retention.Usagef("hold %s has no part in force with the id %q, so nothing was released", parts[0].Name, id)
		}
	}
	return storekit.Filter(parts, func(h state.Hold) bool { return slices.Contains(ids, h.ID) }), nil
}
