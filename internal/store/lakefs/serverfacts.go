package lakefs

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// serverFacts are what the server and its storage tell of lifetimes, beyond the repositories' GC rules.
type serverFacts struct {
	repositories []*repository
	versioning   map[*repository]sweep.Versioning
	// unruledObjects is set when a branch has an object that no rule will take off it.
	unruledObjects bool
	// departed is set while a repository that has left the server or the policy may have files.
	departed bool
}

// Lifetimes is the policy's answer with what the server adds.
func (s *store) Lifetimes(ctx context.Context, run retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	departed, err := s.departedPlaces(ctx, run)
	if err != nil {
		return nil, err
	}
	facts := &serverFacts{repositories: s.selected, versioning: map[*repository]sweep.Versioning{}, departed: len(departed) > 0}
	var assumptions []string
	for _, r := range s.selected {
		// Storage that cannot be located cannot be inspected either, which makes the verdict unknown.
		if folder, err := s.config.Storage.locate(r.Namespace); err == nil && s.config.collects(r) {
			facts.versioning[r] = s.storage.Versioning(ctx, folder.At(folder.Key+dataFolder))
			assumptions = storekit.Union(assumptions, facts.versioning[r].Assumptions()...)
		}
		if q.From != retention.FromDeleted && !facts.unruledObjects {
			facts.unruledObjects, err = s.hasUnruledObjects(ctx, r)
		}
		if err != nil {
			return nil, err
		}
	}
	all := calculator{Question: q, config: s.config, server: facts}.lifetimes()
	for i := range all {
		all[i].Assumptions = slices.Concat(all[i].Assumptions, assumptions)
	}
	return all, nil
}

func (s *store) hasUnruledObjects(ctx context.Context, r *repository) (bool, error) {
	err := r.eachBranch(ctx, func(branch string) error {
		rules := s.config.objectRulesOn(r, branch)
		if isWorkBranch(branch) || s.config.ruleFor(r, branch) != nil || slices.ContainsFunc(rules, func(rule *objectRule) bool { return rule.Prefix == "" }) {
			return nil
		}
		return storekit.Each(r.Objects(ctx, branch, ""), func(o api.Object) error {
			if !isHook(o.Path) && !slices.ContainsFunc(rules, func(rule *objectRule) bool { return rule.reaches(o.Path) }) {
				return retention.ErrEnough
			}
			return nil
		})
	})
	return storekit.EndedEarly(err)
}
