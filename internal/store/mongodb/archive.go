package mongodb

import (
	"bytes"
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
	// Document is canonical Extended JSON.
	Document json.RawMessage `json:"document,omitempty"`
	// BSON is there when Document would not give the same bytes back, and then it is what counts.
	// That is so for text that is not UTF-8, for most NaNs, and for fields named like $oid.
	BSON []byte `json:"bson,omitempty"`
}

func recordData(collection collectionName, document bson.Raw) (json.RawMessage, error) {
	a := archived{Collection: collection}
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
	parents := parentNames{}
	_, exported, err := rd.reread(ctx, batch, func(u *unit, collection collectionName, document bson.Raw, t time.Time) (err error) {
		id := idOf(document)
		record := retention.Record{Item: u.ID, ID: recordID(collection, id), Name: retention.ID(nameOf(collection, id)), Parent: u.ID, Time: t}
		if collection == rd.rule.Collection {
			record.Parent, err = parents.of(ctx, rd, document)
			if err != nil {
				return err
			}
		}
		record.Data, err = recordData(collection, document)
		if err != nil {
			return err
		}
		return to.Add(record)
	})
	return exported.Only(retention.Due), err
}

func recordID(collection collectionName, id value) retention.ID {
	return retention.ID(string(collection) + "/" + id.exact())
}

// idsByCollection undoes recordID for the records that were restored in place.
func idsByCollection(records retention.RestoredUntil) map[collectionName][]value {
	ids := map[collectionName][]value{}
	for record := range records {
		collection, exact := path.Split(string(record))
		name := collectionName(strings.TrimSuffix(collection, "/"))
		ids[name] = append(ids[name], parseExact(exact))
	}
	return ids
}

// parentNames has the name of each parent that has been looked up by its key.
type parentNames map[parentKey]retention.ID

// of names the parent of one of the rule's own documents, if it has one. It uses the
// parent's _id, as holds and --match do. A parent that is gone is named by the child's key.
func (names parentNames) of(ctx context.Context, rd *reader, document bson.Raw) (retention.ID, error) {
	for _, l := range slices.Backward(rd.naming.parentsOf(rd.rule.Collection)) {
		keys, _ := l.Key.valuesIn(document)
		if len(keys) == 0 {
			continue
		}
		name := retention.ID(nameOf(l.Parent, keys[0]))
		if l.ParentKey == "" || !keys[0].isPlainID() {
			return name, nil
		}
		key := parentKey{l, keys[0].String()}
		if names[key] != "" {
			return names[key], nil
		}
		names[key] = name
		err := rd.db.eachParent(ctx, l, keys[:1], func(id value, _ []int) { names[key] = retention.ID(nameOf(l.Parent, id)) })
		return names[key], err
	}
	return "", nil
}
