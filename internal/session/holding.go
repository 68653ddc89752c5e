package session

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// Holding returns what compares some holds with the store's archived records, under all the names that its kind gives them.
// segments lists the store's segments, and is called only if the kind needs to read them.
func (s *Session) Holding(ctx context.Context, holds retention.Holds, segments func() (archive.Catalog, error)) (archive.Holding, error) {
	holding, err := s.holdingByKind(ctx, holds, segments)
	return s.withPersonNames(holding, s.Config), err
}

// withPersonNames lets the holds on people reach the records in which a store's `personal` key finds them.
func (e *Env) withPersonNames(holding archive.Holding, store policy.Store) archive.Holding {
	people := holding.Holds.People(e.Policy.Erasure.IgnoreCase)
	if people.Len() == 0 || !readsRecords(store) {
		return holding
	}
	plain := holding
	holding.Namer = func(record retention.Record) retention.Names {
		hit, err := store.Personal.ReadRecord(people, record)
		if err != nil { // it may be anybody's
			for _, person := range people.All() {
				hit.By = append(hit.By, retention.PersonValue{Person: person.ID, Who: person.Values[0]})
			}
		}
		return slices.Concat(plain.Names(record), retention.PersonNames(hit.By, record.Time))
	}
	return holding
}

func (s *Session) holdingByKind(ctx context.Context, holds retention.Holds, segments func() (archive.Catalog, error)) (archive.Holding, error) {
	holding := archive.Holding{Holds: holds}
	if holds.Len() == 0 || s.Features.NameRecords == nil {
		return holding, nil
	}
	walk := func(ctx context.Context, visit func(retention.Record)) error {
		catalog, err := segments()
		if err != nil {
			return err
		}
		unread, err := catalog.OfKind(s.Config.Kind).Each(ctx, func(_ archive.Listed, record retention.Record) { visit(record) })
		holding.Partial = holding.Partial || unread > 0
		return err
	}
	var err error
	holding.Namer, err = s.Features.NameRecords(ctx, s.Run, holds, walk)
	if err != nil {
		return holding, fmt.Errorf("compare the holds with the archives: %w", err)
	}
	return holding, nil
}

// SegmentsOnce returns a function that lists the store's segments when it is first called.
func (s *Session) SegmentsOnce(ctx context.Context) func() (archive.Catalog, error) {
	return sync.OnceValues(func() (archive.Catalog, error) { return s.Segments(ctx) })
}

// ArchivedMatch is what a hold covers in the archives.
type ArchivedMatch struct {
	// Records are those that rules archived, and Copies those that holds did. Each version of an item is one.
	Records, Copies int64
}

// ArchivedMatches has an ArchivedMatch for each hold's id.
type ArchivedMatches struct {
	ByHold map[string]ArchivedMatch
	// Any is what at least one of the holds covers.
	Any ArchivedMatch
	// Unread counts the segments that may have more, and are damaged or encrypted to a key that is not here.
	Unread int
}

func (m *ArchivedMatch) count(segment archive.Listed, records int64) {
	if archive.IsHoldCopy(segment.Segment) {
		m.Copies += records
	} else {
		m.Records += records
	}
}

// CountArchived counts what each hold covers in the store's archives, in one pass.
func (s *Session) CountArchived(ctx context.Context, holds retention.Holds) (ArchivedMatches, error) {
	matches := ArchivedMatches{ByHold: map[string]ArchivedMatch{}}
	segments := s.SegmentsOnce(ctx)
	catalog, err := segments()
	if err != nil || len(catalog) == 0 {
		return matches, err
	}
	holding, err := s.Holding(ctx, holds, segments)
	if err != nil {
		return matches, err
	}
	add := func(segment archive.Listed, id string, records int64) {
		match := matches.ByHold[id]
		match.count(segment, records)
		matches.ByHold[id] = match
	}
	for _, segment := range catalog.OfKind(s.Config.Kind) {
		if _, concerned := holding.Concerned(segment); !concerned {
			continue
		}
		unread, err := archive.Catalog{segment}.Each(ctx, func(_ archive.Listed, record retention.Record) {
			covering := holds.AllCovering(holding.Names(record)...)
			for _, hold := range covering {
				add(segment, hold.ID, 1)
			}
			matches.Any.count(segment, int64(min(len(covering), 1)))
		})
		if err != nil {
			return matches, err
		}
		// Without the key, the manifest of one hold's copies still tells how many they are.
		if unread > 0 && holding.KeepsCopy(segment) && len(segment.Manifest.Holds) == 1 && segment.Encrypted() {
			add(segment, segment.Manifest.Holds[0], segment.Manifest.Records)
			matches.Any.count(segment, segment.Manifest.Records)
		} else {
			matches.Unread += unread
		}
	}
	return matches, nil
}
