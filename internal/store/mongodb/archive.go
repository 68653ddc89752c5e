package mongodb

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

// Export implements retention.Exporter. An item's Version covers all its documents, so Act spares one that differs from these.
func (a *applier) Export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	j, err := a.judgeOf(ctx, batch)
	if err != nil {
		return batch, err
	}
	_, exported, err := j.reread(ctx, batch, func(u *unit, collection collectionName, document bson.Raw, t time.Time) (err error) {
		id := idOf(document)
		record := retention.Record{
			Item: u.ID, ID: retention.ID(string(collection) + "/" + id.exact()), Name: retention.ID(nameOf(collection, id)), Time: t,
		}
		for _, l := range j.holds.parentsOf(collection) {
			if keys, _ := l.Key.valuesIn(document); len(keys) > 0 {
				record.Parent = retention.ID(nameOf(l.Parent, keys[0]))
			}
		}
		if collection != j.rule.Collection {
			record.Parent = u.ID
		}
		if record.Data, err = recordData(collection, document); err != nil {
			return err
		}
		return to.Add(record)
	})
	return exported.Only(retention.Due), err
}

// Restore implements retention.Restorer. into is another database on the same server.
func (s *store) Restore(ctx context.Context, run retention.Run, records []retention.Record, request retention.Restoration) (retention.Restored, error) {
	into := request.Into
	inserter := inserter{db: s.db}
	if into != "" {
		if err := new(databaseName).UnmarshalText([]byte(into)); err != nil {
			return retention.Restored{}, retention.Usagef("--into: %w", err)
		}
		inserter.db = database{s.db.Client().Database(into)}
	}
	for _, record := range records {
		var a archived
		var document bson.Raw
		err := json.Unmarshal(record.Data, &a)
		if err == nil {
			document, err = a.document()
		}
		if err != nil {
			return inserter.Restored, fmt.Errorf("read the record of %s: %w", record.Name, err)
		}
		if err := inserter.add(ctx, a.Collection, document); err != nil {
			return inserter.Restored, err
		}
	}
	err := inserter.flush(ctx)
	if refusal := inserter.refusal(); refusal != nil {
		run.Failf("not_restored", "%v", refusal)
	}
	return inserter.Restored, err
}
