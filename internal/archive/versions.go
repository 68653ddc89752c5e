package archive

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// Storage reaches what the archive's bucket does with deleted files. It is not for two goroutines at once.
func (a *Archive) Storage() *sweep.Storage {
	if a.storage == nil {
		a.storage = sweep.OnBucket(a.Place, a.Bucket, a.Options)
		a.storage.VersionsSetting = a.VersionsSetting()
	}
	return a.storage
}

// Versioning says what becomes of the archive's deleted segments.
func (a *Archive) Versioning(ctx context.Context) sweep.Versioning {
	return a.Storage().Versioning(ctx, a.Place)
}

// Places are where the files of some segments can be.
func (a *Archive) Places(segments ...string) []blob.Place {
	return storekit.Map(a.keysOf(segments, "", plainEnding, encryptedEnding, manifestEnding), a.Place.At)
}

// SegmentAt names the segment that a file belongs to. It is empty for any other file.
func (a *Archive) SegmentAt(place blob.Place) string {
	entry, _ := parseEntry(strings.TrimPrefix(place.Key, a.Place.Key))
	return entry.Segment
}

// HasOldSegment reports whether the bucket keeps an old version of a segment that matches.
func (a *Archive) HasOldSegment(ctx context.Context, matches func(Entry) bool) (bool, error) {
	return a.Storage().HasOld(ctx, a.Place, func(key string) bool {
		entry, isSegment := parseEntry(strings.TrimPrefix(key, a.Place.Key))
		return isSegment && matches(entry)
	})
}

// Erase is Delete with all the old versions, as far as the bucket lets them go.
func (a *Archive) Erase(ctx context.Context, segments []string) error {
	if err := a.Delete(ctx, segments); err != nil {
		return err
	}
	return a.eraseVersions(ctx, a.Places(segments...))
}

func (a *Archive) eraseVersions(ctx context.Context, deleted []blob.Place) error {
	if !a.Versioning(ctx).MayHaveVersions() {
		return nil
	}
	return a.failed(a.Storage().Erase(ctx, deleted))
}

// Locks has what the bucket does to keep a segment from being deleted now.
func (l Listed) Locks(ctx context.Context) (keepers []retention.Keeper) {
	a := l.Archive
	if !a.Versioning(ctx).MayLock() {
		return nil
	}
	// A lock that cannot be read needs no care here: the bucket enforces it, and what stays is still reported.
	histories, _ := a.Storage().Histories(ctx, a.Places(l.Segment))
	for _, place := range a.Places(l.Segment) {
		if current, isThere := histories[place].Current(); isThere {
			keepers = storekit.Union(keepers, a.Storage().Locks(ctx, place, current)...)
		}
	}
	return keepers
}

// Deleted is the ledger's note on a segment. It stands in for a manifest that is soft-deleted, and so cannot be read.
type Deleted struct {
	Owner    string          `json:"owner"`
	Identity string          `json:"identity,omitempty"`
	Records  int64           `json:"records,omitempty"`
	Times    retention.Times `json:"times"`
}

// NoteOf reads the note on a file that keeptil deleted. One that cannot be read has no owner, so its versions stay.
func NoteOf(old sweep.Old) (note Deleted) {
	_ = json.Unmarshal(old.Note, &note)
	return note
}

// RecordDeletes enters segments in the archive's ledger. Their Owner must be set.
func (a *Archive) RecordDeletes(ctx context.Context, ledger *sweep.Ledger, segments []Listed) error {
	notes := map[string]json.RawMessage{}
	for _, segment := range segments {
		f := segment.finding(segment.Manifest)
		note := Deleted{Owner: segment.Owner, Records: f.Count, Times: f.Times}
		if segment.Manifest != nil {
			note.Identity = segment.Manifest.Identity
		}
		notes[a.key(segment.Segment+manifestEnding)] = storekit.Encode(note)
		if segment.File != "" {
			notes[a.key(segment.File)] = storekit.Encode(note)
		}
	}
	return ledger.Record(ctx, notes)
}

// OldSegment is what a bucket keeps of a segment that was deleted.
type OldSegment struct {
	Archive *Archive
	Entry
	Deleted
	// Files has the file of records before the manifest. Either may be missing.
	Files []sweep.Old
	// Copies has one for each old version of its records, which is nearly always one. They are only to be read.
	Copies Catalog
}

