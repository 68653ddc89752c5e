package mongodb

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
)

// pin is one of a hold's Pins, as JSON. It is either a collection's UUID, by which the hold follows
// a rename, or a link, by which it covers a conversation's messages whatever the policy says later.
type pin struct {
	Collection collectionName `json:"collection,omitempty"`
	UUID       string         `json:"uuid,omitempty"`
	Link       *link          `json:"link,omitempty"`
}

// holds tells which documents are under a legal hold.
type holds struct {
	all   retention.Holds
	links []link
	// former has the names that renamed collections had when holds were placed.
	former map[collectionName][]collectionName
}

func (s *store) resolveHolds(catalog catalog, all retention.Holds) (holds, error) {
	h := holds{all: all, links: s.links(), former: map[collectionName][]collectionName{}}
	for _, hold := range all {
		for _, text := range hold.Pins {
			var p pin
			if err := json.Unmarshal([]byte(text), &p); err != nil {
				return holds{}, fmt.Errorf("read the pins of hold %s: %w", hold.Name, err)
			}
			if p.Link != nil && !slices.Contains(h.links, *p.Link) {
				h.links = append(h.links, *p.Link)
			}
			for name, c := range catalog {
				if p.UUID != "" && c.uuid() == p.UUID && name != p.Collection {
					h.former[name] = append(h.former[name], p.Collection)
				}
			}
		}
	}
	return h, nil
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
			if name := h.on(l.Parent, key, t); name != "" {
				return name
			}
		}
	}
	return ""
}

// on tries each spelling of the id, so that hex matches in either case.
func (h holds) on(collection collectionName, id value, t time.Time) string {
	for _, form := range id.forms() {
		for _, name := range h.namesOf(collection) {
			if hold, ok := h.all.Covering(nameOf(name, form), t); ok {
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

// marker is a hold's trace in metaCollection. It leaves out the pattern, which may name a person.
type marker struct {
	Hold string `bson:"hold"`
	Name string `bson:"name"`
}

func markerOf(hold retention.Hold) bson.D { return doc("_id", "hold/"+hold.ID) }

// Enforce leaves TTL indexes alone: they are the application's, which would only create them again.
func (s *store) Enforce(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	if err := s.keepIdentity(ctx); err != nil {
		return err
	}
	_, err := s.db.in(metaCollection).UpdateOne(ctx, markerOf(hold),
		doc("$set", marker{Hold: hold.ID, Name: hold.Name}), options.UpdateOne().SetUpsert(true))
	return err
}

func (s *store) Lift(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	_, err := s.db.in(metaCollection).DeleteOne(ctx, markerOf(hold))
	return err
}

func (s *store) Markers(ctx context.Context) (markers []retention.Marker, err error) {
	err = s.db.each(ctx, metaCollection, where("hold", "$exists", true), func(document bson.Raw) error {
		var m marker
		err := bson.Unmarshal(document, &m)
		markers = append(markers, retention.Marker{ID: m.Hold, Name: m.Name})
		return err
	})
	return markers, err
}
