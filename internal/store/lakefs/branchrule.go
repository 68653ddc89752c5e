package lakefs

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// branchRule deletes stale branches.
type branchRule struct {
	Scope
	Name    string              `json:"name"`
	Match   retention.Globs     `json:"match" policy:"required"`
	MaxAge  *retention.Duration `json:"max_age"`
	MaxIdle *retention.Duration `json:"max_idle"`
	When    when                `json:"when"`
	EvenIf  []guard             `json:"even_if"`
}

type when string

const (
	whenAll when = "all"
	whenAny when = "any"
)

func (w *when) UnmarshalText(text []byte) error { return retention.OneOf(w, text, whenAll, whenAny) }

// guard is something that blocks a branch's deletion unless its rule waives it.
type guard string

const (
	guardProtected   guard = "protected"
	guardPullRequest guard = "pull_request"
	guardStaged      guard = "staged"
)

func (g *guard) UnmarshalText(text []byte) error {
	return retention.OneOf(g, text, guardProtected, guardPullRequest, guardStaged)
}

func (rule *branchRule) heeds(g guard) bool { return !slices.Contains(rule.EvenIf, g) }

// goesByAgeAlone reports whether max_age deletes a branch that is still being written to.
func (rule *branchRule) goesByAgeAlone() bool {
	return rule.MaxAge != nil && (rule.MaxIdle == nil || rule.When == whenAny)
}

// stale reports whether a branch is past the rule's limits, and the time that its age counts from.
func (rule *branchRule) stale(dates branchDates, now time.Time) (since time.Time, stale bool) {
	active := dates.active()
	if dates.Staged != "" && rule.heeds(guardStaged) {
		active = dates.Moved // it will be blocked; that is worth reporting, however recent the staged changes are
	}
	old := rule.MaxAge != nil && dates.Created.Before(rule.MaxAge.Before(now))
	idle := rule.MaxIdle != nil && active.Before(rule.MaxIdle.Before(now))
	since = dates.Created
	if idle {
		since = active
	}
	if rule.When == whenAny {
		return since, old || idle
	}
	return since, (old || rule.MaxAge == nil) && (idle || rule.MaxIdle == nil)
}

// staleFrom is when a branch will be past the rule's limits, if nobody writes to it.
func (rule *branchRule) staleFrom(dates branchDates) time.Time {
	var ends []time.Time
	if rule.MaxAge != nil {
		ends = append(ends, rule.MaxAge.After(dates.Created))
	}
	if rule.MaxIdle != nil {
		ends = append(ends, rule.MaxIdle.After(dates.active()))
	}
	if rule.When == whenAny {
		return slices.MinFunc(ends, time.Time.Compare)
	}
	return slices.MaxFunc(ends, time.Time.Compare)
}

func (rule *branchRule) summary() string {
	var limits []string
	if rule.MaxAge != nil {
		limits = append(limits, "older than "+rule.MaxAge.String())
	}
	if rule.MaxIdle != nil {
		limits = append(limits, "idle for "+rule.MaxIdle.String())
	}
	joint := " and "
	if rule.When == whenAny {
		joint = " or "
	}
	text := fmt.Sprintf("branches %s, %s%s", storekit.Patterns(rule.Match), strings.Join(limits, joint), rule.describe())
	for _, g := range rule.EvenIf {
		text += ", even if " + string(g)
	}
	return text + "; frees no storage until gc"
}

// ruleFor returns the first rule that matches a branch; none for the default branch.
func (c *Config) ruleFor(r *repository, branch string) *branchRule {
	for i := range c.Branches {
		rule := &c.Branches[i]
		if branch != r.DefaultBranch && rule.covers(r.Name) && rule.Match.Match(branch) {
			return rule
		}
	}
	return nil
}

// ruleNames leaves out rules that are nil, and those that come twice.
func ruleNames(rules ...*branchRule) (names []string) {
	for _, rule := range rules {
		if rule != nil {
			names = storekit.Union(names, rule.Name)
		}
	}
	return names
}
