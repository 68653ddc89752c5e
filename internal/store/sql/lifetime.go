package sql

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// lifetime has no chain for another rule that takes the same rows sooner, since a keep_at_least on this one blocks that rule.
func (r ruleKeys) lifetime(q retention.Question) retention.Lifetime {
	life := retention.Lifetime{Rule: r.Name, TakenBy: []string{r.Name}}
	longest := []retention.Term{q.Wait("until "+r.Time.Column+" is old enough", r.path+".older_than", r.OlderThan), q.NextRun("deletes it")}
	if q.From == retention.FromDeleted {
		longest = []retention.Term{q.AtOnce("a deleted row cannot be read")}
	} else {
		life.Assume("%s is when a row's clock starts, and the application deletes nothing early", r.Time.Column)
	}
	shortest := []retention.Term{longest[0]}
	if r.archive != "" {
		shortest = append(shortest, q.InArchive(r.archive))
	}
	life.AddLongest(append(longest, q.UntilSegmentIsGone(r.archive)...)...)
	life.AddShortest(shortest...)
	if r.Clear != nil {
		life.Assume("the rule's data is the columns that it clears, and not the rest of the row")
	} else {
		life.Assume("no row of a table outside `children` refers to an old row")
	}
	return life
}

func (c *Config) lifetimesWith(q retention.Question, uncovered string) []retention.Lifetime {
	lives := storekit.Map(c.Tables, func(r ruleKeys) retention.Lifetime { return r.lifetime(q) })
	var rest retention.Lifetime
	switch {
	case uncovered == "":
		rest.AddLongest(q.AtOnce("the rules cover every table"))
	case q.From == retention.FromDeleted:
		rest.AddLongest(q.AtOnce("a deleted row cannot be read"))
		rest.Shortest = rest.Longest
	default:
		rest.AddLongest(q.Endless("no rule deletes "+uncovered, "tables"))
	}
	return append(lives, rest)
}

// Lifetimes goes by the policy alone.
func (c *Config) Lifetimes(q retention.Question) []retention.Lifetime {
	return c.lifetimesWith(q, "the rows of the database's other tables, if it has any")
}

// lifetimes adds the tables that the database really has, and the rules that are blocked.
func (s *store) lifetimes(_ context.Context, _ retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	if s.misfit != nil {
		return nil, s.misfit
	}
	var outside []string
	for _, t := range s.catalog.Tables {
		if !slices.ContainsFunc(s.rules, func(r *rule) bool { return r.clear == nil && r.Where == "" && slices.Contains(r.tables, t) }) {
			outside = append(outside, t.String())
		}
	}
	uncovered := ""
	if outside != nil {
		uncovered = "all the rows of " + storekit.FirstFew(outside)
	}
	lives := s.lifetimesWith(q, uncovered)
	for i, r := range s.rules {
		if r.obstacle != "" && q.From != retention.FromDeleted {
			lives[i].AddLongest(q.Endless("the rule is blocked: "+r.obstacle, r.path))
		}
		// Another rule's archive can get this one's data too, with the row or as a child.
		for _, other := range s.rules {
			apart := other.table == r.table && other.clear == nil && r.clear == nil && other.links == nil && r.links == nil
			if other == r || apart || !slices.ContainsFunc(other.tables, func(t *sqlrows.Relation) bool { return slices.Contains(r.tables, t) }) {
				continue
			}
			lives[i].ListedBy = append(lives[i].ListedBy, other.Name)
			if other.archive != "" && other.archive != r.archive {
				withArchive := r.ruleKeys
				withArchive.archive = other.archive
				lives[i].Longest = append(lives[i].Longest, withArchive.lifetime(q).Longest...)
			}
		}
	}
	return lives, nil
}
