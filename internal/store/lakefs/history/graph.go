// Package history is a repository's commit graph, and the arithmetic of how long each commit is retained.
package history

import (
	"context"
	"fmt"
	"iter"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

// The metadata of keeptil's own commits.
const (
	RoleKey = "keeptil.role"
	RuleKey = "keeptil.rule"
	RunKey  = "keeptil.run"

	// Cleanup is the commit that removes expired objects from a branch.
	Cleanup = "cleanup"
	// Work is the commit, on a hidden branch, from which a Cleanup is merged.
	Work = "work"
)

// Commit is what retention needs of a commit.
type Commit struct {
	ID, MetaRange string
	// Parent is the mainline parent.
	Parent string
	Date   int64
	// Role is set on keeptil's own commits.
	Role string

	// rooted is set once its whole mainline is known.
	rooted bool
}

// Graph holds the commits that are known so far.
type Graph map[string]*Commit

// Add takes a commit from a dump or the log.
func (g Graph) Add(c api.Commit) {
	if g[c.ID] == nil {
		g[c.ID] = &Commit{ID: c.ID, MetaRange: c.MetaRange, Parent: c.Mainline(), Date: c.Date, Role: c.Metadata[RoleKey]}
	}
}

// Load asks the server for whatever of a commit's mainline is not known: a dump misses commits made while it ran.
func (g Graph) Load(ctx context.Context, repository api.Repository, id string) error {
	var path []*Commit
	for amount := 8; id != "" && (g[id] == nil || !g[id].rooted); id = g[id].Parent {
		if g[id] == nil {
			commits, err := repository.Log(ctx, id, amount)
			if err != nil {
				return err
			}
			for _, c := range commits {
				g.Add(c)
			}
			amount = min(8*amount, api.MaxPage)
			if g[id] == nil {
				return fmt.Errorf("the log of commit %s does not start with it", id)
			}
		}
		path = append(path, g[id])
	}
	for _, c := range path {
		c.rooted = true
	}
	return nil
}

// Mainline yields a loaded commit and then its mainline ancestors.
func (g Graph) Mainline(id string) iter.Seq[*Commit] {
	return func(yield func(*Commit) bool) {
		for c := g[id]; c != nil && yield(c); {
			c = g[c.Parent]
		}
	}
}

// Dangling returns the tips of the lines of history that no branch leads to: deleted branches, and what resets left.
// Work commits never held anything of their own, and count for nothing.
func (g Graph) Dangling(branches []api.Ref) []string {
	continued := map[string]bool{}
	for _, c := range g {
		continued[c.Parent] = continued[c.Parent] || c.Role != Work
	}
	for _, branch := range branches {
		continued[branch.Commit] = true
	}
	var tips []string
	for id, c := range g {
		if !continued[id] && c.Role != Work {
			tips = append(tips, id)
		}
	}
	return tips
}

// Own returns, for each loaded branch, the commits that are on no other branch's mainline, newest first.
func (g Graph) Own(branches []api.Ref) map[string][]*Commit {
	walkers := map[*Commit]int{}
	for _, branch := range branches {
		for c := range g.Mainline(branch.Commit) {
			walkers[c]++
			if walkers[c] > 1 {
				break // the rest is shared too, and the loop below never gets past this one
			}
		}
	}
	own := map[string][]*Commit{}
	for _, branch := range branches {
		for c := range g.Mainline(branch.Commit) {
			if walkers[c] > 1 {
				break
			}
			own[branch.Name] = append(own[branch.Name], c)
		}
	}
	return own
}
