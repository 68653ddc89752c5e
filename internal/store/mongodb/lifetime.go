package mongodb

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (r *rule) window(q retention.Question) retention.Term {
	what := fmt.Sprintf("until %s is old enough", r.Time.Field)
	if len(r.Children) > 0 {
		what = "until the conversation's newest document is old enough"
	}
	return q.Wait(what, r.key("older_than"), r.OlderThan)
}

// parentRules are those that delete an orphan rule's documents together with their parents.
func (c *Config) parentRules(r *rule) []*rule {
	return slices.DeleteFunc(slices.Clone(c.Rules), func(other *rule) bool {
		return r.OrphansOf == nil || len(other.Children) == 0 || !slices.Contains(other.links(), r.links()[0])
	})
}

func (c *Config) longest(q retention.Question, r *rule) []retention.Chain {
	after := func(first retention.Term) retention.Chain {
		return retention.ChainOf(append([]retention.Term{first, q.NextRun("deletes it")}, q.UntilSegmentIsGone(r.archive)...)...)
	}
	chains := []retention.Chain{after(r.window(q))}
	parents := c.parentRules(r)
	switch {
	case q.From == retention.FromDeleted && r.OrphansOf != nil:
	case q.From == retention.FromDeleted:
		chains[0] = retention.ChainOf(append(q.UntilSegmentIsGone(r.archive), q.AtOnce("in the collection, which drops it at once"))...)
	case q.From == retention.FromCreated && len(r.Children) > 0:
		chains[0] = retention.ChainOf(q.Endless("a conversation stays for as long as it gets new messages, so only `from: last_activity` has a bound", r.key("children")))
	case r.OrphansOf == nil:
	case q.From == retention.FromCreated || len(parents) == 0:
		chains[0] = retention.ChainOf(q.Endless("a document stays for as long as its parent does", r.key("orphans_of")))
	default: // the application can delete the parent just before its own rule would
		for _, parent := range parents {
			chains = append(chains, after(parent.window(q)))
		}
	}
	return chains
}

// overlaps reports whether two rules can take the same document.
func (c *Config) overlaps(a, b *rule) bool {
	if slices.Index(c.Rules, a) > slices.Index(c.Rules, b) {
		a, b = b, a
	}
	if a.Collection == b.Collection && a.OrphansOf == nil || slices.Contains(c.parentRules(a), b) || slices.Contains(c.parentRules(b), a) {
		return false
	}
	return a.sharesCollectionWith(b)
}

func (c *Config) shortest(q retention.Question, r *rule) (chains []retention.Chain) {
	for _, taker := range c.Rules {
		if taker != r && !c.overlaps(r, taker) {
			continue
		}
		first := taker.window(q)
		switch {
		case q.From == retention.FromDeleted:
			first = q.AtOnce("a deleted document cannot be read")
		case taker != r && r.countsFromNewest(q):
			first = q.AtOnce("rule " + taker.Name + " deletes documents of conversations that are still active")
		}
		chain := retention.ChainOf(first)
		if taker.archive != "" {
			chain.Terms = append(chain.Terms, q.InArchive(taker.archive))
		}
		chains = append(chains, chain)
	}
	return chains
}

// countsFromNewest is true where a document's clock restarts with each later one of its conversation.
func (r *rule) countsFromNewest(q retention.Question) bool {
	return len(r.Children) > 0 && q.From == retention.FromLastActivity
}

// leavesOrphans reports whether nothing deletes the documents of a child collection once their parent is gone.
func (c *Config) leavesOrphans(of child) bool {
	return !slices.ContainsFunc(c.Rules, func(r *rule) bool { return r.Collection == of.Collection && r.filter == nil })
}

func (c *Config) lifetime(q retention.Question, r *rule) retention.Lifetime {
	life := retention.Lifetime{Rule: r.Name, TakenBy: []string{r.Name}, Longest: c.longest(q, r), Shortest: c.shortest(q, r)}
	life.ListedBy = []string{copiesRule}
	for _, other := range c.Rules {
		if other != r && (c.overlaps(r, other) || slices.Contains(c.parentRules(other), r)) {
			life.ListedBy = append(life.ListedBy, other.Name)
		}
	}
	switch {
	case q.From == retention.FromDeleted:
	case r.countsFromNewest(q):
		life.Assume("a conversation's last activity is the time of its newest document")
	case q.From == retention.FromCreated:
		life.Assume("%s is when a document was created, and does not change", r.Time.Field)
	default:
		life.Assume("%s is the time of a document's last activity", r.Time.Field)
	}
	if slices.ContainsFunc(r.Children, c.leavesOrphans) {
		life.Assume("no parent is deleted without its children, which only a rule with orphans_of would then take")
	}
	life.Assume("the application deletes nothing early")
	return life
}

