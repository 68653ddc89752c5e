package lakefs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

// GC is the policy's gc section.
type GC struct {
	Scope
	// DefaultRetention, when given, puts the repositories' own rules aside.
	DefaultRetention *retention.Duration           `json:"default_retention"`
	Branches         map[string]retention.Duration `json:"branches"`
	Grace            *retention.Duration           `json:"grace"`
	RestoreWindow    *retention.Duration           `json:"restore_window"`
	Tags             Tags                          `json:"tags"`
	// Every, when given, makes all unused files wait for one run in each period. With zero none waits.
	Every *retention.Duration `json:"every"`

	// AdHoc is set when no policy stands behind these settings. They then cannot shorten a restore window.
	AdHoc bool `json:"-"`

	patterns []retention.Glob
}

// Tags says whether a tag keeps its commit's data.
type Tags string

// The choices. Left out, it is KeepTags.
const (
	KeepTags   Tags = "keep"
	IgnoreTags Tags = "ignore"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Tags) UnmarshalText(text []byte) error {
	return retention.OneOf(t, text, KeepTags, IgnoreTags)
}

func (g *GC) parseBranches(section *config.Section) {
	for _, text := range slices.Sorted(maps.Keys(g.Branches)) {
		if pattern, err := retention.ParseGlob(text); err != nil {
			section.Failf("gc.branches."+text, "%v", err)
		} else {
			g.patterns = append(g.patterns, pattern)
		}
	}
	checkBranchPatterns(section, "gc.branches", g.patterns)
}

func (g *GC) grace() retention.Duration { return *cmp.Or(g.Grace, new(retention.Span(defaultGrace))) }

// graceIsShort is true of a grace that ends while an upload can still be linked. Only a file that was committed then goes so soon.
func (g *GC) graceIsShort() bool { return g.grace().AtMost() < linkWindow }

// gathers is true where gc deletes only once in each period.
func (g *GC) gathers() bool { return g.Every != nil && !g.Every.IsZero() }

func (g *GC) restoreWindow() retention.Duration {
	return *cmp.Or(g.RestoreWindow, new(retention.Span(defaultRestoreWindow)))
}

func (g *GC) summary() string {
	parts := []string{"files that nothing reaches; history is kept as each repository's GC rules say"}
	if g.DefaultRetention != nil {
		parts[0] = "files that nothing reaches; history is kept " + g.DefaultRetention.String()
	}
	for _, pattern := range g.patterns {
		parts = append(parts, fmt.Sprintf("on %s %s", pattern, g.Branches[pattern.String()]))
	}
	var every string
	if g.gathers() {
		every = "; every " + g.Every.String()
	}
	return fmt.Sprintf("%s; grace %s; tags: %s%s%s", strings.Join(parts, ", "), g.grace(), cmp.Or(g.Tags, KeepTags), every, g.describe())
}

// periods are the retention periods in one repository.
type periods struct {
	policy *GC
	// own is nil when the repository has no rules.
	own *api.GCRules
}

// fallback is the period of a branch without a rule, and of history that no branch leads to.
func (p periods) fallback() history.Period {
	switch {
	case p.policy.DefaultRetention != nil:
		return history.Period{Length: *p.policy.DefaultRetention}
	case p.own != nil:
		return days(*p.own.DefaultDays)
	}
	return history.Period{Forever: true}
}

// of returns a branch's period. Its exact name comes before patterns, and of those the longest period wins.
func (p periods) of(branch string) history.Period {
	if length, named := p.policy.Branches[branch]; named {
		return history.Period{Length: length}
	}
	var matching []history.Period
	for _, pattern := range p.policy.patterns {
		if pattern.Match(branch) {
			matching = append(matching, history.Period{Length: p.policy.Branches[pattern.String()]})
		}
	}
	if matching == nil && p.policy.DefaultRetention == nil && p.own != nil {
		for _, rule := range p.own.Branches {
			if rule.Branch == branch {
				matching = append(matching, days(rule.Days))
			}
		}
	}
	if matching == nil {
		return p.fallback()
	}
	return slices.MaxFunc(matching, func(a, b history.Period) int { return cmp.Compare(a.End(0), b.End(0)) })
}

// days keeps for ever what a number that makes no sense would govern.
func days(n int64) history.Period {
	const century = 36500
	if n < 0 || n > century {
		return history.Period{Forever: true}
	}
	return history.Period{Length: retention.Span(time.Duration(n) * retention.Day)}
}

// negative reports whether the periods come from rules that lakeFS accepts and that can only be a mistake.
func (p periods) negative() bool {
	return p.policy.DefaultRetention == nil && p.own != nil &&
		(*p.own.DefaultDays < 0 || slices.ContainsFunc(p.own.Branches, func(rule api.GCRule) bool { return rule.Days < 0 }))
}

// shortens reports whether the policy keeps any of the branches for less time than the repository's rules do.
func (p periods) shortens(branches []api.Ref) bool {
	own := periods{policy: &GC{}, own: p.own}
	return p.own != nil && (p.fallback().End(0) < own.fallback().End(0) ||
		slices.ContainsFunc(branches, func(b api.Ref) bool { return p.of(b.Name).End(0) < own.of(b.Name).End(0) }))
}

func describeRules(rules *api.GCRules) string {
	var parts []string
	for _, rule := range rules.Branches {
		parts = append(parts, fmt.Sprintf("%s %dd", rule.Branch, rule.Days))
	}
	slices.Sort(parts) // the server keeps them in a map
	return strings.Join(append([]string{fmt.Sprintf("default %dd", *rules.DefaultDays)}, parts...), ", ")
}
