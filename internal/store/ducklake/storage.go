package ducklake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// storage finds the catalog's paths in directories and buckets.
type storage struct {
	// root is the data path. With rootErr it is not known, which only matters to work on files.
	root    blob.Place
	rootErr error
	// guessed is set when root was a relative path that we chose a start for.
	guessed bool
	// base is where paths that are neither relative to root nor absolute start.
	base    string
	options blob.Options
	buckets map[blob.Place]blob.Bucket
	// folders caches local folders with their links resolved.
	folders map[string]string
}

func newStorage(recorded, given, base string, options blob.Options) *storage {
	s := &storage{base: base, options: options, buckets: map[blob.Place]blob.Bucket{}, folders: map[string]string{}}
	s.guessed = given == "" && !strings.Contains(recorded, "://") && !filepath.IsAbs(recorded)
	if s.root, s.rootErr = blob.Locate(cmp.Or(given, recorded), base); s.rootErr != nil {
		s.rootErr = fmt.Errorf("the lake's data path: %w", s.rootErr)
	} else if given == "" && recorded == "" {
		s.rootErr = errors.New("the catalog records no data path; give one with data_path or --data-path")
	}
	s.root = s.canonical(s.root.AsFolder())
	return s
}

// locate gives a path's one spelling.
func (s *storage) locate(p catalog.Path) (blob.Place, error) {
	if p.Relative {
		return s.canonical(s.root.At(s.root.Key + p.Text)), s.rootErr
	}
	place, err := blob.Locate(p.Text, s.base)
	return s.canonical(place), err
}

// credentials are the parts of a URL that can hold some: all up to its last @, and its query.
var credentials = regexp.MustCompile(`(?s)(://)[^?]*@|\?.*`)

// withoutCredentials is for showing a path from the catalog, which a writer may have stored with its keys.
func withoutCredentials(address string) string {
	if !strings.Contains(address, "://") {
		return address
	}
	_, err := blob.Locate(address, "/")
	if err == nil && !strings.Contains(address, "?") {
		return address
	}
	return credentials.ReplaceAllString(address, "$1")
}

// canonical resolves the links in a local file's folder. A bucket's keys are taken as they are.
func (s *storage) canonical(place blob.Place) blob.Place {
	if !place.IsLocal() {
		return place
	}
	folder, name := filepath.Split(place.Key)
	if _, known := s.folders[folder]; !known {
		resolved, err := filepath.EvalSymlinks(folder)
		if err != nil { // what is not there has no links, and what cannot be read fails when it is looked at
			resolved = filepath.Clean(folder)
		}
		s.folders[folder] = place.At(resolved).AsFolder().Key
	}
	return place.At(s.folders[folder] + name)
}

// digest stands for a file, in less memory than its name. Two of a million files share one with a chance of 1 in 30 million.
// That can keep a file, and never deletes one.
type digest uint64

var digestSeed = maphash.MakeSeed()

// digestOf errs towards calling two names the same file, which keeps both.
func digestOf(place blob.Place) digest {
	key := place.Key
	if !strings.HasPrefix(key, "/") {
		key = "/" + key
	}
	if strings.Contains(key, "/.") || strings.Contains(key, "//") || strings.HasSuffix(key, "/") { // cleaning is slow, even of a clean path
		key = path.Clean(key)
	}
	if place.IsLocal() && runtime.GOOS != "linux" {
		key = strings.ToLower(key)
	}
	return digest(maphash.Comparable(digestSeed, [...]string{place.Scheme, place.Bucket, key}))
}

func (s *storage) bucket(ctx context.Context, place blob.Place) (bucket blob.Bucket, err error) {
	if bucket = s.buckets[place.Root()]; bucket == nil {
		if bucket, err = blob.Open(ctx, place, s.options); err == nil {
			s.buckets[place.Root()] = bucket
		}
	}
	return bucket, err
}

func (s *storage) close() (err error) {
	for _, bucket := range s.buckets {
		err = errors.Join(err, bucket.Close())
	}
	return err
}

// inBuckets calls work once for each bucket that some of the places are in.
func (s *storage) inBuckets(ctx context.Context, places []blob.Place, work func(root blob.Place, bucket blob.Bucket, keys []string) error) error {
	keys := map[blob.Place][]string{}
	for _, place := range places {
		keys[place.Root()] = append(keys[place.Root()], place.Key)
	}
	for root := range keys {
		bucket, err := s.bucket(ctx, root)
		if err == nil {
			err = work(root, bucket, keys[root])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// stat returns those of the places that exist.
func (s *storage) stat(ctx context.Context, places []blob.Place) (map[blob.Place]blob.Object, error) {
	found := map[blob.Place]blob.Object{}
	return found, s.inBuckets(ctx, places, func(root blob.Place, bucket blob.Bucket, keys []string) error {
		objects, err := blob.StatAll(ctx, bucket, keys)
		for key, object := range objects {
			found[root.At(key)] = object
		}
		return err
	})
}

// placeOf reads the id of a file's item, which is its address.
func placeOf(item retention.Item) blob.Place {
	place, _ := blob.Locate(string(item.ID), "/") // it was a Place before
	return place
}

func placesOf(batch retention.Batch) []blob.Place {
	places := make([]blob.Place, len(batch.Items))
	for i, item := range batch.Items {
		places[i] = placeOf(item)
	}
	return places
}

func (s *storage) delete(ctx context.Context, places []blob.Place) error {
	return s.inBuckets(ctx, places, func(_ blob.Place, bucket blob.Bucket, keys []string) error { return bucket.Delete(ctx, keys) })
}

// stillThere is Look for files.
func (s *storage) stillThere(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	found, err := s.stat(ctx, placesOf(batch))
	if len(found) == 0 {
		return batch.With(nil), err
	}
	return batch.Keep(func(item retention.Item) bool {
		_, there := found[placeOf(item)]
		return there
	}), err
}

func (s *storage) warnIfVersioned(ctx context.Context, run retention.Run) {
	bucket, err := s.bucket(ctx, s.root)
	versioned := false
	if err == nil {
		versioned, err = bucket.Versioned(ctx)
	}
	if err != nil {
		run.Infof("versioning_unknown", "could not tell whether bucket %s keeps versions of deleted files: %v", s.root.Bucket, err)
	} else if versioned {
		run.Warnf("versioned_bucket", "bucket %s is versioned, so a delete frees nothing until its lifecycle rule removes the old version", s.root.Bucket)
	}
}
