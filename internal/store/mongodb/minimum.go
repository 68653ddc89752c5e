package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// coverage is a keep_at_least obligation on the documents of one rule. That rule says which documents
// those are and when their clocks started, whichever rule is about to delete them.
type coverage struct {
	minimum retention.Minimum
	// covered reads documents as that rule sees them. It is nil where that is the deleting rule itself.
	covered *judge
}

// rulesOf finds a policy's rules behind whatever wraps its Config.
type rulesOf interface{ rules() []*rule }

func (c *Config) rules() []*rule { return c.Rules }

// coverages lists the obligations that can keep a document from the rule.
func (s *store) coverages(ctx context.Context, run retention.Run, catalog catalog, taker *rule) ([]coverage, error) {
	var all []coverage
	for _, m := range run.Minimums {
		// The engine keeps the segments of a covered rule for as long as the obligation asks. Another rule's may go sooner.
		if taker.archive != "" && (m.Rule == "" || m.Rule == taker.Name) {
			continue
		}
		config, ok := m.Config.(rulesOf)
		if !ok {
			return nil, fmt.Errorf("obligation %s is not on a MongoDB store", m.Obligation)
		}
		covered := slices.DeleteFunc(slices.Clone(config.rules()), func(r *rule) bool { return m.Rule != "" && m.Rule != r.Name })
		if m.Rule == "" || slices.Contains(covered, taker) {
			all = append(all, coverage{minimum: m})
		}
		for _, r := range covered {
			if r == taker || !r.sharesCollectionWith(taker) {
				continue
			}
			doubt, err := s.doubt(ctx, run, catalog, r)
			if err != nil {
				return nil, err
			}
			all = append(all, coverage{minimum: m, covered: &judge{db: s.db, rule: r, cutoff: latest, doubt: doubt}})
		}
	}
	return all, nil
}

// delayByMinimums marks the units with a document that an obligation still covers.
func (j *judge) delayByMinimums(ctx context.Context, units []*unit) error {
	for _, c := range j.coverages {
		if c.covered == nil {
			for _, u := range units {
				c.delay(u, u.clocks(), j.now)
			}
			continue
		}
		for _, name := range j.rule.deletesFrom() {
			if err := c.delayIn(ctx, name, j.rule.ownersIn(name, units), j.now); err != nil {
				return err
			}
		}
	}
	return nil
}

// delayIn takes the documents of one collection, as the unit that each id belongs to.
func (c coverage) delayIn(ctx context.Context, name collectionName, owners map[value]*unit, now time.Time) error {
	if !slices.Contains(c.covered.rule.deletesFrom(), name) {
		return nil
	}
	for ids := range slices.Chunk(slices.Collect(maps.Keys(owners)), documentsAtOnce) {
		clocks, err := c.covered.clocksOf(ctx, name, ids)
		if err != nil {
			return err
		}
		for _, id := range ids {
			times, covered := clocks[id]
			if covered {
				c.delay(owners[id], times, now)
			}
		}
	}
	return nil
}

func (c coverage) delay(u *unit, times retention.Times, now time.Time) {
	times.Deleted = now
	if !c.minimum.Keeps(times, now) {
		return
	}
	keeper := retention.Keeper{Kind: "obligation", Name: c.minimum.Obligation}
	start := times.Start(c.minimum.From)
	if !start.IsZero() && c.minimum.From != retention.FromDeleted {
		keeper.Until = c.minimum.Length.After(start)
	}
	u.delay(keeper, c.minimum.Reason())
}

// clocks are those of the unit's newest document. They are not known while any of it cannot be read.
func (u *unit) clocks() retention.Times {
	if u.doubt != "" {
		return retention.Times{}
	}
	return retention.Times{Created: u.Time, LastActivity: u.Time}
}

// ownersIn returns the unit of each document that the units have in one collection.
func (r *rule) ownersIn(name collectionName, units []*unit) map[value]*unit {
	owners := map[value]*unit{}
	child := r.childIn(name)
	for _, u := range units {
		if child < 0 {
			owners[u.own.id] = u
			continue
		}
		for _, m := range u.children[child] {
			owners[m.id] = u
		}
	}
	return owners
}

// clocksOf returns the clocks of those of the documents that the judge's rule covers.
func (j *judge) clocksOf(ctx context.Context, name collectionName, ids []value) (map[value]retention.Times, error) {
	clocks := map[value]retention.Times{}
	child := j.rule.childIn(name)
	switch {
	case j.doubt != "": // nothing tells which documents the rule means
		for _, id := range ids {
			clocks[id] = retention.Times{}
		}
		return clocks, nil
	case child >= 0:
		return j.clocksOfChildren(ctx, child, ids)
	}
	err := j.readByID(ctx, ids, nil, func(units []*unit) error {
		for _, u := range units {
			if !u.spared {
				clocks[u.own.id] = u.clocks()
			}
		}
		return nil
	})
	return clocks, err
}

// clocksOfChildren gives each child its own creation, and the last activity of its conversation.
func (j *judge) clocksOfChildren(ctx context.Context, child int, ids []value) (map[value]retention.Times, error) {
	l, f := j.rule.links()[child], j.rule.Children[child].Time
	created := map[value]time.Time{}
	naming := map[valueKey][]value{}
	var keys []value
	err := j.db.each(ctx, l.Child, among(idField, ids), func(document bson.Raw) error {
		id := idOf(document)
		_, created[id], _ = f.read(document)
		for _, key := range l.namedBy(document) {
			keys = append(keys, key)
			naming[key.key()] = append(naming[key.key()], id)
		}
		return nil
	}, only(l.Key, f.Field))
	if err != nil {
		return nil, err
	}
	clocks := map[value]retention.Times{}
	err = j.read(ctx, among(l.parentField(), keys), nil, func(parents []*unit) error {
		for _, parent := range parents {
			children := naming[parent.keys[child].key()]
			if len(children) == 0 { // the server saw a match that we do not, so any of them may be its child
				children, parent.doubt = ids, "a loose match"
			}
			for _, id := range children {
				earlier, known := clocks[id]
				if !known || !earlier.LastActivity.IsZero() {
					clocks[id] = retention.Times{Created: created[id], LastActivity: parent.clocks().LastActivity}
				}
			}
		}
		return nil
	})
	return clocks, err
}
