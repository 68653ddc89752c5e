package session

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Focus says which manifests a reader needs from the archive itself. A catalog has every segment, whatever its focus.
// The zero value needs them all.
type Focus struct {
	// Name, if set, is the only name that the reader looks for. The segments that do not have it are marked as lacking it.
	Name string
	// Stored, if set, has the names to look for in its place.
	Stored retention.StoredNames
	// Skips picks the segments for which the index's copy of the manifest will do.
	Skips func(archive.Manifest) bool
}

func (f Focus) rulesOut(scope string, filter archive.NameFilter) bool {
	if f.Stored == nil {
		return !filter.MayHave(f.Name)
	}
	names, isKnown := f.Stored(scope)
	return isKnown && !slices.ContainsFunc(names, filter.MayHave)
}

// FromIndex opens only the manifests that the index cannot stand in for. name may be empty.
func FromIndex(name string) Focus {
	return Focus{Name: name, Skips: func(archive.Manifest) bool { return true }}
}

// FocusOn opens the manifests of the segments that may have what a query selects.
func FocusOn(query archive.Query) Focus {
	return Focus{Name: query.Name(), Skips: func(m archive.Manifest) bool { return !m.MayHave(query.From, query.To) }}
}

// Catalog lists the archives, and marks as damaged each segment that is not as this state wrote it, a missing one too.
func (e *Env) Catalog(ctx context.Context, archives []*archive.Archive) (archive.Catalog, error) {
	return e.CatalogFor(ctx, archives, Focus{})
}

// CatalogFor is Catalog for a reader that has no use for some segments.
func (e *Env) CatalogFor(ctx context.Context, archives []*archive.Archive, focus Focus) (archive.Catalog, error) {
	var catalog archive.Catalog
	for _, a := range archives {
		listed, err := e.catalogOf(ctx, a, focus)
		if err != nil {
			return nil, err
		}
		catalog = append(catalog, listed...)
	}
	return catalog.Sorted(), nil
}

func (e *Env) catalogOf(ctx context.Context, a *archive.Archive, focus Focus) (archive.Catalog, error) {
	inv, err := e.takeInventory(ctx, a, focus)
	if err != nil {
		return nil, err
	}
	inv.dropSpareCopies()
	catalog, err := inv.describe(ctx, focus)
	if err != nil {
		return nil, err
	}
	holds, err := e.Holds(ctx)
	for name, segment := range inv.known {
		if _, isListed := inv.listed[name]; isListed || inv.isTrimmedAway(segment.Segment, e.Clock()) {
			continue
		}
		// A bucket's own lifecycle rule may remove what is past its keep.
		held := slices.ContainsFunc(holds, func(h state.Hold) bool { return h.Active() && h.Identity == segment.Identity })
		if (a.PastKeep(segment.ArchivedAt, e.Clock()) || archive.IsHoldCopy(name)) && !held {
			continue
		}
		entry := archive.Entry{Segment: name, Store: segment.Store, ArchivedAt: segment.ArchivedAt}
		catalog = append(catalog, archive.Listed{Archive: a, Entry: entry}.Damaged("it is missing, and keeptil did not expire it"))
	}
	return catalog, err
}

// inventory is what an archive has, beside what the state knows of it. Its maps are by the segments' names.
type inventory struct {
	archive *archive.Archive
	listed  map[string]archive.Entry
	known   map[string]state.IndexedSegment
	// lacking are the segments whose filters rule out the name that is looked for.
	lacking map[string]bool
	merges  []state.Merge
}

// takeInventory allows for a run that is under way. A listing can pass a merged segment's place before that is written,
// and reach its sources after they are deleted. So each segment that the state gains or loses meanwhile is looked up again.
func (e *Env) takeInventory(ctx context.Context, a *archive.Archive, focus Focus) (*inventory, error) {
	var before []string
	err := e.State.Read(ctx, func(tx state.Tx) (err error) {
		before, err = tx.SegmentNames(ctx, a.Name)
		return err
	})
	if err != nil {
		return nil, err
	}
	inv := &inventory{archive: a, listed: map[string]archive.Entry{}, known: map[string]state.IndexedSegment{}, lacking: map[string]bool{}}
	for entry, err := range a.List(ctx) {
		if err != nil {
			return nil, err
		}
		inv.listed[entry.Segment] = entry
	}
	if err := e.State.Read(ctx, func(tx state.Tx) error { return inv.readState(ctx, tx, focus) }); err != nil {
		return nil, err
	}
	changed := inv.changedSince(before)
	found, err := a.Find(ctx, changed)
	for _, segment := range changed {
		delete(inv.listed, segment)
	}
	maps.Copy(inv.listed, found)
	return inv, err
}

