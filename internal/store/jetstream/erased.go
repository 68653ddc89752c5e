package jetstream

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// An erasure leaves holes in a stream's sequence. They are remembered, so that they count as neither a gap nor a loss.

// erasedMemo goes on with STREAM/ and a random word.
const erasedMemo = "erased/"

// erasedList is what one batch erased. At is by the server's clock, and tells the stream from a later one of its name.
type erasedList struct {
	At        time.Time `json:"at"`
	Sequences sequences `json:"sequences"`
}

func (s *stream) newErasedKey() string { return erasedMemo + s.Name + "/" + rand.Text() }

// sequences are in order, and have none twice.
type sequences []uint64

func (q sequences) has(seq uint64) bool {
	_, found := slices.BinarySearch(q, seq)
	return found
}

// between returns those after one sequence and up to another.
func (q sequences) between(after, upTo uint64) sequences {
	start, _ := slices.BinarySearch(q, after+1)
	end, _ := slices.BinarySearch(q, upTo+1)
	return q[start:max(start, end)]
}

// loadErased gives what was erased in a stream. A mirror also has holes for what its origin lost before it could be mirrored.
func loadErased(ctx context.Context, run retention.Run, s *stream) (erased sequences, err error) {
	names := []string{s.Name}
	if s.Mirror != nil && s.Mirror.External == nil {
		names = append(names, s.Mirror.Name)
	}
	for _, name := range names {
		lists, err := storekit.LoadJSON[erasedList](ctx, run.Memos, erasedMemo+name+"/")
		if err != nil {
			return nil, err
		}
		for _, list := range lists {
			if list.At.After(s.Created) {
				erased = append(erased, list.Sequences...)
			}
		}
	}
	slices.Sort(erased)
	return slices.Compact(erased), nil
}

// erasedFor is long enough for runs to have moved every cursor past an erasure.
const erasedFor = 30 * retention.Day

// forgetOldErasures forgets the holes that are no longer within their streams.
func (s *store) forgetOldErasures(ctx context.Context, run retention.Run) error {
	lists, err := storekit.LoadMemoTable[erasedList](ctx, run.Memos, erasedMemo)
	if err != nil {
		return err
	}
	streams := map[string]*stream{}
	maps.DeleteFunc(lists.Rows, func(key string, list erasedList) bool {
		if run.Now.Sub(list.At) < erasedFor {
			return false
		}
		name, _, _ := strings.Cut(key, "/")
		found, err := storekit.Cached(streams, name, func() (*stream, error) { return s.readStream(ctx, name) })
		return err == nil && (found == nil || slices.Max(list.Sequences) <= found.before())
	})
	return lists.Save(ctx)
}