// OldSegments groups some of a ledger's files by their segments, and reads the manifests.
func (a *Archive) OldSegments(ctx context.Context, files []sweep.Old) ([]OldSegment, error) {
	byName := map[string]OldSegment{}
	for _, old := range files {
		entry, isOwn := parseEntry(strings.TrimPrefix(old.Place.Key, a.Place.Key))
		if !isOwn {
			continue
		}
		segment := byName[entry.Segment]
		entry.merge(segment.Entry)
		segment.Entry = entry
		segment.Files = append(segment.Files, old)
		segment.Archive = a
		if old.IsOwn {
			segment.Deleted = NoteOf(old)
		}
		byName[entry.Segment] = segment
	}
	segments := slices.SortedFunc(maps.Values(byName), func(a, b OldSegment) int { return strings.Compare(a.Segment, b.Segment) })
	return segments, overlap.Each(len(segments), parallelReads, func(i int) error { return a.describeOld(ctx, &segments[i]) })
}

func (a *Archive) describeOld(ctx context.Context, segment *OldSegment) error {
	versions := map[string]blob.Version{}
	var records []blob.Version
	for _, old := range segment.Files {
		if strings.HasSuffix(old.Place.Key, manifestEnding) {
			versions[old.Place.Key] = old.Versions[0]
		} else {
			records = append(records, old.Versions...)
		}
	}
	if len(records) == 0 {
		return nil
	}
	var manifest *Manifest
	m, err := a.withVersions(versions).Manifest(ctx, segment.Segment)
	if err == nil {
		manifest = &m
		segment.Identity = m.Identity
	} else if !Unreadable(err) {
		return err
	}
	for _, version := range records {
		view := a.withVersions(map[string]blob.Version{version.Key: version})
		segment.Copies = append(segment.Copies, Listed{Archive: view, Entry: segment.Entry, Manifest: manifest, Owner: segment.Owner})
	}
	return nil
}

// withVersions is the archive as it would be if some old versions were current.
func (a *Archive) withVersions(versions map[string]blob.Version) *Archive {
	reader := versionReader{Bucket: a.Bucket, archive: a, versions: versions}
	return &Archive{Archive: a.Archive, Bucket: reader, identities: a.identities, isOldView: true}
}

type versionReader struct {
	blob.Bucket
	archive  *Archive
	versions map[string]blob.Version
}

func (r versionReader) Read(ctx context.Context, key string) (io.ReadCloser, error) {
	version, isOld := r.versions[key]
	switch {
	case !isOld:
		return r.Bucket.Read(ctx, key)
	case version.IsSoftDeleted:
		segment := r.archive.SegmentAt(r.archive.Place.At(key))
		return nil, SoftDeletedError{Segment: segment, Until: version.PurgedAt}
	}
	return r.ReadVersion(ctx, version)
}

// SoftDeletedError is for a segment whose bytes the bucket keeps, and lets nobody read or remove.
type SoftDeletedError struct {
	Segment string
	Until   time.Time
}

func (e SoftDeletedError) Error() string {
	return fmt.Sprintf("soft delete keeps segment %s until %s, and it can be neither read nor removed", e.Segment, retention.FormatTime(e.Until))
}

// Inspect reports the old versions as Listed.Inspect would the segment.
func (o OldSegment) Inspect(ctx context.Context, ledger *sweep.Ledger, holds func() (Holding, error), deadline retention.Deadline, found func(retention.Finding)) error {
	for _, version := range o.Copies {
		err := version.inspect(ctx, holds, deadline, func(f retention.Finding) {
			f.Names[0].Text += " (an old version)"
			f.Keepers = slices.DeleteFunc(f.Keepers, func(keeper retention.Keeper) bool { return keeper.Kind == retention.ByRule })
			if version.Manifest == nil && o.Files[0].IsOwn {
				f.Times = o.Times
				f.Count = cmp.Or(f.Count, o.Records)
			} else if version.Manifest == nil {
				f.MayBeOlder = []retention.Start{retention.FromCreated, retention.FromLastActivity}
			}
			ledger.Keep(ctx, &f, o.Files[0])
			found(f)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
