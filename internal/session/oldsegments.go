package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// In a versioned bucket a deleted segment stays as an old version, and the state forgets the segment.
// So memos say which ones keeptil deleted, and which stores had them. Like segments, they outlast a store.

func (e *Env) versionMemos() retention.Memos { return e.State.Memos(versionsTable) }

// oldOwnerPrefix is followed by ARCHIVE/STORE.
const oldOwnerPrefix = "owner/"

type oldOwner struct {
	Identity  string    `json:"identity"`
	DeletedAt time.Time `json:"deleted_at"`
}

func isInBucket(a policy.Archive) bool { return !a.Place.IsLocal() }

// oldOwners lists the stores that may have old versions of segments.
func (e *Env) oldOwners(ctx context.Context) (owners []state.SegmentOwner, err error) {
	if !slices.ContainsFunc(e.Policy.Archives, isInBucket) {
		return nil, nil
	}
	memos, err := storekit.LoadJSON[oldOwner](ctx, e.versionMemos(), oldOwnerPrefix)
	for _, key := range slices.Sorted(maps.Keys(memos)) {
		name, store, _ := strings.Cut(key, "/")
		if e.hasArchive(name) {
			owners = append(owners, state.SegmentOwner{Segment: state.Segment{Archive: name, Store: store, Identity: memos[key].Identity}})
		}
	}
	return owners, err
}

// departedWithVersions names the archives that have left the policy, and may have old versions of the store's segments.
func (s *Session) departedWithVersions(ctx context.Context) (names []string, err error) {
	memos, err := storekit.LoadJSON[oldOwner](ctx, s.versionMemos(), oldOwnerPrefix)
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(memos)) {
		name, store, _ := strings.Cut(key, "/")
		if s.hasArchive(name) || store != s.Config.Name && memos[key].Identity != s.Identity {
			continue
		}
		// An archive that was only renamed has no address that the policy lacks.
		addresses, err := s.formerAddresses(ctx, name)
		if err != nil {
			return nil, err
		}
		if len(addresses) > 0 {
			names = append(names, name)
		}
	}
	return names, nil
}

// LedgerOf opens an archive's ledger.
func (s *Session) LedgerOf(run retention.Run, a *archive.Archive) *sweep.Ledger {
	run.Memos = s.versionMemos()
	return a.Storage().Ledger(run, a.Place)
}

// VersioningOf says what becomes of an archive's deleted segments.
func (s *Session) VersioningOf(ctx context.Context, name string) (sweep.Versioning, error) {
	a, err := s.archive(ctx, name)
	if err != nil {
		return sweep.Versioning{}, err
	}
	return a.Versioning(ctx), nil
}

// recordDeletes comes before segments are deleted.
func (s *Session) recordDeletes(ctx context.Context, a *archive.Archive, segments []archive.Listed) error {
	if a.Versioning(ctx).Frees() {
		return nil
	}
	known, err := s.knownAmong(ctx, a.Name, namesOf(segments)...)
	if err != nil {
		return err
	}
	owners := map[string]string{}
	for i, segment := range segments {
		row := known[segment.Segment]
		segments[i].Owner = cmp.Or(row.Store, segment.Store)
		owners[oldOwnerPrefix+a.Name+"/"+segments[i].Owner] = string(storekit.Encode(oldOwner{Identity: row.Identity, DeletedAt: s.Clock().UTC()}))
	}
	if err := s.versionMemos().Save(ctx, owners); err != nil {
		return err
	}
	return a.RecordDeletes(ctx, s.LedgerOf(s.Run, a), segments)
}

// bucketArchives are those in a bucket in which the store has segments, has had, or will have.
func (s *Session) bucketArchives() []policy.Archive {
	return storekit.Filter(s.Policy.Archives, func(a policy.Archive) bool {
		hasSegments := slices.ContainsFunc(s.owners, func(owner state.SegmentOwner) bool { return owner.Archive == a.Name && s.owns(owner.Segment) })
		return isInBucket(a) && (hasSegments || slices.Contains(s.Config.Archives, a.Name))
	})
}

// OldSegments lists what the buckets of the store's archives keep of its deleted segments.
func (s *Session) OldSegments(ctx context.Context) (all []archive.OldSegment, err error) {
	for _, config := range s.bucketArchives() {
		segments, err := s.oldSegmentsIn(ctx, config.Name)
		if err != nil {
			return nil, err
		}
		all = append(all, segments...)
	}
	return all, nil
}

