package restored

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/digests"
)

const (
	// contents has the digests of what restores wrote, for as long as any item of that restore is left.
	contents digests.Prefix = "restored/"
	// A memo under entriesPrefix lists those items until they are seen to be gone. Run.Restored does
	// not last that long. The key goes on with the run's id, so that a later restore of an item sorts last.
	entriesPrefix = "restored-keys/"
)

// Entry is an item that a restore wrote under its own name.
type Entry struct {
	Name  retention.ID `json:"name"`
	Until time.Time    `json:"until"`
	// ArchivedAt is the latest that its data can be from. It is zero for an item that only Run.Restored has.
	ArchivedAt time.Time `json:"archived_at"`
}

// Ledger is for a store in which nothing tells a restored item from the application's own, and no rule can tell its age.
// Such an item is a Copy for as long as its content is what the restore wrote.
type Ledger struct {
	// Entries are by their names.
	Entries  map[string]Entry
	contents digests.Set
}

func (e Entry) digest(content []byte) digests.Digest {
	return digests.Of(retention.FormatTime(e.Until), string(e.Name), content)
}

// Enter adds records to the ledger, each with its content as the kind will read it back.
// Call it before they are written, so that no crash leaves one of which nothing knows.
func Enter(ctx context.Context, run retention.Run, request retention.Restoration, records []retention.Record, content [][]byte) error {
	var entries []Entry
	var written []digests.Digest
	for i, record := range records {
		entry := Entry{Name: record.ID, Until: request.Until, ArchivedAt: record.ArchivedAt}
		entries = append(entries, entry)
		written = append(written, entry.digest(content[i]))
	}
	memos := contents.Memo(request.Until, written)
	memos[entriesPrefix+run.ID+"/"+rand.Text()] = string(storekit.Encode(entries))
	if err := run.Memos.Save(ctx, memos); err != nil {
		return err
	}
	return request.Remember(ctx, records)
}

// LoadLedger reads all that is remembered of restores.
func LoadLedger(ctx context.Context, run retention.Run) (*Ledger, error) {
	lists, err := storekit.LoadJSON[[]Entry](ctx, run.Memos, entriesPrefix)
	if err != nil {
		return nil, err
	}
	ledger := &Ledger{Entries: map[string]Entry{}}
	ledger.contents, err = contents.Load(ctx, run.Memos, time.Time{})
	if err != nil {
		return nil, err
	}
	for name, until := range run.Restored {
		ledger.Entries[string(name)] = Entry{Name: name, Until: until}
	}
	for _, key := range slices.Sorted(maps.Keys(lists)) {
		for _, entry := range lists[key] {
			ledger.Entries[string(entry.Name)] = entry
		}
	}
	return ledger, nil
}

// Has reports whether a restore wrote an item of that name.
func (l *Ledger) Has(name string) bool { return !l.Entries[name].Until.IsZero() }

// IsUnchanged reports whether an item's content is what a restore wrote.
func (l *Ledger) IsUnchanged(name string, content []byte) bool {
	return l.contents[l.Entries[name].digest(content)]
}

// Copy describes an item that is unchanged. rule is the one that covers its name, or empty.
func (l *Ledger) Copy(name, rule string) Copy {
	entry := l.Entries[name]
	times := retention.Times{Created: entry.ArchivedAt, LastActivity: entry.ArchivedAt, Deleted: entry.ArchivedAt}
	c := Copy{Names: retention.Named(name, time.Time{}), Rule: rule, Times: times, Until: entry.Until}
	if rule == "" {
		c.Obstacle = "its matching no rule since it was restored"
	}
	return c
}

// ForgetGone forgets the entries that stillThere leaves out, and the contents of the restores that have no entry left.
func ForgetGone(ctx context.Context, run retention.Run, stillThere func([]Entry) []Entry) error {
	lists, err := storekit.LoadMemoTable[[]Entry](ctx, run.Memos, entriesPrefix)
	if err != nil {
		return err
	}
	needed := slices.Collect(maps.Values(run.Restored))
	for key, entries := range lists.Rows {
		left := stillThere(entries)
		if len(left) == 0 {
			delete(lists.Rows, key)
			continue
		}
		lists.Rows[key] = left
		needed = append(needed, left[0].Until)
	}
	if err := lists.Save(ctx); err != nil {
		return err
	}
	return contents.ForgetAllBut(ctx, run.Memos, needed)
}

// ForgetNames forgets the entries of items that have been erased.
func ForgetNames(ctx context.Context, memos retention.Memos, isErased func(retention.ID) bool) error {
	lists, err := storekit.LoadMemoTable[[]Entry](ctx, memos, entriesPrefix)
	if err != nil {
		return err
	}
	for key, entries := range lists.Rows {
		lists.Rows[key] = storekit.Filter(entries, func(entry Entry) bool { return !isErased(entry.Name) })
		if len(lists.Rows[key]) == 0 {
			delete(lists.Rows, key)
		}
	}
	return lists.Save(ctx)
}
