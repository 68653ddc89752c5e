package blob

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Versions is the part of a Bucket that sees all that is stored for a key.
// In a directory, or a bucket that was never versioned, each file has one current version.
type Versions interface {
	// ListVersions yields the history of each key under a prefix.
	ListVersions(ctx context.Context, prefix string) iter.Seq2[History, error]
	// VersionsOf returns the histories of exact keys. A key with nothing stored is left out.
	VersionsOf(ctx context.Context, keys []string) (map[string]History, error)
	// ReadVersion reads one version. One that is soft-deleted cannot be read.
	ReadVersion(ctx context.Context, version Version) (io.ReadCloser, error)
	// DeleteVersions deletes the versions that still have the given Key, ID and Tag.
	// It never changes what a read gives: a current file stays, and so does a current delete marker
	// that still hides a version. Both give ErrChanged.
	DeleteVersions(ctx context.Context, versions []Version) []error
	// LockOf says what protects one version from deletion.
	LockOf(ctx context.Context, version Version) (Lock, error)
}

// Version is one stored copy of a key, or a delete marker.
type Version struct {
	Object
	ID string

	IsCurrent     bool
	IsMarker      bool
	IsSnapshot    bool
	IsSoftDeleted bool

	// NoncurrentSince is zero for a current version, and where the provider does not record it.
	// Azure does not for the last version of a deleted blob.
	NoncurrentSince time.Time
	// PurgedAt is when the provider removes a soft-deleted version for good.
	PurgedAt time.Time
}

// created is when the version came to be. Azure's IDs are that time, which can be later than the last write.
func (v Version) created() time.Time { return retention.Latest(v.Modified, parseTime(v.ID)) }

// Lock is what protects a version from deletion.
type Lock struct {
	Until time.Time
	// IsHeld is for a legal hold, which has no end.
	IsHeld bool
}

// History is all that is stored for one key, newest first.
type History struct {
	Key      string
	Versions []Version
}

// Current returns the version that a read gives. A deleted file has none.
func (h History) Current() (Version, bool) {
	for _, version := range h.Versions {
		if version.IsCurrent && !version.IsMarker {
			return version, true
		}
	}
	return Version{}, false
}

// Bytes is the size of all the versions.
func (h History) Bytes() (total int64) {
	for _, version := range h.Versions {
		total += version.Size
	}
	return total
}

// HasContent reports whether more than delete markers is left.
func (h History) HasContent() bool {
	return slices.ContainsFunc(h.Versions, func(version Version) bool { return !version.IsMarker })
}

// settle orders the versions. Where the provider did not say when one stopped being current, that is when the next was written.
func (h History) settle() History {
	slices.SortStableFunc(h.Versions, func(a, b Version) int {
		switch {
		case a.IsCurrent == b.IsCurrent:
			return b.created().Compare(a.created())
		case a.IsCurrent:
			return -1
		}
		return 1
	})
	var next time.Time
	for i := range h.Versions {
		version := &h.Versions[i]
		if version.IsSnapshot { // a snapshot takes the place of nothing
			continue
		}
		if version.NoncurrentSince.IsZero() && !next.IsZero() {
			version.NoncurrentSince = retention.Latest(next, version.Modified)
		}
		next = version.created()
	}
	return h
}

// onlyVersion is the history of a file in storage that has no versions.
func onlyVersion(file Object) History {
	return History{Key: file.Key, Versions: []Version{{Object: file, IsCurrent: true}}}
}

func onlyVersionsOf(ctx context.Context, bucket Bucket, keys []string) (map[string]History, error) {
	files, err := bucket.Current(ctx, keys)
	histories := make(map[string]History, len(files))
	for key, file := range files {
		histories[key] = onlyVersion(file)
	}
	return histories, err
}

func (c *cloud) ListVersions(ctx context.Context, prefix string) iter.Seq2[History, error] {
	return c.histories(ctx, query{prefix: prefix})
}

func (c *cloud) histories(ctx context.Context, q query) iter.Seq2[History, error] {
	return retention.Walking(func(emit func(History) error) error {
		var history History
		versions := watchList(ctx, c, q, c.provider.versions)
		for version, err := range inOrder(versions, func(v Version) string { return v.Key }, c.sample(q)) {
			if err != nil {
				return err
			}
			if isFolder(version.Key) {
				continue
			}
			if version.Key != history.Key && len(history.Versions) > 0 {
				if err := emit(history.settle()); err != nil {
					return err
				}
				history.Versions = nil
			}
			history.Key = version.Key
			history.Versions = append(history.Versions, version)
		}
		if len(history.Versions) == 0 {
			return nil
		}
		return emit(history.settle())
	})
}

func (c *cloud) VersionsOf(ctx context.Context, keys []string) (map[string]History, error) {
	if c.provider.traits().isUnordered { // such a bucket has no versions, and cannot list a range
		return onlyVersionsOf(ctx, c, keys)
	}
	search := keySearch[History]{list: c.histories, keyOf: func(h History) string { return h.Key }, canSeek: c.provider.traits().canSeek}
	return search.find(ctx, keys)
}

func (c *cloud) ReadVersion(ctx context.Context, version Version) (io.ReadCloser, error) {
	return c.watchRead(ctx, version.Key, version.ID, 0, 0)
}

func (c *cloud) DeleteVersions(ctx context.Context, versions []Version) []error {
	outcomes := make([]error, len(versions))
	all := make([]int, len(versions))
	for i := range all {
		all[i] = i
	}
	// A current marker goes in a second round, once a new look shows that it hides nothing.
	hiding := c.deleteVersionsAt(ctx, versions, all, outcomes)
	c.deleteVersionsAt(ctx, versions, hiding, outcomes)
	return outcomes
}

// deleteVersionsAt works on the versions with the given indexes, and returns those of the current markers that hide something.
func (c *cloud) deleteVersionsAt(ctx context.Context, versions []Version, indexes []int, outcomes []error) (hiding []int) {
	keys := make([]string, len(indexes))
	for n, i := range indexes {
		keys[n] = versions[i].Key
	}
	histories, err := c.VersionsOf(ctx, keys)
	targets := map[int]target{}
	for _, i := range indexes {
		listed := versions[i]
		stored := histories[listed.Key].Versions
		at := slices.IndexFunc(stored, func(version Version) bool { return version.ID == listed.ID })
		switch {
		case err != nil:
			outcomes[i] = err
		case at < 0:
			outcomes[i] = c.named(listed.Key, fs.ErrNotExist)
		case stored[at].IsSoftDeleted:
			outcomes[i] = c.named(listed.Key, fmt.Errorf("%w: it is soft-deleted", ErrLocked))
		case stored[at].Tag != listed.Tag, stored[at].IsCurrent && !stored[at].IsMarker, listed.ID == "":
			outcomes[i] = c.named(listed.Key, ErrChanged)
		case stored[at].IsCurrent && len(stored) > 1:
			outcomes[i] = c.named(listed.Key, ErrChanged)
			hiding = append(hiding, i)
		default:
			targets[i] = target{key: listed.Key, versionID: listed.ID}
		}
	}
	c.removeInto(ctx, targets, outcomes)
	return hiding
}

func (c *cloud) LockOf(ctx context.Context, version Version) (Lock, error) {
	if version.IsMarker || version.IsSoftDeleted {
		return Lock{}, nil
	}
	return watch(ctx, c, version.Key, func(ctx context.Context) (Lock, error) { return c.provider.lockOf(ctx, version) })
}
