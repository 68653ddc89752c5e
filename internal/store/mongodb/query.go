package mongodb

import (
	"context"
	"fmt"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const idField fieldPath = "_id"

// findOption is a sort, a limit, a hint or a projection.
type findOption = options.Lister[options.FindOptions]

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

// or matches everything if one of the queries is empty.
func or(queries ...bson.D) bson.D {
	if slices.ContainsFunc(queries, func(q bson.D) bool { return len(q) == 0 }) {
		return bson.D{}
	}
	return doc("$or", queries)
}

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
		top := field.steps()[0]
		if top != "" && !slices.ContainsFunc(projection, func(e bson.E) bool { return e.Key == top }) {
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

// sibling is another database on the same server.
func (d database) sibling(name databaseName) database {
	return database{d.Client().Database(string(name))}
}

// each visits the documents that match. A document is valid only during its visit.
func (d database) each(ctx context.Context, name collectionName, query bson.D, visit func(bson.Raw) error, opts ...findOption) error {
	// The batch is one larger than a list of ids, so that the server sees the end of those without being asked again.
	opts = append([]findOption{options.Find().SetBatchSize(documentsAtOnce + 1)}, opts...)
	cursor, err := d.in(name).Find(ctx, query, opts...)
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
		next = ctx
		if cursor.RemainingBatchLength() > 0 {
			next = inHand
		}
	}
	if err := cursor.Err(); err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return nil
}

// eachPage is each for up to documentsAtOnce documents at a time, which stay valid. A page of large documents is shorter.
func (d database) eachPage(ctx context.Context, name collectionName, query bson.D, visit func([]bson.Raw) error, opts ...findOption) error {
	pages := storekit.Chunker[bson.Raw]{MaxItems: documentsAtOnce, MaxBytes: bytesAtOnce, Emit: visit}
	err := d.each(ctx, name, query, func(document bson.Raw) error { return pages.Add(slices.Clone(document), len(document)) }, opts...)
	return pages.Finish(err)
}

// eachDecoded is each for keeptil's own collections.
func eachDecoded[T copyEntry | undoHead](ctx context.Context, d database, name collectionName, query bson.D, visit func(T) error, opts ...findOption) error {
	return d.each(ctx, name, query, func(document bson.Raw) error {
		var decoded T
		if err := bson.Unmarshal(slices.Clone(document), &decoded); err != nil {
			return fmt.Errorf("read %s: %w", nameOf(name, idOf(document)), err)
		}
		return visit(decoded)
	}, opts...)
}

// has reports whether any document matches.
func (d database) has(ctx context.Context, name collectionName, query bson.D) (bool, error) {
	n, err := d.count(ctx, name, query, options.Find().SetLimit(1))
	return n > 0, err
}

// hasAny reads one field of each document, until the test is true of one.
func (d database) hasAny(ctx context.Context, name collectionName, field fieldPath, test func(bson.Raw) bool) (bool, error) {
	return storekit.EndedEarly(d.each(ctx, name, bson.D{}, func(document bson.Raw) error {
		if test(document) {
			return retention.ErrEnough
		}
		return nil
	}, only(field)))
}

// count goes through a cursor. The server's own count is one operation however long it takes, and its estimate can be too high.
func (d database) count(ctx context.Context, name collectionName, query bson.D, opts ...findOption) (n int64, err error) {
	err = d.each(ctx, name, query, func(bson.Raw) error {
		n++
		return nil
	}, append(opts, only().SetBatchSize(25*documentsAtOnce))...)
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
