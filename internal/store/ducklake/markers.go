package ducklake

import (
	"context"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// markerPrefix starts the key of a hold's row in the metadata table. DuckDB ignores keys that it does not know.
const markerPrefix = "keeptil_hold_"

// holdBypass is what can take held data without asking keeptil.
const holdBypass = "DuckDB's own CHECKPOINT, expire_snapshots and cleanup functions"

func isMarker(option catalog.Option) bool { return strings.HasPrefix(option.Key, markerPrefix) }

// readMarkers has the holds' names by the keys of their rows.
func (l *Lake) readMarkers(ctx context.Context) (map[string]string, error) {
	options, err := catalog.Get(ctx, l.catalog, catalog.Tx.Options)
	names := map[string]string{}
	for _, option := range options {
		if isMarker(option) {
			names[option.Key] = option.Value
		}
	}
	return names, err
}

func (l *Lake) markers(ctx context.Context) ([]retention.Marker, error) {
	names, err := l.readMarkers(ctx)
	return storekit.MarkersIn(names, markerPrefix), err
}

// addMarkers writes those that are missing, in one transaction.
func (l *Lake) addMarkers(ctx context.Context, _ retention.Run, holds retention.Holds, _ retention.HoldCopies) error {
	present, err := l.readMarkers(ctx)
	if err != nil {
		return err
	}
	missing := map[string]string{}
	for _, hold := range holds.All() {
		if present[markerPrefix+hold.ID] != hold.Name {
			missing[markerPrefix+hold.ID] = hold.Name
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return l.catalog.Write(ctx, func(tx catalog.Tx) error { return tx.SetMetadata(ctx, missing) })
}

func (l *Lake) removeMarkers(ctx context.Context, _ retention.Run, released retention.Holds) error {
	keys := storekit.Map(released.All(), func(hold retention.Hold) string { return markerPrefix + hold.ID })
	return l.catalog.Write(ctx, func(tx catalog.Tx) error { return tx.RemoveMetadata(ctx, keys) })
}
