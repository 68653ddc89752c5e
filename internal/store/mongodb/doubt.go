package mongodb

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
)

// futureIDs is how many ObjectIds from a later year show that a field's ids are not times. One may be a placeholder.
const futureIDs = 3

// doubt says why a rule must delete nothing at all, if there is a reason. It finds the slips in a policy
// that would make everything look due: with a misspelt name, no conversation has messages and no message a parent.
func (s *store) doubt(ctx context.Context, run retention.Run, catalog catalog, r *rule) (string, error) {
	now := run.Clock()
	names := r.deletesFrom()
	if r.OrphansOf != nil {
		names = append(names, r.OrphansOf.Collection)
	}
	for _, name := range names {
		c, exists := catalog[name]
		switch {
		case !exists:
			return fmt.Sprintf("collection %s does not exist%s", name, catalog.suggest(string(name))), nil
		case c.isView():
			return fmt.Sprintf("%s is a view; name the collection under it", name), nil
		case c.Type != "collection":
			return fmt.Sprintf("%s is a %s collection, where _id does not single out a document; use its expireAfterSeconds", name, c.Type), nil
		}
	}
	for _, c := range r.Children {
		if doubt, err := s.db.doubtIDs(ctx, c.Collection, nil, c.Time, now); doubt != "" || err != nil {
			return doubt, err
		}
	}
	doubt, err := s.doubtLinks(ctx, run, r)
	if doubt != "" || err != nil {
		return doubt, err
	}
	return s.db.doubtIDs(ctx, r.Collection, r.selects(), r.Time, now)
}

// doubtIDs notices ObjectIds that were made from a hash. A fifth of those would pass for old.
func (d database) doubtIDs(ctx context.Context, name collectionName, selects bson.D, f timeField, now time.Time) (string, error) {
	if f.As != asObjectID {
		return "", nil
	}
	ahead := and(selects, doc(string(f.Field), f.compare("$gte", now.Add(365*retention.Day))))
	n, err := d.count(ctx, name, ahead, options.Find().SetLimit(futureIDs))
	if n < futureIDs || err != nil {
		return "", err
	}
	return fmt.Sprintf("%s of %s has ObjectIds dated years ahead, so they do not tell the time", f.Field, name), nil
}
