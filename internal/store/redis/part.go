package redis

import (
	"fmt"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// part is one of the things that a rule does. Each is a line of the plan, whose name is the rule's and this.
type part string

const (
	shorten part = ""
	extend  part = ".extend"
	remove  part = ".idle"
	copyOut part = ".archive"
	discard part = ".restored"
)

func (r *rule) parts() []part {
	switch {
	case r.Sliding == byIdleTime && r.Archive != nil:
		return []part{shorten, extend, remove, discard}
	case r.Sliding == byIdleTime:
		return []part{shorten, extend, remove}
	case r.Archive != nil:
		return []part{shorten, copyOut, discard}
	}
	return []part{shorten}
}

// line names a part. A rule without an archive seldom has restored keys, so those share its first line.
func (r *rule) line(p part) string {
	if p == discard && r.Archive == nil {
		return r.Name
	}
	return r.Name + string(p)
}

// ruleOn returns what is behind a line of a plan.
func (c *Config) ruleOn(line string) (*rule, part, error) {
	for _, r := range c.Keys {
		for _, p := range r.parts() {
			if r.line(p) == line {
				return r, p, nil
			}
		}
	}
	return nil, "", fmt.Errorf("the policy has no rule %q", line)
}

func (r *rule) describe(p part) retention.Rule {
	line := retention.Rule{Name: r.line(p), Action: retention.Configure, Limits: r.Limits}
	onlySetsExpiry := r.Sliding == byIdleTime && (p == shorten || p == extend)
	if r.Archive != nil && !onlySetsExpiry {
		line.Archive = r.Archive.To
	}
	var does string
	switch {
	case p == copyOut:
		line.Action, line.Limits, does = retention.Archive, retention.Limits{}, "are copied to "+line.Archive+" a few runs before they expire"
	case p == discard:
		line.Action, does = retention.Delete, "go when they were restored, and the time for that is over"
	case p == extend:
		line.Harmless, line.Rescues, line.Limits, does = true, true, retention.Limits{}, "get a later expiry after an access"
		if r.Archive != nil {
			does = "lose any expiry, which could take them unarchived"
		}
	case p == remove:
		line.Action, does = retention.Delete, fmt.Sprintf("go when they were not read or written for %s", r.TTL)
	case r.Sliding == byIdleTime && r.Archive != nil:
		does = "get no expiry"
	case r.Sliding == byIdleTime && r.Margin != nil:
		does = fmt.Sprintf("expire %s and a margin of %s after their last access, should no run delete them", r.TTL, r.Margin)
	case r.Sliding == byIdleTime:
		does = fmt.Sprintf("expire %s and a margin after their last access, should no run delete them", r.TTL)
	case r.Sliding == byApplication:
		does = fmt.Sprintf("expire within %s, which the application restarts", r.TTL)
	default:
		does = fmt.Sprintf("expire within %s", r.TTL)
	}
	line.Summary = "keys " + storekit.Patterns(r.Match) + " " + does
	return line
}
