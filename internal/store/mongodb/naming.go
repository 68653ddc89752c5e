package mongodb

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// naming gives a document all the names by which a hold can reach it: its own, its former ones, its parent's, and those of the people whose it is.
type naming struct {
	aliases
	// links are those of the policy, and those that holds have pinned.
	links []link
	// parents has the _id of each heldParent.
	parents map[parentKey][]retention.ID
	held    heldPeople
}

// parentKey is the text of a key, on one link.
type parentKey struct {
	link link
	text string
}

// newNaming takes more links to add to the policy's.
func (s *store) newNaming(ctx context.Context, run retention.Run, catalog catalog, holds retention.Holds, more ...link) (naming, error) {
	remembered, err := loadRemembered(ctx, run)
	if err != nil {
		return naming{}, err
	}
	pins, err := loadArchivedPins(ctx, run, holds)
	if err != nil {
		return naming{}, err
	}
	n, err := s.db.newNaming(ctx, newAliases(catalog, remembered), addNew(s.links(), more...), holds)
	if err != nil {
		return n, err
	}
	for _, id := range slices.Sorted(maps.Keys(pins)) {
		for _, p := range pins[id] {
			n.addPin(p)
		}
	}
	n.held, err = s.findHeldPeople(ctx, run, n)
	return n, err
}

// newNaming asks the server once for each link with a parent_key, however many holds there are.
func (d database) newNaming(ctx context.Context, a aliases, links []link, holds retention.Holds) (naming, error) {
	n := naming{aliases: a, links: links, parents: map[parentKey][]retention.ID{}}
	if err := n.addPins(holds); err != nil {
		return n, err
	}
	for _, l := range n.links {
		if err := n.findParents(ctx, d, l, holds); err != nil {
			return n, err
		}
	}
	return n, nil
}

func (n *naming) addPins(holds retention.Holds) error {
	added := map[string]bool{}
	for _, hold := range holds.All() {
		for _, text := range hold.Pins {
			if added[text] {
				continue
			}
			added[text] = true
			var p pin
			if err := json.Unmarshal([]byte(text), &p); err != nil {
				return fmt.Errorf("read the pins of hold %s: %w", hold.Name, err)
			}
			n.addPin(p)
		}
	}
	return nil
}

func (n *naming) addPin(p pin) {
	n.add(p.UUID, p.Collection)
	if p.Link != nil {
		n.links = addNew(n.links, *p.Link)
	}
	if p.Link != nil && p.Parent != nil {
		n.addParent(*p.Link, *p.Parent)
	}
}

func (n naming) addParent(l link, parent heldParent) {
	key := parentKey{l, string(parent.Key)}
	n.parents[key] = addNew(n.parents[key], parent.ID)
}

// findParents reads the keys of the parents that the holds name.
func (n naming) findParents(ctx context.Context, db database, l link, holds retention.Holds) error {
	if l.ParentKey == "" {
		return nil
	}
	queries := n.narrowBy(holds, l.Parent, idField)
	if len(queries) == 0 {
		return nil
	}
	for _, collection := range n.storedAs(l.Parent) {
		err := db.each(ctx, collection, or(queries...), func(document bson.Raw) error {
			n.learnParent(l, document, holds)
			return nil
		}, only(l.ParentKey))
		if err != nil {
			return err
		}
	}
	return nil
}

// learnParent notes a parent's key, if a hold needs it to reach the children.
func (n naming) learnParent(l link, document bson.Raw, holds retention.Holds) {
	id := idOf(document)
	keys, _ := l.ParentKey.valuesIn(document)
	for _, key := range keys {
		if key.isPlainID() && len(n.matchingOnlyID(holds, l, id, key)) > 0 {
			n.addParent(l, heldParent{ID: retention.ID(id.String()), Key: retention.ID(key.String())})
		}
	}
}

// matchingOnlyID lists the holds that match a parent's _id and not its key. So a hold on all parents costs no memory.
func (n naming) matchingOnlyID(holds retention.Holds, l link, id, key value) []retention.Hold {
	collection := n.namesOf(l.Parent)
	return slices.DeleteFunc(holds.Matching(spell(collection, id, time.Time{})...), func(hold retention.Hold) bool {
		return slices.ContainsFunc(spell(collection, key, time.Time{}), hold.Matches)
	})
}

// names starts with the document's own. All of them have the given time.
func (n naming) names(collection collectionName, document bson.Raw, t time.Time) retention.Names {
	return n.namesUnder(n.namesOf(collection), document, t)
}

// namesUnder is names for a collection that is given by all of its names.
func (n naming) namesUnder(collection []collectionName, document bson.Raw, t time.Time) retention.Names {
	names := spell(collection, idOf(document), t)
	for _, l := range linksFrom(n.links, collection) {
		parents := n.namesOf(l.Parent)
		keys, _ := l.Key.valuesIn(document)
		for _, key := range keys {
			names = append(names, spell(parents, key, t)...)
			if l.ParentKey == "" {
				continue
			}
			for _, form := range key.forms() {
				for _, id := range n.parents[parentKey{l, form.String()}] {
					names = append(names, spell(parents, likeliest(string(id)), t)...)
				}
			}
		}
	}
	return append(names, retention.PersonNames(n.held.by(collection, document), t)...)
}

// spell gives each form of the id under each name of its collection, so that hex matches in either case.
func spell(collection []collectionName, id value, t time.Time) (names retention.Names) {
	for _, form := range id.forms() {
		for _, name := range collection {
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
	links := n.childrenOf(collection)
	if len(links) == 0 {
		return ""
	}
	return nameOf(links[0].Parent, cmp.Or(links[0].keyIn(document), idOf(document)))
}

// parentsOf lists the links from a collection to its parents.
func (n naming) parentsOf(collection collectionName) []link {
	return linksFrom(n.links, n.namesOf(collection))
}

// childrenOf lists the links to a collection from its children.
func (n naming) childrenOf(collection collectionName) []link {
	return linksTo(n.links, n.namesOf(collection))
}

func linksFrom(links []link, child []collectionName) []link {
	return storekit.Filter(links, func(l link) bool { return slices.Contains(child, l.Child) })
}

func linksTo(links []link, parent []collectionName) []link {
	return storekit.Filter(links, func(l link) bool { return slices.Contains(parent, l.Parent) })
}
