package lakefs

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

const branchesStage = "branches"

// branches is the stage that deletes stale branches. Each is a batch of its own, so that the log has its head.
type branches struct{ *store }

func (s branches) Info() retention.StageInfo {
	info := retention.StageInfo{Name: branchesStage}
	for _, rule := range s.config.Branches {
		info.Rules = append(info.Rules, retention.Rule{Name: rule.Name, Action: retention.Unlink, Summary: rule.summary(), Limits: rule.Limits})
	}
	return info
}

func (s branches) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return s.scanEach(run, branchesStage, func(r *repository, emit retention.Emit) error {
		if !slices.ContainsFunc(s.config.Branches, func(rule branchRule) bool { return rule.covers(r.Name) }) {
			return nil
		}
		heads, err := r.Branches(ctx)
		if err != nil {
			return err
		}
		seen, err := r.observe(ctx, run, heads, func(branch string) bool { return s.config.ruleFor(r, branch) != nil })
		if err != nil {
			return err
		}
		judge := &judge{repository: r, run: run}
		for _, head := range heads {
			rule := s.config.ruleFor(r, head.Name)
			sighting, there := seen[head.Name]
			if rule == nil || !there {
				continue
			}
			batch := retention.Batch{Rule: rule.Name, Scope: r.Name, Covered: 1}
			if since, stale := rule.stale(sighting, run.Now); stale {
				item := retention.Item{ID: retention.ID(r.Name + "@" + head.Name), Version: branchVersion(sighting), Time: since}
				if item, err = judge.decide(ctx, rule, head.Name, sighting, item); r.Vanished(ctx, head.Name, err) {
					continue
				} else if err != nil {
					return err
				}
				batch.Items, batch.Data = []retention.Item{item}, encode(r.site(head.Name))
				batch.Facts = r.headFacts(head.Commit)
				r.doomed[head.Name] = item.Status == retention.Due
			}
			if err := emit(batch); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *repository) headFacts(head string) map[string]string {
	return map[string]string{"repository": r.Name, "head": head}
}

// branchVersion is the head, and then a fingerprint if anything is staged.
func branchVersion(s sighting) string { return strings.TrimSpace(s.Head + " " + s.Staged) }

// judge decides what keeps a stale branch. lakeFS itself deletes any branch but the default one.
type judge struct {
	*repository
	run retention.Run
	// These are read once, when first needed.
	protection  []string
	pullSources map[string]bool
}

func (j *judge) decide(ctx context.Context, rule *branchRule, branch string, s sighting, item retention.Item) (retention.Item, error) {
	item, err := j.checkHoldsAndGuards(ctx, rule, branch, s, item)
	if err != nil || item.Status != retention.Due {
		return item, err
	}
	obliged, err := j.obligationOnBranch(ctx, j.run, branch, s)
	if obliged.keeps(j.run.Now) {
		item = item.Block(obliged.Reason())
	}
	return item, err
}

func (j *judge) checkHoldsAndGuards(ctx context.Context, rule *branchRule, branch string, s sighting, item retention.Item) (_ retention.Item, err error) {
	if j.pullSources == nil {
		if j.protection, err = j.Protection(ctx); err != nil {
			return item, err
		}
		if j.pullSources, err = j.PullSources(ctx); err != nil {
			return item, err
		}
	}
	switch hold, held, err := j.holdOnBranch(ctx, j.run.Holds, branch, s); {
	case err != nil:
		return item, err
	case held:
		return item.Hold(hold.Name), nil
	case rule.heeds(guardProtected) && protects(j.protection, branch):
		return item.Block("the branch is protected"), nil
	case rule.heeds(guardPullRequest) && j.pullSources[branch]:
		return item.Block("the branch is the source of an open pull request"), nil
	case rule.heeds(guardStaged) && s.Staged != "":
		return item.Block(reasonDirty), nil
	}
	return item, nil
}

func (s branches) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := s.locate(batch)
	var head string
	if err == nil && r != nil {
		head, err = r.Head(ctx, at.Branch)
	}
	return batch.Keep(func(retention.Item) bool { return head != "" }), err
}
