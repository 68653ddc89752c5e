package mongodb

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// heldPeople tells which documents are those of the people whom holds name, and which are children of those.
type heldPeople struct {
	key    personalKey
	people retention.People
	// parents has their parents that are in the store now. A hold learns those only when a run starts.
	parents map[tie][]retention.PersonValue
}

func isOnPerson(hold retention.Hold) bool {
	_, isPerson := hold.Who()
	return isPerson
}

func (s *store) findHeldPeople(ctx context.Context, run retention.Run, n naming) (heldPeople, error) {
	h := heldPeople{key: personalKey{entries: s.Personal, links: n.links}, people: run.HeldPeople, parents: map[tie][]retention.PersonValue{}}
	if h.people.Len() == 0 {
		return h, nil
	}
	for _, stored := range n.catalog.stored() {
		collection := n.namesOf(stored)
		links := linksTo(n.links, collection)
		queries := h.key.narrow(h.people, collection)
		if len(links) == 0 || len(queries) == 0 {
			continue
		}
		err := s.db.each(ctx, stored, or(queries...), func(parent bson.Raw) error {
			h.addParent(links, parent, h.key.by(h.people, collection, parent))
			return nil
		}, only(h.key.fieldsOf(collection)...))
		if err != nil {
			return h, err
		}
	}
	return h, nil
}

func (h heldPeople) addParent(links []link, parent bson.Raw, by []retention.PersonValue) {
	if len(by) == 0 {
		return
	}
	for _, l := range links {
		for _, key := range l.parentKeysIn(parent) {
			t := tieOf(l.Parent, l.parentField(), key).tie
			h.parents[t] = addNew(h.parents[t], by...)
		}
	}
}

// by lists the values by which a document, or its parent, is a held person's.
func (h heldPeople) by(collection []collectionName, document bson.Raw) []retention.PersonValue {
	if h.people.Len() == 0 {
		return nil
	}
	by := h.key.by(h.people, collection, document)
	for _, l := range linksFrom(h.key.links, collection) {
		for _, key := range l.keysIn(document) {
			t := tieOf(l.Parent, l.parentField(), key).tie
			by = slices.Concat(by, h.people.Having(l.clearedParents(), t.text), h.parents[t])
		}
	}
	return by
}

// narrow returns queries that together select all the documents of a collection for which by has anything.
func (h heldPeople) narrow(collection []collectionName) []bson.D {
	queries := h.key.narrow(h.people, collection)
	for _, l := range linksFrom(h.key.links, collection) {
		keys := h.people.Values(l.clearedParents())
		for t := range h.parents {
			if t.keyField == (keyField{l.Parent, l.parentField()}) {
				keys = append(keys, t.text)
			}
		}
		queries = append(queries, withText(l.Key, keys, false)...)
	}
	return queries
}

// mayHave reports whether a collection can have documents of theirs.
func (h heldPeople) mayHave(collection []collectionName) bool {
	return h.people.Len() > 0 && slices.ContainsFunc(h.key.collections(), func(name collectionName) bool { return slices.Contains(collection, name) })
}
