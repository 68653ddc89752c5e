package ducklake

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// departurePrefix starts a memo for each second in which an expiry queued files. The catalog forgets
// when they left their tables, so without it a late expiry would make overdue files look young.
const departurePrefix = "departed/"

// departureMargin is how long after the grace a memo is kept.
const departureMargin = 30 * retention.Day

// departures has the earliest time at which a queued file can have left its table, by the second of its queueing.
type departures map[int64]time.Time

func loadDepartures(ctx context.Context, memos retention.Memos) (departures, error) {
	saved, err := memos.Load(ctx, departurePrefix)
	all := departures{}
	for key, value := range saved {
		second, badKey := strconv.ParseInt(strings.TrimPrefix(key, departurePrefix), 10, 64)
		earliest, badValue := retention.ParseTime(value)
		all[second], err = earliest, errors.Join(err, badKey, badValue)
	}
	return all, err
}

// mayPredate reports whether a file that was queued then can have left its table before the cutoff.
func (d departures) mayPredate(queued, cutoff time.Time) bool {
	for _, second := range []int64{queued.Unix(), queued.Unix() - 1} { // MySQL rounds to the nearest second
		if earliest, known := d[second]; known && earliest.Before(cutoff) {
			return true
		}
	}
	return false
}

// noteDepartures comes before an expiry, whose files left their tables after its first snapshot.
func (l *Lake) noteDepartures(ctx context.Context, run retention.Run, first retention.Item, now time.Time) error {
	earliest, next := first.Time, SnapshotID(first)+1
	err := l.catalog.Read(ctx, func(tx catalog.Tx) error {
		found, err := tx.SnapshotsIn(ctx, catalog.Span{Begin: next, End: next + 1})
		if len(found) > 0 {
			earliest = found[0].Time
		}
		return err
	})
	known, unread := loadDepartures(ctx, run.Memos)
	if err = errors.Join(err, unread); err != nil {
		return err
	}
	key := func(second int64) string { return departurePrefix + strconv.FormatInt(second, 10) }
	memos := map[string]string{}
	for second := range known {
		if grace := l.job.Cleanup; grace != nil && grace.passed(time.Unix(second, 0).Add(departureMargin), now) {
			memos[key(second)] = ""
		}
	}
	if same, noted := known[now.Unix()]; !noted || earliest.Before(same) {
		memos[key(now.Unix())] = retention.FormatTime(earliest)
	}
	return run.Memos.Save(ctx, memos)
}
