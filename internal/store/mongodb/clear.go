package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/storekit"
)

// clearing sets some values of one document to null.
type clearing struct {
	update mongo.WriteModel
	// entryKey is set for a restored copy that nobody has edited, and version is the one that it will have.
	entryKey, version string
}

// newClearing makes the update depend on the fields that it was decided by. An array may have moved up meanwhile, and put another person in that place.
func (q *search) newClearing(f sighting, paths []string) clearing {
	var tops []string
	var nulls bson.D
	for _, path := range paths {
		top, _, _ := strings.Cut(path, ".")
		tops = addNew(tops, top)
		nulls = append(nulls, bson.E{Key: path})
	}
	for _, p := range q.key.probesOn(q.namesOf(f.at)) {
		tops = addNew(tops, p.field.steps()[0])
	}
	unchanged := []bson.D{withID(idOf(f.document))}
	for _, top := range tops {
		was := valueOf(f.document.Lookup(top))
		if !was.isZero() {
			unchanged = append(unchanged, where(fieldPath(top), "$eq", was.raw()))
		}
	}
	c := clearing{update: mongo.NewUpdateOneModel().SetFilter(and(unchanged...)).SetUpdate(doc("$set", nulls))}
	if f.entry != nil && f.entry.Version == versionOf(digestOf(f.document)) {
		c.entryKey = f.entry.Key
		c.version = versionOf(digestOf(withNulls(f.document, paths)))
	}
	return c
}

// clear goes on past a document that the server refuses.
func (s *store) clear(ctx context.Context, at place, all []clearing) error {
	if len(all) == 0 {
		return nil
	}
	updates := storekit.Map(all, func(c clearing) mongo.WriteModel { return c.update })
	_, err := s.db.sibling(at.database).in(at.collection).BulkWrite(ctx, updates, options.BulkWrite().SetOrdered(false))
	failures, isPartial := errors.AsType[mongo.BulkWriteException](err)
	if failures.WriteConcernError != nil {
		return fmt.Errorf("clear fields in %s: %w", at.collection, failures.WriteConcernError)
	}
	if err != nil && !isPartial {
		return fmt.Errorf("clear fields in %s: %w", at.collection, err)
	}
	// A copy that keeptil has cleared must not pass for edited, or it would stay after its time.
	var versions []mongo.WriteModel
	for i, c := range all {
		isRefused := slices.ContainsFunc(failures.WriteErrors, func(failure mongo.BulkWriteError) bool { return failure.Index == i })
		if c.entryKey != "" && !isRefused {
			versions = append(versions, mongo.NewUpdateOneModel().SetFilter(doc("_id", c.entryKey)).SetUpdate(doc("$set", doc("version", c.version))))
		}
	}
	if len(versions) > 0 {
		if _, err := s.db.in(copiesCollection).BulkWrite(ctx, versions); err != nil {
			return fmt.Errorf("write to %s: %w", copiesCollection, err)
		}
	}
	if len(failures.WriteErrors) == 0 {
		return nil
	}
	// The server's words about a document quote its values, so only their code is passed on.
	return fmt.Errorf("%s in %s could not be cleared: %s",
		storekit.Counted(len(failures.WriteErrors), "document"), at.collection, describeUncleared(failures.WriteErrors[0].Code))
}

func describeUncleared(code int) string {
	switch code {
	case codeDuplicateKey:
		return "a unique index takes null only once; give it a partialFilterExpression, or leave out clear"
	case codeFailedValidation:
		return "the collection's validator refuses null; allow it, or leave out clear"
	}
	return describeRefusal(code)
}
