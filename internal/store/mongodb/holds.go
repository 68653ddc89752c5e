package mongodb

import (
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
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

func (p pin) String() string { return string(storekit.Encode(p)) }

// heldParent is a conversation that a hold names by its _id, and its messages by another field. Both are as names spell them.
type heldParent struct {
	ID  retention.ID `json:"id"`
	Key retention.ID `json:"key"`
}

// CheckHold refuses a pattern that is surely a slip, and warns of one that names no collection or that a TTL index defeats.
func (s *store) CheckHold(ctx context.Context, run retention.Run, hold retention.Hold) error {
	pattern := hold.Match.String()
	if strings.Contains(pattern, "ObjectId(") {
		return retention.Usagef("write an ObjectId as its 24 hex digits alone, like threads/65a1b2c3d4e5f60718293a4b")
	}
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return err
	}
	if _, bare := catalog[collectionName(pattern)]; bare {
		return retention.Usagef("a hold is on COLLECTION/ID; for the whole collection write %s/*", pattern)
	}
	run.Holds = retention.NewHolds(hold)
	n := naming{links: s.links()}
	reached := slices.DeleteFunc(catalog.stored(), func(name collectionName) bool { return !n.reaches(hold.Match.Glob, name) })
	for _, name := range reached {
		if err := s.warnOfExpiry(ctx, run, catalog[name], n); err != nil {
			return err
		}
	}
	if len(reached) == 0 {
		collection, _, _ := strings.Cut(pattern, "/")
		run.Warnf("no_such_collection", "%s names no collection, and a hold is on COLLECTION/ID%s", pattern, catalog.suggest(collection))
	}
	return nil
}

// Pins has the collections and links that a hold may reach, whether or not it matches a document yet.
func (s *store) Pins(ctx context.Context, hold retention.Hold) (pins []string, err error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	n, err := s.newNaming(ctx, catalog, retention.NewHolds(hold))
	for _, name := range catalog.stored() {
		if n.reaches(hold.Match.Glob, name) {
			pins = append(pins, pin{Collection: name, UUID: catalog[name].uuid()}.String())
		}
	}
	for _, l := range n.links {
		if n.reaches(hold.Match.Glob, l.Child) {
			pins = append(pins, pin{Link: &l}.String())
		}
	}
	for key, ids := range n.parents {
		for _, id := range ids {
			pins = append(pins, pin{Link: &key.link, Parent: &heldParent{ID: id, Key: retention.ID(key.text)}}.String())
		}
	}
	return pins, err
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
	err = eachDecoded(ctx, s.db, metaCollection, where("hold", "$exists", true), func(m marker) error {
		markers = append(markers, retention.Marker{ID: m.Hold, Name: m.Name})
		return nil
	})
	return markers, err
}

func (s *store) pinsOfEach(ctx context.Context, holds retention.Holds) (map[string][]string, error) {
	pins := map[string][]string{}
	return pins, storekit.EachHold(holds, func(hold retention.Hold) (err error) {
		pins[hold.ID], err = s.Pins(ctx, hold)
		return err
	})
}
