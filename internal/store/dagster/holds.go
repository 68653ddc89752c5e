package dagster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// bypass says what is copied too, since a run is more than its rows here.
const bypass = "deleting or wiping runs in Dagster (copies have a run's events, record and tags, but not its stdout and stderr, stored outputs or snapshots)"

func checkHold(_ context.Context, _ retention.Run, hold retention.Hold) error {
	if hold.Match.MayMatchUnder(runPrefix) || hold.Match.MayMatchUnder(tickPrefix) {
		return nil
	}
	text := hold.Match.String()
	id := text[strings.LastIndex(text, "/")+1:] // as in runs/RUN_ID, or the address of a run's page
	if id == "" || id == "run" || id == "runs" {
		id = "*"
	}
	return retention.Usagef("a Dagster hold matches %sRUN_ID, which %q never can; write %q", runPrefix, text, runPrefix+id)
}

func (s *store) enforce(ctx context.Context, run retention.Run, holds retention.Holds, copies retention.HoldCopies) error {
	err := s.addMarkers(ctx, run, holds)
	if copies == nil {
		return err
	}
	// A log has one watermark for all holds, so it moves on for all of them at once.
	all := run.Holds.With(holds)
	return errors.Join(err, s.copyHeld(ctx, run, learntRunsAsHolds(all), copies), s.copyHeldTicks(ctx, run, all, copies))
}

func (s *store) lift(ctx context.Context, run retention.Run, released retention.Holds) error {
	if err := s.removeMarkers(ctx, released); err != nil || run.Holds.Len() > 0 {
		return err
	}
	return storekit.ForgetUnder(ctx, run.Memos, copiedPrefix)
}

// periods are the holds that have a From or a To.
type periods struct{ holds retention.Holds }

func periodsOf(holds retention.Holds) periods { return periods{holds.Where(retention.Hold.HasPeriod)} }

// near reports whether a time zone could move a row into or out of the period of a hold on its run.
func (p periods) near(r row) bool {
	return p.holds.Len() > 0 && p.nearTime(r.names(), r.stamp)
}

func (p periods) nearTime(names retention.Names, stamp time.Time) bool {
	return slices.ContainsFunc(p.holds.Matching(names...), func(h retention.Hold) bool { return near(stamp, h.From) || near(stamp, h.To) })
}
