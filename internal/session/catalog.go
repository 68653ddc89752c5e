package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/state"
)

// Catalog lists the archives, and marks as damaged each segment that is not as this state wrote it, a missing one too.
func (e *Env) Catalog(ctx context.Context, archives []*archive.Archive) (archive.Catalog, error) {
	var catalog archive.Catalog
	for _, a := range archives {
		listed, err := e.catalogOf(ctx, a)
		if err != nil {
			return nil, err
		}
		catalog = append(catalog, listed...)
	}
	return catalog.Sorted(), nil
}

func (e *Env) catalogOf(ctx context.Context, a *archive.Archive) (archive.Catalog, error) {
	// Only what the state knows both before and after the listing must be in it, since a run may be under way.
	before, err := e.knownSegments(ctx, a.Name)
	if err != nil {
		return nil, err
	}
	catalog, err := a.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	known, err := e.knownSegments(ctx, a.Name)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(known, func(name string, _ state.Segment) bool { return before[name].Name == "" })
	for i, listed := range catalog {
		segment, written := known[listed.Segment]
		delete(known, listed.Segment)
		switch {
		case !written || listed.Damage != nil:
		case listed.Manifest == nil:
			catalog[i] = listed.Damaged("its manifest is missing")
		case listed.Manifest.SHA256 != segment.SHA256:
			catalog[i] = listed.Damaged("its SHA-256 is not the one in the audit log")
		}
		catalog[i].Owner = segment.Store
	}
	holds, err := e.Holds(ctx)
	for _, segment := range known {
		// A bucket's own lifecycle rule may remove what is past its keep.
		held := slices.ContainsFunc(holds, func(h state.Hold) bool { return h.Active() && h.Identity == segment.Identity })
		if (a.PastKeep(segment.ArchivedAt, e.Clock()) || archive.IsHoldCopy(segment.Name)) && !held {
			continue
		}
		entry := archive.Entry{Segment: segment.Name, Store: segment.Store, ArchivedAt: segment.ArchivedAt}
		catalog = append(catalog, archive.Listed{Archive: a, Entry: entry}.Damaged("it is missing, and keeptil did not expire it"))
	}
	return catalog, err
}
