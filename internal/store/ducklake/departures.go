package ducklake

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// The catalog forgets the times of expired snapshots, so there are two memos for each second in which an expiry queued files.
const (
	// departurePrefix has the earliest time at which the files can have left their tables. Without it, a late expiry would make overdue files look young.
	departurePrefix = "departed/"
	// expiredPrefix has the time of the latest snapshot that expired. None of the files' rows is younger.
	expiredPrefix = "expired/"
)

// departureMargin is how long after the grace a memo is kept.
const departureMargin = 30 * retention.Day

// timesBySecond has the memos of one prefix.
type timesBySecond map[int64]time.Time

func loadTimesBySecond(ctx context.Context, memos retention.Memos, prefix string) (timesBySecond, error) {
	saved, err := memos.Load(ctx, prefix)
	all := timesBySecond{}
	for key, value := range saved {
		second, badKey := strconv.ParseInt(strings.TrimPrefix(key, prefix), 10, 64)
		at, badValue := retention.ParseTime(value)
		all[second], err = at, errors.Join(err, badKey, badValue)
	}
	return all, err
}

// at returns the times that were noted for files that were queued then.
func (t timesBySecond) at(queued time.Time) (times []time.Time) {
	for _, second := range []int64{queued.Unix(), queued.Unix() - 1} { // MySQL rounds to the nearest second
		at, known := t[second]
		if known {
			times = append(times, at)
		}
	}
	return times
}

// anyBefore reports whether a time before the cutoff was noted for files that were queued then.
func (t timesBySecond) anyBefore(queued, cutoff time.Time) bool {
	return slices.ContainsFunc(t.at(queued), cutoff.After)
}

// noteDepartures comes before the expiry of a batch, whose files left their tables after its first snapshot.
func (l *Lake) noteDepartures(ctx context.Context, run retention.Run, batch retention.Batch, now time.Time) error {
	first := batch.Items[0]
	departed, next := first.Time, SnapshotID(first)+1
	err := l.catalog.Read(ctx, func(tx catalog.Tx) error {
		found, err := tx.SnapshotsIn(ctx, catalog.Span{Begin: next, End: next + 1})
		if len(found) > 0 {
			departed = found[0].Time
		}
		return err
	})
	if err != nil {
		return err
	}
	youngest := slices.MaxFunc(batch.Items, func(a, b retention.Item) int { return a.Time.Compare(b.Time) })

	memos := map[string]string{}
	// note keeps one of the times that are noted in the same second, and drops memos that are of no more use.
	note := func(prefix string, at time.Time, choose func(...time.Time) time.Time) error {
		known, err := loadTimesBySecond(ctx, run.Memos, prefix)
		key := func(second int64) string { return prefix + strconv.FormatInt(second, 10) }
		for second := range known {
			if l.job.Cleanup != nil && l.job.Cleanup.passed(time.Unix(second, 0).Add(departureMargin), now) {
				memos[key(second)] = ""
			}
		}
		same, noted := known[now.Unix()]
		if noted {
			at = choose(at, same)
		}
		memos[key(now.Unix())] = retention.FormatTime(at)
		return err
	}
	if err := errors.Join(note(departurePrefix, departed, earliest), note(expiredPrefix, youngest.Time, latest)); err != nil {
		return err
	}
	return run.Memos.Save(ctx, memos)
}
