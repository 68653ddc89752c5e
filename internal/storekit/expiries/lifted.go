package expiries

import (
	"bytes"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/digests"
)

// A memo under liftedPrefix lists the deadlines that were lifted together. Its key goes on with when that was, so that the later sorts last.
const liftedPrefix = "lifted-expiries/"

// Deadline is the expiry that an item had when a hold lifted it.
type Deadline struct {
	Name retention.ID `json:"name"`
	// Expiry is in Unix milliseconds, by the server's clock.
	Expiry int64 `json:"expiry"`
	// Content is a digest of the item's value. It is empty if that could not be read.
	Content []byte `json:"content,omitempty"`
	// LiftedAt is not before the item was made.
	LiftedAt time.Time `json:"lifted_at"`
}

// DigestOf gives a Deadline's Content.
func DigestOf(name string, content []byte) []byte {
	digest := digests.Of(liftedPrefix, name, content)
	return digest[:]
}

// IsFor reports whether the item's content is what it was. Any other may have been written anew, and so have no part in the deadline.
func (d Deadline) IsFor(content []byte) bool {
	return bytes.Equal(d.Content, DigestOf(string(d.Name), content))
}

// Time is the Expiry.
func (d Deadline) Time() time.Time { return time.UnixMilli(d.Expiry).UTC() }

// Lifted has each item's latest deadline, by its name.
type Lifted map[string]Deadline

// SaveLifted comes before the expiries are lifted, so that no crash loses one. It replaces what is remembered of the same items.
func SaveLifted(ctx context.Context, run retention.Run, deadlines []Deadline) error {
	if len(deadlines) == 0 {
		return nil
	}
	return storekit.SaveJSON(ctx, run.Memos, liftedPrefix+run.Clock().UTC().Format("20060102T150405.000000000/")+rand.Text(), deadlines)
}

// LoadLifted reads all the deadlines that are remembered.
func LoadLifted(ctx context.Context, memos retention.Memos) (Lifted, error) {
	lists, err := storekit.LoadJSON[[]Deadline](ctx, memos, liftedPrefix)
	if err != nil {
		return nil, err
	}
	lifted := Lifted{}
	for _, key := range slices.Sorted(maps.Keys(lists)) {
		for _, deadline := range lists[key] {
			lifted[string(deadline.Name)] = deadline
		}
	}
	return lifted, nil
}

// ForgetLifted forgets the deadlines that later ones have replaced, and those that stillNeeded leaves out.
func ForgetLifted(ctx context.Context, memos retention.Memos, stillNeeded func([]Deadline) []Deadline) error {
	lists, err := storekit.LoadMemoTable[[]Deadline](ctx, memos, liftedPrefix)
	if err != nil {
		return err
	}
	replaced := map[retention.ID]bool{}
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(lists.Rows))) {
		latest := storekit.Filter(lists.Rows[key], func(d Deadline) bool { return !replaced[d.Name] })
		for _, deadline := range latest {
			replaced[deadline.Name] = true
		}
		lists.Rows[key] = stillNeeded(latest)
		if len(lists.Rows[key]) == 0 {
			delete(lists.Rows, key)
		}
	}
	return lists.Save(ctx)
}
