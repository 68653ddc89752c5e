package sweep

import (
	"hash/maphash"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
)

// A sweep deletes what no reference names, so it must never take two spellings of one file for two files.

// Canonical resolves the links in a local file's folder. A bucket's keys are taken as they are.
func (s *Storage) Canonical(place blob.Place) blob.Place {
	if !place.IsLocal() {
		return place
	}
	if s.folders == nil {
		s.folders = map[string]string{}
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

// Digest stands for a file in a set of references, in less memory than its name, and only within one process.
// Two of a million files share one with a chance of 1 in 30 million. That can keep a file, and never deletes one.
type Digest uint64

var digestSeed = maphash.MakeSeed()

// DigestOf errs towards calling two names the same file, which keeps both.
func DigestOf(place blob.Place) Digest {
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
	return Digest(maphash.Comparable(digestSeed, [...]string{place.Scheme, place.Bucket, key}))
}

// InAny reports whether a place is in one of the folders. An Azure address need not name its account, so that is not compared.
func InAny(folders []blob.Place, place blob.Place) bool {
	return slices.ContainsFunc(folders, func(folder blob.Place) bool {
		return folder.Scheme == place.Scheme && folder.Bucket == place.Bucket && strings.HasPrefix(place.Key, folder.Key)
	})
}

// Overlap reports whether two lists of folders can have a file in common.
func Overlap(these, those []blob.Place) bool {
	return slices.ContainsFunc(these, func(folder blob.Place) bool { return InAny(those, folder) }) ||
		slices.ContainsFunc(those, func(folder blob.Place) bool { return InAny(these, folder) })
}
