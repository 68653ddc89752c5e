package redis

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// need is the commands that apply will send for the keys of one pattern.
type need struct {
	// keys is the zero Glob where only the commands matter.
	keys     retention.Glob
	commands []string
}

// valueCommands read a value of any type.
var valueCommands = []string{"type", "get", "lrange", "hscan", "sscan", "zscan", "xrange", "dump"}

// commandsFor includes those that a rule's scripts call.
func (s *store) commandsFor(r *rule) (commands []string) {
	switch {
	case r.Sliding == byIdleTime && r.Archive != nil:
		commands = []string{"persist", "eval", "unlink"}
	case r.Sliding == byIdleTime:
		commands = []string{"pexpireat", "persist", "eval", "unlink"}
	case s.major() < 7:
		commands = []string{"eval", "pexpire"}
	default:
		commands = []string{"pexpire"}
	}
	if r.Archive != nil {
		commands = append(commands, valueCommands...)
	}
	return commands
}

// needs lists what the rules take, and what the holds, restores and requests that there are now add to that.
func (s *store) needs(ctx context.Context, run retention.Run) (needs []need, err error) {
	added, err := s.commandsForState(ctx, run)
	if err != nil {
		return nil, err
	}
	for _, r := range s.Keys {
		for _, pattern := range r.Match {
			needs = append(needs, need{pattern, storekit.Union(s.commandsFor(r), added...)})
		}
	}
	if run.Erasing.Len() > 0 {
		for _, entry := range s.Personal {
			needs = append(needs, need{entry.Match.Reach(), []string{"unlink", "exists"}})
		}
	}
	if run.Holds.Len() > 0 && run.HoldArchive != "" {
		needs = append(needs, need{commands: valueCommands})
	}
	return append(needs, s.markerNeeds(run)...), nil
}

// commandsForState gives those that any rule's keys may take because of a hold or a restore.
func (s *store) commandsForState(ctx context.Context, run retention.Run) (commands []string, err error) {
	ledger, err := s.loadRestored(ctx, run)
	if err != nil {
		return nil, err
	}
	deadlines, err := s.loadDeadlines(ctx, run)
	if err != nil {
		return nil, err
	}
	if run.Holds.Len() > 0 {
		commands = append(commands, "persist")
	}
	if run.Holds.Len() > 0 && s.major() >= 7 {
		commands = append(commands, "pexpiretime")
	}
	if len(ledger.Entries) > 0 {
		commands = append(commands, "eval", "dump", "unlink")
	}
	if len(deadlines.released) > 0 {
		commands = append(commands, "eval", "dump", "pexpireat")
	}
	return commands, nil
}

// markerNeeds is empty unless a marker is to be written or removed. A plan has read the markers by now.
func (s *store) markerNeeds(run retention.Run) (needs []need) {
	isMarked := func(hold retention.Hold) bool { return s.listedIDs[hold.ID] }
	if len(storekit.Filter(run.Holds.All(), isMarked)) < run.Holds.Len() {
		key, _ := retention.ParseGlob(markersKey) // it has no special character
		needs = append(needs, need{key, []string{"hset"}})
	}
	if slices.ContainsFunc(s.listed, func(m retention.Marker) bool { return !run.Holds.Has(m.ID) }) {
		needs = append(needs, need{commands: []string{"hdel"}})
	}
	return needs
}
