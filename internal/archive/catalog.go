package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// parallelReads hides a cloud's latency over many small manifests.
const parallelReads = 16

// Listed is a segment with its manifest.
type Listed struct {
	Archive *Archive
	Entry
	// Manifest is nil for a segment that is unfinished, or whose manifest has the given Damage.
	Manifest *Manifest
	Damage   *DamageError
	// Owner is the name that its store has now, where the state knows it.
	Owner string
	// Lacks is a name that, by the state's index, neither its records nor their parents have. It is empty if none was asked about.
	Lacks string
}

// FirstArchivedAt is when the segment, or the oldest part of a merged one, was archived.
func (l Listed) FirstArchivedAt() time.Time {
	if l.IsMerged() {
		return l.Manifest.Merged.FirstArchivedAt
	}
	return l.ArchivedAt
}

// Damaged returns the segment marked as one that must not be trusted.
func (l Listed) Damaged(problem string) Listed {
	l.Manifest = nil
	l.Damage = &DamageError{Archive: l.Archive.Name, Segment: l.Segment, Problem: problem}
	return l
}

// Unfinished reports whether the segment is what a killed run left. Nothing was deleted on the strength of it.
func (l Listed) Unfinished() bool {
	// An old version can have lost its manifest, or have one that cannot be read.
	return l.Manifest == nil && l.Damage == nil && (l.Archive == nil || !l.Archive.isOldView)
}

// Encrypted reports whether the segment's file is.
func (l Listed) Encrypted() bool { return strings.HasSuffix(l.File, encryptedEnding) }

// Describe reads the manifests of listed segments.
func (a *Archive) Describe(ctx context.Context, entries []Entry) ([]Listed, error) {
	listed := make([]Listed, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, entry := range entries {
		listed[i] = Listed{Archive: a, Entry: entry}
		if !entry.HasManifest {
			continue
		}
		group.Go(func() error {
			m, err := a.Manifest(ctx, entry.Segment)
			if damage, ok := errors.AsType[DamageError](err); ok {
				listed[i].Damage = &damage
				return nil
			}
			listed[i].Manifest = &m
			if err == nil && entry.File == "" {
				listed[i] = listed[i].Damaged("its file is missing")
			}
			return err
		})
	}
	return listed, group.Wait()
}

// Catalog is the segments of some archives, oldest first.
type Catalog []Listed

// Catalog lists the archive and reads every manifest.
func (a *Archive) Catalog(ctx context.Context) (Catalog, error) {
	entries, err := a.Entries(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := a.Describe(ctx, entries)
	return Catalog(listed).Sorted(), err
}

// Entries collects what List yields.
func (a *Archive) Entries(ctx context.Context) (entries []Entry, err error) {
	for entry, err := range a.List(ctx) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// Sorted puts the catalog in its order.
func (c Catalog) Sorted() Catalog {
	slices.SortFunc(c, func(a, b Listed) int {
		return cmp.Or(a.ArchivedAt.Compare(b.ArchivedAt), strings.Compare(a.Segment, b.Segment))
	})
	return c
}

// Of returns a store's segments, with those that it wrote under a name that the policy no longer has. identity may be empty.
func (c Catalog) Of(p *policy.Policy, store, identity string) Catalog {
	same := map[string]bool{identity: true}
	for _, segment := range c {
		if (segment.Store == store || segment.Owner == store) && segment.Manifest != nil {
			same[segment.Manifest.Identity] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(c), func(segment Listed) bool {
		_, another := p.Store(segment.Store)
		return segment.Store != store && segment.Owner != store && (another || segment.Manifest == nil || !same[segment.Manifest.Identity])
	})
}

// OfKind leaves out the segments of other kinds of store.
func (c Catalog) OfKind(kind string) Catalog {
	return slices.DeleteFunc(slices.Clone(c), func(segment Listed) bool { return segment.Manifest != nil && segment.Manifest.Kind != kind })
}

// Each visits the records of all finished segments. It counts those that are damaged or whose key is not here, and goes on.
func (c Catalog) Each(ctx context.Context, visit func(Listed, retention.Record)) (unread int, err error) {
	for _, segment := range c {
		if segment.Unfinished() {
			continue
		}
		err := segment.Each(ctx, func(record retention.Record) error {
			visit(segment, record)
			return ctx.Err()
		})
		if Unreadable(err) {
			unread++
		} else if err != nil {
			return unread, err
		}
	}
	return unread, nil
}
