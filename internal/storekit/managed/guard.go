// Package managed keeps a rule that selects files by age out of anything that has bookkeeping of its own:
// a table, a lake, an archive or another store. Its old files are still in use, and deleting one would corrupt it.
package managed

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// maxProbes is how many folders are asked for their signs one by one, before one listing of them all is cheaper.
const maxProbes = 100

// Guard tells what a file belongs to. It remembers what it has seen, so make a new one to look again. It is not safe for concurrent use.
//
// A sign can sort after the files that it covers, or lie above the folder that a rule lists. So the guard makes its own requests.
type Guard struct {
	// Keys lists the files under a folder, at any depth. A folder that is not there has none. It is called concurrently.
	Keys func(ctx context.Context, folder string) iter.Seq2[string, error]
	// Root is the folder of the store that asks, whose own hold markers are no sign.
	Root string

	footprints []footprint
	// owners has the folders in which a sign was seen.
	owners map[string]retention.Keeper
	// probed are the folders that were asked for their signs. All signs are known under the folders in listed.
	probed []string
	listed []string
	// common is the deepest folder that has all the files asked about so far, and probes counts since the last listing.
	common *string
	probes int
}

// foldersAbove yields the folders that a key is in, from the top of the bucket down.
func foldersAbove(key string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !strings.HasPrefix(key, "/") && !yield("") {
			return
		}
		for i := range len(key) {
			if key[i] == '/' && !yield(key[:i+1]) {
				return
			}
		}
	}
}

// Keepers has the owner of a file, or nothing for an ordinary file.
func (g *Guard) Keepers(ctx context.Context, key string) ([]retention.Keeper, error) {
	named := g.namedOwner(key)
	if named != nil {
		return named, nil
	}
	g.widenCommon(key)
	for folder := range foldersAbove(key) {
		if err := g.learn(ctx, folder); err != nil {
			return nil, fmt.Errorf("cannot tell whether %q is part of a table or a lake: %w", key, err)
		}
		if owner, found := g.owners[folder]; found {
			return []retention.Keeper{owner}, nil
		}
	}
	return nil, nil
}

// KnownKeepers is Keepers without a request. It gives the same for a file that Keepers has been asked about.
func (g *Guard) KnownKeepers(key string) []retention.Keeper {
	named := g.namedOwner(key)
	if named != nil {
		return named
	}
	for folder := range foldersAbove(key) {
		if owner, found := g.owners[folder]; found {
			return []retention.Keeper{owner}
		}
	}
	return nil
}

// namedOwner goes by the policy and by the file's own name.
func (g *Guard) namedOwner(key string) []retention.Keeper {
	for _, f := range g.footprints {
		if f.has(key) {
			return []retention.Keeper{f.owner}
		}
	}
	if owner, found := ownerByName(key); found {
		return []retention.Keeper{owner}
	}
	return nil
}

func (g *Guard) widenCommon(key string) {
	shared := ""
	for folder := range foldersAbove(key) {
		if g.common == nil || strings.HasPrefix(*g.common, folder) {
			shared = folder
		}
	}
	if g.common == nil || *g.common != shared {
		g.common = new(shared)
	}
}

// learn makes sure that a folder's signs are known.
func (g *Guard) learn(ctx context.Context, folder string) error {
	for _, listed := range g.listed {
		if strings.HasPrefix(folder, listed) {
			return nil
		}
	}
	switch {
	case slices.Contains(g.probed, folder):
		return nil
	case g.probes >= maxProbes && strings.HasPrefix(folder, *g.common):
		return g.list(ctx, *g.common)
	}
	return g.probe(ctx, folder)
}

func (g *Guard) counts(s sign, folder string) bool {
	return s.folder != HoldsFolder || folder != g.Root
}

func (g *Guard) probe(ctx context.Context, folder string) error {
	shown := make([]bool, len(signs))
	err := overlap.Each(len(signs), len(signs), func(i int) error {
		if !g.counts(signs[i], folder) {
			return nil
		}
		for key, err := range g.Keys(ctx, folder+signs[i].folder) {
			shown[i] = err == nil && signs[i].shownBy(strings.TrimPrefix(key, folder))
			if err != nil || shown[i] {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, s := range signs {
		if shown[i] {
			g.note(s, folder)
		}
	}
	g.probed = append(g.probed, folder)
	g.probes++
	return nil
}

func (g *Guard) list(ctx context.Context, top string) error {
	for key, err := range g.Keys(ctx, top) {
		if err != nil {
			return err
		}
		g.noteSignsIn(key)
	}
	g.listed = append(g.listed, top)
	g.probes = 0
	return nil
}

func (g *Guard) noteSignsIn(key string) {
	for folder := range foldersAbove(key) {
		for _, s := range signs {
			if s.shownBy(key[len(folder):]) && g.counts(s, folder) {
				g.note(s, folder)
			}
		}
	}
}

// note names a table that has two formats the same way, in whichever order their signs are seen.
func (g *Guard) note(s sign, folder string) {
	if g.owners == nil {
		g.owners = map[string]retention.Keeper{}
	}
	earlier, found := g.owners[folder]
	if !found || s.owner < earlier.Kind {
		g.owners[folder] = keeperOf(s.owner, folder)
	}
}

// sampled is how many of a folder's files Sample reads.
const sampled = 1000

// Sample is for init, which guesses no rule for a folder with such files. It has the owner of one of the folder's first files, if any has one.
func (g *Guard) Sample(ctx context.Context, folder string) ([]retention.Keeper, error) {
	var keys []string
	for key, err := range g.Keys(ctx, folder) {
		if err != nil {
			return nil, err
		}
		g.noteSignsIn(key)
		keys = append(keys, key)
		if len(keys) == sampled {
			break
		}
	}
	for _, key := range keys {
		keepers := g.KnownKeepers(key)
		if keepers != nil {
			return keepers, nil
		}
	}
	if keys == nil {
		return nil, nil
	}
	return g.Keepers(ctx, keys[0])
}
