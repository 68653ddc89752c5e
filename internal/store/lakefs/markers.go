package lakefs

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/storekit"
)

// markerPrefix and a hold's id are a key in the repository's metadata. Its value is the hold's name.
const markerPrefix = "keeptil.hold."

// Enforce marks each repository in one request. One that fails does not stop the others, unless the server has stopped answering.
func (s *store) Enforce(ctx context.Context, _ retention.Run, holds retention.Holds, _ retention.HoldCopies) (failures error) {
	for _, r := range s.selected {
		if r.ReadOnly {
			continue
		}
		failures = errors.Join(failures, r.addMarkers(ctx, holds.Where(r.concerns)))
		if ctx.Err() != nil || errors.Is(failures, stall.Err) {
			break
		}
	}
	return failures
}

func (r *repository) addMarkers(ctx context.Context, holds retention.Holds) error {
	if holds.Len() == 0 {
		return nil
	}
	metadata, err := r.Metadata(ctx)
	if err != nil {
		return err
	}
	missing := map[string]string{}
	for _, hold := range holds.All() {
		if metadata[markerPrefix+hold.ID] != hold.Name {
			missing[markerPrefix+hold.ID] = hold.Name
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return r.SetMetadata(ctx, missing)
}

// Lift also looks in repositories that the policy has since left out.
func (s *store) Lift(ctx context.Context, _ retention.Run, released retention.Holds) error {
	for _, r := range s.all {
		selected := slices.Contains(s.selected, r)
		if !selected && released.Where(r.concerns).Len() == 0 {
			continue
		}
		if err := r.removeMarkers(ctx, released); err != nil && selected {
			return err
		}
	}
	return nil
}

func (r *repository) removeMarkers(ctx context.Context, released retention.Holds) error {
	metadata, err := r.Metadata(ctx)
	var keys []string
	for _, marker := range storekit.MarkersIn(metadata, markerPrefix) {
		if released.Has(marker.ID) {
			keys = append(keys, markerPrefix+marker.ID)
		}
	}
	if err != nil || len(keys) == 0 {
		return err
	}
	return r.DeleteMetadata(ctx, keys...)
}

// Markers reads every repository at the start of a run, and before a batch only the batch's.
func (s *store) Markers(ctx context.Context) ([]retention.Marker, error) {
	repositories := s.selected
	if s.checking != nil {
		repositories = []*repository{s.checking}
	}
	all := map[string]string{}
	for _, r := range repositories {
		metadata, err := r.Metadata(ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, metadata)
	}
	return storekit.MarkersIn(all, markerPrefix), nil
}