// uncoveredLife is there even when the rules cover all, so that prove looks for the copies and segments of rules that have left the policy.
func uncoveredLife(q retention.Question, what ...string) retention.Lifetime {
	life := retention.Lifetime{ListedBy: []string{copiesRule}}
	if len(what) == 0 {
		life.AddLongest(q.AtOnce("the rules cover every collection"))
		return life
	}
	for _, what := range what {
		life.AddLongest(q.Endless("no rule covers "+what, "collections"))
	}
	if q.From == retention.FromDeleted {
		life.Longest = []retention.Chain{retention.ChainOf(q.AtOnce("a deleted document cannot be read"))}
		life.Shortest = life.Longest
	}
	return life
}

// Lifetimes goes by the policy alone.
func (c *Config) Lifetimes(q retention.Question) []retention.Lifetime {
	lives := storekit.Map(c.Rules, func(r *rule) retention.Lifetime { return c.lifetime(q, r) })
	lives = append(lives, uncoveredLife(q, "the database's other collections, if it has any"))
	for i := range lives {
		lives[i].Assume("no TTL index or size cap deletes a document sooner")
	}
	return lives
}

// Lifetimes adds the collections that the database really has, their TTL indexes, and the rules that are blocked.
func (s *store) Lifetimes(ctx context.Context, run retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	catalog, err := s.collections(ctx)
	if err != nil {
		return nil, err
	}
	expiries, err := s.db.allExpiries(ctx, catalog)
	if err != nil {
		return nil, err
	}
	var outside []string
	var outsideExpiry []retention.Chain
	for _, name := range catalog.stored() {
		filters, whole := s.filtersOn(name)
		if whole {
			continue
		}
		some, err := s.db.has(ctx, name, and(noneOf(filters)))
		if err != nil {
			return nil, err
		}
		if some {
			outside = append(outside, "documents of collection "+string(name))
			active := storekit.Filter(expiries[name], func(e expiry) bool { return !e.isIdle() })
			outsideExpiry = append(outsideExpiry, storekit.Map(active, func(e expiry) retention.Chain { return e.chain(q) })...)
		}
	}
	lives := []retention.Lifetime{}
	for _, r := range s.Rules {
		life := s.lifetime(q, r)
		doubt, err := s.doubt(ctx, run, catalog, r)
		if err != nil {
			return nil, err
		}
		if doubt.why != "" {
			open := q.Unknown("the rule deletes nothing: "+doubt.why, r.path)
			life.AddLongest(open)
			life.AddShortest(open)
		}
		for _, name := range r.deletesFrom() {
			for _, e := range expiries[name] {
				r.addExpiry(&life, q, run, name, e)
			}
		}
		lives = append(lives, life)
	}
	life := uncoveredLife(q, outside...)
	life.Shortest = append(life.Shortest, outsideExpiry...)
	return append(lives, life), nil
}

// chain is the life that the server gives. An index with no delay leaves the date to each document.
func (e expiry) chain(q retention.Question) retention.Chain {
	if e.after <= 0 {
		return retention.ChainOf(q.Unknown(e.what+" can delete a document at any age", ""))
	}
	return retention.ChainOf(q.Wait(e.what, "", retention.Span(e.after)))
}

func (r *rule) addExpiry(life *retention.Lifetime, q retention.Question, run retention.Run, name collectionName, e expiry) {
	chain := e.chain(q)
	f := r.timeIn(name)
	switch {
	case e.passesOver(f):
		life.Assume("%s takes only dates, and %s holds none", e.what, e.field)
		return
	case e.field == f.Field && r.countsFromNewest(q):
		chain = retention.ChainOf(q.AtOnce(e.what + " deletes documents of conversations that are still active"))
	case r.archive == "" || !r.outruns(e, run):
	case q.Interval == 0:
		chain.Terms = append(chain.Terms, q.NextRun("archives it first"))
	default:
		life.Unattended = new(retention.Span(r.cutoff(run.Now).Sub(run.Now.Add(-e.after))))
		return
	}
	life.Shortest = append(life.Shortest, chain)
}
