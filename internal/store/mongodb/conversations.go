package mongodb

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// keyField is a field by which children name the parents in a collection.
type keyField struct {
	collection collectionName
	field      fieldPath
}

// tie is what a child has in common with its parent: the parent's key, in one spelling for all its forms.
type tie struct {
	keyField
	text string
}

// tied is a tie, with the key as a document has it.
type tied struct {
	tie
	key value
}

func tieOf(collection collectionName, field fieldPath, key value) tied {
	text := key.String()
	lower := strings.ToLower(text)
	if lower != text && slices.Contains(readings(text), textValue(lower)) { // hex or a UUID
		text = lower
	}
	return tied{tie{keyField{collection, field}, text}, key}
}

// ground is why a hold keeps a conversation: the name, with its time, by which it covers one of the documents.
type ground struct {
	hold retention.Hold
	name retention.Name
}

// heldConversations works out which conversations holds keep whole, from documents that come in any order and from any place.
// Call claim for every document that a hold names, and then join for every parent that has a claimed tie.
//
// It takes a parent to make a conversation. Orphans stay or go one by one, as they do under their rule.
type heldConversations struct {
	aliases
	links []link
	// parents are the collections whose documents can be parents.
	parents map[collectionName]bool
	claimed map[tie]claim
	whole   map[tie]claim
}

type claim struct {
	key     value
	grounds []*ground
}

// with keeps one ground for each hold.
func (c claim) with(grounds ...*ground) claim {
	for _, g := range grounds {
		if !slices.ContainsFunc(c.grounds, func(known *ground) bool { return known.hold.ID == g.hold.ID }) {
			c.grounds = append(c.grounds, g)
		}
	}
	return c
}

func newHeldConversations(a aliases, links []link) *heldConversations {
	h := &heldConversations{aliases: a, links: links, parents: map[collectionName]bool{}, claimed: map[tie]claim{}, whole: map[tie]claim{}}
	for _, l := range links {
		h.parents[l.Parent] = true
	}
	return h
}

// concern reports whether the documents of a collection, given by all its names, can be part of a conversation.
func (h *heldConversations) concern(collection []collectionName) bool {
	return len(linksFrom(h.links, collection)) > 0 || h.areParents(collection)
}

func (h *heldConversations) areParents(collection []collectionName) bool {
	return slices.ContainsFunc(collection, func(name collectionName) bool { return h.parents[name] })
}

// tiesDown are those by which a document is a parent.
func (h *heldConversations) tiesDown(collection []collectionName, document bson.Raw) (ties []tied) {
	for _, name := range collection {
		if h.parents[name] {
			ties = append(ties, tieOf(name, idField, idOf(document)))
		}
	}
	for _, l := range linksTo(h.links, collection) {
		if l.ParentKey == "" {
			continue
		}
		keys, _ := l.ParentKey.valuesIn(document)
		for _, key := range keys {
			if key.isPlainID() {
				ties = append(ties, tieOf(l.Parent, l.ParentKey, key))
			}
		}
	}
	return ties
}

// ties are those by which a document is a parent or a child.
func (h *heldConversations) ties(collection []collectionName, document bson.Raw) []tied {
	ties := h.tiesDown(collection, document)
	for _, l := range linksFrom(h.links, collection) {
		for _, key := range l.keysIn(document) {
			ties = append(ties, tieOf(l.Parent, l.parentField(), key))
		}
	}
	return ties
}

// claim notes the holds that cover a document, under each of its ties.
func (h *heldConversations) claim(ties []tied, names retention.Names, holds retention.Holds) {
	if len(ties) == 0 {
		return
	}
	for _, hold := range holds.AllCovering(names...) {
		if hold.ID == "" { // explain asks about a name in the form of a hold, which keeps nothing
			continue
		}
		g := &ground{hold, names[slices.IndexFunc(names, func(name retention.Name) bool { return hold.Covers(name) })]}
		for _, t := range ties {
			if !h.namesAll(hold, t) {
				c := h.claimed[t.tie]
				c.key = cmp.Or(c.key, t.key)
				h.claimed[t.tie] = c.with(g)
			}
		}
	}
}

// namesAll reports whether a hold covers all that has a tie by the parent's name anyway. Then there is nothing to remember.
func (h *heldConversations) namesAll(hold retention.Hold, t tied) bool {
	return t.field == idField && !hold.HasPeriod() && hold.Covers(spell(h.namesOf(t.collection), t.key, time.Time{})...)
}

// join makes a parent's conversation whole, if any of its documents has been claimed.
func (h *heldConversations) join(collection []collectionName, parent bson.Raw) {
	ties := h.tiesDown(collection, parent)
	var all claim
	for _, t := range ties {
		all = all.with(h.claimed[t.tie].grounds...)
	}
	if len(all.grounds) == 0 {
		return
	}
	for _, t := range ties {
		c := h.whole[t.tie]
		c.key = t.key
		h.whole[t.tie] = c.with(all.grounds...)
	}
}

// grounds says why holds keep the conversations that a document is part of. There are none if they do not.
func (h *heldConversations) grounds(ties []tied) []*ground {
	var all claim
	for _, t := range ties {
		all = all.with(h.whole[t.tie].grounds...)
	}
	return all.grounds
}

// keysOf sorts the keys of some claims by the field that has them.
func keysOf(claims map[tie]claim) map[keyField][]value {
	keys := map[keyField][]value{}
	for t, c := range claims {
		keys[t.keyField] = append(keys[t.keyField], c.key)
	}
	return keys
}
