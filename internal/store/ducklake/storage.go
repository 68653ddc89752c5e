package ducklake

import (
	"cmp"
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
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// storage finds the catalog's paths in directories and buckets.
type storage struct {
	sweep.Storage
	// root is the data path. With rootErr it is not known, which only matters to work on files.
	root    blob.Place
	rootErr error
	// guessed is set when root was a relative path that we chose a start for.
	guessed bool
	// base is where paths that are neither relative to root nor absolute start.
	base string
	// folders caches local folders with their links resolved.
	folders map[string]string
}

func newStorage(recorded, given, base string, options blob.Options) *storage {
	s := &storage{Storage: sweep.Storage{Options: options}, base: base, folders: map[string]string{}}
	s.guessed = given == "" && !strings.Contains(recorded, "://") && !filepath.IsAbs(recorded)
	s.root, s.rootErr = blob.Locate(cmp.Or(given, recorded), base)
	if s.rootErr != nil {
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

// files works on the batches of the two stages that delete. The id of a file's item is its address.
func (s *storage) files() sweep.Files { return sweep.Files{Storage: &s.Storage, Locate: placeOf} }

func placeOf(id retention.ID) blob.Place {
	place, _ := blob.Locate(string(id), "/") // it was a Place before
	return place
}
