package ducklake

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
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
	// folders has the one spelling of folders, by their paths from root.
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
	s.root = s.Canonical(s.root.AsFolder())
	return s
}

// locate gives a path's one spelling.
func (s *storage) locate(p catalog.Path) (blob.Place, error) {
	if p.Relative {
		return s.underRoot(p.Text), s.rootErr
	}
	place, err := blob.Locate(p.Text, s.base)
	return s.Canonical(place), err
}

// underRoot looks up only the folder, which a table's files share.
func (s *storage) underRoot(relative string) blob.Place {
	if !s.root.IsLocal() {
		return s.root.At(s.root.Key + relative)
	}
	folder, name := path.Split(relative)
	key, known := s.folders[folder]
	if !known {
		key = s.Canonical(s.root.At(s.root.Key + folder)).Key
		s.folders[strings.Clone(folder)] = key
	}
	return s.root.At(key + name)
}

// Locate implements purge.Storage.
func (s *storage) Locate(p catalog.Path) (blob.Place, error) { return s.locate(p) }

// files works on the batches of the two stages that delete. The id of a file's item is its address.
func (s *storage) files() sweep.Files { return sweep.Files{Storage: &s.Storage, Locate: placeOf} }

func placeOf(id retention.ID) blob.Place {
	place, _ := blob.Locate(string(id), "/") // it was a Place before
	return place
}
