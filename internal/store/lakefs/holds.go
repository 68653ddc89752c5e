package lakefs

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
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
	return hold.Matches(r.refName(name, time.Time{}))
}

// holdsBranch goes by the last write: only the end of a branch's life is known well enough to put it outside a hold's dates.
func (r *repository) holdsBranch(hold retention.Hold, name string, active time.Time) bool {
	return r.holdsRef(hold, name) && !active.Before(hold.From)
}

// holdsIn returns the holds that may match something in the repository.
func (r *repository) holdsIn(run retention.Run) retention.Holds {
	return run.Holds.Where(r.concerns)
}

// heldPrefix is what all the paths that a hold matches start with.
func (r *repository) heldPrefix(pattern retention.Glob) string {
	if prefix, inside := strings.CutPrefix(pattern.Prefix(), r.Name+"/"); inside {
		return prefix
	}
	return ""
}

// pin is how a hold remembers a branch's head, so that deleting or resetting the branch does not shed it.
func (r *repository) pin(commit string) string { return r.key() + "/" + commit }

// holdOn returns a hold on an object, by its path or by its branch.
func (r *repository) holdOn(holds retention.Holds, branch string, o api.Object) (retention.Hold, bool) {
	if holds.Len() == 0 {
		return retention.Hold{}, false
	}
	return holds.Covering(r.objectName(o), r.refName(branch, o.Time()))
}

// holdOnBranch names a hold on the branch itself, or on an object that it has and the default branch lacks.
func (r *repository) holdOnBranch(ctx context.Context, holds retention.Holds, branch string, dates branchDates) (string, error) {
	for _, hold := range holds.All() {
		if r.holdsBranch(hold, branch, dates.active()) {
			return hold.Name, nil
		}
		if !r.holdsPaths(hold) {
			continue
		}
		isHeld := func(o api.Object) bool { return hold.Covers(r.objectName(o)) }
		err := r.eachUnshared(ctx, branch, r.DefaultBranch+"@", r.heldPrefix(hold.Match.Glob), isHeld, func(api.Object) error { return retention.ErrEnough })
		if errors.Is(err, retention.ErrEnough) {
			return hold.Name, nil
		}
		if err != nil {
			return "", err
		}
	}
	return "", nil
}

// CheckHold refuses the patterns that can match nothing, although they look as if they did.
func (s *store) CheckHold(_ context.Context, run retention.Run, hold retention.Hold) error {
	start := hold.Match.Prefix()
	switch {
	case hold.Match.IsLiteral() && !strings.ContainsAny(start, "/@"):
		return retention.Usagef("a hold in lakeFS names REPO/PATH or REPO@BRANCH; for all of a repository write '%s[/@]*'", start)
	case strings.HasPrefix(start, "lakefs://"):
		return retention.Usagef("a hold in lakeFS names REPO/PATH or REPO@BRANCH, with no lakefs:// before it and no branch in the path")
	case slices.ContainsFunc(s.selected, func(r *repository) bool { return r.concerns(hold) }):
		run.Warnf("other_tools", "a hold binds keeptil alone: lakeFS's own GC job ignores it, and users can still delete branches")
	}
	return nil
}

func (s *store) Enforce(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	for _, r := range s.selected {
		if r.ReadOnly || !r.concerns(hold) {
			continue
		}
		metadata, err := r.Metadata(ctx)
		if err == nil && metadata[markerPrefix+hold.ID] != hold.Name {
			err = r.SetMetadata(ctx, markerPrefix+hold.ID, hold.Name)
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
	if s.checking != nil {
		repositories = []*repository{s.checking}
	}
	var markers []retention.Marker
	for _, r := range repositories {
		metadata, err := r.Metadata(ctx)
		if err != nil {
			return nil, err
		}
		markers = storekit.Union(markers, storekit.MarkersIn(metadata, markerPrefix)...)
	}
	return markers, nil
}
