package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// collection is an entry of listCollections.
type collection struct {
	Name collectionName `bson:"name"`
	// Type is collection, view or timeseries.
	Type    string `bson:"type"`
	Options struct {
		Capped bool `bson:"capped"`
		// EncryptedFields is set for Queryable Encryption.
		EncryptedFields bson.RawValue `bson:"encryptedFields"`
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

// stored leaves out the views, which have no documents of their own.
func (c catalog) stored() []collectionName {
	return slices.DeleteFunc(c.names(), func(name collectionName) bool { return c[name].isView() })
}

// split cuts COLLECTION/ID. Both parts can have a slash, so the longest collection that exists wins.
func (c catalog) split(name string) (collection collectionName, id string) {
	before, id, _ := strings.Cut(name, "/")
	collection = collectionName(before)
	for _, known := range c.names() {
		if rest, ok := strings.CutPrefix(name, string(known)+"/"); ok {
			collection, id = known, rest
		}
	}
	return collection, id
}

func (c catalog) suggest(name string) string {
	return retention.Suggest(name, storekit.Map(c.names(), func(known collectionName) string { return string(known) }))
}

// hint is suggest for the middle of a sentence.
func (c catalog) hint(name string) string {
	question := strings.Trim(c.suggest(name), "; ()")
	if question == "" {
		return ""
	}
	return " (" + question + ")"
}

func (d database) hasDocuments(ctx context.Context) (bool, error) {
	catalog, err := d.catalog(ctx)
	for _, name := range catalog.stored() {
		if has, err := d.has(ctx, name, bson.D{}); has || err != nil {
			return has, err
		}
	}
	return false, err
}

// index is an entry of listIndexes.
type index struct {
	Name               string        `bson:"name"`
	Key                bson.D        `bson:"key"`
	Hidden             bool          `bson:"hidden"`
	ExpireAfterSeconds bson.RawValue `bson:"expireAfterSeconds"`
	PartialFilter      bson.RawValue `bson:"partialFilterExpression"`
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
