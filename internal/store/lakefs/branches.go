package lakefs

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const branchesStage = "branches"

// branches is the stage that deletes stale branches. Each is a batch of its own, so that the log has its head.
type branches struct{ *store }

func (s branches) Info() retention.StageInfo {
	info := retention.StageInfo{Name: branchesStage, Names: storekit.NamedByID}
	for _, rule := range s.config.Branches {
		info.Rules = append(info.Rules, retention.Rule{Name: rule.Name, Action: retention.Unlink, Summary: rule.summary(), Limits: rule.Limits})
	}
	return info
}

func (s branches) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scanEach(run, branchesStage, func(r *repository) error {
		if !slices.ContainsFunc(s.config.Branches, func(rule branchRule) bool { return rule.covers(r.Name) }) {
			return nil
		}
		heads, err := r.Branches(ctx)
		if err != nil {
			return err
		}
		dated, err := s.dateBranches(ctx, run, r, heads)
		if err == nil {
			err = dated.Save(ctx)
		}
		if err != nil {
			return err
		}
		guards := &branchGuards{repository: r, run: run}
		for _, head := range heads {
			rule := s.config.ruleFor(r, head.Name)
			dates, there := dated.Rows[head.Name]
			if rule == nil || !there {
				continue
			}
			batch := retention.Batch{Rule: rule.Name, Scope: r.Name, Covered: 1}
			if since, stale := rule.stale(dates, run.Now); stale {
				status, err := guards.status(ctx, rule, head.Name, dates)
				if r.Vanished(ctx, head.Name, err) {
					continue
				}
				if err != nil {
					return err
				}
				item := status.decide(retention.Item{ID: retention.ID(r.Name + "@" + head.Name), Version: dates.version(), Time: since}, run.Now)
				batch.Items = []retention.Item{item}
				batch.Data = storekit.Encode(r.location(head.Name))
				batch.Facts = r.headFacts(head.Commit)
				r.deleting[head.Name] = item.Status == retention.Due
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

// version is the head, and then a fingerprint if anything is staged.
func (b branchDates) version() string { return strings.TrimSpace(b.Head + " " + b.Staged) }

func (s branches) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	exists, err := s.branchExists(ctx, batch)
	return batch.Keep(func(retention.Item) bool { return exists }), err
}

func (s *store) branchExists(ctx context.Context, batch retention.Batch) (bool, error) {
	r, at, err := s.locate(batch)
	if err != nil || r == nil {
		return false, err
	}
	head, err := r.Head(ctx, at.Branch)
	return head != "", err
}
