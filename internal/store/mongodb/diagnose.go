package mongodb

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// collections refuses an empty database: with a misspelt name, every run would succeed and nothing would ever expire.
func (s *store) collections(ctx context.Context) (catalog, error) {
	catalog, err := s.db.catalog(ctx)
	if err == nil && len(catalog) == 0 {
		err = fmt.Errorf("database %q does not exist at %s, or has no collections", s.Database, s.URL)
	}
	return catalog, err
}

// Diagnose reports what no rule covers, and what would slow a rule down or defeat it.
func (s *store) Diagnose(ctx context.Context, run retention.Run) error {
	catalog, err := s.collections(ctx)
	if err != nil {
		return err
	}
	naming, err := s.newNaming(ctx, run, catalog, run.Holds)
	if err != nil {
		return err
	}
	for _, name := range catalog.stored() {
		if err := s.reportUncovered(ctx, run, name); err != nil {
			return err
		}
		if err := s.warnOfIndexes(ctx, run, name); err != nil {
			return err
		}
		if err := s.warnOfExpiry(ctx, run, catalog[name], naming); err != nil {
			return err
		}
	}
	if err := s.warnOfRights(ctx, run, catalog); err != nil {
		return err
	}
	undos, err := s.db.unfinished(ctx)
	n := len(wholeItems(undos))
	if n > 0 {
		run.Warnf("unfinished", "Readers may see only a part of %s, which a run has not finished deleting. If that run has died, run `apply` to mend this.", storekit.Counted(n, "conversation"))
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
	for _, r := range c.rulesOn(name) {
		switch {
		case r.OrphansOf != nil:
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
		rest.Documents, err = s.db.count(ctx, name, noneOf(filters))
		if rest.Documents > 0 {
			storekit.Notef(run, retention.Info, "uncovered", rest, "no rule's filter selects %s of collection %s", storekit.Counted(rest.Documents, "document"), name)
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
	storekit.Notef(run, retention.Info, "uncovered", all, "no rule covers collection %s%s: %s, %s",
		name, but, storekit.Counted(all.Documents, "document"), humanize.Bytes(uint64(max(*all.Bytes, 0))))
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
			run.Warnf("no_index", "Collection %s has no index on %s, so %s will read all of it. Add one with createIndex({%q: 1}).", name, l.field, l.cost, l.field)
		}
	}
	return nil
}
