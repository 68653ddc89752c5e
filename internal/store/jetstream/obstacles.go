package jetstream

import (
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

// stoppingHold returns a hold that keeps the stream's limits from falling, since no archive would keep its messages.
func (c covered) stoppingHold(holds retention.Holds) (retention.Hold, bool) {
	for _, hold := range holds.All() {
		if c.lowered() != (limits{}) && !c.rule.archived() && mayHold(hold, c.Name) {
			return hold, true
		}
	}
	return retention.Hold{}, false
}

// decide marks a plan's item if the stream's limits must stay as they are.
func (c covered) decide(run retention.Run, item retention.Item) retention.Item {
	if c.stuck() != "" {
		return item.Block(c.stuck())
	}
	if hold, stops := c.stoppingHold(run.Holds); stops {
		return item.Hold(hold.Name)
	}
	return item
}

// obstacles says the same of each of the stream's messages. A hold keeps them all, but is an exception only for those that it names.
func (c covered) obstacles(holds retention.Holds) []retention.Keeper {
	if c.stuck() != "" {
		return []retention.Keeper{c.keeper(c.stuck())}
	}
	if hold, stops := c.stoppingHold(holds); stops {
		return []retention.Keeper{retention.Neighbour(hold.Name, "stream")}
	}
	return nil
}

func (s *stream) keeper(reason string) retention.Keeper {
	return retention.Doubt(fmt.Sprintf("stream %q (%s)", s.Name, reason))
}
