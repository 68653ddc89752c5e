package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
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

// Pins has the collections and links that each hold may reach, whether or not it matches a document yet.
func (s *store) Pins(ctx context.Context, holds retention.Holds) (map[string][]string, error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	n, err := s.db.newNaming(ctx, newAliases(catalog, s.remembered), s.links(), holds)
	if err != nil {
		return nil, err
	}
	pins := map[string][]string{}
	pinWithin := func(r reach, p pin) {
		text := p.String()
		for _, hold := range holds.All() {
			if r.by(hold) {
				pins[hold.ID] = append(pins[hold.ID], text)
			}
		}
	}
	for _, stored := range catalog.stored() {
		uuid := catalog[stored].uuid()
		pinWithin(n.reachOf(stored), pin{Collection: stored, UUID: uuid})
		for _, former := range n.namesOf(stored)[1:] {
			pinWithin(reach{string(former) + "/"}, pin{Collection: former, UUID: uuid})
		}
	}
	for _, l := range n.links {
		pinWithin(n.reachOf(l.Child), pin{Link: &l})
	}
	for _, hold := range holds.Where(isOnPerson).All() {
		for _, l := range linksTo(n.links, s.personalKey().collections()) {
			pins[hold.ID] = append(pins[hold.ID], pin{Link: &l}.String())
		}
	}
	for id, parents := range n.pinsOf(n.parents, holds) {
		pins[id] = append(pins[id], storekit.Map(parents, pin.String)...)
	}
	return pins, nil
}

// pinsOf gives each hold's id the pins of the parents that it names.
func (n naming) pinsOf(parents map[parentKey][]retention.ID, holds retention.Holds) map[string][]pin {
	pins := map[string][]pin{}
	for key, ids := range parents {
		for _, id := range ids {
			p := pin{Link: &key.link, Parent: &heldParent{ID: id, Key: retention.ID(key.text)}}
			for _, hold := range n.matchingOnlyID(holds, key.link, likeliest(string(id)), likeliest(key.text)) {
				pins[hold.ID] = append(pins[hold.ID], p)
			}
		}
	}
	return pins
}

// Enforce leaves TTL indexes alone: they are the application's, which would only create them again.
func (s *store) Enforce(ctx context.Context, run retention.Run, holds retention.Holds, copies retention.HoldCopies) error {
	err := s.mark(ctx, holds)
	if copies == nil {
		return err
	}
	return errors.Join(err, s.copyHeld(ctx, run, holds, copies))
}

// marker is a hold's trace in metaCollection. It leaves out the pattern, which may name a person.
type marker struct {
	Hold string `bson:"hold"`
	Name string `bson:"name"`
}

func markerID(hold retention.Hold) value { return textValue("hold/" + hold.ID) }

// mark writes the markers that are missing, in one command.
func (s *store) mark(ctx context.Context, holds retention.Holds) error {
	markers, err := s.Markers(ctx)
	if err != nil {
		return err
	}
	marked := map[string]bool{}
	for _, m := range markers {
		marked[m.ID] = true
	}
	var writes []mongo.WriteModel
	for _, hold := range holds.All() {
		if !marked[hold.ID] {
			update := doc("$set", marker{Hold: hold.ID, Name: hold.Name})
			writes = append(writes, mongo.NewUpdateOneModel().SetFilter(withID(markerID(hold))).SetUpdate(update).SetUpsert(true))
		}
	}
	if len(writes) == 0 {
		return nil
	}
	if err := s.keepIdentity(ctx); err != nil {
		return err
	}
	if _, err := s.db.in(metaCollection).BulkWrite(ctx, writes); err != nil {
		return fmt.Errorf("write to %s: %w", metaCollection, err)
	}
	return nil
}

func (s *store) Lift(ctx context.Context, run retention.Run, released retention.Holds) error {
	for holds := range slices.Chunk(released.All(), markersAtOnce) {
		if _, err := s.db.in(metaCollection).DeleteMany(ctx, among(idField, storekit.Map(holds, markerID))); err != nil {
			return fmt.Errorf("delete from %s: %w", metaCollection, err)
		}
	}
	if err := forgetArchivedPins(ctx, run, released); err != nil || run.Holds.Len() > 0 {
		return err
	}
	return storekit.ForgetUnder(ctx, run.Memos, copiedLinkMemos)
}

// markersAtOnce lets one command take the markers of thousands of holds.
const markersAtOnce = 25 * documentsAtOnce

// Markers runs before every batch, so it picks its two fields without a decoder.
func (s *store) Markers(ctx context.Context) (markers []retention.Marker, err error) {
	err = s.db.each(ctx, metaCollection, where("hold", "$exists", true), func(document bson.Raw) error {
		id, ok := document.Lookup("hold").StringValueOK()
		if !ok {
			return fmt.Errorf("%s is not a hold's marker", nameOf(metaCollection, idOf(document)))
		}
		name, _ := document.Lookup("name").StringValueOK()
		markers = append(markers, retention.Marker{ID: id, Name: name})
		return nil
	}, options.Find().SetBatchSize(markersAtOnce))
	return markers, err
}
