package ducklake

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Several workers can purge one lake at once, each with its own files. So a purge's memos have a file's id in their keys.

// fileIDsInNumber is how many file ids the last digits of a memo's number tell apart.
const fileIDsInNumber = 1_000_000_000

// saveDatesOfPurge numbers its memo above all that were read, since the later memo of a file counts.
func (r remembered) saveDatesOfPurge(ctx context.Context, memos retention.Memos, dates []fileDates) error {
	round := slices.Max(append([]int{0}, r.numbers...))/fileIDsInNumber + 1
	return storekit.SaveJSON(ctx, memos, datesKey(round*fileIDsInNumber+int(dates[0].ID%fileIDsInNumber)), dates)
}

// replacedPrefix starts a memo for each file that the erasure of people has just put in the deletion queue.
// All that a hold or an obligation keeps of it is in its successor. Without its memo, the file is searched like any other.
const replacedPrefix = "replaced/"

// replacedPrefixOf makes the memos count only in their own run, and while its holds and requests are the same.
func replacedPrefixOf(run retention.Run) string {
	terms := []string{run.ID}
	for _, h := range run.Holds.All() {
		terms = append(append(terms, h.ID), h.Pins...)
	}
	for _, person := range run.Erasing.All() {
		terms = append(terms, person.ID)
	}
	digest := sha256.Sum256(storekit.Encode(terms))
	return fmt.Sprintf("%s%x/", replacedPrefix, digest[:12])
}

// noteReplaced comes after the commit, so that no memo tells of one that was not made.
func noteReplaced(ctx context.Context, run retention.Run, files []fileDates) error {
	prefix := replacedPrefixOf(run)
	memos := map[string]string{}
	for _, f := range files {
		memos[prefix+strconv.FormatInt(f.ID, 10)] = "queued"
	}
	return run.Memos.Save(ctx, memos)
}

func loadReplaced(ctx context.Context, run retention.Run) (map[int64]bool, error) {
	prefix := replacedPrefixOf(run)
	memos, err := run.Memos.Load(ctx, prefix)
	replaced := map[int64]bool{}
	for key := range memos {
		if id, err := strconv.ParseInt(strings.TrimPrefix(key, prefix), 10, 64); err == nil {
			replaced[id] = true
		}
	}
	return replaced, err
}

// forgetReplaced also takes the memos that killed runs left.
func forgetReplaced(ctx context.Context, run retention.Run) error {
	memos, err := run.Memos.Load(ctx, replacedPrefix)
	if err != nil {
		return err
	}
	return storekit.Forget(ctx, run.Memos, slices.Collect(maps.Keys(memos))...)
}
