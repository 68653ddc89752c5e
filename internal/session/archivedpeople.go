package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// readsRecords reports whether a store's `personal` key says anything of archived records.
func readsRecords(store policy.Store) bool {
	return store.Personal != nil && store.Personal.ReadRecord != nil
}

// personalArchives are those that may have records of people and fall to this store.
func (s *Session) personalArchives() (archives []policy.Archive) {
	for _, a := range s.Policy.Archives {
		isUsed := slices.Contains(s.Config.Archives, a.Name) || s.CopiesTo() == a.Name
		hasSegments := slices.ContainsFunc(s.owners, func(owner state.SegmentOwner) bool {
			return owner.Archive == a.Name && s.owns(owner.Segment) && (readsRecords(s.Config) || !s.InPolicy(owner.Store))
		})
		// Nothing says which stores had the segments that an earlier release deleted from a bucket.
		if hasSegments || (isUsed || isInBucket(a)) && readsRecords(s.Config) {
			archives = append(archives, a)
		}
	}
	return archives
}

// segmentsIn lists the segments of one archive that fall to this store, and still have a file.
func (s *Session) segmentsIn(ctx context.Context, name string) (archive.Catalog, error) {
	a, err := s.archive(ctx, name)
	if err != nil {
		return nil, err
	}
	catalog, err := s.Catalog(ctx, []*archive.Archive{a})
	return slices.DeleteFunc(catalog, func(segment archive.Listed) bool {
		known := state.Segment{Archive: name, Store: cmp.Or(segment.Owner, segment.Store)}
		if segment.Manifest != nil {
			known.Identity = segment.Manifest.Identity
		}
		return segment.File == "" || !s.owns(known)
	}), err
}

// storeOf gives the store whose `personal` key applies to a segment: this one, or one that has left the policy.
func (d *segmentDecider) storeOf(ctx context.Context, segment archive.Listed) (policy.Store, error) {
	name := cmp.Or(segment.Owner, segment.Store)
	store := d.Config
	isOwn := name == store.Name || segment.Manifest != nil && segment.Manifest.Identity == d.Identity
	if !isOwn {
		if _, known := d.former[name]; !known {
			former, err := d.FormerStore(ctx, name)
			if err != nil {
				return former, err
			}
			d.former[name] = former
		}
		store = d.former[name]
	}
	if segment.Manifest != nil && segment.Manifest.Kind != store.Kind {
		return policy.Store{Name: name}, nil
	}
	return store, nil
}

// recordReader says what becomes of each record in one segment.
type recordReader struct {
	*segmentDecider
	segment archive.Listed
	store   policy.Store
	people  retention.People
	holding archive.Holding
	// isOld is set for an old version, which is deleted and not rewritten.
	isOld bool
	// obstacles keep the whole segment. They take requests, so they are asked for once someone is found.
	obstacles func() ([]retention.Keeper, error)
}

// readerOf returns none for a segment whose store has no `personal` key. byStore saves indexing the persons for each segment.
func (d *segmentDecider) readerOf(ctx context.Context, segment archive.Listed, persons []retention.Person, byStore map[string]retention.People) (*recordReader, error) {
	store, err := d.storeOf(ctx, segment)
	if err != nil || !readsRecords(store) {
		return nil, err
	}
	if _, known := byStore[store.Name]; !known {
		byStore[store.Name] = d.PeopleIn(store.Name, persons)
	}
	holding, err := d.holdingOf(ctx, segment)
	locks := sync.OnceValues(func() ([]retention.Keeper, error) { return segment.Locks(ctx), nil })
	return &recordReader{segmentDecider: d, segment: segment, store: store, people: byStore[store.Name], holding: holding, obstacles: locks}, err
}

func (r *recordReader) place() string {
	place := "archive " + r.segment.Archive.Name
	if r.isOld {
		place = "old versions in " + place
	}
	if r.store.Name == r.Config.Name {
		return place
	}
	return place + ", of the former store " + r.store.Name
}

// read gives a record's hit, whose By is empty if it is nobody's, and its Data once it is cleared.
func (r *recordReader) read(record retention.Record) (retention.Hit, []byte, error) {
	read, err := r.store.Personal.ReadRecord(r.people, record)
	if err != nil { // its message may quote a payload
		return retention.Hit{}, nil, archive.DamageError{Archive: r.segment.Archive.Name, Segment: r.segment.Segment, Problem: "a record does not have the form of its kind"}
	}
	if len(read.By) == 0 {
		return retention.Hit{}, nil, nil
	}
	hit := retention.Hit{Whose: read.Whose, Place: r.place(), Data: record.Data}
	hit.Names = r.holding.Names(record)
	hit.Standing = retention.Expired
	if read.IsClear {
		hit.Standing = retention.Gone
		return hit, nil, nil
	}
	obstacles, err := r.obstacles()
	hit.Keepers = append(r.keepers(record, hit.Names, read.Cleared != nil), obstacles...)
	return hit, read.Cleared, err
}

