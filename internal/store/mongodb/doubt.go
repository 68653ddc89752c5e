package mongodb

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	// futureIDs is how many ObjectIds from a later year show that a field's ids are not times. One may be a placeholder.
	futureIDs = 3
	// linkSample is how many documents on each side of a link are tried. Fewer than linkEvidence show nothing.
	linkSample   = 500
	linkEvidence = 20
)

// doubt says why a rule must delete nothing at all, if there is a reason. It finds the slips in a policy
// that would make everything look due: with a misspelt name, no conversation has messages and no message a parent.
func (d database) doubt(ctx context.Context, catalog catalog, r *rule, now time.Time) (string, error) {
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
		if doubt, err := d.doubtKey(ctx, c); doubt != "" || err != nil {
			return doubt, err
		}
		if doubt, err := d.doubtIDs(ctx, c.Collection, nil, c.Time, now); doubt != "" || err != nil {
			return doubt, err
		}
	}
	for _, l := range r.links() {
		if doubt, err := d.doubtLink(ctx, l); doubt != "" || err != nil {
			return doubt, err
		}
	}
	return d.doubtIDs(ctx, r.Collection, r.selects(), r.Time, now)
}

func (d database) doubtKey(ctx context.Context, c child) (string, error) {
	used, err := d.atLeast(ctx, 1, c.Collection, where(c.Key, "$exists", true))
	if used || err != nil {
		return "", err
	}
	filled, err := d.atLeast(ctx, 1, c.Collection, bson.D{})
	if !filled || err != nil {
		return "", err
	}
	return fmt.Sprintf("no document in %s has the key %s", c.Collection, c.Key), nil
}

// doubtLink notices a key that refers to something else: both collections are in use, and no document leads from one to the other.
func (d database) doubtLink(ctx context.Context, l link) (string, error) {
	var children int
	var keys []value
	err := d.each(ctx, l.Child, bson.D{}, func(document bson.Raw) error {
		found, _ := l.Key.valuesIn(document)
		if len(found) > 0 && found[0].isPlainID() {
			children, keys = children+1, append(keys, found[0].forms()...)
		}
		return nil
	}, only(l.Key).SetSort(doc(string(idField), -1)).SetLimit(linkSample))
	if children < linkEvidence || err != nil {
		return "", err
	}
	if linked, err := d.atLeast(ctx, 1, l.Parent, among(idField, keys)); linked || err != nil {
		return "", err
	}
	var parents int
	keys = nil
	err = d.each(ctx, l.Parent, bson.D{}, func(document bson.Raw) error {
		parents, keys = parents+1, append(keys, idOf(document).forms()...)
		return nil
	}, only().SetSort(doc(string(idField), -1)).SetLimit(linkSample))
	if parents < linkEvidence || err != nil {
		return "", err
	}
	if linked, err := d.atLeast(ctx, 1, l.Child, among(l.Key, keys)); linked || err != nil {
		return "", err
	}
	return fmt.Sprintf("%s of %s does not seem to hold the _id of %s: none of a sample of children has a parent, and none of a sample of parents a child",
		l.Key, l.Child, l.Parent), nil
}

// doubtIDs notices ObjectIds that were made from a hash. A fifth of those would pass for old.
func (d database) doubtIDs(ctx context.Context, name collectionName, selects bson.D, f timeField, now time.Time) (string, error) {
	if f.As != asObjectID {
		return "", nil
	}
	random, err := d.atLeast(ctx, futureIDs, name, and(selects, doc(string(f.Field), f.compare("$gte", now.Add(365*retention.Day)))))
	if !random || err != nil {
		return "", err
	}
	return fmt.Sprintf("%s of %s has ObjectIds dated years ahead, so they do not tell the time", f.Field, name), nil
}
