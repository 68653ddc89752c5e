package jetstream

import (
	"context"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// minimumsOn returns the keep_at_least obligations that cover a stream, by the rules of the store that each one names.
func minimumsOn(run retention.Run, stream string) retention.Minimums {
	return storekit.MinimumsOn(run, func(obliged *Config, rule string) bool {
		return slices.Contains(obliged.ruleFor(stream).orZero().lines(), rule)
	})
}

// minimumBrokenBy returns the longest minimum that is broken if the server drops each message after the given stay.
func (c covered) minimumBrokenBy(run retention.Run, stay time.Duration) (broken retention.Minimum, found bool) {
	if c.allArchived() && stay > run.Interval { // a run archives it first
		return broken, false
	}
	for _, m := range minimumsOn(run, c.Name) {
		if storekit.RequiredAge(m) > stay {
			broken, found, stay = m, true, storekit.RequiredAge(m)
		}
	}
	return broken, found
}

// keeping returns a minimum that covers a message of which the stream has the last copy.
func (p allowed) keeping(m message, now time.Time) (retention.Minimum, bool) {
	if p.rule.archived() && p.rule.Archive.Subjects.match(m.subject) {
		return retention.Minimum{}, false
	}
	return p.minimums.Keeping(retention.Times{Created: m.time, LastActivity: m.time, Deleted: now}, now)
}

func (p *allowed) withholdFor(m retention.Minimum, l limits) {
	if !p.DenyPurge {
		p.byPurge = p.byPurge.or(l)
	}
	p.withhold(l, m.Reason())
}

// spareYoungFromMaxAge withholds a max_age that is too short, and raises one that the stream already has.
func (p *allowed) spareYoungFromMaxAge(run retention.Run) {
	asked := p.rule.want.MaxAge
	broken, found := p.minimumBrokenBy(run, asked)
	if asked == 0 || !found {
		return
	}
	p.withholdFor(broken, limits{MaxAge: asked})
	enough := storekit.RequiredAge(broken)
	if p.allArchived() {
		enough = min(enough, 2*run.Interval)
	}
	_, tooShort := p.minimumBrokenBy(run, p.MaxAge)
	switch {
	case p.MaxAge == 0 || !tooShort:
	case enough == storekit.Forever:
		p.raise.MaxAge = unlimited
	default:
		p.raise.MaxAge = enough
	}
}

// spareYoungFromCapacity withholds a lower max_messages or max_bytes that would drop a covered message, now or at the stream's rate.
func (s *store) spareYoungFromCapacity(ctx context.Context, run retention.Run, p *allowed, perSecond float64) error {
	capacity := p.lowered().capacity()
	if capacity == (limits{}) {
		return nil
	}
	broken, found := p.minimumBrokenBy(run, p.timeToFill(capacity, perSecond))
	if !found {
		_, err := s.measureUntil(ctx, p.stream, capacity, p.Now, p.State.LastSeq, func(m message) bool {
			broken, found = p.keeping(m, p.Now)
			return found
		})
		if err != nil {
			return err
		}
	}
	if found {
		p.withholdFor(broken, capacity)
	}
	return nil
}

// measureWithPurge is measure for the limits that are to be set and those that a purge stands in for.
func (s *store) measureWithPurge(ctx context.Context, p allowed, set limits, now time.Time, upTo uint64) (drop, error) {
	return s.measureUntil(ctx, p.stream, p.byPurge.or(set), now, upTo, func(m message) bool {
		_, kept := p.keeping(m, now)
		// A purge takes all that is before some message, so it cannot pass one that must stay.
		return p.byPurge != limits{} && kept || p.byPurge.MaxAge != 0 && p.outlivesMaxAge(m)
	})
}

// minimumKeepers names the obligations that keep a message from its rule.
func (p allowed) minimumKeepers(m message, now time.Time) []retention.Keeper {
	isReason := func(minimum retention.Minimum) bool { return slices.Contains(p.reasons, minimum.Reason()) }
	_, kept := p.keeping(m, now)
	if !kept || !slices.ContainsFunc(p.minimums, isReason) {
		return nil
	}
	return p.minimums.Keepers(retention.Times{Created: m.time, LastActivity: m.time}, now)
}