func (inv *inventory) readState(ctx context.Context, tx state.Tx, focus Focus) error {
	rows, err := tx.IndexedSegments(ctx, inv.archive.Name)
	if err != nil {
		return err
	}
	for _, row := range rows {
		inv.known[row.Name] = row
	}
	inv.merges, err = tx.Merges(ctx)
	if err != nil || focus.Name == "" {
		return err
	}
	return tx.EachNameFilter(ctx, inv.archive.Name, func(segment string, names []byte) {
		inv.lacking[segment] = focus.rulesOut(inv.known[segment].Scope, names)
	})
}

// changedSince returns the segments that the state has gained or lost.
func (inv *inventory) changedSince(before []string) (changed []string) {
	slices.Sort(before)
	for _, name := range before {
		if _, isKnown := inv.known[name]; !isKnown {
			changed = append(changed, name)
		}
	}
	for name := range inv.known {
		if _, wasKnown := slices.BinarySearch(before, name); !wasKnown {
			changed = append(changed, name)
		}
	}
	return changed
}

// dropSpareCopies leaves out the side of an unfinished merge that does not count, but only while the other side has all its records.
func (inv *inventory) dropSpareCopies() {
	for _, merge := range inv.merges {
		counted, spare := sidesOf(merge)
		isLost := func(name string) bool { return !inv.isAsWritten(name) }
		if merge.Archive != inv.archive.Name || slices.ContainsFunc(counted, isLost) {
			continue
		}
		for _, name := range spare {
			if _, isKnown := inv.known[name]; !isKnown {
				delete(inv.listed, name)
			}
		}
	}
}

// isAsWritten reports whether a segment is listed with both its files, and with the size that the index has.
func (inv *inventory) isAsWritten(name string) bool {
	entry := inv.listed[name]
	return entry.HasManifest && entry.File != "" && entry.Bytes == inv.known[name].Bytes
}

// isTrimmedAway reports whether a run has deleted a merged segment for one without its oldest parts, and has yet to record the outcome.
func (inv *inventory) isTrimmedAway(segment state.Segment, now time.Time) bool {
	if segment.Parts == 0 || !inv.archive.PastKeep(segment.MergedFrom, now) {
		return false
	}
	for name, other := range inv.known {
		if other.ArchivedAt.Equal(segment.ArchivedAt) && archive.FolderOf(name) == archive.FolderOf(segment.Name) && inv.isAsWritten(name) {
			return true
		}
	}
	return false
}

// describe gives each listed segment its manifest, from the index where that will do.
func (inv *inventory) describe(ctx context.Context, focus Focus) (catalog archive.Catalog, err error) {
	var opened []archive.Entry
	for name, entry := range inv.listed {
		segment := archive.Listed{Archive: inv.archive, Entry: entry, Owner: inv.known[name].Store}
		if focus.Skips != nil && inv.isAsWritten(name) {
			segment.Manifest = indexedManifest(inv.known[name])
		}
		if inv.lacking[name] {
			segment.Lacks = focus.Name
		}
		if segment.Manifest != nil && (segment.Lacks != "" || focus.Skips(*segment.Manifest)) {
			catalog = append(catalog, segment)
		} else {
			opened = append(opened, entry)
		}
	}
	described, err := inv.archive.Describe(ctx, opened)
	for _, segment := range described {
		row, isKnown := inv.known[segment.Segment]
		if isKnown {
			segment = checkAgainstLog(segment, row.Segment)
		}
		catalog = append(catalog, segment)
	}
	return catalog, err
}
