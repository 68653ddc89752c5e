package mongodb

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// naming gives a document all the names by which a hold can reach it: its own, its former ones, and its parent's.
type naming struct {
	// links are those of the policy, and those that holds have pinned.
	links []link
	// former has the names that renamed collections had when holds were placed.
	former map[collectionName][]collectionName
	// parents has the _id of each heldParent.
	parents map[parentKey][]retention.ID
}

// parentKey is the text of a key, on one link.
type parentKey struct {
	link link
	text string
}

func (s *store) newNaming(ctx context.Context, catalog catalog, holds retention.Holds) (naming, error) {
	n := naming{links: s.links(), former: map[collectionName][]collectionName{}, parents: map[parentKey][]retention.ID{}}
	for _, hold := range holds.All() {
		for _, text := range hold.Pins {
			var p pin
			if err := json.Unmarshal([]byte(text), &p); err != nil {
				return n, fmt.Errorf("read the pins of hold %s: %w", hold.Name, err)
			}
			n.addPin(catalog, p)
		}
	}
	for _, l := range n.links {
		for _, hold := range holds.All() {
			if err := n.findParents(ctx, s.db, l, hold.Match.Glob); err != nil {
				return n, err
			}
		}
	}
	return n, nil
}

func (n *naming) addPin(catalog catalog, p pin) {
	if p.Link != nil && !slices.Contains(n.links, *p.Link) {
		n.links = append(n.links, *p.Link)
	}
	if p.Link != nil && p.Parent != nil {
		n.addParent(*p.Link, *p.Parent)
	}
	for name, c := range catalog {
		if p.UUID != "" && c.uuid() == p.UUID && name != p.Collection {
			n.former[name] = append(n.former[name], p.Collection)
		}
	}
}

func (n naming) addParent(l link, parent heldParent) {
	key := parentKey{l, string(parent.Key)}
	if !slices.Contains(n.parents[key], parent.ID) {
		n.parents[key] = append(n.parents[key], parent.ID)
	}
}

// findParents reads the keys of the parents that a pattern names. It leaves out those
// whose key the pattern matches too, so that a hold on all of them costs no memory.
func (n naming) findParents(ctx context.Context, db database, l link, pattern retention.Glob) error {
	if l.ParentKey == "" {
		return nil
	}
	queries := n.narrowBy(pattern, l.Parent, idField)
	if len(queries) == 0 {
		return nil
	}
	matches := func(id value) bool {
		return retention.Hold{Match: retention.Pattern{Glob: pattern}}.Covers(n.spellings(l.Parent, id, time.Time{})...)
	}
	return db.each(ctx, l.Parent, or(queries...), func(document bson.Raw) error {
		id := idOf(document)
		keys, _ := l.ParentKey.valuesIn(document)
		for _, key := range keys {
			if matches(id) && key.isPlainID() && !matches(key) {
				n.addParent(l, heldParent{ID: retention.ID(id.String()), Key: retention.ID(key.String())})
			}
		}
		return nil
	}, only(l.ParentKey))
}

// names starts with the document's own. All of them have the given time.
func (n naming) names(collection collectionName, document bson.Raw, t time.Time) retention.Names {
	names := n.spellings(collection, idOf(document), t)
	for _, l := range n.parentsOf(collection) {
		keys, _ := l.Key.valuesIn(document)
		for _, key := range keys {
			names = append(names, n.spellings(l.Parent, key, t)...)
			if l.ParentKey == "" {
				continue
			}
			for _, form := range key.forms() {
				for _, id := range n.parents[parentKey{l, form.String()}] {
					names = append(names, n.spellings(l.Parent, likeliest(string(id)), t)...)
				}
			}
		}
	}
	return names
}

// spellings has each form of the id under each name of its collection, so that hex matches in either case.
func (n naming) spellings(collection collectionName, id value, t time.Time) (names retention.Names) {
	for _, form := range id.forms() {
		for _, name := range n.namesOf(collection) {
			text := nameOf(name, form)
			if !names.Has(text) {
				names = append(names, retention.Name{Text: text, Time: t})
			}
		}
	}
	return names
}

// conversation is the same text for a parent and its children. It is empty for a document that no link concerns.
func (n naming) conversation(collection collectionName, document bson.Raw) string {
	for _, l := range n.parentsOf(collection) {
		keys, _ := l.Key.valuesIn(document)
		if len(keys) > 0 {
			return nameOf(l.Parent, keys[0])
		}
	}
	for _, l := range n.links {
		if l.Parent == collection {
			return nameOf(collection, cmp.Or(l.keyIn(document), idOf(document)))
		}
	}
	return ""
}

func (n naming) namesOf(collection collectionName) []collectionName {
	return append([]collectionName{collection}, n.former[collection]...)
}

// parentsOf lists the links from a collection to its parents.
func (n naming) parentsOf(collection collectionName) []link {
	names := n.namesOf(collection)
	return storekit.Filter(n.links, func(l link) bool { return slices.Contains(names, l.Child) })
}

// narrow returns queries that together select all of a collection's documents that a pattern can name.
// There are none where it can name no document.
func (n naming) narrow(pattern retention.Glob, collection collectionName) []bson.D {
	queries := n.narrowBy(pattern, collection, idField)
	for _, l := range n.parentsOf(collection) {
		byParent := n.narrowBy(pattern, l.Parent, l.Key)
		for key := range n.parents {
			if len(byParent) > 0 && key.link == l {
				byParent = append(byParent, among(l.Key, readings(key.text)))
			}
		}
		queries = append(queries, byParent...)
	}
	return queries
}

// narrowBy is narrow for one field, which holds ids of the given collection.
func (n naming) narrowBy(pattern retention.Glob, collection collectionName, field fieldPath) (queries []bson.D) {
	for _, name := range n.namesOf(collection) {
		prefix := string(name) + "/"
		switch {
		case !pattern.MayMatchUnder(prefix):
		case pattern.IsLiteral() && !strings.Contains(pattern.Prefix(), "{"): // an id in braces is of a type that has no readings
			queries = append(queries, among(field, readings(strings.TrimPrefix(pattern.Prefix(), prefix))))
		default:
			queries = append(queries, bson.D{})
		}
	}
	return queries
}

// reaches reports whether a pattern may name documents of a collection, or of their conversations.
func (n naming) reaches(pattern retention.Glob, collection collectionName) bool {
	namesChildren := func(l link) bool { return l.Parent == collection && len(n.narrowBy(pattern, l.Child, idField)) > 0 }
	return len(n.narrow(pattern, collection)) > 0 || slices.ContainsFunc(n.links, namesChildren)
}
