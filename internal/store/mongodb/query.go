package mongodb

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
)

const idField fieldPath = "_id"

func doc[T any](key string, v T) bson.D { return bson.D{{Key: key, Value: v}} }

// where compares a field under one operator. The operand is never read as a query of its own.
func where[T any](field fieldPath, operator string, operand T) bson.D {
	return doc(string(field), doc(operator, operand))
}

// among matches nothing when there are no values.
func among(field fieldPath, values []value) bson.D { return where(field, "$in", arrayOf(values)) }

func arrayOf(values []value) bson.RawValue {
	list := bsoncore.NewArrayBuilder()
	for _, v := range values {
		list.AppendValue(bsoncore.Value{Type: bsoncore.Type(v.kind), Data: []byte(v.data)})
	}
	return bson.RawValue{Type: bson.TypeArray, Value: list.Build()}
}

// withID uses no operator where the id cannot be read as one, since only then does FerretDB 1 use its index.
func withID(id value) bson.D {
	if id.isPlainID() {
		return doc(string(idField), id.raw())
	}
	return where(idField, "$eq", id.raw())
}

// and leaves out empty queries, which match everything.
func and(queries ...bson.D) bson.D {
	queries = slices.DeleteFunc(queries, func(q bson.D) bool { return len(q) == 0 })
	switch len(queries) {
	case 0:
		return bson.D{}
	case 1:
		return queries[0]
	}
	return doc("$and", queries)
}

func or(queries ...bson.D) bson.D { return doc("$or", queries) }

func noneOf(queries []bson.D) bson.D {
	if len(queries) == 0 {
		return nil
	}
	return doc("$nor", queries)
}

// only asks for _id and the given fields. It takes whole top-level fields, since two paths into one would collide.
func only(fields ...fieldPath) *options.FindOptionsBuilder {
	projection := doc(string(idField), 1)
	for _, field := range fields {
		if top := field.steps()[0]; !slices.ContainsFunc(projection, func(e bson.E) bool { return e.Key == top }) {
			projection = append(projection, bson.E{Key: top, Value: 1})
		}
	}
	return options.Find().SetProjection(projection)
}

// byID is the hint for a query on a list of ids. The server would as soon take the index of
// the time or the filter, and walk ever more of it with each batch.
func byID() bson.D { return doc(string(idField), 1) }

// database is the few operations that the store needs.
type database struct{ *mongo.Database }

func (d database) in(name collectionName) *mongo.Collection { return d.Collection(string(name)) }

// each visits the documents that match. A document is valid only during its visit.
func (d database) each(ctx context.Context, name collectionName, query bson.D, visit func(bson.Raw) error, opts ...options.Lister[options.FindOptions]) error {
	// One more than we name at once, so that the server sees the end of those without being asked again.
	cursor, err := d.in(name).Find(ctx, query, slices.Insert(opts, 0, options.Lister[options.FindOptions](options.Find().SetBatchSize(documentsAtOnce+1)))...)
	if err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	defer cursor.Close(ctx)
	// Without a deadline, the driver sets up a timer even for a document that has already come.
	inHand, cancel := context.WithTimeout(ctx, math.MaxInt64)
	defer cancel()
	for next := ctx; cursor.Next(next); {
		if err := visit(cursor.Current); err != nil {
			return err
		}
		if next = ctx; cursor.RemainingBatchLength() > 0 {
			next = inHand
		}
	}
	if err := cursor.Err(); err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return nil
}

// atLeast reports whether n or more documents match.
func (d database) atLeast(ctx context.Context, n int64, name collectionName, query bson.D) (bool, error) {
	var found int64
	err := d.each(ctx, name, query, func(bson.Raw) error { found++; return nil }, only().SetLimit(n))
	return found >= n, err
}

// count goes through a cursor. The server's own count is one operation however long it takes, and its estimate can be too high.
func (d database) count(ctx context.Context, name collectionName, query bson.D) (n int64, err error) {
	err = d.each(ctx, name, query, func(bson.Raw) error { n++; return nil }, only().SetBatchSize(25*documentsAtOnce))
	return n, err
}

// present returns the documents' ids that are among the given ones, by their key.
func (d database) present(ctx context.Context, name collectionName, ids []value) (map[valueKey]bool, error) {
	found := map[valueKey]bool{}
	err := d.each(ctx, name, among(idField, ids), func(document bson.Raw) error {
		found[idOf(document).key()] = true
		return nil
	}, only())
	return found, err
}

// retryable marks the failure of a read that a new connection may cure.
func retryable(err error) error {
	if mongo.IsNetworkError(err) {
		return retention.Transient(err)
	}
	return err
}

// final undoes retryable, for an error after a write. A second try would take what the first deleted for someone else's work.
func final(err error) error {
	if !retention.IsTransient(err) {
		return err
	}
	return stall.MarkUnanswered(errors.New(err.Error()))
}
