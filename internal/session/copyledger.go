package session

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// The state remembers which versions the hold copies have, since the archive may be encrypted to a key that is not here.
const (
	// versionsMemo goes on with an archive and a segment, and has a version for each of its records.
	versionsMemo = "versions/"
	// lostMemo goes on in the same way, for a segment whose loss has been made good as far as it can be.
	lostMemo = "lost/"
	// checkedMemo is when all the copies were last read and compared with their digests.
	checkedMemo = "checked"

	checkCopiesEvery = retention.Day
)

const digestSize = 12

// version is a digest of a record's id, and then one of its data.
type version [2 * digestSize]byte

type versionPart [digestSize]byte

func versionOf(record retention.Record) (v version) {
	id := sha256.Sum256([]byte(record.ID))
	copy(v[:digestSize], id[:])
	copy(v[digestSize:], dataDigest(record))
	return v
}

// copyLedger is what the store's hold copies have in them.
type copyLedger struct {
	// latest has the data of each id's last copy.
	latest map[versionPart]versionPart
	// lost are the memos for the segments that have been found missing or damaged just now.
	lost map[string]string
	// checked is set if all the copies have been read just now.
	checked time.Time
}

func (l *copyLedger) note(v version) {
	l.latest[versionPart(v[:digestSize])] = versionPart(v[digestSize:])
}

func (l *copyLedger) hasLatest(v version) bool {
	return l.latest[versionPart(v[:digestSize])] == versionPart(v[digestSize:])
}

func (s *Session) copyMemos(identity string) retention.Memos {
	return s.State.Memos("hold copies of " + identity)
}

func copyKey(archive, segment string) string { return archive + "/" + segment }

// loadCopyLedger believes the state only for the copies that are still there, so that an item whose copy is lost is copied again.
func (s *Session) loadCopyLedger(ctx context.Context) (*copyLedger, error) {
	var copies []state.Segment
	err := s.State.Read(ctx, func(tx state.Tx) (err error) {
		copies, err = tx.HoldCopies(ctx, s.Identity)
		return err
	})
	if err != nil {
		return nil, err
	}
	memos, err := s.copyMemos(s.Identity).Load(ctx, "")
	if err != nil {
		return nil, err
	}
	ledger := &copyLedger{latest: map[versionPart]versionPart{}, lost: map[string]string{}}
	checked, _ := retention.ParseTime(memos[checkedMemo]) // never, if it cannot be read
	if s.Clock().Sub(checked) >= checkCopiesEvery {
		ledger.checked = s.Clock()
	}
	copies = storekit.Filter(copies, func(c state.Segment) bool { return memos[lostMemo+copyKey(c.Archive, c.Name)] == "" })
	present, err := s.listCopies(ctx, copies)
	if err != nil {
		return nil, err
	}
	for _, segment := range copies {
		key := copyKey(segment.Archive, segment.Name)
		intact := present[key]
		if intact && !ledger.checked.IsZero() {
			err := s.checkSegment(ctx, segment)
			if _, damaged := errors.AsType[archive.DamageError](err); err != nil && !damaged {
				return nil, err
			}
			intact = err == nil
		}
		if !intact {
			ledger.lost[lostMemo+key] = "lost"
			continue
		}
		for _, v := range versionsIn(memos[versionsMemo+key]) {
			ledger.note(v)
		}
	}
	if len(ledger.lost) > 0 {
		s.Run.Warnf("lost_copies", "The holds' copies have lost %s, and only what the store still has will be copied again. Run `keeptil archive verify` to see which.",
			storekit.Counted(len(ledger.lost), "segment"))
	}
	return ledger, nil
}

// listCopies reports, by copyKey, which segments have both their files. An archive that has left the policy has none.
func (s *Session) listCopies(ctx context.Context, copies []state.Segment) (map[string]bool, error) {
	present := map[string]bool{}
	listed := map[string]bool{}
	for _, segment := range copies {
		folder := archive.FolderOf(segment.Name)
		if listed[copyKey(segment.Archive, folder)] || !s.hasArchive(segment.Archive) {
			continue
		}
		listed[copyKey(segment.Archive, folder)] = true
		a, err := s.archive(ctx, segment.Archive)
		if err != nil {
			return nil, err
		}
		for entry, err := range a.ListFolder(ctx, folder) {
			if err != nil {
				return nil, err
			}
			present[copyKey(a.Name, entry.Segment)] = entry.HasManifest && entry.File != ""
		}
	}
	return present, nil
}

// settleCopyLedger follows a pass that has offered all held items again.
func (s *Session) settleCopyLedger(ctx context.Context, ledger *copyLedger) error {
	memos := maps.Clone(ledger.lost)
	if !ledger.checked.IsZero() {
		memos[checkedMemo] = retention.FormatTime(ledger.checked)
	}
	return s.copyMemos(s.Identity).Save(ctx, memos)
}

func (s *Session) rememberVersions(ctx context.Context, in string, m archive.Manifest, versions []version) error {
	if len(versions) == 0 {
		return nil
	}
	var value []byte
	for _, v := range versions {
		value = append(value, v[:]...)
	}
	return s.copyMemos(m.Identity).Save(context.WithoutCancel(ctx), map[string]string{versionsMemo + copyKey(in, m.Segment): string(value)})
}

// forgetVersions is for segments of hold copies that are about to be deleted.
func (s *Session) forgetVersions(ctx context.Context, segments []archive.Listed) error {
	for _, segment := range segments {
		if !archive.IsHoldCopy(segment.Segment) {
			continue
		}
		identity := s.Identity
		if segment.Manifest != nil {
			identity = segment.Manifest.Identity
		}
		key := copyKey(segment.Archive.Name, segment.Segment)
		if err := storekit.Forget(ctx, s.copyMemos(identity), versionsMemo+key, lostMemo+key); err != nil {
			return err
		}
	}
	return nil
}

// carryVersions moves the versions of a segment of hold copies to the one that replaces it, which may be nil, without those of some records.
func (s *Session) carryVersions(ctx context.Context, old archive.Listed, replacement *archive.Manifest, without map[retention.ID]bool) error {
	if !archive.IsHoldCopy(old.Segment) {
		return nil
	}
	if replacement != nil {
		dropped := map[versionPart]bool{}
		for id := range without {
			v := versionOf(retention.Record{ID: id})
			dropped[versionPart(v[:digestSize])] = true
		}
		key := versionsMemo + copyKey(old.Archive.Name, old.Segment)
		memos, err := s.copyMemos(replacement.Identity).Load(ctx, key)
		if err != nil {
			return err
		}
		kept := storekit.Filter(versionsIn(memos[key]), func(v version) bool { return !dropped[versionPart(v[:digestSize])] })
		if err := s.rememberVersions(ctx, old.Archive.Name, *replacement, kept); err != nil {
			return err
		}
	}
	return s.forgetVersions(ctx, []archive.Listed{old})
}

func versionsIn(memo string) (versions []version) {
	for v := range slices.Chunk([]byte(memo), len(version{})) {
		if len(v) == len(version{}) {
			versions = append(versions, version(v))
		}
	}
	return versions
}
