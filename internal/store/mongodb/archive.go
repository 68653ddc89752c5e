package mongodb

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// archived is a record's Data.
type archived struct {
	Collection collectionName `json:"collection"`
	// UUID is the collection's, by which a hold finds the record after a rename. A record may lack it.
	UUID string `json:"collection_uuid,omitempty"`
	// Document is canonical Extended JSON.
	Document json.RawMessage `json:"document,omitempty"`
	// BSON is there when Document would not give the same bytes back, and then it is what counts.
	// That is so for text that is not UTF-8, for most NaNs, and for fields named like $oid.
	BSON []byte `json:"bson,omitempty"`
}

// newRecord leaves the Parent to its caller.
func newRecord(collection collectionName, uuid string, document bson.Raw, t time.Time) (record retention.Record, err error) {
	id := idOf(document)
	record = retention.Record{ID: recordID(collection, id), Name: retention.ID(nameOf(collection, id)), Time: t}
	record.Data, err = recordData(collection, uuid, document)
	return record, err
}

func recordData(collection collectionName, uuid string, document bson.Raw) (json.RawMessage, error) {
	a := archived{Collection: collection, UUID: uuid}
	if text, err := bson.MarshalExtJSON(document, true, false); err == nil && json.Valid(text) {
		a.Document = text
	}
	if back, err := a.document(); err != nil || !bytes.Equal(back, document) {
		a.BSON = document
	}
	return json.Marshal(a)
}

func (a archived) document() (bson.Raw, error) {
	document := bson.Raw(a.BSON)
	// The parser's errors quote the payload.
	if a.BSON == nil && bson.UnmarshalExtJSON(a.Document, true, &document) != nil || document.Validate() != nil || idOf(document).kind == 0 {
		return nil, errors.New("it is not a document with an _id")
	}
	return document, nil
}

// Export adds every document of the batch's units. An item's Version covers all its documents, so Act spares one that differs from these.
func (a *applier) Export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	rd, err := a.readerOf(ctx, batch)
	if err != nil {
		return batch, err
	}
	parents := parentNames{db: rd.db, links: rd.naming.parentsOf(rd.rule.Collection), known: map[parentKey]retention.ID{}}
	_, exported, err := rd.reread(ctx, batch, func(u *unit, collection collectionName, document bson.Raw, t time.Time) error {
		uuid := rd.naming.uuids[collection]
		if _, restored := a.run.Restored[recordID(collection, idOf(document))]; restored {
			uuid = "" // see rememberWithoutUUIDs
		}
		record, err := newRecord(collection, uuid, document, t)
		if err != nil {
			return err
		}
		record.Item = u.ID
		record.Parent = u.ID
		if collection == rd.rule.Collection {
			if err := parents.lookUp(ctx, document); err != nil {
				return err
			}
			record.Parent = parents.of(document)
		}
		return to.Add(record)
	})
	return exported.Only(retention.Due), err
}

func recordID(collection collectionName, id value) retention.ID {
	return retention.ID(string(collection) + "/" + id.exact())
}

// splitRecordID undoes recordID.
func splitRecordID(record retention.ID) (collectionName, value) {
	collection, exact := path.Split(string(record))
	return collectionName(strings.TrimSuffix(collection, "/")), parseExact(exact)
}

// idsByCollection has the ids of the records that were restored in place.
func idsByCollection(records retention.RestoredUntil) map[collectionName][]value {
	ids := map[collectionName][]value{}
	for record := range records {
		name, id := splitRecordID(record)
		ids[name] = append(ids[name], id)
	}
	return ids
}

// parentNames names the parents of one collection's documents. It uses the
// parent's _id, as holds and --match do. A parent that is gone is named by the child's key.
type parentNames struct {
	db    database
	links []link
	// known has the parents that have been looked up by their parent_key.
	known map[parentKey]retention.ID
}

// keyIn returns the key by which a document names its parent. It is zero where the document has none.
func (p parentNames) keyIn(document bson.Raw) (link, value) {
	for _, l := range slices.Backward(p.links) {
		keys, _ := l.Key.valuesIn(document)
		if len(keys) > 0 {
			return l, keys[0]
		}
	}
	return link{}, value{}
}

// lookUp reads the parents that the documents name by another field than _id.
func (p parentNames) lookUp(ctx context.Context, documents ...bson.Raw) error {
	unknown := map[link][]value{}
	for _, document := range documents {
		l, key := p.keyIn(document)
		if l.ParentKey != "" && key.isPlainID() && p.known[parentKey{l, key.String()}] == "" {
			p.known[parentKey{l, key.String()}] = retention.ID(nameOf(l.Parent, key))
			unknown[l] = append(unknown[l], key)
		}
	}
	for l, keys := range unknown {
		err := p.db.eachParent(ctx, l, keys, func(id value, places []int) {
			if len(keys) == 1 { // even a parent that matches only loosely is this key's
				places = []int{0}
			}
			for _, i := range places {
				p.known[parentKey{l, keys[i].String()}] = retention.ID(nameOf(l.Parent, id))
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// of follows lookUp. It is empty for a document that has no parent.
func (p parentNames) of(document bson.Raw) retention.ID {
	l, key := p.keyIn(document)
	if key.isZero() {
		return ""
	}
	return cmp.Or(p.known[parentKey{l, key.String()}], retention.ID(nameOf(l.Parent, key)))
}
