package restored

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// placePrefix sets these apart from a kind's other places. `keeptil store retire` takes a place with its prefix.
const placePrefix = "restored/"

// Remember enters a place, such as a stream or a database, that has copies. A restore calls it before it writes there,
// so that no crash leaves a copy of which nothing knows.
func Remember(ctx context.Context, run retention.Run, place string) error {
	return run.Places.Save(ctx, map[string]string{placePrefix + place: "restored copies"})
}

// Places lists, in order, the places that have had copies and have not been seen empty since. Inspect must look at each.
func Places(ctx context.Context, run retention.Run) ([]string, error) {
	memos, err := run.Places.Load(ctx, placePrefix)
	var places []string
	for _, key := range slices.Sorted(maps.Keys(memos)) {
		places = append(places, strings.TrimPrefix(key, placePrefix))
	}
	return places, err
}

// ForgetEmpty forgets the places in which isEmpty finds no copy. A look that fails forgets nothing.
// Call it from an applier, under the store's lease: a plan could see a place that a restore is about to fill.
func ForgetEmpty(ctx context.Context, run retention.Run, isEmpty func(place string) (bool, error)) error {
	places, err := Places(ctx, run)
	if err != nil {
		return err
	}
	var keys []string
	for _, place := range places {
		empty, err := isEmpty(place)
		if err != nil {
			return err
		}
		if empty {
			keys = append(keys, placePrefix+place)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return storekit.Forget(ctx, run.Places, keys...)
}
