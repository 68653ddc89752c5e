package mongodb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// collections refuses an empty database: with a misspelt name, every run would succeed and nothing would ever expire.
func (s *store) collections(ctx context.Context) (catalog, error) {
	catalog, err := s.db.catalog(ctx)
	if err == nil && len(catalog) == 0 {
		err = fmt.Errorf("database %q does not exist at %s, or has no collections", s.Database, s.URL)
	}
	return catalog, err
}

// Survey implements retention.Surveyor.
func (s *store) Survey(ctx context.Context, run retention.Run) error {
	catalog, err := s.collections(ctx)
	if err != nil {
		return err
	}
	holds, err := s.resolveHolds(ctx, catalog, run.Holds)
	if err != nil {
		return err
	}
	for _, name := range catalog.names() {
		if catalog[name].isView() {
			continue
		}
		if err := s.reportUncovered(ctx, run, name); err != nil {
			return err
		}
		if err := s.warnOfIndexes(ctx, run, name); err != nil {
			return err
		}
		if err := s.warnOfExpiry(ctx, run, catalog[name], holds); err != nil {
			return err
		}
	}
	undos, err := s.db.unfinished(ctx)
	if n := len(wholeItems(undos)); n > 0 {
		run.Warnf("unfinished", "a run has not finished deleting %s; if it has died, apply first makes what remains whole again", counted(n, "conversation"))
	}
	return err
}

// uncovered is a note's Data. Bytes is nil where only a part of the collection is meant.
type uncovered struct {
	Collection collectionName `json:"collection" bson:"-"`
	Documents  int64          `json:"documents" bson:"count"`
	Bytes      *int64         `json:"bytes" bson:"size"`
}

// filtersOn returns the filters of the rules on a collection, unless some rule takes all of it.
func (c *Config) filtersOn(name collectionName) (filters []bson.D, whole bool) {
	for _, r := range c.Rules {
		switch {
		case r.OrphansOf != nil || !slices.Contains(r.deletesFrom(), name):
		case r.Collection != name || r.filter == nil:
			return nil, true
		default:
			filters = append(filters, r.filter)
		}
	}
	return filters, false
}

func (s *store) reportUncovered(ctx context.Context, run retention.Run, name collectionName) (err error) {
	filters, whole := s.filtersOn(name)
	if whole {
		return nil
	}
	if len(filters) > 0 {
		rest := uncovered{Collection: name}
		if rest.Documents, err = s.db.count(ctx, name, noneOf(filters)); rest.Documents > 0 {
			note(run, retention.Info, "uncovered", rest, "no rule's filter selects %s of collection %s", counted(rest.Documents, "document"), name)
		}
		return err
	}
	all := uncovered{Collection: name, Bytes: new(int64)}
	if err := s.db.RunCommand(ctx, doc("collStats", name)).Decode(&all); err != nil {
		return fmt.Errorf("read the size of %s: %w", name, err)
	}
	but := ""
	if slices.ContainsFunc(s.Rules, func(r *rule) bool { return r.Collection == name }) {
		but = " but for its orphans"
	}
	note(run, retention.Info, "uncovered", all, "no rule covers collection %s%s: %s, %s",
		name, but, counted(all.Documents, "document"), humanize.Bytes(uint64(max(*all.Bytes, 0))))
	return nil
}

// warnOfIndexes looks at the fields by which rules find documents: their own time, and the two ends of their links.
func (s *store) warnOfIndexes(ctx context.Context, run retention.Run, name collectionName) error {
	type lookup struct {
		field  fieldPath
		filter bson.D
		cost   string
	}
	var lookups []lookup
	for _, r := range s.Rules {
		if r.Collection == name {
			lookups = append(lookups, lookup{r.Time.Field, r.filter, "every plan"})
		}
		for _, l := range r.links() {
			if l.Child == name && r.OrphansOf == nil {
				lookups = append(lookups, lookup{l.Key, nil, fmt.Sprintf("every batch of %d conversations", r.batchSize())})
			}
			if l.Parent == name && l.ParentKey != "" {
				lookups = append(lookups, lookup{l.ParentKey, nil, "every batch of rule " + r.Name})
			}
		}
	}
	if len(lookups) == 0 {
		return nil
	}
	indexes, err := s.db.indexes(ctx, name)
	if err != nil {
		return err
	}
	for _, l := range lookups {
		if !slices.ContainsFunc(indexes, func(i index) bool { return i.leadsTo(l.field, l.filter) }) {
			run.Warnf("no_index", "%s has no index on %s, so %s reads the whole collection; add one with createIndex({%q: 1})", name, l.field, l.cost, l.field)
		}
	}
	return nil
}

// expiry is a way in which the server deletes documents by itself.
type expiry struct {
	what string
	// field is set for a TTL index, and after for all but a size cap.
	field fieldPath
	after time.Duration
}

func (d database) expiries(ctx context.Context, c collection) ([]expiry, error) {
	var found []expiry
	if c.Options.Capped {
		found = append(found, expiry{what: fmt.Sprintf("the size cap of %s", c.Name)})
	}
	if seconds, ok := c.Options.ExpireAfterSeconds.AsInt64OK(); ok {
		found = append(found, expiry{what: fmt.Sprintf("expireAfterSeconds of %s", c.Name), after: time.Duration(seconds) * time.Second})
	}
	indexes, err := d.indexes(ctx, c.Name)
	for _, i := range indexes {
		if seconds, ok := i.ExpireAfterSeconds.AsInt64OK(); ok && len(i.Key) > 0 {
			e := expiry{field: fieldPath(i.Key[0].Key), after: time.Duration(seconds) * time.Second}
			e.what = fmt.Sprintf("TTL index %s of %s (%s after %s)", i.Name, c.Name, retention.Span(e.after), e.field)
			found = append(found, e)
		}
	}
	return found, err
}

// warnOfExpiry says where the server's own deletions, which heed no hold and no archive, would get there first.
func (s *store) warnOfExpiry(ctx context.Context, run retention.Run, c collection, holds holds) error {
	hold := holds.reaching(c.Name)
	rules := slices.DeleteFunc(slices.Clone(s.Rules), func(r *rule) bool { return r.archive == "" || !slices.Contains(r.deletesFrom(), c.Name) })
	if hold == "" && len(rules) == 0 {
		return nil
	}
	expiries, err := s.db.expiries(ctx, c)
	for _, e := range expiries {
		if hold != "" {
			run.Warnf("ttl_index", "%s deletes documents that hold %s covers, and keeptil cannot stop it", e.what, hold)
		}
		for _, r := range rules {
			if !r.outruns(e, run) {
				run.Warnf("ttl_index", "%s can delete documents before rule %s has archived them", e.what, r.Name)
			}
		}
	}
	return err
}

// outruns reports whether the rule has taken a document by the time the server would. Conversations and orphans may wait for ever.
func (r *rule) outruns(e expiry, run retention.Run) bool {
	return len(r.links()) == 0 && e.field == r.Time.Field && run.Now.Add(run.Interval-e.after).Before(r.cutoff(run.Now))
}