func (s *Session) oldSegmentsIn(ctx context.Context, name string) ([]archive.OldSegment, error) {
	a, err := s.archive(ctx, name)
	if err != nil || !a.Versioning(ctx).MayHaveVersions() {
		return nil, err
	}
	started := s.Clock()
	var files []sweep.Old
	err = s.LedgerOf(s.Run, a).Each(ctx, func(old sweep.Old) error {
		files = append(files, old)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("archive %s may have old versions of segments, and they could not be listed: %w", name, err)
	}
	segments, err := s.describeOld(ctx, a, files)
	if err != nil {
		return nil, err
	}
	err = s.forgetOldOwners(ctx, name, segments, started)
	return storekit.Filter(segments, s.ownsOld), err
}

// describeOld gives each segment its owner.
func (s *Session) describeOld(ctx context.Context, a *archive.Archive, files []sweep.Old) ([]archive.OldSegment, error) {
	segments, err := a.OldSegments(ctx, files)
	if err != nil || len(segments) == 0 {
		return nil, err
	}
	known, err := s.knownAmong(ctx, a.Name, storekit.Map(segments, func(segment archive.OldSegment) string { return segment.Segment })...)
	for i, segment := range segments {
		segments[i].Owner = cmp.Or(segment.Owner, known[segment.Segment].Store, segment.Store)
		for n := range segment.Copies {
			segment.Copies[n].Owner = segments[i].Owner
		}
	}
	return segments, err
}

func (s *Session) ownsOld(segment archive.OldSegment) bool {
	return s.owns(state.Segment{Archive: segment.Archive.Name, Store: segment.Owner, Identity: segment.Identity})
}

// forgetOldOwners takes all of an archive's old segments. It spares a new memo, whose delete may be under way.
func (s *Session) forgetOldOwners(ctx context.Context, name string, segments []archive.OldSegment, listed time.Time) error {
	owners, err := storekit.LoadMemoTable[oldOwner](ctx, s.versionMemos(), oldOwnerPrefix+name+"/")
	if err != nil {
		return err
	}
	before := len(owners.Rows)
	maps.DeleteFunc(owners.Rows, func(store string, owner oldOwner) bool {
		hasSome := slices.ContainsFunc(segments, func(segment archive.OldSegment) bool { return segment.Owner == store })
		return !hasSome && listed.Sub(owner.DeletedAt) > retention.Day
	})
	if len(owners.Rows) == before {
		return nil
	}
	return owners.Save(ctx)
}

// needsOld returns what needs an old segment: a hold or an obligation, on a record of which it is the last copy.
func (d *segmentDecider) needsOld(ctx context.Context, old archive.OldSegment) (keepers []retention.Keeper, err error) {
	for _, version := range old.Copies {
		holding, err := d.holdingOf(ctx, version)
		if err != nil {
			return nil, err
		}
		hold, mayBeHeld := holding.Concerned(version)
		minimum, mayBeObliged := d.keepingSegment(version, d.run.Now)
		if !mayBeHeld && !mayBeObliged {
			continue
		}
		found, err := d.needsRecords(ctx, old, version, holding)
		switch {
		case archive.Unreadable(err) && mayBeHeld:
			found = []retention.Keeper{retention.Doubt("it cannot be read, so hold " + hold.Name + " may cover it")}
		case archive.Unreadable(err):
			found = []retention.Keeper{{Kind: retention.ByObligation, Name: minimum.Obligation}}
		case err != nil:
			return nil, err
		}
		keepers = append(keepers, found...)
	}
	return keepers, nil
}

func (d *segmentDecider) needsRecords(ctx context.Context, old archive.OldSegment, version archive.Listed, holding archive.Holding) (keepers []retention.Keeper, err error) {
	carried, err := d.carriedOver(ctx, old)
	if err != nil {
		return nil, err
	}
	reader := recordReader{segmentDecider: d, segment: version}
	add := func(keeper retention.Keeper) {
		keeper.Until = time.Time{} // each record has its own
		keepers = storekit.Union(keepers, keeper)
	}
	err = version.Each(ctx, func(record retention.Record) error {
		sums := carried[record.ID]
		if slices.Contains(sums, sha256.Sum256(record.Data)) {
			return nil
		}
		names := holding.Names(record)
		for _, keeper := range holding.Holds.Keepers(names) {
			add(keeper)
		}
		if holding.KeepsCopy(version) && len(sums) == 0 {
			add(retention.Doubt("the holds that it was copied for"))
		}
		doubt := holding.DoubtOn(names)
		if doubt != "" {
			add(retention.Doubt(doubt))
		}
		if len(sums) == 0 { // a record that has been cleared still meets an obligation
			for _, keeper := range reader.minimumOn(record) {
				add(keeper)
			}
		}
		return ctx.Err()
	})
	return keepers, err
}

// successors are the segments that took an old one's place. A rewrite keeps the time of archiving.
func (d *segmentDecider) successors(ctx context.Context, old archive.OldSegment) (archive.Catalog, error) {
	var known []state.Segment
	err := d.State.Read(ctx, func(tx state.Tx) (err error) {
		known, err = tx.SegmentsArchivedAt(ctx, old.Archive.Name, old.ArchivedAt)
		return err
	})
	if err != nil {
		return nil, err
	}
	entries, err := old.Archive.Find(ctx, storekit.Map(known, func(segment state.Segment) string { return segment.Name }))
	if err != nil {
		return nil, err
	}
	listed, err := old.Archive.Describe(ctx, slices.Collect(maps.Values(entries)))
	return storekit.Filter(listed, func(segment archive.Listed) bool {
		return segment.Manifest != nil && archive.FolderOf(segment.Segment) == archive.FolderOf(old.Segment)
	}), err
}

// carriedOver has the digests of the records in an old segment's successors, by their IDs.
func (d *segmentDecider) carriedOver(ctx context.Context, old archive.OldSegment) (map[retention.ID][][sha256.Size]byte, error) {
	successors, err := d.successors(ctx, old)
	if err != nil {
		return nil, err
	}
	carried := map[retention.ID][][sha256.Size]byte{}
	for _, segment := range successors {
		err := segment.Each(ctx, func(record retention.Record) error {
			carried[record.ID] = append(carried[record.ID], sha256.Sum256(record.Data))
			return ctx.Err()
		})
		if err != nil {
			return nil, err
		}
	}
	return carried, nil
}
