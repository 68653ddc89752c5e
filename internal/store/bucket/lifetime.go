package bucket

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// Lifetimes takes the bucket for versioned if the policy has a rule for its versions.
func (c *Config) Lifetimes(q retention.Question) []retention.Lifetime {
	versioning := sweep.Versioning{Bucket: c.root.Bucket, Setting: versionsSetting}
	if c.Versions != nil {
		versioning.On = true
		versioning.OlderThan = &c.Versions.OlderThan
	}
	var uncovered []retention.Term
	if !slices.ContainsFunc(c.Objects, func(r *rule) bool { return storekit.MatchesAll(r.Match) }) {
		uncovered = append(uncovered, q.Unknown("there may be objects that no rule matches", objectsStage))
	}
	all := c.lifetimesWith(q, func(string) sweep.Versioning { return versioning }, uncovered)
	for i := range all {
		if !c.root.IsLocal() {
			all[i].Assume("the bucket has no lock, soft delete or lifecycle rule, and is versioned only if the policy has versions")
		}
	}
	return all
}

func (s *store) lifetimes(ctx context.Context, _ retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	var uncovered []retention.Term
	_, err := storekit.EndedEarly(s.eachEntry(ctx, retention.Everything(), func(e entry) error {
		name := s.nameOf(e.Key)
		if e.IsMarker || s.ruleFor(name) != nil || e.isUpload && s.Uploads != nil {
			return nil
		}
		uncovered = []retention.Term{q.Endless(fmt.Sprintf("no rule matches %q", name), objectsStage)}
		if !s.versioning.Expires(e.Version).IsZero() {
			uncovered[0] = q.Unknown(fmt.Sprintf("only the bucket's own lifecycle rule expires %q", name), objectsStage)
		}
		return retention.ErrEnough
	}))
	return s.lifetimesWith(q, func(prefix string) sweep.Versioning { return s.versioningUnder(ctx, prefix) }, uncovered), err
}

// lifetimesWith takes what becomes of deleted files under a prefix, and the term of the objects that no rule matches, if there can be any.
func (c *Config) lifetimesWith(q retention.Question, under func(prefix string) sweep.Versioning, uncovered []retention.Term) (all []retention.Lifetime) {
	rest := retention.Lifetime{Longest: retention.ChainsOf(uncovered...), ListedBy: c.RuleNames()}
	if q.From == retention.FromDeleted {
		rest.Longest = []retention.Chain{afterDelete(q, under(""))}
	}
	// A version was an object before, under any rule or none.
	versions := retention.Lifetime{Rule: versionsStage, Longest: slices.Clone(rest.Longest), ListedBy: c.RuleNames(), Assumptions: under("").Assumptions()}
	for _, r := range c.Objects {
		life := c.lifetimeOf(q, r, under(r.Match.Prefix()))
		versions.Longest = append(versions.Longest, life.Longest...)
		all = append(all, life)
	}
	if c.Versions != nil {
		if versions.Longest == nil {
			versions.AddLongest(q.Endless("no rule deletes the current objects", objectsStage))
		}
		versions.AddShortest(q.Wait("as an old version", versionsSetting, c.Versions.OlderThan))
		all = append(all, versions)
	}
	if c.Uploads != nil {
		uploads := retention.Lifetime{Rule: uploadsStage}
		uploads.AddLongest(q.Wait("as an unfinished upload", "uploads.older_than", c.Uploads.OlderThan), q.NextRun("aborts it"))
		all = append(all, uploads)
	}
	if rest.Longest != nil {
		all = append(all, rest)
	}
	return all
}

func afterDelete(q retention.Question, versioning sweep.Versioning) retention.Chain {
	terms := versioning.Terms(q)
	if terms == nil {
		return retention.ChainOf(q.AtOnce("a delete frees the bytes"))
	}
	return retention.ChainOf(terms...)
}

func (c *Config) lifetimeOf(q retention.Question, r *rule, versioning sweep.Versioning) retention.Lifetime {
	life := retention.Lifetime{Rule: r.Name, TakenBy: []string{r.Name}, ListedBy: []string{versionsStage, uploadsStage}, Assumptions: versioning.Assumptions()}
	if q.From == retention.FromDeleted {
		life.Longest = []retention.Chain{afterDelete(q, versioning)}
		if !versioning.On {
			life.AddShortest(q.AtOnce("a deleted object stays as no version"))
		} else if c.Versions != nil {
			life.AddShortest(q.Wait("as an old version", versionsSetting, c.Versions.OlderThan))
		}
		return life
	}
	path := fmt.Sprint("objects.", slices.Index(c.Objects, r), ".")
	window := q.Wait("the rule's window", path+"older_than", r.OlderThan)
	life.AddShortest(window)
	life.Shortest = append(life.Shortest, retention.ChainsOf(versioning.Expiries(q, c.root.Key+r.Match.Prefix())...)...)
	life.AddLongest(append([]retention.Term{window, q.NextRun("deletes it")}, versioning.TermsAtAge(q, r.OlderThan)...)...)
	for _, spares := range r.Rules().Counted() {
		if spares.Count > 0 {
			life.AddLongest(q.Endless(fmt.Sprintf("%s %d spares old objects for as long as no newer one comes", spares.Key, spares.Count), path+spares.Key))
		}
	}
	return life
}
