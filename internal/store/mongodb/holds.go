package mongodb

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// pin is one of a hold's Pins, as JSON. It is either a collection's UUID, by which the hold follows
// a rename, or a link, by which it covers a conversation's messages whatever the policy says later.
// A link with a parent_key is pinned once more for each held Parent, since its messages do not tell its _id.
type pin struct {
	Collection collectionName `json:"collection,omitempty"`
	UUID       string         `json:"uuid,omitempty"`
	Link       *link          `json:"link,omitempty"`
	Parent     *heldParent    `json:"parent,omitempty"`
}

// heldParent is a conversation that a hold names by its _id, and its messages by another field. Both are as names spell them.
type heldParent struct {
	ID  retention.ID `json:"id"`
	Key retention.ID `json:"key"`
}

// parentKey is the text of a key, on one link.
type parentKey struct {
	link link
	text string
}

// holds tells which documents are under a legal hold.
type holds struct {
	all   retention.Holds
	links []link
	// former has the names that renamed collections had when holds were placed.
	former map[collectionName][]collectionName
	// parents has the _id of each heldParent.
	parents map[parentKey][]retention.ID
}

func (s *store) resolveHolds(ctx context.Context, catalog catalog, all retention.Holds) (holds, error) {
	h := holds{all: all, links: s.links(), former: map[collectionName][]collectionName{}, parents: map[parentKey][]retention.ID{}}
	for _, hold := range all {
		for _, text := range hold.Pins {
			var p pin
			if err := json.Unmarshal([]byte(text), &p); err != nil {
				return holds{}, fmt.Errorf("read the pins of hold %s: %w", hold.Name, err)
			}
			if p.Link != nil && !slices.Contains(h.links, *p.Link) {
				h.links = append(h.links, *p.Link)
			}
			if p.Link != nil && p.Parent != nil {
				h.addParent(*p.Link, *p.Parent)
			}
			for name, c := range catalog {
				if p.UUID != "" && c.uuid() == p.UUID && name != p.Collection {
					h.former[name] = append(h.former[name], p.Collection)
				}
			}
		}
	}
	for _, l := range h.links {
		for _, hold := range all {
			if err := h.findParents(ctx, s.db, l, hold); err != nil {
				return holds{}, err
			}
		}
	}
	return h, nil
}

func (h holds) addParent(l link, parent heldParent) {
	key := parentKey{l, string(parent.Key)}
	if !slices.Contains(h.parents[key], parent.ID) {
		h.parents[key] = append(h.parents[key], parent.ID)
	}
}

// findParents reads the keys of the parents that the hold names. It leaves out those
// whose key the pattern matches too, so that a hold on all of them costs no memory.
func (h holds) findParents(ctx context.Context, db database, l link, hold retention.Hold) error {
	mayMatch := func(name collectionName) bool { return hold.Match.MayMatchUnder(string(name) + "/") }
	if l.ParentKey == "" || !slices.ContainsFunc(h.namesOf(l.Parent), mayMatch) {
		return nil
	}
	query := bson.D{}
	if len(h.former[l.Parent]) == 0 {
		query = narrow(hold.Match, l.Parent, nil)
	}
	one := h
	one.all = retention.Holds{hold}
	return db.each(ctx, l.Parent, query, func(document bson.Raw) error {
		id := idOf(document)
		if one.on(l.Parent, id, time.Time{}) == "" {
			return nil
		}
		keys, _ := l.ParentKey.valuesIn(document)
		for _, key := range keys {
			if key.isPlainID() && one.on(l.Parent, key, time.Time{}) == "" {
				h.addParent(l, heldParent{ID: retention.ID(id.String()), Key: retention.ID(key.String())})
			}
		}
		return nil
	}, only(l.ParentKey))
}

// parentIDs returns the ids that a child's key stands for: itself, and those of the held parents that have it.
func (h holds) parentIDs(l link, key value) []value {
	ids := []value{key}
	if l.ParentKey == "" {
		return ids
	}
	for _, form := range key.forms() {
		for _, id := range h.parents[parentKey{l, form.String()}] {
			ids = append(ids, likeliest(string(id)))
		}
	}
	return ids
}

func (h holds) namesOf(collection collectionName) []collectionName {
	return append([]collectionName{collection}, h.former[collection]...)
}

// parentsOf lists the links from a collection to its parents.
func (h holds) parentsOf(collection collectionName) []link {
	names := h.namesOf(collection)
	return slices.DeleteFunc(slices.Clone(h.links), func(l link) bool { return !slices.Contains(names, l.Child) })
}

// covering names a hold on the document, by its own name or its parent's. It is empty if there is none.
func (h holds) covering(collection collectionName, document bson.Raw, t time.Time) string {
	if len(h.all) == 0 {
		return ""
	}
	if name := h.on(collection, idOf(document), t); name != "" {
		return name
	}
	for _, l := range h.parentsOf(collection) {
		keys, _ := l.Key.valuesIn(document)
		for _, key := range keys {
			for _, id := range h.parentIDs(l, key) {
				name := h.on(l.Parent, id, t)
				if name != "" {
					return name
				}
			}
		}
	}
	return ""
}

// on tries each spelling of the id, so that hex matches in either case.
func (h holds) on(collection collectionName, id value, t time.Time) string {
	for _, form := range id.forms() {
		for _, name := range h.namesOf(collection) {
			if hold, ok := h.all.Covering(retention.Name{Text: nameOf(name, form), Time: t}); ok {
				return hold.Name
			}
		}
	}
	return ""
}

// reaching names a hold that may cover documents of a collection, or of their conversations.
func (h holds) reaching(collection collectionName) string {
	names := h.namesOf(collection)
	for _, l := range h.links {
		if l.Parent == collection {
			names = append(names, h.namesOf(l.Child)...)
		}
	}
	for _, l := range h.parentsOf(collection) {
		names = append(names, h.namesOf(l.Parent)...)
	}
	for _, hold := range h.all {
		if slices.ContainsFunc(names, func(name collectionName) bool { return hold.Match.MayMatchUnder(string(name) + "/") }) {
			return hold.Name
		}
	}
	return ""
}
