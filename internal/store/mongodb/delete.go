package mongodb

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/storekit"
)

// bytesAtOnce bounds the documents that one operation sends, unless it is a single one.
const bytesAtOnce = 4 << 20

// digestOf tells one version of a document from another.
func digestOf(document bson.Raw) uint64 {
	sum := sha256.Sum256(document)
	return binary.BigEndian.Uint64(sum[:])
}

// server is what a server can do to make a delete safe.
type server struct {
	ferretDB bool
	// transactions is true of a replica set and of a sharded cluster.
	transactions bool
	// notPrimary is true of a replica set's member that takes no writes, and readOnly of a server that was started so.
	notPrimary, readOnly bool
}

func (d database) server(ctx context.Context) (server, error) {
	build, err := d.RunCommand(ctx, doc("buildInfo", 1)).Raw()
	if err != nil {
		return server{}, fmt.Errorf("read the server's version: %w", err)
	}
	// FerretDB can be told to answer as a replica set, and has no transactions even then.
	if !build.Lookup("ferretdb").IsZero() || !build.Lookup("ferretdbVersion").IsZero() {
		return server{ferretDB: true}, nil
	}
	var hello struct {
		SetName   string `bson:"setName"`
		Message   string `bson:"msg"`
		IsPrimary bool   `bson:"isWritablePrimary"`
		ReadOnly  bool   `bson:"readOnly"`
	}
	if err := d.RunCommand(ctx, doc("hello", 1)).Decode(&hello); err != nil {
		return server{}, fmt.Errorf("read the server's topology: %w", err)
	}
	return server{
		transactions: hello.SetName != "" || hello.Message == "isdbgrid",
		notPrimary:   hello.SetName != "" && !hello.IsPrimary,
		readOnly:     hello.ReadOnly,
	}, nil
}

// deleter removes documents from one database.
type deleter struct {
	db      database
	server  server
	catalog catalog
}

func (d database) newDeleter(ctx context.Context) (deleter, error) {
	server, err := d.server(ctx)
	if err != nil {
		return deleter{}, err
	}
	catalog, err := d.catalog(ctx)
	return deleter{db: d, server: server, catalog: catalog}, err
}

// canTransact reports whether a transaction can write to all the collections. None can to a capped one.
func (x deleter) canTransact(names ...collectionName) bool {
	return x.server.transactions && !slices.ContainsFunc(names, func(name collectionName) bool { return x.catalog[name].Options.Capped })
}

// deleteWhere deletes the documents that have one of the ids and meet the condition, which may be nil.
func (x deleter) deleteWhere(ctx context.Context, name collectionName, ids []value, condition bson.D, opts ...options.Lister[options.DeleteManyOptions]) (int64, error) {
	// FerretDB 2.0 to 2.4 refuse a hint in a delete, and the others ignore it.
	if !x.server.ferretDB {
		opts = append(opts, options.DeleteMany().SetHint(byID()))
	}
	return x.db.deleteByID(ctx, name, ids, condition, opts...)
}

func (d database) deleteByID(ctx context.Context, name collectionName, ids []value, condition bson.D, opts ...options.Lister[options.DeleteManyOptions]) (int64, error) {
	var deleted int64
	for chunk := range slices.Chunk(ids, documentsAtOnce) {
		result, err := d.in(name).DeleteMany(ctx, and(among(idField, chunk), condition), opts...)
		if err != nil {
			return deleted, fmt.Errorf("delete from %s: %w", name, err)
		}
		deleted += result.DeletedCount
	}
	return deleted, nil
}

// deleteUnchanged deletes the very versions that the members stand for, and spares a document that has been edited.
func (x deleter) deleteUnchanged(ctx context.Context, name collectionName, members []member) (int64, error) {
	remove := x.deleteEqual
	switch {
	case x.server.ferretDB:
		remove = x.takeAndCompare
	case x.canTransact(name):
		remove = x.deleteInSnapshot
	}
	var deleted int64
	for chunk := range slices.Chunk(members, documentsAtOnce) {
		n, err := remove(ctx, name, chunk)
		deleted += n
		if err != nil {
			return deleted, err
		}
	}
	return deleted, nil
}

// eachUnchanged visits the members' documents that are still as they were read.
func (d database) eachUnchanged(ctx context.Context, name collectionName, members []member, visit func(bson.Raw) error) error {
	digests := make(map[value]uint64, len(members))
	for _, m := range members {
		digests[m.id] = m.digest
	}
	return d.each(ctx, name, among(idField, memberIDs(members)), func(document bson.Raw) error {
		if digestOf(document) != digests[idOf(document)] {
			return nil
		}
		return visit(document)
	}, options.Find().SetHint(byID()))
}

// deleteInSnapshot reads and deletes in one transaction, so an edit between the two is a conflict.
func (x deleter) deleteInSnapshot(ctx context.Context, name collectionName, members []member) (int64, error) {
	var deleted int64
	err := x.db.inTransaction(ctx, func(ctx context.Context) error {
		var ids []value
		err := x.db.eachUnchanged(ctx, name, members, func(document bson.Raw) error {
			ids = append(ids, idOf(document))
			return nil
		})
		if err != nil {
			return err
		}
		deleted, err = x.deleteWhere(ctx, name, ids, nil)
		return err
	})
	if err != nil {
		return 0, err
	}
	return deleted, nil
}

// deleteEqual sends the documents back as the delete's condition. The server compares each with what it has as it deletes it.
func (x deleter) deleteEqual(ctx context.Context, name collectionName, members []member) (int64, error) {
	var deleted int64
	chunks := storekit.Chunker[bson.Raw]{MaxBytes: bytesAtOnce, Emit: func(documents []bson.Raw) error {
		ids := storekit.Map(documents, idOf)
		place := doc("$indexOfArray", bson.A{doc("$literal", arrayOf(ids)), "$_id"})
		asRead := doc("$arrayElemAt", bson.A{doc("$literal", documents), place})
		unchanged := doc("$expr", doc("$eq", bson.A{"$$ROOT", asRead}))
		// Under the collection's own collation, an edit of case or accents could be no difference.
		bytewise := options.DeleteMany().SetCollation(&options.Collation{Locale: "simple"})
		n, err := x.deleteWhere(ctx, name, ids, unchanged, bytewise)
		deleted += n
		return err
	}}
	err := x.db.eachUnchanged(ctx, name, members, func(document bson.Raw) error {
		return chunks.Add(slices.Clone(document), len(document))
	})
	err = chunks.Finish(err)
	return deleted, err
}

// takeAndCompare is for FerretDB, which cannot compare whole documents. The server
// returns each document that it deletes, and one that was edited is inserted again at once.
func (x deleter) takeAndCompare(ctx context.Context, name collectionName, members []member) (int64, error) {
	var deleted int64
	err := x.db.eachUnchanged(ctx, name, members, func(document bson.Raw) error {
		taken, err := x.db.in(name).FindOneAndDelete(ctx, withID(idOf(document))).Raw()
		switch {
		case errors.Is(err, mongo.ErrNoDocuments):
			return nil
		case err != nil:
			return fmt.Errorf("delete from %s: %w", name, err)
		case slices.Equal(taken, document):
			deleted++
			return nil
		}
		return x.db.insertAll(ctx, payload{name, taken})
	})
	return deleted, err
}
