package retention

import (
	"context"
	"time"
)

// Restoration says where restored data goes, and for how long.
//
// A record that goes back to its own place is spared by the rules until Until, and then falls under them again with
// its old age. A copy in another place is under no rule, so the kind has a stage that deletes it after Until.
type Restoration struct {
	// Into is the user's --into. Empty means the kind's usual place; a kind that has no other returns a UsageError.
	Into  string
	Until time.Time
	// Postpone is for a record that needs another one first, as a row needs its parent. It is handed over again after all the others.
	Postpone func(Record)
	// Remember enters records in Run.Restored. A kind calls it before it writes them to their own place,
	// so that no crash leaves restored data that the next run takes for old data.
	Remember func(ctx context.Context, records []Record) error
}

// Restored is what became of records that were handed back to a store.
type Restored struct {
	Written int64 `json:"written"`
	// Present were left out, because the store has something under their id.
	Present int64 `json:"present"`
}

// RestoredUntil has, by Record.ID, the records that a restore put back in their own place, and how long they stay.
//
// An entry outlasts that time. While it is there, the engine leaves the unchanged record out of
// new segments, since a second copy would start the archive's keep again.
type RestoredUntil map[ID]time.Time

// Keeping returns the reason with which to block a record's item, if the record must still stay.
func (r RestoredUntil) Keeping(record ID, now time.Time) (reason string, keeps bool) {
	until := r[record]
	if !until.After(now) {
		return "", false
	}
	return "restored, and kept until " + FormatTime(until), true
}

// RestoreKeeper keeps restored data until a time.
func RestoreKeeper(until time.Time) Keeper {
	return Keeper{Kind: ByRestore, Name: "the time for which it was restored", Until: until}
}

// Keepers has the keeper of a record that must still stay, and is empty for any other.
func (r RestoredUntil) Keepers(record ID, now time.Time) []Keeper {
	if !r[record].After(now) {
		return nil
	}
	return []Keeper{RestoreKeeper(r[record])}
}
