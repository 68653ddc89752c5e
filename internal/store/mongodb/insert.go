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

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// The server's error codes.
const (
	codeFailedValidation = 121
	codeDuplicateKey     = 11000
)

// payload is a document in hand, which must not be a cursor's.
type payload struct {
	collection collectionName
	document   bson.Raw
}

func (p payload) size() int { return len(p.document) }

// inserter puts documents back, byte for byte. It changes no document that was there, so it overwrites nothing.
type inserter struct {
	db database
	retention.Restored
	// refused counts the documents that the server would not take, and firstRefusal says why.
	refused      int64
	firstRefusal string
}

// chunker inserts what is added to it, one operation's worth at a time.
func (n *inserter) chunker(ctx context.Context) *storekit.Chunker[payload] {
	emit := func(chunk []payload) error { return n.insertAbsent(ctx, chunk) }
	return &storekit.Chunker[payload]{MaxItems: documentsAtOnce, MaxBytes: bytesAtOnce, Emit: emit}
}

// refusal describes the documents that the server would not take. They do not keep the others out.
func (n *inserter) refusal() error {
	if n.refused == 0 {
		return nil
	}
	return fmt.Errorf("%s could not be inserted, such as %s", storekit.Counted(n.refused, "document"), n.firstRefusal)
}

func (n *inserter) insertAbsent(ctx context.Context, chunk []payload) error {
	byCollection := storekit.GroupBy(chunk, func(p payload) collectionName { return p.collection })
	for collection, payloads := range byCollection {
		all := storekit.Map(payloads, func(p payload) bson.Raw { return p.document })
		absent, err := n.absent(ctx, collection, all)
		if err != nil {
			return err
		}
		n.Present += int64(len(all) - len(absent))
		if err := n.insert(ctx, collection, absent, false); err != nil {
			return err
		}
	}
	return nil
}

func (n *inserter) absent(ctx context.Context, collection collectionName, all []bson.Raw) ([]bson.Raw, error) {
	there, err := n.db.present(ctx, collection, storekit.Map(all, idOf))
	return slices.DeleteFunc(slices.Clone(all), func(document bson.Raw) bool { return there[idOf(document).key()] }), err
}

func (n *inserter) insert(ctx context.Context, collection collectionName, all []bson.Raw, bypassing bool) error {
	if len(all) == 0 {
		return nil
	}
	_, err := n.db.in(collection).InsertMany(ctx, all, options.InsertMany().SetOrdered(false).SetBypassDocumentValidation(bypassing))
	// The server's words about a document quote its values, so only their codes are passed on.
	failures, some := errors.AsType[mongo.BulkWriteException](err)
	if failures.WriteConcernError != nil {
		err, some = failures.WriteConcernError, false
	}
	if err != nil && !some {
		return fmt.Errorf("insert into %s: %w", collection, err)
	}
	n.Written += int64(len(all) - len(failures.WriteErrors))
	var outdated []bson.Raw
	inserted := slices.Clone(all)
	for _, failure := range failures.WriteErrors {
		document := all[failure.Index]
		inserted[failure.Index] = nil
		if failure.Code == codeFailedValidation && !bypassing {
			outdated = append(outdated, document)
		} else if err := n.refuse(ctx, collection, document, describeRefusal(failure.Code)); err != nil {
			return err
		}
	}
	if err := n.resetZeroTimestamps(ctx, collection, inserted, bypassing); err != nil {
		return err
	}
	// They are older than the collection's validator. Passing it takes a privilege, so it is asked for only now.
	return n.insert(ctx, collection, outdated, true)
}

// resetZeroTimestamps undoes what an insert does to a zero timestamp at the top of a document: it puts the present time there.
func (n *inserter) resetZeroTimestamps(ctx context.Context, collection collectionName, inserted []bson.Raw, bypassing bool) error {
	var updates []mongo.WriteModel
	for _, document := range inserted {
		var zeros bson.D
		elements, _ := document.Elements() // one that was refused is nil, and has none
		for _, element := range elements {
			seconds, increment, isTimestamp := element.Value().TimestampOK()
			canBeSet := element.Key() != string(idField) && element.Key() != "" && !strings.ContainsAny(element.Key(), ".$")
			if isTimestamp && seconds == 0 && increment == 0 && canBeSet {
				zeros = append(zeros, bson.E{Key: element.Key(), Value: bson.Timestamp{}})
			}
		}
		if len(zeros) > 0 {
			updates = append(updates, mongo.NewUpdateOneModel().SetFilter(withID(idOf(document))).SetUpdate(doc("$set", zeros)))
		}
	}
	if len(updates) == 0 {
		return nil
	}
	if _, err := n.db.in(collection).BulkWrite(ctx, updates, options.BulkWrite().SetBypassDocumentValidation(bypassing)); err != nil {
		return fmt.Errorf("put zero timestamps back in %s: %w", collection, err)
	}
	return nil
}

func describeRefusal(code int) string {
	if code == codeDuplicateKey {
		return "has the same value as another document in a unique index"
	}
	return fmt.Sprintf("the server refuses with error %d", code)
}

// refuse counts a document that is not inserted. That is no loss if the collection has one with its _id.
func (n *inserter) refuse(ctx context.Context, collection collectionName, document bson.Raw, why string) error {
	absent, err := n.absent(ctx, collection, []bson.Raw{document})
	if len(absent) == 0 || err != nil {
		n.Present++
		return err
	}
	n.refused++
	if n.refused == 1 {
		n.firstRefusal = nameOf(collection, idOf(document)) + ", which " + why
	}
	return nil
}

// insertAll puts back documents that are in hand, and fails if the server refuses any.
func (d database) insertAll(ctx context.Context, documents ...payload) error {
	n := inserter{db: d}
	return errors.Join(n.chunker(ctx).All(documents, payload.size), n.refusal())
}
