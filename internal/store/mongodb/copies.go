package mongodb

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
)

// copyEntry is a document of copiesCollection. It stands for a document that a restore inserted in another
// database, where no rule covers it. The list is kept in the store, so that it outlives keeptil's state.
type copyEntry struct {
	Key        string         `bson:"_id"`
	Database   databaseName   `bson:"database"`
	Collection collectionName `bson:"collection"`
	ID         bson.RawValue  `bson:"document"`
	// Version is that of the document as it was restored.
	Version string `bson:"version"`
	// Parent and Time are the archived record's, for holds.
	Parent []byte    `bson:"parent"`
	Time   time.Time `bson:"time"`
	Until  time.Time `bson:"until"`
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

func (p place) entryKeys(ids []value) []value {
	keys := make([]value, len(ids))
	for i, id := range ids {
		keys[i] = p.entryKey(id)
	}
	return keys
}

func (d database) sibling(name databaseName) database {
	return database{d.Client().Database(string(name))}
}

// isStore reports whether a keeptil has applied a policy to the database, or placed a hold on it.
func (d database) isStore(ctx context.Context) (bool, error) {
	return d.atLeast(ctx, 1, metaCollection, bson.D{})
}

// listCopies enters the documents that are about to be inserted in the target, so that no crash leaves one unlisted.
// One that is there already is not ours to delete, unless an earlier restore put it there. Then it stays for longer.
func (s *store) listCopies(ctx context.Context, target database, all []restorable, until time.Time) error {
	if err := s.keepIdentity(ctx); err != nil {
		return err
	}
	byPlace := map[place][]restorable{}
	for _, r := range all {
		p := place{databaseName(target.Name()), r.collection}
		byPlace[p] = append(byPlace[p], r)
	}
	for p, records := range byPlace {
		for chunk := range slices.Chunk(records, documentsAtOnce) {
			if err := s.listCopiesIn(ctx, p, chunk, until); err != nil {
				return fmt.Errorf("write to %s: %w", copiesCollection, err)
			}
		}
	}
	return nil
}

func (s *store) listCopiesIn(ctx context.Context, p place, records []restorable, until time.Time) error {
	ids := make([]value, len(records))
	for i, r := range records {
		ids[i] = idOf(r.document)
	}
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
			Key: key, Database: p.database, Collection: p.collection, ID: ids[i].raw(),
			Version: versionOf(digestOf(r.document)), Parent: []byte(r.Parent), Time: r.Time, Until: until,
		}
		updates = append(updates, mongo.NewReplaceOneModel().SetFilter(doc("_id", key)).SetReplacement(entry).SetUpsert(true))
	}
	_, err = s.db.in(copiesCollection).BulkWrite(ctx, updates)
	return err
}

// restoredCopy is an entry, with its document as that is now. The document is nil once it is gone.
type restoredCopy struct {
	copyEntry
	document bson.Raw
}

func (e copyEntry) id() value { return valueOf(e.ID) }

func (e copyEntry) place() place { return place{e.Database, e.Collection} }

// eachCopy visits the copies whose entries match. A document is valid only during its visit.
func (d database) eachCopy(ctx context.Context, query bson.D, visit func(restoredCopy) error) error {
	var entries []copyEntry
	flush := func() error {
		err := d.visitCopies(ctx, entries, visit)
		entries = nil
		return err
	}
	err := d.each(ctx, copiesCollection, query, func(document bson.Raw) error {
		var entry copyEntry
		if err := bson.Unmarshal(slices.Clone(document), &entry); err != nil {
			return fmt.Errorf("read %s: %w", nameOf(copiesCollection, idOf(document)), err)
		}
		if len(entries) == documentsAtOnce || len(entries) > 0 && entries[0].place() != entry.place() {
			if err := flush(); err != nil {
				return err
			}
		}
		entries = append(entries, entry)
		return nil
	}, options.Find().SetSort(doc("_id", 1)))
	if err != nil || len(entries) == 0 {
		return err
	}
	return flush()
}

// visitCopies takes entries of one place.
func (d database) visitCopies(ctx context.Context, entries []copyEntry, visit func(restoredCopy) error) error {
	unseen := map[value]copyEntry{}
	for _, entry := range entries {
		unseen[entry.id()] = entry
	}
	p := entries[0].place()
	err := d.sibling(p.database).each(ctx, p.collection, among(idField, slices.Collect(maps.Keys(unseen))), func(document bson.Raw) error {
		entry, listed := unseen[idOf(document)]
		if !listed { // an id that the server takes as equal, of someone else's document
			return nil
		}
		delete(unseen, entry.id())
		return visit(restoredCopy{copyEntry: entry, document: document})
	})
	if err != nil {
		return err
	}
	for _, entry := range unseen {
		if err := visit(restoredCopy{copyEntry: entry}); err != nil {
			return err
		}
	}
	return nil
}

// forgetGoneCopies removes the entries that are past their time and whose documents are gone.
func (d database) forgetGoneCopies(ctx context.Context, now time.Time) error {
	var keys []value
	err := d.eachCopy(ctx, pastTheirTime(now), func(c restoredCopy) error {
		if c.document == nil {
			keys = append(keys, textValue(c.Key))
		}
		return nil
	})
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(keys, documentsAtOnce) {
		if _, err := d.in(copiesCollection).DeleteMany(ctx, among(idField, chunk)); err != nil {
			return fmt.Errorf("delete from %s: %w", copiesCollection, err)
		}
	}
	return nil
}

func pastTheirTime(now time.Time) bson.D { return where("until", "$lte", now) }

// hold names a hold on the copy, by its own name or its conversation's.
func (c restoredCopy) hold(h holds) string {
	hold, held := h.all.Covering(retention.Name{Text: string(c.Parent), Time: c.Time})
	if held && len(c.Parent) > 0 {
		return hold.Name
	}
	return h.covering(c.Collection, c.document, c.Time)
}

// keeping says why the copy must stay, if there is a reason other than a hold.
func (c restoredCopy) keeping(now time.Time) string {
	if versionOf(digestOf(c.document)) != c.Version {
		return "changed in " + c.place().String() + " since it was restored"
	}
	reason, _ := retention.RestoredUntil{"": c.Until}.Keeping("", now)
	return reason
}
