package mongodb

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A hold pins the parent_key of each parent that it names, but only the store is read for that. A parent that is
// in an archive can have live messages too. Its pin is learnt when the archive is read, and kept under the hold's id.
const archivedPinMemos = "archived pins/"

// loadArchivedPins has only those of the given holds.
func loadArchivedPins(ctx context.Context, run retention.Run, holds retention.Holds) (map[string][]pin, error) {
	if holds.Len() == 0 {
		return nil, nil
	}
	pins, err := storekit.LoadJSON[[]pin](ctx, run.Memos, archivedPinMemos)
	maps.DeleteFunc(pins, func(id string, _ []pin) bool { return !holds.Has(id) })
	return pins, err
}

// rememberArchivedPins takes the parents that were not known before the archive was read.
func rememberArchivedPins(ctx context.Context, run retention.Run, n naming, parents map[parentKey][]retention.ID) error {
	learnt := n.pinsOf(parents, run.Holds)
	if len(learnt) == 0 {
		return nil
	}
	known, err := loadArchivedPins(ctx, run, run.Holds)
	if err != nil {
		return err
	}
	memos := map[string]string{}
	for id, pins := range learnt {
		memos[archivedPinMemos+id] = string(storekit.Encode(slices.Concat(known[id], pins)))
	}
	return run.Memos.Save(ctx, memos)
}

// forgetArchivedPins removes those of the holds that have ended.
func forgetArchivedPins(ctx context.Context, run retention.Run, released retention.Holds) error {
	memos, err := run.Memos.Load(ctx, archivedPinMemos)
	if err != nil {
		return err
	}
	ended := storekit.Filter(slices.Collect(maps.Keys(memos)), func(key string) bool { return released.Has(strings.TrimPrefix(key, archivedPinMemos)) })
	return storekit.Forget(ctx, run.Memos, ended...)
}
