package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// A merged segment has the records of many small ones, which are its parts. Each record keeps the time at which
// its part was archived, so it expires when it would have, and has the same place among the versions of its item.

// MergeKey is the same for the segments that can be merged with each other.
type MergeKey struct{ folder, kind, identity, scope, filter string }

// MergeKeyOf returns false for a segment that must stay as it is.
func (a *Archive) MergeKeyOf(m Manifest) (MergeKey, bool) {
	key := MergeKey{folder: FolderOf(m.Segment), kind: m.Kind, identity: m.Identity, scope: m.Scope, filter: m.Filter}
	// A gap's manifest is evidence, and a hold's copies go with their hold.
	isOrdinary := m.Records > 0 && len(m.Gaps) == 0 && !IsHoldCopy(m.Segment) && m.Merged == nil
	return key, isOrdinary && m.Encrypted == (len(a.EncryptTo) > 0)
}

// MergeObstacle says why the archive's segments are not merged. It is empty if they can be.
func (a *Archive) MergeObstacle(ctx context.Context) string {
	versioning := a.Versioning(ctx)
	switch {
	case !versioning.Frees():
		return "its bucket may keep deleted files, so each record would be stored twice"
	case versioning.MayLock():
		return "its bucket may lock files against deletion"
	case a.mayExpireByLifecycle(ctx):
		return "a lifecycle rule may expire its files, and would count a merged segment's age anew"
	case !a.opensOwnWrites():
		return "they are encrypted, and identity_file has no key for encrypt_to"
	}
	return ""
}

// mayExpireByLifecycle takes rules that cannot be read for none where keeptil expires the segments itself.
func (a *Archive) mayExpireByLifecycle(ctx context.Context) bool {
	if a.Place.IsLocal() {
		return false
	}
	rules, err := a.Bucket.Lifecycle(ctx)
	if err != nil {
		return a.Keep == nil
	}
	for _, rule := range rules {
		shared := min(len(rule.Prefix), len(a.Place.Key))
		if rule.ExpireAfter > 0 && rule.Prefix[:shared] == a.Place.Key[:shared] {
			return true
		}
	}
	return false
}

// opensOwnWrites reports whether a segment that is written now can be read here.
func (a *Archive) opensOwnWrites() bool {
	if len(a.EncryptTo) == 0 {
		return true
	}
	identities, err := a.identities()
	if err != nil {
		return false
	}
	var sealed bytes.Buffer
	empty, err := age.Encrypt(&sealed, a.recipients()...)
	if err != nil || empty.Close() != nil {
		return false
	}
	_, err = age.Decrypt(&sealed, identities...)
	return err == nil
}

// Verify reads each segment to its end, several at once, and returns their errors in the catalog's order.
func (c Catalog) Verify(ctx context.Context) []error {
	failures := make([]error, len(c))
	_ = overlap.Each(len(c), parallelReads, func(i int) error {
		failures[i] = c[i].Each(ctx, func(retention.Record) error { return ctx.Err() })
		return nil
	})
	return failures
}

// MergedName is a new name for the segment that takes the place of a catalog's.
// It has the newest part's time, so a reader that goes by names alone expires nothing early.
func (c Catalog) MergedName() string {
	newest := c[len(c)-1]
	return newest.SuccessorName(newest.Manifest.Origin)
}

// Merge writes one segment with all the records of some that have the same MergeKey, oldest first. It deletes none of them.
// The new segment has been read back and compared with their records.
func (c Catalog) Merge(ctx context.Context, name, run string) (*Manifest, error) {
	newest := c[len(c)-1]
	a := newest.Archive
	start := Manifest{Segment: name, ArchivedAt: newest.ArchivedAt, Origin: newest.Manifest.Origin, Filter: newest.Manifest.Filter}
	start.Run = run
	start.Replaces = nil
	written := digest{Hash: sha256.New()}
	m, err := a.write(ctx, start, func(to *writer) error {
		for source, err := range overlap.Map(ctx, parallelReads, overlap.Values(c), fetch) {
			if err != nil {
				return err
			}
			err = source.eachStored(ctx, func(record storedRecord) error {
				record.PartArchivedAt = source.ArchivedAt
				record.PartOldestItem = source.Manifest.OldestItem
				if err := to.add(record); err != nil {
					return err
				}
				_, err := written.Write(to.line)
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if m == nil {
		return nil, a.failed(errors.New("the segments to merge have no records"))
	}
	read, err := Listed{Archive: a, Manifest: m}.sumOfLines(ctx, unchanged)
	if err == nil && read != written.hex() {
		err = a.damaged(name, "it does not have the records that were written to it")
	}
	return m, err
}

// fetch brings a small segment's file into memory, so that many can be on their way while one is decoded.
func fetch(ctx context.Context, l Listed) (Listed, error) {
	a := l.Archive
	file, err := a.Bucket.Read(ctx, a.key(l.Manifest.File()))
	if err != nil {
		return l, a.failed(fmt.Errorf("read segment %s: %w", l.Segment, err))
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, l.Manifest.Bytes+1))
	l.Archive = &Archive{Archive: a.Archive, Bucket: fetched{Bucket: a.Bucket, content: content}, identities: a.identities}
	return l, a.failed(err)
}

// fetched answers every read with one file.
type fetched struct {
	blob.Bucket
	content []byte
}

func (f fetched) Read(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(f.content)), nil
}

// IsMerged reports whether the segment's manifest says that it has parts.
func (l Listed) IsMerged() bool { return l.Manifest != nil && l.Manifest.Merged != nil }

// Parts reads a merged segment, and describes each part as the segment that it was. They cannot be read by themselves.
func (l Listed) Parts(ctx context.Context) (parts Catalog, err error) {
	err = l.Each(ctx, func(record retention.Record) error {
		if len(parts) == 0 || !parts[len(parts)-1].ArchivedAt.Equal(record.ArchivedAt) {
			part := l
			part.ArchivedAt = record.ArchivedAt
			part.Manifest = &Manifest{Origin: l.Manifest.Origin}
			parts = append(parts, part)
		}
		parts[len(parts)-1].Manifest.count(storedRecord{Record: record})
		return ctx.Err()
	})
	return parts, err
}
