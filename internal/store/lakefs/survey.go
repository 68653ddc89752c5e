package lakefs

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// survey is what the server tells of lifetimes, beyond its repositories' GC rules.
type survey struct {
	repositories []*repository
	// versioned has the bucket of each repository whose bucket is.
	versioned map[*repository]string
	// unruledObjects is set when a branch has an object that no rule will take off it.
	unruledObjects bool
}

// Lifetimes implements retention.Witness.
func (s *store) Lifetimes(ctx context.Context, _ retention.Run, q retention.Question) (_ []retention.Lifetime, err error) {
	found := &survey{repositories: s.selected, versioned: map[*repository]string{}}
	for _, r := range s.selected {
		if s.config.collects(r) {
			found.versioned[r] = s.versionedBucket(ctx, r)
		}
		if q.From != retention.FromDeleted && !found.unruledObjects {
			if found.unruledObjects, err = s.hasUnruledObjects(ctx, r); err != nil {
				return nil, err
			}
		}
	}
	return reckoning{Question: q, config: s.config, server: found}.lifetimes(), nil
}

// versionedBucket gives nothing where it may not ask: versions are named as not observed.
func (s *store) versionedBucket(ctx context.Context, r *repository) string {
	ns, err := s.config.Storage.open(ctx, r.Namespace)
	if err != nil {
		return ""
	}
	defer ns.bucket.Close()
	if versioned, _ := ns.bucket.Versioned(ctx); !versioned {
		return ""
	}
	return ns.place.Bucket
}

func (s *store) hasUnruledObjects(ctx context.Context, r *repository) (bool, error) {
	heads, err := r.Branches(ctx)
	if err != nil {
		return false, err
	}
	for _, head := range heads {
		rules := s.config.objectRulesOn(r, head.Name)
		if isWorkBranch(head.Name) || s.config.ruleFor(r, head.Name) != nil || slices.ContainsFunc(rules, func(rule *objectRule) bool { return rule.Prefix == "" }) {
			continue
		}
		for o, err := range r.Objects(ctx, head.Name, "") {
			if r.Vanished(ctx, head.Name, err) {
				break
			} else if err != nil || !isHook(o.Path) && !slices.ContainsFunc(rules, func(rule *objectRule) bool { return rule.reaches(o.Path) }) {
				return true, err
			}
		}
	}
	return false, nil
}
