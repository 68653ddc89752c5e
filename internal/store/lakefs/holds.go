package lakefs

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

// markerPrefix and a hold's id are a key in the repository's metadata. Its value is the hold's name.
const markerPrefix = "keeptil.hold."

func (r *repository) holdsPaths(hold retention.Hold) bool {
	return hold.Match.MayMatchUnder(r.Name + "/")
}

func (r *repository) concerns(hold retention.Hold) bool {
	return r.holdsPaths(hold) || hold.Match.MayMatchUnder(r.Name+"@")
}

func (r *repository) holdsRef(hold retention.Hold, name string) bool {
	return hold.Match.Match(r.Name + "@" + name)
}

// heldPrefix is what all the paths that a hold matches start with.
func (r *repository) heldPrefix(hold retention.Hold) string {
	if prefix, inside := strings.CutPrefix(hold.Match.Prefix(), r.Name+"/"); inside {
		return prefix
	}
	return ""
}

// pin is how a hold remembers a branch's head, so that deleting or resetting the branch does not shed it.
func (r *repository) pin(commit string) string { return r.key() + "/" + commit }

// holdOn returns a hold on an object, by its path or by its branch.
func (r *repository) holdOn(holds retention.Holds, branch string, o api.Object) (retention.Hold, bool) {
	if len(holds) == 0 {
		return retention.Hold{}, false
	}
	if hold, held := holds.Covering(retention.Name{Text: r.Name + "/" + o.Path, Time: o.Time()}); held {
		return hold, true
	}
	return holds.Covering(retention.Name{Text: r.Name + "@" + branch, Time: o.Time()})
}

// holdOnBranch returns a hold on the branch itself, or on an object that it has and the default branch lacks.
func (r *repository) holdOnBranch(ctx context.Context, holds retention.Holds, branch string, s sighting) (retention.Hold, bool, error) {
	for _, hold := range holds {
		// Only the end of a branch's life is known well enough to put it outside a hold's dates.
		if r.holdsRef(hold, branch) && !s.active().Before(hold.From) {
			return hold, true, nil
		}
		if !r.holdsPaths(hold) {
			continue
		}
		trunk := r.Cursor(r.DefaultBranch + "@")
		for o, err := range r.Objects(ctx, branch, r.heldPrefix(hold)) {
			if err != nil {
				return hold, false, err
			}
			if !hold.Spans(o.Time()) || !hold.Match.Match(r.Name+"/"+o.Path) {
				continue
			}
			if shared, err := trunk.At(ctx, o.Path); err != nil || shared != o {
				return hold, true, err
			}
		}
	}
	return retention.Hold{}, false, nil
}

func (s *store) Enforce(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	for _, r := range s.selected {
		if r.ReadOnly || !r.concerns(hold) {
			continue
		}
		metadata, err := r.Metadata(ctx)
		if key := markerPrefix + hold.ID; err == nil && metadata[key] != hold.Name {
			err = r.SetMetadata(ctx, key, hold.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Lift also looks in repositories that the policy has since left out.
func (s *store) Lift(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	for _, r := range s.all {
		if !r.concerns(hold) {
			continue
		}
		metadata, err := r.Metadata(ctx)
		if _, marked := metadata[markerPrefix+hold.ID]; marked {
			err = r.DeleteMetadata(ctx, markerPrefix+hold.ID)
		}
		if err != nil && slices.Contains(s.selected, r) {
			return err
		}
	}
	return nil
}

// Markers reads every repository at the start of a run, and before a batch only the batch's.
func (s *store) Markers(ctx context.Context) ([]retention.Marker, error) {
	repositories := s.selected
	if s.inHand != nil {
		repositories = []*repository{s.inHand}
	}
	var markers []retention.Marker
	for _, r := range repositories {
		metadata, err := r.Metadata(ctx)
		if err != nil {
			return nil, err
		}
		for _, key := range slices.Sorted(maps.Keys(metadata)) {
			id, isMarker := strings.CutPrefix(key, markerPrefix)
			if marker := (retention.Marker{ID: id, Name: metadata[key]}); isMarker && !slices.Contains(markers, marker) {
				markers = append(markers, marker)
			}
		}
	}
	return markers, nil
}
