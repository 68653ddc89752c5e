package mongodb

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// copyEntry is a document of copiesCollection. It stands for a document that a restore inserted in another
// database, where no rule covers it. The list is kept in the store, so that it outlives keeptil's state.
type copyEntry struct {
	Key        string         `bson:"_id"`
	Database   databaseName   `bson:"database"`
	Collection collectionName `bson:"collection"`
	ID         bson.RawValue  `bson:"document"`
	// Version is that of the document as it was restored.
	Version string    `bson:"version"`
	Until   time.Time `bson:"until"`
	// The rest are the archived record's. An entry may lack Rule and ArchivedAt.
	Parent     []byte    `bson:"parent"`
	Time       time.Time `bson:"time"`
	Rule       string    `bson:"rule"`
	ArchivedAt time.Time `bson:"archived_at"`
}

func (e copyEntry) id() value { return valueOf(e.ID) }

func (e copyEntry) place() place { return place{e.Database, e.Collection} }

func (e copyEntry) conversation() string {
	return cmp.Or(string(e.Parent), nameOf(e.Collection, e.id()))
}

// place is a collection of any database.
type place struct {
	database   databaseName
	collection collectionName
}

func (p place) String() string { return string(p.database) + "." + string(p.collection) }

// entryKey sorts the entries of one place together. It has a digest, since an _id can be nearly as large as a document.
func (p place) entryKey(id value) value {
	return textValue(fmt.Sprintf("%s/%.16x", p, sha256.Sum256([]byte(id.exact()))))
}

// isStore reports whether a keeptil has applied a policy to the database, or placed a hold on it.
func (d database) isStore(ctx context.Context) (bool, error) {
	return d.has(ctx, metaCollection, bson.D{})
}

func (d database) listsCopiesIn(ctx context.Context, database string) (bool, error) {
	return d.has(ctx, copiesCollection, where("database", "$eq", database))
}

// listCopies enters the documents that are about to be inserted in the target, so that no crash leaves one unlisted.
// One that is there already is not ours to delete, unless an earlier restore put it there. Then it stays for longer.
func (s *store) listCopies(ctx context.Context, run retention.Run, target database, all []restorable, until time.Time) error {
	if err := s.keepIdentity(ctx); err != nil {
		return err
	}
	byCollection := storekit.GroupBy(all, func(r restorable) collectionName { return r.collection })
	for collection, records := range byCollection {
		if err := s.listCopiesIn(ctx, place{databaseName(target.Name()), collection}, records, until); err != nil {
			return fmt.Errorf("write to %s: %w", copiesCollection, err)
		}
	}
	listed, err := s.db.listsCopiesIn(ctx, target.Name())
	if err != nil || !listed {
		return err
	}
	return restored.Remember(ctx, run, target.Name())
}

func (s *store) listCopiesIn(ctx context.Context, p place, records []restorable, until time.Time) error {
	ids := storekit.Map(records, func(r restorable) value { return idOf(r.document) })
	there, err := s.db.sibling(p.database).present(ctx, p.collection, ids)
	if err != nil {
		return err
	}
	var updates []mongo.WriteModel
	for i, r := range records {
		key := p.entryKey(ids[i]).String()
		if there[ids[i].key()] {
			updates = append(updates, mongo.NewUpdateOneModel().SetFilter(doc("_id", key)).SetUpdate(doc("$max", doc("until", until))))
			continue
		}
		entry := copyEntry{
			Key: key, Database: p.database, Collection: p.collection, ID: ids[i].raw(), Version: versionOf(digestOf(r.document)), Until: until,
			Parent: []byte(r.Parent), Time: r.Time, Rule: r.ArchivedBy, ArchivedAt: r.ArchivedAt,
		}
		updates = append(updates, mongo.NewReplaceOneModel().SetFilter(doc("_id", key)).SetReplacement(entry).SetUpsert(true))
	}
	_, err = s.db.in(copiesCollection).BulkWrite(ctx, updates)
	return err
}

// restoredCopy is a copy that is still there.
type restoredCopy struct {
	restored.Copy
	entry    copyEntry
	document bson.Raw
	// inStore is set where its database has become a store.
	inStore bool
}

// copyReader describes copies, for the plan, the check and Inspect alike.
type copyReader struct {
	db     database
	run    retention.Run
	naming naming
	// onGone, if set, is told of each entry whose document is gone.
	onGone func(copyEntry)
}

// each visits the copies whose entries match. A document is valid only during its visit.
func (c copyReader) each(ctx context.Context, query bson.D, visit func(restoredCopy) error) error {
	chunks := storekit.Chunker[copyEntry]{MaxItems: documentsAtOnce, Emit: func(entries []copyEntry) error { return c.eachIn(ctx, entries, visit) }}
	var last place
	err := eachDecoded(ctx, c.db, copiesCollection, query, func(entry copyEntry) error {
		if entry.place() != last {
			if err := chunks.Flush(); err != nil {
				return err
			}
		}
		last = entry.place()
		return chunks.Add(entry, 0)
	}, options.Find().SetSort(doc("_id", 1)))
	return chunks.Finish(err)
}

// eachIn takes entries of one place.
func (c copyReader) eachIn(ctx context.Context, entries []copyEntry, visit func(restoredCopy) error) error {
	p := entries[0].place()
	target := c.db.sibling(p.database)
	isStore, err := target.isStore(ctx)
	if err != nil {
		return err
	}
	unseen := map[value]copyEntry{}
	for _, entry := range entries {
		unseen[entry.id()] = entry
	}
	err = target.each(ctx, p.collection, among(idField, storekit.Map(entries, copyEntry.id)), func(document bson.Raw) error {
		entry, listed := unseen[idOf(document)]
		if !listed { // someone else's document, whose id the server takes as equal
			return nil
		}
		delete(unseen, entry.id())
		return visit(restoredCopy{c.describe(entry, document, isStore), entry, document, isStore})
	})
	for _, entry := range unseen {
		if err == nil && c.onGone != nil {
			c.onGone(entry)
		}
	}
	return err
}

func (c copyReader) describe(e copyEntry, document bson.Raw, inStore bool) restored.Copy {
	described := restored.Copy{
		Names: c.naming.names(e.Collection, document, e.Time), Until: e.Until,
		Times: retention.Times{Created: e.Time, LastActivity: e.Time, Deleted: e.ArchivedAt},
	}
	if len(e.Parent) > 0 {
		described.Names = append(described.Names, retention.Name{Text: string(e.Parent), Time: e.Time})
	}
	switch {
	case inStore:
		described.Obstacle = fmt.Sprintf("database %s has become a store, with rules and holds of its own", e.Database)
	case versionOf(digestOf(document)) != e.Version:
		described.Obstacle = "changed in " + e.place().String() + " since it was restored"
	}
	return described
}
