package bucket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"strings"
	"syscall"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/managed"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

type store struct {
	*Config
	storage sweep.Storage
	bucket  blob.Bucket
	// folder is the root, with its links resolved.
	folder     blob.Place
	footprints retention.Footprints
	versioning sweep.Versioning
	// maySoftDelete is set where even a deleted version may keep its bytes for a while.
	maySoftDelete bool
	writes        bool
	// readersGuard serves all the passes of a store that only reads, of which prove makes many.
	readersGuard *managed.Guard
	// holdNames has the markers that have been read, by their ids.
	holdNames map[string]string
}

// Open implements retention.Config.
func (c *Config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	s, err := c.open(ctx, access)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *Config) open(ctx context.Context, access retention.Access) (s *store, err error) {
	s = &store{Config: c, storage: sweep.Storage{Options: c.Storage}, writes: access.Write, footprints: access.Footprints, holdNames: map[string]string{}}
	s.folder = s.storage.Canonical(c.root)
	if c.root.IsLocal() {
		// A volume that is not mounted must not pass for one with nothing overdue.
		if _, err := os.Stat(s.folder.Key); err != nil {
			return nil, fmt.Errorf("the store's url is no folder: %w", err)
		}
	}
	s.bucket, err = s.storage.Bucket(ctx, s.folder)
	if err != nil {
		return nil, err
	}
	s.versioning = s.versioningUnder(ctx, "")
	period, refused := s.bucket.SoftDelete(ctx)
	s.maySoftDelete = period > 0 || refused != nil
	return s, nil
}

// versioningUnder says what becomes of deleted objects whose names have a prefix. Only the first call asks the bucket.
func (s *store) versioningUnder(ctx context.Context, prefix string) sweep.Versioning {
	versioning := s.storage.Versioning(ctx, s.folder.At(s.folder.Key+prefix))
	versioning.Setting = versionsSetting
	if s.Versions != nil {
		versioning.OlderThan = &s.Versions.OlderThan
	}
	return versioning
}

func (s *store) Close() error { return s.storage.Close() }

// Describe goes by the address, since a plan must not write an id into the bucket.
func (s *store) Describe(ctx context.Context) (retention.Description, error) {
	// Whoever approved deletes that can be undone has not approved ones that cannot.
	resolved := map[string]string{"what a rule does": string(actionThat(s.versioning.Frees()))}
	now, err := s.bucket.Now(ctx, s.folder.Key)
	return retention.Description{Identity: s.addressOf(s.folder), Now: now, Resolved: resolved}, err
}

func (s *store) Stages() []retention.Stage {
	return []retention.Stage{s.erasure(), s.objects(), s.versions(), s.uploads()}
}

func (s *store) Features() retention.Features {
	return retention.Features{
		CheckHold: s.checkHold, Enforce: s.enforce, Lift: s.lift, Markers: s.markers, Lifetimes: s.lifetimes,
		Find: s.find, FindText: s.findText,
		Bypass: "a lifecycle rule, or whoever can write there",
	}
}

func (s *store) nameOf(key string) string { return strings.TrimPrefix(key, s.folder.Key) }

// folderOf is the deepest folder that has every name with a prefix.
func (s *store) folderOf(prefix string) string {
	return s.folder.Key + prefix[:strings.LastIndex(prefix, "/")+1]
}

func (s *store) isMarker(key string) bool { return strings.HasPrefix(key, s.markerKey("")) }

// ownership returns a test that is false for a hold's marker, and for a local path that leads through a link or a "..".
// The test remembers the folders that it has resolved.
func (s *store) ownership() func(key string) bool {
	var links sweep.Storage
	return func(key string) bool { return !s.isMarker(key) && links.Canonical(s.folder.At(key)).Key == key }
}

// isMissing is true of a local folder that is not there, or is a file.
func (s *store) isMissing(folder string) bool {
	if !s.folder.IsLocal() {
		return false
	}
	_, err := os.Stat(folder)
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// mayBeFile is false for a local folder or link, which no listing has either.
func (s *store) mayBeFile(key string) bool {
	if !s.folder.IsLocal() {
		return true
	}
	info, err := os.Lstat(key)
	return err == nil && info.Mode().IsRegular() || err != nil && !errors.Is(err, syscall.ENOTDIR)
}

// under lists the deepest folder that has every name with a prefix.
func under[T any](ctx context.Context, s *store, prefix string, list func(context.Context, string) iter.Seq2[T, error]) iter.Seq2[T, error] {
	folder := s.folderOf(prefix)
	if !s.ownership()(folder) || s.isMissing(folder) {
		return func(func(T, error) bool) {}
	}
	return list(ctx, folder)
}

// keys lists any folder of the bucket, also one above the store's.
func (s *store) keys(ctx context.Context, folder string) iter.Seq2[string, error] {
	return retention.Walking(func(emit func(string) error) error {
		if s.isMissing(folder) {
			return nil
		}
		return storekit.Each(blob.Keys(ctx, s.bucket, folder), func(o blob.Object) error { return emit(o.Key) })
	})
}

func (s *store) newGuard(ctx context.Context) *managed.Guard {
	guard := &managed.Guard{Keys: s.keys, Root: s.folder.Key}
	guard.Avoid(s.footprints.List(ctx, true), s.folder, s.Storage.S3Endpoint.String())
	return guard
}
