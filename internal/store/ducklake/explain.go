package ducklake

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// Explain implements retention.Explainer.
func (l *Lake) Explain(ctx context.Context, run retention.Run, name string) (e retention.Explanation, err error) {
	table, isTable := strings.CutPrefix(name, tablePrefix)
	number, isSnapshot := strings.CutPrefix(name, snapshotPrefix)
	id, err := strconv.ParseUint(number, 10, 63)
	if isSnapshot, isTable = isSnapshot && err == nil, isTable && strings.Contains(table, "."); !isSnapshot && !isTable {
		return e, retention.Usagef("in a DuckLake an item is snapshot/ID or table/SCHEMA.TABLE, which %q is not", name)
	}
	err = l.catalog.Read(ctx, func(tx catalog.Tx) error {
		h, err := l.readHistory(ctx, tx, run)
		if x := (explainer{l, h, run.Now, run.Minimums}); err == nil && isTable {
			e, err = x.table(ctx, tx, table, run.Holds)
		} else if err == nil {
			e = x.snapshot(int64(id))
		}
		return err
	})
	return e, err
}

type explainer struct {
	*Lake
	history
	now      time.Time
	minimums retention.Minimums
}

func (x explainer) snapshot(id int64) retention.Explanation {
	e := retention.Explanation{Standing: retention.Gone, Rules: []string{StageSnapshots}, In: func(stage string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool { return stage == StageSnapshots && SnapshotID(item) == id })
	}}
	i, found := slices.BinarySearchFunc(x.snapshots, id, byID)
	if !found {
		return e
	}
	e.Standing, e.Time, e.KeptBy = retention.Live, x.snapshots[i].Time, x.keepers(i)
	if x.job.Expire.OlderThan.passed(e.Time, x.now) && i < len(x.snapshots)-1 {
		e.Standing = retention.Expired
	}
	if e.Earliest = lastOf(e.KeptBy, x.now); !e.Earliest.IsZero() && x.job.Cleanup.Age != nil {
		e.Details = append(e.Details, fmt.Sprintf("files that no other snapshot has then wait %s in the deletion queue", x.job.Cleanup.Age))
	}
	return e
}

// keepers are all that stand in the way of expiring the snapshot at an index.
func (x explainer) keepers(i int) (keepers []retention.Keeper) {
	s, expiry := x.snapshots[i], x.job.Expire
	rule := func(name string, until time.Time) {
		if until.IsZero() || until.After(x.now) {
			keepers = append(keepers, retention.Keeper{Kind: "rule", Name: name, Until: until})
		}
	}
	for _, h := range x.holds {
		if keeper := (retention.Keeper{Kind: "hold", Name: h.Name}); h.covers(s) && !slices.Contains(keepers, keeper) {
			keepers = append(keepers, keeper)
		}
	}
	if i == len(x.snapshots)-1 {
		rule("the newest snapshot is never expired", time.Time{})
	} else if expiry.Keep.TimeTravel != nil { // a query reads it up to the time of the next
		rule(keyTimeTravel, expiry.Keep.TimeTravel.After(slices.MaxFunc([]time.Time{s.Time, x.snapshots[i+1].Time}, time.Time.Compare)))
	}
	if name := x.sparedForGood(s.ID); name != "" {
		rule(name, time.Time{})
	}
	if age := expiry.OlderThan.Age; age != nil {
		rule(keyOlderThan, age.After(s.Time))
	} else {
		rule(keyOlderThan+" is not set", time.Time{})
	}
	rule(keyMinAge, x.job.MinAge.After(s.Time))
	return append(keepers, x.obligations(i)...)
}

// obligations are those that keep the snapshot at an index. None is needed for the newest.
func (x explainer) obligations(i int) (keepers []retention.Keeper) {
	if i == len(x.snapshots)-1 {
		return nil
	}
	times := timesOfSnapshot(x.snapshots, i)
	for _, m := range x.minimums {
		keeper := retention.Keeper{Kind: "obligation", Name: m.Obligation, Until: m.Length.After(times.Start(m.From))}
		if m.Keeps(times, x.now) && !slices.Contains(keepers, keeper) {
			keepers = append(keepers, keeper)
		}
	}
	return keepers
}

// lastOf is when the last of the keepers lets go, from now on; zero if one never does.
func lastOf(keepers []retention.Keeper, now time.Time) time.Time {
	for _, keeper := range keepers {
		if keeper.Until.IsZero() {
			return time.Time{}
		} else if keeper.Until.After(now) {
			now = keeper.Until
		}
	}
	return now
}

// afterGrace is when a file that is queued at a time can go; zero if never.
func (x explainer) afterGrace(queued time.Time) time.Time {
	if queued.IsZero() || x.job.Cleanup.Age == nil {
		return time.Time{}
	}
	return lastOf([]retention.Keeper{{Until: x.job.Cleanup.Age.After(queued)}}, x.now)
}