func (r *recordReader) keepers(record retention.Record, names retention.Names, isCleared bool) []retention.Keeper {
	keepers := r.holding.Holds.Keepers(names)
	if len(keepers) == 0 && r.holding.KeepsCopy(r.segment) {
		copiedFor := r.holding.Holds.Where(func(h retention.Hold) bool { return h.ID == r.segment.Manifest.Holds[0] })
		keepers = append(keepers, retention.Keeper{Kind: retention.ByHold, Name: copiedFor.All()[0].Name})
	}
	if !isCleared {
		keepers = append(keepers, r.minimumOn(record)...)
	}
	obstacle := r.holding.DoubtOn(names)
	if !r.isOld {
		obstacle = cmp.Or(obstacle, r.segment.RewriteObstacle())
	}
	if obstacle != "" {
		keepers = append(keepers, retention.Doubt(obstacle))
	}
	return keepers
}

// minimumOn asks of one record what the archive's expiry asks of a whole segment.
func (r *recordReader) minimumOn(record retention.Record) []retention.Keeper {
	alone := r.segment
	alone.ArchivedAt = record.ArchivedAt
	if alone.Manifest != nil {
		alone.Manifest = &archive.Manifest{Origin: alone.Manifest.Origin, Records: 1, To: record.Time}
		if record.Time.IsZero() {
			alone.Manifest.Untimed = 1
		}
	}
	minimum, obliged := r.keepingSegment(alone, r.run.Now)
	if !obliged {
		return nil
	}
	start := cmp.Or(record.Time, alone.ArchivedAt)
	until := minimum.Length.After(retention.Times{Created: start, LastActivity: start, Deleted: alone.ArchivedAt}.Start(minimum.From))
	if !until.After(r.run.Now) { // the segment has no manifest, so the obligation counts from its archiving
		until = minimum.Length.After(alone.ArchivedAt)
	}
	return []retention.Keeper{{Kind: retention.ByObligation, Name: minimum.Obligation, Until: until}}
}

// findArchived goes on past a segment that cannot be read, and then fails: it may have anybody's records.
func (s *Session) findArchived(ctx context.Context, persons []retention.Person, found func(retention.Hit) error) (_ []string, failures error) {
	decider := s.newSegmentDecider(ctx, s.Run)
	byStore := map[string]retention.People{}
	places := map[string]bool{}
	var unread error
	search := func(reader *recordReader) error {
		places[reader.place()] = true
		err := reader.eachHit(ctx, found)
		if archive.Unreadable(err) {
			unread = cmp.Or(unread, fmt.Errorf("not all segments could be searched: %w", err))
			return nil
		}
		return err
	}
	for _, config := range s.personalArchives() {
		if readsRecords(s.Config) {
			places["archive "+config.Name] = true
		}
		catalog, err := s.segmentsIn(ctx, config.Name)
		failures = errors.Join(failures, err)
		for _, segment := range catalog {
			reader, err := decider.readerOf(ctx, segment, persons, byStore)
			if err == nil && reader != nil {
				err = search(reader)
			}
			if err != nil {
				return nil, err
			}
		}
		// The old versions come second, so that a segment which expires meanwhile is seen in one of the two.
		if err == nil {
			failures = errors.Join(failures, decider.eachOldReader(ctx, config.Name, persons, byStore, search))
		}
	}
	return slices.Sorted(maps.Keys(places)), errors.Join(failures, unread, s.checkAllArchivesAreHere(ctx))
}

// checkAllArchivesAreHere fails if some segments that could be searched are in an archive that has left the policy, or at a former address.
func (s *Session) checkAllArchivesAreHere(ctx context.Context) error {
	for _, owner := range s.owners {
		if s.hasArchive(owner.Archive) || s.InPolicy(owner.Store) || !s.owns(owner.Segment) {
			continue
		}
		former, err := s.FormerStore(ctx, owner.Store)
		if err != nil {
			return err
		}
		if readsRecords(former) {
			return fmt.Errorf("archive %s has segments of the former store %s, and has left the policy; %s", owner.Archive, owner.Store, howToRetire)
		}
	}
	if !readsRecords(s.Config) {
		return nil
	}
	return s.CheckDepartedArchives(ctx, func(string) bool { return true })
}

func (r *recordReader) eachHit(ctx context.Context, found func(retention.Hit) error) error {
	return r.segment.Each(ctx, func(record retention.Record) error {
		hit, _, err := r.read(record)
		if err != nil || len(hit.By) == 0 {
			return cmp.Or(err, ctx.Err())
		}
		isAnother := func(one retention.PersonValue) bool { return one.Person != hit.By[0].Person }
		if !slices.ContainsFunc(hit.By, isAnother) {
			return found(taughtBy(r.store.Name, hit))
		}
		return r.eachPersonsHit(record, hit.By, found)
	})
}

// eachPersonsHit reads a record of several persons once for each, since a list of members teaches each of them something else.
func (r *recordReader) eachPersonsHit(record retention.Record, by []retention.PersonValue, found func(retention.Hit) error) error {
	for id, values := range storekit.GroupBy(by, func(one retention.PersonValue) string { return one.Person }) {
		person := retention.Person{ID: id, Values: storekit.Map(values, func(one retention.PersonValue) retention.Who { return one.Who })}
		alone := *r
		alone.people = retention.NewPeople(r.Policy.Erasure.IgnoreCase, person)
		hit, _, err := alone.read(record)
		if err != nil {
			return err
		}
		if err := found(taughtBy(r.store.Name, hit)); err != nil {
			return err
		}
	}
	return nil
}
