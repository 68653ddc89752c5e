package ducklake

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A deleted row can outlast the snapshot that deleted it, and the catalog then knows neither when that was, nor whether
// a file that ended there lost its rows or only passed them on. So a lake that erases remembers such snapshots when they expire.
const (
	// deletionsPrefix starts memos that are named for their first snapshot.
	deletionsPrefix  = "deletions/"
	deletionsPerMemo = 10_000
	// deletionsMargin lets a memo outlast a few failed runs.
	deletionsMargin = 7 * retention.Day
)

type deletionsMemo struct {
	Saved time.Time `json:"saved"`
	// Snapshots each have an id, and a time in Unix microseconds.
	Snapshots [][2]int64 `json:"snapshots"`
}

// deletions are the snapshots that deleted something.
type deletions struct {
	// inCatalog are in order, and are only read for a lake that erases.
	inCatalog []int64
	// expired has the times of those that are remembered.
	expired map[int64]time.Time
	memos   map[string]deletionsMemo
}

func loadDeletions(ctx context.Context, memos retention.Memos) (d deletions, err error) {
	d.memos, err = storekit.LoadJSON[deletionsMemo](ctx, memos, deletionsPrefix)
	d.expired = map[int64]time.Time{}
	for _, memo := range d.memos {
		for _, s := range memo.Snapshots {
			d.expired[s[0]] = time.UnixMicro(s[1]).UTC()
		}
	}
	return d, err
}

// lastSaved are the memos of the latest expiry that had any.
func (d deletions) lastSaved() (memos []deletionsMemo) {
	for _, memo := range d.memos {
		if len(memos) > 0 && memo.Saved.After(memos[0].Saved) {
			memos = nil
		}
		if len(memo.Snapshots) > 0 && (len(memos) == 0 || memo.Saved.Equal(memos[0].Saved)) {
			memos = append(memos, memo)
		}
	}
	return memos
}

// isDeletion is false for a compaction, and for a snapshot of which nothing is known.
func (h history) isDeletion(id int64) bool {
	_, isListed := slices.BinarySearch(h.deletions.inCatalog, id)
	_, isInCatalog := h.find(id)
	return isListed || !isInCatalog && !h.deletions.expired[id].IsZero()
}

// isCompaction reports whether a snapshot in which a file ended is known to have moved its rows to another.
func (h history) isCompaction(id int64) bool {
	_, isInCatalog := h.find(id)
	return h.knowsDeletions && isInCatalog && !h.isDeletion(id)
}

// rememberDeletions saves those before a snapshot, and forgets the ones that no stored row can still need.
func (l *Lake) rememberDeletions(ctx context.Context, run retention.Run, h history, firstKept int64) error {
	var wait retention.Duration
	if l.job.Erase != nil && l.job.Erase.Age != nil {
		wait = *l.job.Erase.Age
	}
	for key, memo := range h.deletions.memos {
		// A snapshot from before a delete can have its rows for any time. A verb does not know the policy's wait.
		isOver := !l.job.Direct && wait.After(memo.Saved).Add(deletionsMargin).Before(run.Now)
		if isOver && !slices.ContainsFunc(memo.Snapshots, func(s [2]int64) bool { return h.snapshots[0].ID < s[0] }) {
			if err := storekit.Forget(ctx, run.Memos, deletionsPrefix+key); err != nil {
				return err
			}
		}
	}
	var fresh [][2]int64
	for _, id := range h.deletions.inCatalog {
		i, isInCatalog := h.find(id)
		if isInCatalog && id < firstKept && !h.deletions.expired[id].Equal(h.snapshots[i].Time.Truncate(time.Microsecond)) {
			fresh = append(fresh, [2]int64{id, h.snapshots[i].Time.UnixMicro()})
		}
	}
	for chunk := range slices.Chunk(fresh, deletionsPerMemo) {
		if err := storekit.SaveJSON(ctx, run.Memos, deletionsPrefix+strconv.FormatInt(chunk[0][0], 10), deletionsMemo{run.Now, chunk}); err != nil {
			return err
		}
	}
	return nil
}

// readDeletions completes a history for a lake that erases, or that is remembered to.
func (l *Lake) readDeletions(ctx context.Context, tx catalog.Tx, h *history) (err error) {
	if l.job.Erase != nil || len(h.deletions.memos) > 0 {
		h.deletions.inCatalog, err = tx.Deletions(ctx)
		h.knowsDeletions = true
	}
	return err
}
