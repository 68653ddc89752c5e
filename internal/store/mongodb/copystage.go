package mongodb

import (
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// copiesRule is the name of the stage and of its one rule.
const copiesRule = "restored.copies"

// copyStage deletes what a restore put in other databases, once its time is over. A batch's Scope is DATABASE.COLLECTION.
type copyStage struct{ *store }

func (s copyStage) Info() retention.StageInfo {
	const summary = "documents that were restored into other databases, after their --keep, with their entries in " + string(copiesCollection)
	info := restored.StageInfo(copiesRule, retention.Rule{Name: copiesRule, Summary: summary}, s.hasCopies)
	info.Names = storekit.NamedByID
	return info
}

// placeOf relies on a database's name having no dot.
func placeOf(batch retention.Batch) place {
	database, collection, _ := strings.Cut(batch.Scope, ".")
	return place{databaseName(database), collectionName(collection)}
}

func pastTheirTime(run retention.Run) bson.D { return where("until", "$lte", run.Now) }

func (s copyStage) newCopyReader(ctx context.Context, run retention.Run) (copyReader, error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return copyReader{}, err
	}
	naming, err := s.newNaming(ctx, run, catalog, run.Holds)
	return copyReader{db: s.db, run: run, naming: naming}, err
}

// item is the copy as a plan has it.
func (c restoredCopy) item(run retention.Run) retention.Item {
	item := newItem(c.entry.Collection, c.entry.id())
	item.Version = c.entry.Version
	item.Time = c.entry.Time.UTC()
	item.Bytes = new(int64(len(c.document)))
	return c.Decide(run, item)
}

func (s copyStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	copies, err := s.newCopyReader(ctx, run)
	if err != nil {
		return err
	}
	batcher := storekit.Batcher{Batch: retention.Batch{Rule: copiesRule}, Size: documentsAtOnce, Emit: emit}
	batcher.Batch.Covered, err = s.db.count(ctx, copiesCollection, bson.D{})
	if err != nil {
		return err
	}
	err = copies.each(ctx, pastTheirTime(run), func(c restoredCopy) error {
		return batcher.AddIn(c.entry.place().String(), c.item(run))
	})
	return batcher.Finish(err)
}

func (s copyStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	copies, err := s.newCopyReader(ctx, run)
	return retention.Applier{Check: copies.check, Act: copies.delete, Close: copies.forgetGone}, err
}

func (s copyStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	p := placeOf(batch)
	return s.db.sibling(p.database).left(ctx, p.collection, batch)
}

// reread decides again on the batch's copies that are still there, and returns the versions of those that are due.
func (c copyReader) reread(ctx context.Context, batch retention.Batch) (retention.Batch, []member, error) {
	p := placeOf(batch)
	ids, err := idsIn(p.collection, batch.Items)
	if err != nil {
		return batch, nil, err
	}
	var items []retention.Item
	var due []member
	err = c.each(ctx, among(idField, storekit.Map(ids, p.entryKey)), func(found restoredCopy) error {
		item := found.item(c.run)
		items = append(items, item)
		if item.Status == retention.Due {
			due = append(due, member{id: found.entry.id(), digest: digestOf(found.document)})
		}
		return nil
	})
	return batch.With(items), due, retryable(err)
}

func (c copyReader) check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	checked, _, err := c.reread(ctx, batch)
	return checked, err
}

func (c copyReader) delete(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	checked, due, err := c.reread(ctx, batch)
	if err != nil {
		return batch, err
	}
	p := placeOf(batch)
	deleter, err := c.db.sibling(p.database).newDeleter(ctx)
	if err != nil {
		return batch, retryable(err)
	}
	acted := checked.Only(retention.Due)
	deleted, err := deleter.deleteUnchanged(ctx, p.collection, due)
	if err != nil || deleted == int64(len(due)) {
		return acted, storekit.Final(err)
	}
	checked, err = c.check(ctx, acted)
	return acted.Without(checked.Only(retention.Blocked)), storekit.Final(err)
}

func (c copyReader) forgetGone(ctx context.Context) error {
	return c.forgetGoneAmong(ctx, pastTheirTime(c.run))
}

// forgetGoneAmong removes the entries that match and whose documents are gone, and forgets a database with its last entry.
func (c copyReader) forgetGoneAmong(ctx context.Context, query bson.D) error {
	var keys []value
	databases := map[string]bool{}
	c.onGone = func(entry copyEntry) {
		keys = append(keys, textValue(entry.Key))
		databases[string(entry.Database)] = true
	}
	if err := c.each(ctx, query, func(restoredCopy) error { return nil }); err != nil {
		return err
	}
	if _, err := c.db.deleteByID(ctx, copiesCollection, keys, nil); err != nil {
		return err
	}
	return restored.ForgetEmpty(ctx, c.run, func(database string) (bool, error) {
		listed, err := c.db.listsCopiesIn(ctx, database)
		return databases[database] && !listed, err
	})
}
