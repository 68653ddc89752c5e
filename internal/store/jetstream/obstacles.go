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
		return "it is sealed"
	case c.lowered() != limits{} && c.isQueue() && !storekit.SpellsOut(c.rule.Match, c.Name):
		return "it is " + c.queueKind() + " that the match of rule " + c.rule.Name + " does not spell out, and a limit would drop messages that are not yet consumed"
	}
	return ""
}

// obstacle is what keeps a stream's limits as they are.
type obstacle struct {
	// stuck is the reason, unless that is a hold, whose name is then set.
	stuck, hold string
	stream      string
}

// obstacleTo finds a hold only where the policy has no archive, and the stream has a message that a lower limit would leave with no copy.
func (s *store) obstacleTo(ctx context.Context, run retention.Run, c covered) (obstacle, error) {
	found := obstacle{stuck: c.stuck(), stream: c.Name}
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
		return item.Block(streamReason(o.stream, o.stuck))
	case o.hold != "":
		return item.Hold(o.hold)
	}
	return item
}

// keepers says the same of each of the stream's messages. A hold keeps them all, but is an exception only for those that it names.
func (o obstacle) keepers() []retention.Keeper {
	switch {
	case o.stuck != "":
		return []retention.Keeper{retention.Doubt(streamReason(o.stream, o.stuck))}
	case o.hold != "":
		return []retention.Keeper{retention.Neighbour(o.hold, "stream")}
	}
	return nil
}

// takesUncopied names a hold if a correction would delete a message of it that has no copy, because it came during this run or its copying failed.
// One that the rule archives does not count: Commit copies it first, and the hold then keeps that record.
func (s *store) takesUncopied(ctx context.Context, run retention.Run, c correction) (hold string, err error) {
	holds := holdsOn(run.Holds, c.Name)
	if holds.Len() == 0 {
		return "", nil
	}
	w, err := loadWatermarks(ctx, run)
	if err != nil {
		return "", err
	}
	p, err := s.progressOf(ctx, w, c.covered, holds)
	if err != nil {
		return "", err
	}
	var first uint64
	err = s.eachUncopied(ctx, c.covered, p, true, func(m message, by retention.Hold) error {
		if c.rule.archived() && c.rule.Archive.Subjects.match(m.subject) {
			return nil
		}
		first, hold = m.seq, by.Name
		return retention.ErrEnough
	})
	if err != nil || first == 0 {
		return "", err
	}
	goes, err := s.measure(ctx, c.stream, c.lowered(), c.Now, first)
	if err != nil || first > max(goes.last, c.purge) {
		return "", err
	}
	return hold, nil
}

// streamReason names the stream that blocks an item, and says why it does.
func streamReason(stream, why string) string { return fmt.Sprintf("stream %q (%s)", stream, why) }

func (s *stream) keeper(why string) retention.Keeper {
	return retention.Doubt(streamReason(s.Name, why))
}
