package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// collection is an entry of listCollections.
type collection struct {
	Name collectionName `bson:"name"`
	// Type is collection, view or timeseries.
	Type    string `bson:"type"`
	Options struct {
		Capped bool `bson:"capped"`
		// ExpireAfterSeconds is the TTL of a clustered or time-series collection. It can be "off".
		ExpireAfterSeconds bson.RawValue `bson:"expireAfterSeconds"`
	} `bson:"options"`
	Info struct {
		UUID bson.RawValue `bson:"uuid"`
	} `bson:"info"`
}

func (c collection) isView() bool { return c.Type == "view" }

func (c collection) uuid() string {
	if c.Info.UUID.IsZero() {
		return ""
	}
	return valueOf(c.Info.UUID).String()
}

// catalog is the users' collections in a database.
type catalog map[collectionName]collection

func (d database) catalog(ctx context.Context) (catalog, error) {
	var list []collection
	cursor, err := d.ListCollections(ctx, bson.D{})
	if err == nil {
		err = cursor.All(ctx, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("list the collections: %w", err)
	}
	found := catalog{}
	for _, c := range list {
		if !c.Name.internal() {
			found[c.Name] = c
		}
	}
	return found, nil
}

func (c catalog) names() []collectionName { return slices.Sorted(maps.Keys(c)) }

func (c catalog) suggest(name string) string {
	var known []string
	for name := range c {
		known = append(known, string(name))
	}
	return retention.Suggest(name, known)
}

// index is an entry of listIndexes.
type index struct {
	Name               string        `bson:"name"`
	Key                bson.D        `bson:"key"`
	Hidden             bool          `bson:"hidden"`
	ExpireAfterSeconds bson.RawValue `bson:"expireAfterSeconds"`
}

func (d database) indexes(ctx context.Context, name collectionName) ([]index, error) {
	var list []index
	cursor, err := d.in(name).Indexes().List(ctx)
	if err == nil {
		err = cursor.All(ctx, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("list the indexes of %s: %w", name, err)
	}
	return list, nil
}

// leadsTo reports whether the index can find documents by the field, given the conditions of a filter.
func (i index) leadsTo(field fieldPath, filter bson.D) bool {
	for _, key := range i.Key {
		if key.Key == string(field) {
			return !i.Hidden
		}
		if !slices.ContainsFunc(filter, func(condition bson.E) bool { return condition.Key == key.Key }) {
			break
		}
	}
	return false
}
