package sweep

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Ledger remembers which files in a folder keeptil has deleted, for as long as the bucket keeps their bytes.
// The bucket cannot tell: it keeps what somebody deleted by mistake in just the same way.
type Ledger struct {
	Storage *Storage
	Folder  blob.Place

	run retention.Run
	// memos are by the rest of their keys, and memoOf has the latest of them for each file's digest. Both are nil until loaded.
	memos  map[string]deletion
	memoOf map[string]string
}

const (
	// ledgerPrefix goes on with a digest of the folder.
	ledgerPrefix = "deleted files/"
	// tidiedPrefix goes on like that, and has when the folder's memos were last compared with the bucket.
	tidiedPrefix = "tidied "
)

// deletion is the memo of one batch. It has digests for names, since a path can have a person's values in it.
type deletion struct {
	At    time.Time                  `json:"at"`
	Files map[string]json.RawMessage `json:"files"`
}

// Ledger opens a folder's ledger, which is in run.Memos.
func (s *Storage) Ledger(run retention.Run, folder blob.Place) *Ledger {
	return &Ledger{Storage: s, Folder: folder, run: run}
}

// lastingDigest, unlike a Digest, is the same in every process.
func lastingDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:12])
}

func (l *Ledger) prefix() string { return ledgerPrefix + lastingDigest(l.Folder.String()) + "/" }

func (l *Ledger) versioning(ctx context.Context) Versioning {
	return l.Storage.Versioning(ctx, l.Folder)
}

// Record comes before a delete, so that a crash leaves no version unaccounted for.
// notes are by the files' keys. Each is what the kind will need to know of its file, or nil.
func (l *Ledger) Record(ctx context.Context, notes map[string]json.RawMessage) error {
	if len(notes) == 0 || l.versioning(ctx).Frees() {
		return nil
	}
	memo := deletion{At: l.run.Clock().UTC(), Files: map[string]json.RawMessage{}}
	for key, note := range notes {
		memo.Files[lastingDigest(key)] = note
	}
	l.memos = nil
	return errors.Join(storekit.SaveJSON(ctx, l.run.Memos, l.prefix()+rand.Text(), memo), l.tidyDaily(ctx))
}

// tidyDaily is for a bucket that removes old versions by itself, where no stage lists them.
func (l *Ledger) tidyDaily(ctx context.Context) error {
	v := l.versioning(ctx)
	if v.OlderThan != nil || !v.mayRemoveVersions() && v.softDelete.value == 0 {
		return nil
	}
	key := tidiedPrefix + l.prefix()
	last, err := storekit.LoadTime(ctx, l.run.Memos, key)
	if err != nil || l.run.Clock().Sub(last) < retention.Day {
		return err
	}
	_ = l.Each(ctx, func(Old) error { return nil }) // without the right to list versions, the memos merely stay
	return l.run.Memos.Save(ctx, map[string]string{key: retention.FormatTime(l.run.Clock())})
}

func (l *Ledger) load(ctx context.Context) error {
	if l.memos != nil {
		return nil
	}
	memos, err := storekit.LoadJSON[deletion](ctx, l.run.Memos, l.prefix())
	if err != nil {
		return err
	}
	l.memos = memos
	l.memoOf = map[string]string{}
	for name, memo := range memos {
		for file := range memo.Files {
			if !memo.At.Before(memos[l.memoOf[file]].At) {
				l.memoOf[file] = name
			}
		}
	}
	return nil
}

// oldOf also returns the name of the file's memo, if it has one.
func (l *Ledger) oldOf(history blob.History) (_ Old, memoName string) {
	old := Old{Place: l.Folder.At(history.Key), History: history, Versions: OldVersions(history)}
	for _, version := range old.Versions {
		old.Since = retention.Latest(old.Since, version.NoncurrentSince)
	}
	file := lastingDigest(history.Key)
	memoName, isRecorded := l.memoOf[file]
	_, isBack := history.Current()
	if isRecorded && !isBack {
		old.IsOwn = true
		old.Since = retention.Latest(old.Since, l.memos[memoName].At)
		old.Note = l.memos[memoName].Files[file]
	}
	return old, memoName
}

// Each visits the folder's files that have old versions, in the order of their keys. It then forgets those of which nothing is left.
func (l *Ledger) Each(ctx context.Context, visit func(Old) error) error {
	if !l.versioning(ctx).MayHaveVersions() {
		return nil
	}
	if err := l.load(ctx); err != nil {
		return err
	}
	// A new memo may be of a delete that another run is about to make.
	settled := l.run.Clock().Add(-retention.Day)
	spent := maps.Clone(l.memos)
	maps.DeleteFunc(spent, func(_ string, memo deletion) bool { return memo.At.After(settled) })
	err := l.Storage.ListOld(ctx, l.Folder, func(history blob.History) error {
		old, memoName := l.oldOf(history)
		delete(spent, memoName)
		return visit(old)
	})
	if err != nil || len(spent) == 0 {
		return err
	}
	names := slices.Collect(maps.Keys(spent))
	return storekit.Forget(ctx, l.run.Memos, storekit.Map(names, func(name string) string { return l.prefix() + name })...)
}

// Find is Each for some files.
func (l *Ledger) Find(ctx context.Context, places []blob.Place) (found []Old, err error) {
	if !l.versioning(ctx).MayHaveVersions() {
		return nil, nil
	}
	if err := l.load(ctx); err != nil {
		return nil, err
	}
	histories, err := l.Storage.Histories(ctx, places)
	for _, place := range places {
		old, _ := l.oldOf(histories[place])
		if len(old.Versions) > 0 {
			found = append(found, old)
		}
	}
	return found, err
}
