package storekit

import (
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// MinimumsOn returns the minimums that cover an item. covers says whether the named rule of a store's Config has the item.
//
// That store may be another on the same system, with rules of its own. A minimum on a Config of an unknown type covers everything.
func MinimumsOn[Config retention.Config](run retention.Run, covers func(obliged Config, rule string) bool) retention.Minimums {
	if len(run.Minimums) == 0 {
		return nil
	}
	return run.Minimums.Where(func(m retention.Minimum) bool {
		obliged, known := m.Config.(Config)
		return m.Rule == "" || !known || covers(obliged, m.Rule)
	})
}

// MarkersIn finds the holds' markers among a store's own keys and values. A key is a prefix and a hold's id, and its value is the hold's name.
func MarkersIn(values map[string]string, prefix string) (markers []retention.Marker) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if id, isMarker := strings.CutPrefix(key, prefix); isMarker {
			markers = append(markers, retention.Marker{ID: id, Name: values[key]})
		}
	}
	return markers
}
