// Package digests remembers which versions of some items have been seen, in eight bytes each and with none of their content.
//
// It is for a server that gives its items no version. A kind can then copy an item again only once it has changed.
package digests

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Digest stands for one item with one content.
type Digest [8]byte

// Of makes a digest. The label, such as an archive's name, keeps the digests of different uses apart.
func Of(label, name string, content []byte) Digest {
	sum := sha256.New()
	sum.Write(fmt.Appendf(nil, "%q %q ", label, name))
	sum.Write(content)
	return Digest(sum.Sum(nil))
}

// Set has the digests that are remembered.
type Set map[Digest]bool

// Prefix starts the keys of some memos of digests. A key goes on with the time until which its digests matter.
type Prefix string

// Memo gives a new memo, for Memos.Save.
func (p Prefix) Memo(until time.Time, digests []Digest) map[string]string {
	return p.NamedMemo(until, rand.Text(), digests)
}

// NamedMemo is Memo with a name that no other has, by which LoadWhere can pick it.
func (p Prefix) NamedMemo(until time.Time, name string, digests []Digest) map[string]string {
	var value []byte
	for _, digest := range digests {
		value = append(value, digest[:]...)
	}
	return map[string]string{string(p) + retention.FormatTime(until) + "/" + name: string(value)}
}

// until is the time in a key. Such texts sort as their times do.
func (p Prefix) until(key string) string {
	text, _, _ := strings.Cut(strings.TrimPrefix(key, string(p)), "/")
	return text
}

// Load returns the digests that still matter at a time. With the zero time, that is all of them.
func (p Prefix) Load(ctx context.Context, memos retention.Memos, at time.Time) (Set, error) {
	return p.LoadWhere(ctx, memos, at, func(string) bool { return true })
}

// ForgetBefore removes the memos whose time is past.
func (p Prefix) ForgetBefore(ctx context.Context, memos retention.Memos, now time.Time) error {
	values, err := memos.Load(ctx, string(p))
	past := storekit.Filter(slices.Collect(maps.Keys(values)), func(key string) bool { return p.until(key) < retention.FormatTime(now) })
	if err != nil || len(past) == 0 {
		return err
	}
	return storekit.Forget(ctx, memos, past...)
}

// LoadWhere is Load for the memos whose names count.
func (p Prefix) LoadWhere(ctx context.Context, memos retention.Memos, at time.Time, counts func(name string) bool) (Set, error) {
	values, err := memos.Load(ctx, string(p))
	set := Set{}
	now := retention.FormatTime(at)
	for key, value := range values {
		_, name, _ := strings.Cut(strings.TrimPrefix(key, string(p)), "/")
		if p.until(key) < now || !counts(name) {
			continue
		}
		for size := len(Digest{}); len(value) >= size; value = value[size:] {
			set[Digest([]byte(value[:size]))] = true
		}
	}
	return set, err
}

// ForgetAllBut removes the memos that have none of the given times.
func (p Prefix) ForgetAllBut(ctx context.Context, memos retention.Memos, times []time.Time) error {
	needed := map[string]bool{}
	for _, until := range times {
		needed[retention.FormatTime(until)] = true
	}
	values, err := memos.Load(ctx, string(p))
	keys := storekit.Filter(slices.Collect(maps.Keys(values)), func(key string) bool { return !needed[p.until(key)] })
	if err != nil || len(keys) == 0 {
		return err
	}
	return storekit.Forget(ctx, memos, keys...)
}
