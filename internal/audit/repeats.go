package audit

import (
	"context"
	"encoding/json"
	"iter"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// A repeat is a run that had nothing to record, and ended as the one before it did. It gets no records of its own.
// A store's repeats are gathered in one record, which waits in a sealed memo until it is full or another sort of run comes.

// Repeats are such runs of one store.
type Repeats struct {
	// Status is how they all ended.
	Status string `json:"status"`
	// Since is when the run before them ended, and Last is when the last of them did.
	Since time.Time `json:"since"`
	Last  time.Time `json:"last"`
	// Intervals has, for each of them, the seconds from the end of the run before it to its own.
	Intervals []int64 `json:"intervals"`
}

// maxRepeats keeps the memo small, since each repeat writes it again.
const maxRepeats = 1440

// Add takes one more run.
func (r *Repeats) Add(ended time.Time) {
	r.Intervals = append(r.Intervals, ended.Unix()-r.Last.Unix())
	r.Last = ended
}

// IsFull reports whether it is time for their record.
func (r *Repeats) IsFull() bool {
	return len(r.Intervals) >= maxRepeats || r.Last.Sub(r.Since) >= retention.Day
}

// Times yields when each of them ended, to the second.
func (r *Repeats) Times() iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		at := r.Since.Truncate(time.Second)
		for _, seconds := range r.Intervals {
			at = at.Add(time.Duration(seconds) * time.Second)
			if !yield(retention.Latest(at, r.Since)) {
				return
			}
		}
	}
}

const repeatsPrefix = "repeats/"

func repeatsName(command, store string) string { return repeatsPrefix + command + "/" + store }

// Waiting returns the record in which a command's repeats on a store are gathered, or nil. Its Seq is that of the record before them.
func (l *Log) Waiting(ctx context.Context, tx state.Tx, command, store string) (*Record, error) {
	_, signer, err := l.follow(ctx, tx)
	if err != nil {
		return nil, err
	}
	record, err := Unseal[Record](ctx, tx, signer.public, repeatsName(command, store))
	if isUnverified(err) {
		return nil, nil // they are not of this log, and saving data must go on
	}
	return record, err
}

// SaveWaiting replaces that record.
func (l *Log) SaveWaiting(ctx context.Context, tx state.Tx, record Record) error {
	return Seal(ctx, tx, l, repeatsName(record.Facts["command"], record.Store), record)
}

// EndWaiting adds that record to the log if it has any repeats. The next run is then no repeat.
func (l *Log) EndWaiting(ctx context.Context, tx state.Tx, command, store string, now time.Time) error {
	record, err := l.Waiting(ctx, tx, command, store)
	if err != nil || record == nil {
		return err
	}
	if len(record.Repeats.Intervals) > 0 {
		record.Time = now
		if _, err := l.Append(ctx, tx, *record, nil); err != nil {
			return err
		}
	}
	return tx.SaveSealedMemo(ctx, repeatsName(command, store), "")
}

// AllWaiting returns the records of the repeats that the log does not have yet, oldest first. With no public key, it verifies nothing.
func AllWaiting(ctx context.Context, tx state.Tx, publicKey string) (records []Record, err error) {
	memos, err := readSealed(ctx, tx, publicKey, repeatsPrefix)
	if err != nil {
		return nil, err
	}
	for _, memo := range memos {
		var record Record
		if json.Unmarshal(memo.Value, &record) == nil && record.Repeats != nil && len(record.Repeats.Intervals) > 0 {
			records = append(records, record)
		}
	}
	slices.SortStableFunc(records, func(a, b Record) int { return a.Time.Compare(b.Time) })
	return records, checkExtends(ctx, tx, publicKey, memos...)
}
