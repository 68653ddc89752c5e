package mongodb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/keeptil/keeptil/internal/retention"
)

// An undo copy is one stream of BSON documents, each after its undoLabel. It is cut into parts, so that it takes few
// writes and a document of the largest size fits. Its head is written last and dropped first: without one it is void.
//
// The copy is in the store's own database, so payloads never leave it, and whoever takes the lease next can finish.
// A later release must be able to read it.
const undoPartBytes = 4 << 20

type undoHead struct {
	ID    string `bson:"_id"`
	Parts int    `bson:"parts"`
	// Scope is an undoScope as JSON.
	Scope string `bson:"scope"`
	// Time is when the deletion began. A head may lack it.
	Time time.Time `bson:"time"`
}

type undoPart struct {
	ID   string `bson:"_id"`
	Of   string `bson:"of"`
	Data []byte `bson:"data"`
}

type undoLabel struct {
	Item       []byte         `bson:"item"`
	Collection collectionName `bson:"collection"`
}

// undoScope is what was being deleted. It does not depend on the policy, which may have changed since.
type undoScope struct {
	Batch retention.Batch `json:"batch"`
	Links []link          `json:"links"`
}

type undo struct {
	undoScope
	head undoHead
}

func partID(id string, n int) string { return fmt.Sprintf("%s/%d", id, n) }

// copier writes an undo copy.
type copier struct {
	db    database
	id    string
	parts int
	// pending is the end of the stream, which is in no part yet.
	pending []byte
}

func (c *copier) sink(ctx context.Context) sink {
	return func(u *unit, collection collectionName, document bson.Raw, _ time.Time) error {
		label, _ := bson.Marshal(undoLabel{Item: []byte(u.ID), Collection: collection}) // it holds only text and bytes
		c.pending = append(append(c.pending, label...), document...)
		return c.writeParts(ctx, undoPartBytes)
	}
}

// writeParts stores what is pending, until less than the given number of bytes is left.
func (c *copier) writeParts(ctx context.Context, atLeast int) error {
	for len(c.pending) >= atLeast {
		size := min(len(c.pending), undoPartBytes)
		part := undoPart{ID: partID(c.id, c.parts), Of: c.id, Data: c.pending[:size]}
		if _, err := c.db.in(undoCollection).InsertOne(ctx, part); err != nil {
			return fmt.Errorf("write to %s: %w", undoCollection, err)
		}
		c.pending = c.pending[size:]
		c.parts++
	}
	return nil
}

// commit makes the copy count, for the items in scope. It may hold documents of others, which are ignored.
func (c *copier) commit(ctx context.Context, scope undoScope, now time.Time) (undo, error) {
	text, err := json.Marshal(scope)
	if err := errors.Join(err, c.writeParts(ctx, 1)); err != nil {
		return undo{}, err
	}
	head := undoHead{ID: c.id, Parts: c.parts, Scope: string(text), Time: now}
	if _, err := c.db.in(undoCollection).InsertOne(ctx, head); err != nil {
		return undo{}, fmt.Errorf("write to %s: %w", undoCollection, err)
	}
	return undo{scope, head}, nil
}

func (d database) dropCopy(ctx context.Context, id string) error {
	for _, query := range []bson.D{doc("_id", id), doc("of", id)} {
		if _, err := d.in(undoCollection).DeleteMany(ctx, query); err != nil {
			return fmt.Errorf("delete from %s: %w", undoCollection, err)
		}
	}
	return nil
}

// unfinished lists the copies that count.
func (d database) unfinished(ctx context.Context) (undos []undo, err error) {
	err = eachDecoded(ctx, d, undoCollection, where("of", "$exists", false), func(head undoHead) error {
		var scope undoScope
		if err := json.Unmarshal([]byte(head.Scope), &scope); err != nil {
			return fmt.Errorf("%s/%s is not an undo copy that this release can read: %w", undoCollection, head.ID, err)
		}
		undos = append(undos, undo{scope, head})
		return nil
	})
	return undos, err
}

// headless lists the copies that have parts and are not among undos. A run died while it wrote or dropped them.
func (d database) headless(ctx context.Context, undos []undo) (ids []string, err error) {
	err = d.each(ctx, undoCollection, where("of", "$exists", true), func(part bson.Raw) error {
		id := valueOf(part.Lookup("of")).String()
		if !slices.Contains(ids, id) && !slices.ContainsFunc(undos, func(u undo) bool { return u.head.ID == id }) {
			ids = append(ids, id)
		}
		return nil
	}, only("of"))
	return ids, err
}

// wholeItems has the conversations of the copies, as they were before the deletion began.
func wholeItems(undos []undo) map[retention.ID]retention.Item {
	items := map[retention.ID]retention.Item{}
	for _, u := range undos {
		for _, item := range u.Batch.Items {
			items[item.ID] = item
		}
	}
	return items
}

// eachCopied visits the documents in a copy, and loads one part at a time.
func (d database) eachCopied(ctx context.Context, u undo, visit func(item retention.ID, collection collectionName, document bson.Raw) error) error {
	var stream []byte
	for n := range u.head.Parts {
		var part undoPart
		if err := d.in(undoCollection).FindOne(ctx, doc("_id", partID(u.head.ID, n))).Decode(&part); err != nil {
			return fmt.Errorf("read %s/%s: %w", undoCollection, u.head.ID, err)
		}
		stream = append(stream, part.Data...)
		for {
			var label undoLabel
			rawLabel, rest, _ := bsoncore.ReadDocument(stream)
			document, rest, whole := bsoncore.ReadDocument(rest)
			if !whole || bson.Unmarshal(rawLabel, &label) != nil { // it goes on in the next part, or it is damaged
				break
			}
			stream = rest
			if err := visit(retention.ID(label.Item), label.Collection, bson.Raw(document)); err != nil {
				return err
			}
		}
	}
	if len(stream) > 0 {
		return fmt.Errorf("%s/%s is damaged: its last %d bytes cannot be read", undoCollection, u.head.ID, len(stream))
	}
	return nil
}
