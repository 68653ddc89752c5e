package mongodb

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// storedNames spells a document's name as its records and those of its children can have it: under each name that
// its collection has had, in each form of its _id, and by the keys that its children know it by.
func (s *store) storedNames(ctx context.Context, run retention.Run, name string, own retention.RecordWalk) (retention.StoredNames, error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	copiedLinks, err := loadCopiedLinks(ctx, run)
	if err != nil {
		return nil, err
	}
	n, err := s.newNaming(ctx, run, catalog, run.Holds, copiedLinks...)
	if err != nil {
		return nil, err
	}
	collection, id := n.split(name)
	collections := n.everyNameOf(collection)
	// A record has only one parent's name, so a child with several links may be stored under another's.
	links := linksTo(n.links, collections)
	if slices.ContainsFunc(links, func(l link) bool { return len(n.parentsOf(l.Child)) > 1 }) {
		return nil, nil
	}
	ids := readings(id)
	keyed := storekit.Filter(links, func(l link) bool { return l.ParentKey != "" })
	if len(keyed) > 0 {
		keys, err := s.keysOfParent(ctx, n, keyed, name, own)
		if err != nil || len(keys) == 0 { // the name may have a key in place of the _id
			return nil, err
		}
		ids = append(ids, keys...)
	}
	var names []string
	for _, id := range ids {
		for _, spelt := range spell(collections, id, time.Time{}) {
			names = addNew(names, spelt.Text)
		}
	}
	// The records of a collection that was never seen can have any name; see followRule.
	return func(scope string) ([]string, bool) { return names, n.knows(collectionName(scope)) }, nil
}

// everyNameOf is namesOfAnyBearer with the former names that other collections have taken since.
func (a aliases) everyNameOf(name collectionName) []collectionName {
	names := a.namesOfAnyBearer(name)
	for other, uuids := range a.bearers {
		if slices.ContainsFunc(uuids, func(uuid string) bool { return slices.Contains(a.bearers[name], uuid) }) {
			names = addNew(names, other)
		}
	}
	return names
}

// keysOfParent reads a document's keys on some links, from the store and from its own records.
func (s *store) keysOfParent(ctx context.Context, n naming, links []link, name string, own retention.RecordWalk) (keys []value, err error) {
	learn := func(document bson.Raw) {
		for _, l := range links {
			values, _ := l.ParentKey.valuesIn(document)
			keys = append(keys, values...)
		}
	}
	collection, id := n.split(name)
	for _, stored := range n.storedAs(collection) {
		err := s.db.each(ctx, stored, among(idField, readings(id)), func(document bson.Raw) error {
			learn(document)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	err = own(ctx, func(record retention.Record) {
		var data archived
		if string(record.Name) != name || json.Unmarshal(record.Data, &data) != nil {
			return
		}
		if document, err := data.document(); err == nil {
			learn(document)
		}
	})
	return keys, err
}
