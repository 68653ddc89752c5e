package mongodb

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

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
	id     string
	parts  int
	buffer *bufio.Writer
	insert func(document bson.Raw) error
}

func (d database) newCopier(ctx context.Context) *copier {
	c := &copier{id: rand.Text(), insert: func(document bson.Raw) error {
		if _, err := d.in(undoCollection).InsertOne(ctx, document); err != nil {
			return fmt.Errorf("write to %s: %w", undoCollection, err)
		}
		return nil
	}}
	c.buffer = bufio.NewWriterSize(c, undoPartBytes)
	return c
}

// Write stores parts, for the buffer.
func (c *copier) Write(data []byte) (int, error) {
	for chunk := range slices.Chunk(data, undoPartBytes) {
		if err := c.insert(marshal(undoPart{ID: partID(c.id, c.parts), Of: c.id, Data: chunk})); err != nil {
			return 0, err
		}
		c.parts++
	}
	return len(data), nil
}

func marshal[T undoHead | undoPart | undoLabel](v T) bson.Raw {
	document, _ := bson.Marshal(v) // they hold only text, numbers and bytes
	return document
}

// add is a sink.
func (c *copier) add(u *unit, collection collectionName, document bson.Raw, _ time.Time) error {
	_, err := c.buffer.Write(append(marshal(undoLabel{Item: []byte(u.ID), Collection: collection}), document...))
	return err
}

// commit makes the copy count, for the items in scope. It may hold documents of others, which are ignored.
func (c *copier) commit(scope undoScope, now time.Time) (undo, error) {
	text, err := json.Marshal(scope)
	if err := errors.Join(err, c.buffer.Flush()); err != nil {
		return undo{}, err
	}
	head := undoHead{ID: c.id, Parts: c.parts, Scope: string(text), Time: now}
	return undo{scope, head}, c.insert(marshal(head))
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

// eachCopied visits the documents in a copy, with one part in memory at a time.
func (d database) eachCopied(ctx context.Context, u undo, visit func(item retention.ID, collection collectionName, document bson.Raw) error) error {
	parts := make([]io.Reader, u.head.Parts)
	for n := range parts {
		parts[n] = &lazyReader{load: func() ([]byte, error) {
			var part undoPart
			err := d.in(undoCollection).FindOne(ctx, doc("_id", partID(u.head.ID, n))).Decode(&part)
			return part.Data, err
		}}
	}
	stream := bufio.NewReader(io.MultiReader(parts...))
	for {
		if _, err := stream.Peek(1); err == io.EOF { // not errors.Is: a lost connection wraps io.EOF, and is not the end
			return nil
		}
		var label undoLabel
		document, err := bson.ReadDocument(stream)
		if err == nil {
			err = bson.Unmarshal(document, &label)
		}
		if err == nil {
			document, err = bson.ReadDocument(stream)
		}
		if err != nil {
			return fmt.Errorf("read %s/%s: %w", undoCollection, u.head.ID, err)
		}
		if err := visit(retention.ID(label.Item), label.Collection, document); err != nil {
			return err
		}
	}
}

// lazyReader loads its data at the first Read.
type lazyReader struct {
	load   func() ([]byte, error)
	loaded *bytes.Reader
}

func (r *lazyReader) Read(into []byte) (int, error) {
	if r.loaded == nil {
		data, err := r.load()
		if err != nil {
			return 0, fmt.Errorf("load a part: %w", err)
		}
		r.loaded = bytes.NewReader(data)
	}
	return r.loaded.Read(into)
}
