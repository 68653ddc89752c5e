package blob

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"
)

// strangersPerKey is how many other entries are worth listing to save one request.
const strangersPerKey = 50

// keySearch finds exact keys by listing the ranges that they lie in.
// It lists one folder at a time, since servers differ on where a folder sorts among files.
type keySearch[T any] struct {
	list    func(context.Context, query) iter.Seq2[T, error]
	keyOf   func(T) string
	canSeek bool
}

func (s keySearch[T]) find(ctx context.Context, keys []string) (map[string]T, error) {
	groups := map[string][]string{}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		group := key
		if s.canSeek {
			group = folderOf(key)
		}
		groups[group] = append(groups[group], key)
	}
	found := make(map[string]T, len(keys))
	for ranges := slices.Collect(maps.Values(groups)); len(ranges) > 0; {
		var mu sync.Mutex
		var singles [][]string
		scans, ctx := errgroup.WithContext(ctx)
		scans.SetLimit(parallelRequests)
		for _, wanted := range ranges {
			scans.Go(func() error {
				entries, rest, err := s.scan(ctx, wanted)
				mu.Lock()
				defer mu.Unlock()
				for _, entry := range entries {
					found[s.keyOf(entry)] = entry
				}
				singles = slices.AppendSeq(singles, slices.Chunk(rest, 1))
				return err
			})
		}
		if err := scans.Wait(); err != nil {
			return nil, err
		}
		ranges = singles
	}
	return found, nil
}

// scan lists the range of some sorted keys of one folder. If they lie far apart it stops, and returns those that it did not reach.
func (s keySearch[T]) scan(ctx context.Context, wanted []string) (found []T, rest []string, err error) {
	q := rangeOf(wanted)
	strangers := 0
	rest = wanted
	for entry, err := range s.list(ctx, q) {
		if err != nil {
			return nil, nil, err
		}
		passed, isWanted := slices.BinarySearch(rest, s.keyOf(entry))
		if isWanted {
			found = append(found, entry)
			passed++
		} else {
			strangers++
		}
		rest = rest[passed:]
		isSparse := len(wanted) > 1 && strangers > longPage+strangersPerKey*(len(wanted)-len(rest))
		if len(rest) == 0 || isSparse {
			return found, rest, nil
		}
	}
	return found, nil, nil
}

// rangeOf is the narrowest listing that has all of some sorted keys.
func rangeOf(keys []string) query {
	first, last := keys[0], keys[len(keys)-1]
	q := query{prefix: first, isOneLevel: true, isShort: len(keys) == 1}
	for !strings.HasPrefix(last, q.prefix) {
		q.prefix = withoutLastRune(q.prefix)
	}
	before := withoutLastRune(first)
	if len(before) > len(q.prefix) {
		q.after = before
	}
	return q
}

func withoutLastRune(text string) string {
	_, size := utf8.DecodeLastRuneInString(text)
	return text[:len(text)-size]
}

// folderOf is a key up to its last slash.
func folderOf(key string) string { return key[:strings.LastIndex(key, "/")+1] }
