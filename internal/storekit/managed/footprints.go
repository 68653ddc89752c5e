package managed

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// sideFiles are the endings of the files that SQLite, DuckDB and keeptil's state keep beside a database.
var sideFiles = []string{"-wal", "-shm", "-journal", ".wal", ".lock", ".next-key"}

// footprint is a retention.Footprint in the guard's own bucket.
type footprint struct {
	owner retention.Keeper
	// Its files have this key or are under it, or else have this ending.
	key, ending string
}

func (f footprint) has(key string) bool {
	if f.ending != "" {
		return strings.HasSuffix(key, f.ending)
	}
	rest, found := strings.CutPrefix(key, f.key)
	return found && (f.key == "" || rest == "" || rest[0] == '/' || slices.Contains(sideFiles, rest))
}

// Avoid adds the footprints that lie in a bucket. server is that of a Plain footprint that would be in the same one.
func (g *Guard) Avoid(footprints []retention.Footprint, bucket blob.Place, server string) {
	for _, given := range footprints {
		if given.Address == "" {
			g.footprints = append(g.footprints, footprint{owner: given.Owner, ending: given.Ending})
			continue
		}
		place, err := blob.Locate(given.Address, "/")
		// An Azure address need not name its account, so that is not compared.
		if err != nil || place.Scheme != bucket.Scheme || place.Bucket != bucket.Bucket {
			continue
		}
		for _, key := range spellings(place) {
			surrounds := strings.HasPrefix(g.Root, key+"/") && g.Root != key+"/" || key == "" && g.Root != "" && g.Root != "/"
			if !given.Plain || given.Server == server && !surrounds {
				g.footprints = append(g.footprints, footprint{owner: given.Owner, key: key})
			}
		}
	}
}

// spellings has a place's key with no final slash, and for a local one also with its links resolved.
func spellings(place blob.Place) []string {
	key := strings.TrimRight(place.Key, "/")
	if !place.IsLocal() {
		return []string{key}
	}
	// What is not there yet has no link of its own, but the folders above it may.
	missing := ""
	for existing := key; existing != "" && existing != "/"; existing = filepath.Dir(existing) {
		resolved, err := filepath.EvalSymlinks(existing)
		if err == nil {
			return slices.Compact([]string{key, filepath.Join(resolved, missing)})
		}
		missing = filepath.Join(filepath.Base(existing), missing)
	}
	return []string{key}
}
