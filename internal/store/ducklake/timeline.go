package ducklake

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// period is the time from one instant up to, but without, another.
type period struct{ from, until time.Time }

// longAgo is before every period that has a start. The zero time would not do, since it is in every period.
var longAgo = time.Time{}.Add(time.Nanosecond)

func instant(at time.Time) period { return period{from: at, until: at.Add(time.Nanosecond)} }

func (p period) isEmpty() bool { return !p.from.Before(p.until) }

// on returns names as those of something that was current in the period.
func (p period) on(names retention.Names) retention.Names {
	return storekit.Map(names, func(name retention.Name) retention.Name {
		name.Time = p.from
		name.Until = p.until
		return name
	})
}

func (p period) meets(hold retention.Hold) bool {
	return hold.Overlaps(retention.Name{Time: p.from, Until: p.until})
}

// life is when a file or a row was a table's data: surely in one period, which can be empty, and at most in another.
type life struct{ surely, atMost period }

// dateNames puts a life on names. Where nothing is sure, they get a time at which no hold's period makes them look held.
func (l life) dateNames(names retention.Names, holds retention.Holds) retention.Names {
	if !l.surely.isEmpty() {
		return l.surely.on(names)
	}
	latest := instant(l.atMost.until.Add(-time.Nanosecond)).on(names)
	if holds.Cover(latest...) {
		return instant(longAgo).on(names)
	}
	return latest
}

// timelineMemo has the times of some snapshots that keeptil has expired: the first of each day, and the first after each
// that is left. Without it nothing would show that a queued file is from November, and not from a hold's period in July.
const timelineMemo = "timeline"

// timeline bounds the times of a lake's snapshots, including those that have expired.
type timeline struct {
	// Both are in order.
	snapshots, expired []catalog.Snapshot
}

func loadTimeline(ctx context.Context, memos retention.Memos, snapshots []catalog.Snapshot) (timeline, error) {
	expired, _, err := storekit.LoadOneJSON[[]catalog.Snapshot](ctx, memos, timelineMemo)
	return timeline{snapshots: snapshots, expired: expired}, err
}

// saveBeforeExpiry takes the snapshots that the expiry leaves.
func (t timeline) saveBeforeExpiry(ctx context.Context, memos retention.Memos, remaining sqlrows.IDs) error {
	var noted []catalog.Snapshot
	note := func(s catalog.Snapshot) {
		isNewDay := len(noted) == 0 || !noted[len(noted)-1].Time.Truncate(retention.Day).Equal(s.Time.Truncate(retention.Day))
		if isNewDay || remaining.Has(s.ID-1) {
			noted = append(noted, s)
		}
	}
	earlier := t.expired
	for _, s := range t.snapshots {
		for len(earlier) > 0 && earlier[0].ID <= s.ID {
			// One that the catalog has was not expired after all, or its id was given out again after a restore.
			if earlier[0].ID < s.ID {
				note(earlier[0])
			}
			earlier = earlier[1:]
		}
		if !remaining.Has(s.ID) {
			note(s)
		}
	}
	return storekit.SaveJSON(ctx, memos, timelineMemo, noted)
}

// bounds gives the earliest and the latest time that a snapshot can have had.
func (t timeline) bounds(id int64) (earliest, latest time.Time) {
	before := catalog.Snapshot{ID: -1, Time: longAgo}
	after := catalog.Snapshot{ID: catalog.Current, Time: retention.StillCurrent}
	for _, known := range [][]catalog.Snapshot{t.snapshots, t.expired} {
		i, found := slices.BinarySearchFunc(known, id, byID)
		if found {
			return known[i].Time, known[i].Time
		}
		if i > 0 && known[i-1].ID > before.ID {
			before = known[i-1]
		}
		if i < len(known) && known[i].ID < after.ID {
			after = known[i]
		}
	}
	return before.Time, after.Time
}

// lifeOf is that of the data in a span of snapshots.
func (t timeline) lifeOf(span catalog.Span) (l life) {
	l.atMost.from, l.surely.from = t.bounds(span.Begin)
	l.surely.until, l.atMost.until = t.bounds(span.End)
	return l
}

// lifeOfQueued is that of a file that has left its table.
func (t timeline) lifeOfQueued(dates fileDates) life {
	left := fromUnix(dates.Left)
	last := instant(left.Add(-time.Nanosecond))
	if dates.Replaced { // its rows are in another file, which has their earlier times
		return life{surely: last, atMost: last}
	}
	earliest, latest := t.bounds(dates.Begin)
	l := life{atMost: period{from: earliest, until: left.Add(time.Second)}} // Left has no fraction
	if !dates.LeftInexact {
		l.surely = last
	}
	if !dates.LeftInexact && dates.Begin != 0 && latest.Before(left) {
		l.surely.from = latest
	}
	return l
}

// expiredSpan is snapshots that have expired, and the period in which they can have been current.
type expiredSpan struct {
	catalog.Span
	period
}

// expiredSpans are in order.
type expiredSpans []expiredSpan

func (t timeline) expiredSpans() (all expiredSpans) {
	var next int64
	var until time.Time
	for _, s := range t.snapshots {
		until = retention.Latest(until, s.Time)
		if s.ID > next {
			from, _ := t.bounds(next)
			all = append(all, expiredSpan{catalog.Span{Begin: next, End: s.ID}, period{from: from, until: until}})
		}
		next = s.ID + 1
	}
	return all
}

// wholeHistory is every snapshot that a lake has had.
var wholeHistory = catalog.Span{End: catalog.Current}

// mayBeIn reports whether an expired snapshot of a span can have been current in a hold's period.
func (spans expiredSpans) mayBeIn(hold retention.Hold, span catalog.Span) bool {
	if !hold.HasPeriod() {
		return true
	}
	i := sort.Search(len(spans), func(i int) bool { return spans[i].End > span.Begin && spans[i].until.After(hold.From) })
	return i < len(spans) && spans[i].Begin < span.End && !spans[i].from.After(cmp.Or(hold.To, retention.StillCurrent))
}
