package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// coverage is a keep_at_least obligation on the documents of one rule. That rule says which documents
// those are and when their clocks started, whichever rule is about to delete them.
type coverage struct {
	minimum retention.Minimum
	// covered reads documents as that rule sees them. It is nil where that is the deleting rule itself.
	covered *reader
}

// rulesUnder lists the rules whose documents an obligation covers.
func rulesUnder(m retention.Minimum) ([]*rule, error) {
	of, ok := m.Config.(configOf)
	if !ok {
		return nil, fmt.Errorf("obligation %s is not on a MongoDB store", m.Obligation)
	}
	return storekit.Filter(of.config().Rules, func(r *rule) bool { return m.Rule == "" || m.Rule == r.Name }), nil
}

func (s *store) coverageOf(ctx context.Context, run retention.Run, catalog catalog, m retention.Minimum, r *rule) (coverage, error) {
	doubt, err := s.doubt(ctx, run, catalog, r)
	return coverage{minimum: m, covered: &reader{db: s.db, rule: r, cutoff: latest, doubt: doubt.why}}, err
}

// allCoverages lists the obligations that can keep a document from an erasure, which archives nothing.
func (s *store) allCoverages(ctx context.Context, run retention.Run, catalog catalog) (all []coverage, err error) {
	for _, m := range run.Minimums {
		covered, err := rulesUnder(m)
		if err != nil {
			return nil, err
		}
		for _, r := range covered {
			c, err := s.coverageOf(ctx, run, catalog, m, r)
			if err != nil {
				return nil, err
			}
			all = append(all, c)
		}
	}
	return all, nil
}

// coverages lists the obligations that can keep a document from the rule.
func (s *store) coverages(ctx context.Context, run retention.Run, catalog catalog, taker *rule) ([]coverage, error) {
	var all []coverage
	for _, m := range run.Minimums {
		// The engine keeps the segments of a covered rule for as long as the obligation asks. Another rule's may go sooner.
		if taker.archive != "" && (m.Rule == "" || m.Rule == taker.Name) {
			continue
		}
		covered, err := rulesUnder(m)
		if err != nil {
			return nil, err
		}
		if m.Rule == "" || slices.Contains(covered, taker) {
			all = append(all, coverage{minimum: m})
		}
		for _, r := range covered {
			if r == taker || !r.sharesCollectionWith(taker) {
				continue
			}
			c, err := s.coverageOf(ctx, run, catalog, m, r)
			if err != nil {
				return nil, err
			}
			all = append(all, c)
		}
	}
	return all, nil
}

// keepByMinimums marks the units with a document that an obligation still covers.
func (rd *reader) keepByMinimums(ctx context.Context, units []*unit) error {
	for _, c := range rd.coverages {
		if c.covered == nil {
			for _, u := range units {
				c.keep(u, u.clocks(), rd.run.Now)
			}
			continue
		}
		for _, name := range rd.rule.deletesFrom() {
			if err := c.keepIn(ctx, name, rd.rule.unitsByID(name, units), rd.run.Now); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepIn takes the documents of one collection, as the deleting rule's unit for each id.
func (c coverage) keepIn(ctx context.Context, name collectionName, units map[value]*unit, now time.Time) error {
	if c.covered.doubt != "" && slices.Contains(c.covered.rule.deletesFrom(), name) { // nothing tells which documents the rule means
		for _, u := range units {
			c.keep(u, retention.Times{}, now)
		}
		return nil
	}
	owners, err := c.covered.owners(ctx, name, slices.Collect(maps.Keys(units)))
	for id, u := range units {
		o, covered := owners[id]
		if !covered {
			continue
		}
		times := o.clocks()
		if name != c.covered.rule.Collection { // a child has its own creation, and the last activity of its conversation
			times.Created = o.created
		}
		c.keep(u, times, now)
	}
	return err
}

func (c coverage) keep(u *unit, times retention.Times, now time.Time) {
	u.keepers = storekit.AddKeepers(u.keepers, retention.Minimums{c.minimum}.Keepers(times, now)...)
}

// clocks are those of the unit's newest document. They are not known while any of it cannot be read.
// The one from deleted has not started, so a minimum that counts from it keeps the unit with no end.
func (u *unit) clocks() retention.Times {
	if u.doubt != "" {
		return retention.Times{}
	}
	return retention.Times{Created: u.Time, LastActivity: u.Time}
}

// unitsByID returns the unit of each document that the units have in one collection.
func (r *rule) unitsByID(name collectionName, units []*unit) map[value]*unit {
	byID := map[value]*unit{}
	child := r.childIn(name)
	for _, u := range units {
		if child < 0 {
			byID[u.own.id] = u
			continue
		}
		for _, m := range u.children[child] {
			byID[m.id] = u
		}
	}
	return byID
}
