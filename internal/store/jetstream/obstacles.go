package jetstream

import (
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// stuck says why no run will give the stream its rule's limits. It is empty if one will.
func (c covered) stuck() string {
	switch {
	case c.Sealed:
		return "the stream is sealed"
	case c.lowered() != limits{} && c.isQueue() && !storekit.SpellsOut(c.rule.Match, c.Name):
		return "in " + c.queueKind() + " a limit drops messages that are not yet consumed; to set one, name the stream in match"
	}
	return ""
}

// obstacle is what keeps a stream's limits as they are.
type obstacle struct {
	// stuck is the reason, unless that is a hold, whose name is then set.
	stuck, hold string
}

// obstacleTo finds a hold only where the policy has no archive, and the stream has a message that a lower limit would leave with no copy.
func (s *store) obstacleTo(ctx context.Context, run retention.Run, c covered) (obstacle, error) {
	found := obstacle{stuck: c.stuck()}
	if found.stuck != "" || run.HoldArchive != "" || c.lowered() == (limits{}) {
		return found, nil
	}
	holds := holdsOn(run.Holds, c.Name)
	if holds.Len() == 0 {
		return found, nil
	}
	err := s.eachUncopied(ctx, c, progress{waiting: holds}, true, func(_ message, hold retention.Hold) error {
		found.hold = hold.Name
		return retention.ErrEnough
	})
	return found, err
}

// decide marks a plan's item if the stream's limits must stay as they are.
func (o obstacle) decide(item retention.Item) retention.Item {
	switch {
	case o.stuck != "":
		return item.Block(o.stuck)
	case o.hold != "":
		return item.Hold(o.hold)
	}
	return item
}

// keepers says the same of each of the stream's messages. A hold keeps them all, but is an exception only for those that it names.
func (o obstacle) keepers(s *stream) []retention.Keeper {
	switch {
	case o.stuck != "":
		return []retention.Keeper{s.keeper(o.stuck)}
	case o.hold != "":
		return []retention.Keeper{retention.Neighbour(o.hold, "stream")}
	}
	return nil
}

// takesUncopied reports whether a correction would delete a held message that has no copy, because it came during this run or its copying failed.
// One that the rule archives does not count: Commit copies it first, and the hold then keeps that record.
func (s *store) takesUncopied(ctx context.Context, run retention.Run, c correction) (bool, error) {
	holds := holdsOn(run.Holds, c.Name)
	if holds.Len() == 0 {
		return false, nil
	}
	w, err := loadWatermarks(ctx, run)
	if err != nil {
		return false, err
	}
	p, err := s.progressOf(ctx, w, c.covered, holds)
	if err != nil {
		return false, err
	}
	var first uint64
	err = s.eachUncopied(ctx, c.covered, p, true, func(m message, _ retention.Hold) error {
		if c.rule.archived() && c.rule.Archive.Subjects.match(m.subject) {
			return nil
		}
		first = m.seq
		return retention.ErrEnough
	})
	if err != nil || first == 0 {
		return false, err
	}
	goes, err := s.measure(ctx, c.stream, c.lowered(), c.Now, first)
	return first <= max(goes.last, c.purge), err
}

func (s *stream) keeper(reason string) retention.Keeper {
	return retention.Doubt(fmt.Sprintf("stream %q (%s)", s.Name, reason))
}
