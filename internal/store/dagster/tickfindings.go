package dagster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// tickFinding is all that is known of a tick. Both the plan and Inspect go by it.
func (d *decider) tickFinding(t tick) retention.Finding {
	f := retention.Finding{
		Names: retention.Named(tickName(t.id), t.at), Standing: retention.Live, Bytes: new(t.bytes),
		Times: retention.Times{Created: t.at, LastActivity: t.at}, Current: true,
	}
	if d.tickRule == nil {
		return f
	}
	f.Rules = []string{ticksRule}
	if t.at.IsZero() {
		f.Keepers = append(f.Keepers, retention.Doubt(fmt.Sprintf("%s of tick %d", badTime, t.id)))
	} else {
		storekit.KeepForWindow(&f, d.run, ticksRule, d.tickRule.window, t.at)
	}
	if t.newestOf != "" {
		f.Keepers = append(f.Keepers, protection("newest tick of %q", t.newestOf))
	}
	if !slices.Contains(finishedTicks, t.status) {
		f.Keepers = append(f.Keepers, protection("unfinished tick %d", t.id))
	}
	record := tickRecordID(t.id, t.stamp)
	f.Keepers = append(f.Keepers, d.keepersOfWhole(d.tickRule, t.at, record)...)
	d.markRestored(&f, record)
	return f
}

// tickInDoubt returns a test for the ticks of which a time zone could change what is said.
func (d *decider) tickInDoubt(query retention.Query) func(tick) bool {
	periods := periodsOf(d.run.Holds.With(query.Holds))
	return func(t tick) bool {
		endsAboutNow := func(m retention.Minimum) bool { return near(m.Length.After(t.stamp), d.run.Now) }
		return d.tickRule != nil && near(t.stamp, d.tickRule.window.Before(d.run.Now)) ||
			query.Deadline != nil && near(t.stamp, query.Deadline.Cutoff) ||
			slices.ContainsFunc(d.run.Minimums, endsAboutNow) ||
			periods.nearTime(retention.Named(tickName(t.id), t.at), t.stamp)
	}
}

// reachTicks reports whether some holds bear on ticks. Without the rule, only a pattern that spells them out does.
func (s *store) reachTicks(holds retention.Holds) bool {
	return slices.ContainsFunc(holds.All(), func(hold retention.Hold) bool {
		return strings.HasPrefix(hold.Match.Prefix(), tickPrefix) || s.tickRule != nil && hold.Match.MayMatchUnder(tickPrefix)
	})
}

// inspectTicks reports all the ticks, or the one that a query names.
func (s *store) inspectTicks(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) error {
	d := &decider{store: s, run: run}
	id, err := tickID(query.Name)
	if query.Name != "" && err != nil {
		return retention.Usagef("in Dagster a tick is %sID, with the number that is its id in job_ticks", tickPrefix)
	}
	err = s.withTicks(ctx, func(log tickLog) error {
		report := func(page []tick) error {
			if err := log.complete(ctx, page, d.tickInDoubt(query)); err != nil {
				return err
			}
			for _, t := range page {
				found(d.tickFinding(t))
			}
			return nil
		}
		if !query.ForHolds() {
			if err := log.CheckVisible(ctx); err != nil {
				return err
			}
		}
		if query.Name == "" {
			return log.eachPage(ctx, report)
		}
		one, err := log.ticks(ctx, fmt.Sprintf("id = %d", id))
		if err != nil {
			return err
		}
		return report(one)
	})
	if query.Name != "" {
		return err
	}
	return s.unlessTicksLeftOut(run, err)
}

// unlessTicksLeftOut reports ticks that are missing or whose file has failed, since the other rules can go on. It returns any other error.
func (s *store) unlessTicksLeftOut(run retention.Run, err error) error {
	if errors.Is(err, errNoTicks) {
		run.Failf("no_ticks", "%v, so remove the rule or the hold that names them", errNoTicks)
		return nil
	}
	return s.unlessLeftOut(run, err)
}

// copyHeldTicks offers every held tick on every pass, since Dagster can still change one.
func (s *store) copyHeldTicks(ctx context.Context, run retention.Run, holds retention.Holds, to retention.HoldCopies) error {
	if !s.reachTicks(holds) {
		return nil
	}
	var rule string
	if s.tickRule != nil {
		rule = ticksRule
	}
	return s.unlessTicksLeftOut(run, s.withTicks(ctx, func(log tickLog) error {
		return log.eachPage(ctx, func(page []tick) error {
			var ids sqlrows.IDs
			for _, t := range page {
				if holds.Cover(retention.Name{Text: tickName(t.id)}) {
					ids = append(ids, t.id)
				}
			}
			return log.eachRecord(ctx, ids, func(record retention.Record) error {
				hold, held := holds.Covering(record.Names()...)
				if !held {
					return nil
				}
				return to.Add(rule, hold, record)
			})
		})
	}))
}
