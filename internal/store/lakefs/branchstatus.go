package lakefs

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

// branchStatus is how long a branch will be there, as things stand. The plan and Inspect both go by it.
type branchStatus struct {
	branchDates
	// rule is nil for a vanished branch, and for a restored one that none covers.
	rule      *branchRule
	stale     bool
	staleFrom time.Time
	// hold names one on the branch or on an object that only it has. obstacle is what else blocks a stale branch.
	hold, obstacle string
	// obliged is set where a minimum outlasts the rule.
	obliged obligation
}

// decide gives the item of a stale branch its status.
func (b branchStatus) decide(item retention.Item, now time.Time) retention.Item {
	switch {
	case b.hold != "":
		return item.Hold(b.hold)
	case b.obstacle != "":
		return item.Block(b.obstacle)
	case b.obliged.keeps(now):
		return item.Block(b.obliged.Reason())
	}
	return item
}

// branchStatuses has the branches that a rule covers, the restored ones and the vanished ones. It remembers nothing.
func (s *store) branchStatuses(ctx context.Context, run retention.Run, r *repository, heads []api.Ref) (map[string]branchStatus, error) {
	dated, err := s.dateBranches(ctx, run, r, heads)
	if err != nil {
		return nil, err
	}
	delete(dated.Rows, "") // that memo is the repository's own
	statuses := map[string]branchStatus{}
	guards := &branchGuards{repository: r, run: run}
	for name, dates := range dated.Rows {
		rule := s.config.ruleFor(r, name)
		if rule == nil || !dates.Vanished.IsZero() {
			if dates.Origin.isSet() || !dates.Vanished.IsZero() {
				statuses[name] = branchStatus{branchDates: dates}
			}
			continue
		}
		status, err := guards.status(ctx, rule, name, dates)
		if err != nil && !r.Vanished(ctx, name, err) {
			return nil, err
		}
		if !status.stale { // a pull request or a staged change is ordinary on a branch that is in use
			status.obstacle = ""
		}
		statuses[name] = status
	}
	return statuses, nil
}

// branchGuards finds what keeps a branch. lakeFS itself deletes any branch but the default one.
type branchGuards struct {
	*repository
	run retention.Run
	// These are read once, when first needed.
	protection  []string
	pullSources map[string]string
	prefixes    *[]string
}

func (g *branchGuards) status(ctx context.Context, rule *branchRule, branch string, dates branchDates) (b branchStatus, err error) {
	b = branchStatus{branchDates: dates, rule: rule, staleFrom: rule.staleFrom(dates)}
	b.stale = b.staleFrom.Before(g.run.Now)
	_, selected := rule.stale(dates, g.run.Now)
	b.hold, err = g.holdOnBranch(ctx, branch, dates)
	if err == nil && selected {
		b.obstacle, err = g.obstacle(ctx, rule, branch, dates)
	}
	if err == nil {
		b.obliged, err = g.obligationOnBranch(ctx, g.run, branch, dates)
	}
	if !selected && !b.obliged.keeps(b.staleFrom) {
		b.obliged = obligation{}
	}
	return b, err
}

func (g *branchGuards) obstacle(ctx context.Context, rule *branchRule, branch string, dates branchDates) (reason string, err error) {
	if g.pullSources == nil {
		g.protection, err = g.Protection(ctx)
		if err != nil {
			return "", err
		}
		g.pullSources, err = g.PullSources(ctx)
	}
	protecting := slices.IndexFunc(g.protection, func(pattern string) bool { return protects([]string{pattern}, branch) })
	pull, isSource := g.pullSources[branch]
	switch {
	case rule.heeds(guardProtected) && protecting >= 0:
		reason = fmt.Sprintf("the branch is protected by the pattern %q", g.protection[protecting])
	case rule.heeds(guardPullRequest) && isSource:
		reason = "the branch is the source of the open pull request " + pull
	case rule.heeds(guardStaged) && dates.Staged != "":
		reason = "the branch has staged changes"
	}
	return reason, err
}
