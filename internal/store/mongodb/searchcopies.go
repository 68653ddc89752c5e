package mongodb

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// The places of keeptil's own copies. No obligation keeps a copy.
const (
	restoredPlace = "restored copies in other databases"
	undoPlace     = "undo copies in " + string(undoCollection)
)

// eachRestored visits the people's documents among the copies whose entries match. It takes one that was edited too.
func (q *search) eachRestored(ctx context.Context, query bson.D, visit func(sighting) error) error {
	return copyReader{db: q.db, run: q.run, naming: q.naming}.each(ctx, query, func(c restoredCopy) error {
		f := q.sight(c.entry.place(), restoredPlace, c.document)
		f.names = c.Names
		f.entry = &c.entry
		if c.inStore {
			f.doubt = c.Obstacle
		}
		return visit(f)
	})
}

// eachUnlisted looks in the databases that the state remembers and the list of copies does not. Nothing says which of their documents are keeptil's to delete.
func (q *search) eachUnlisted(ctx context.Context, visit func(sighting) error) error {
	databases, err := restored.Places(ctx, q.run)
	for _, name := range databases {
		isListed, err := q.db.listsCopiesIn(ctx, name)
		if err == nil && !isListed {
			err = q.eachIn(ctx, databaseName(name), visit)
		}
		if err != nil {
			return err
		}
	}
	return err
}

func (q *search) eachIn(ctx context.Context, name databaseName, visit func(sighting) error) error {
	db := q.db.sibling(name)
	catalog, err := db.catalog(ctx)
	for _, collection := range catalog.stored() {
		at := place{name, collection}
		err := q.eachID(ctx, at, func(ids []value) error {
			return db.each(ctx, collection, among(idField, ids), func(document bson.Raw) error {
				f := q.sight(at, restoredPlace, document)
				f.names = q.naming.names(collection, document, q.timeFieldOf(collection).in(document))
				f.doubt = fmt.Sprintf("%s no longer lists the copies in database %s; delete them by hand", copiesCollection, name)
				return visit(f)
			})
		})
		if err != nil {
			return err
		}
	}
	return err
}

// eachUndoCopy visits the people's documents that a run has begun to delete. The next one puts them back or drops them, before it erases.
func (q *search) eachUndoCopy(ctx context.Context, visit func(sighting) error) error {
	undos, err := q.db.unfinished(ctx)
	for _, u := range undos {
		err := q.db.eachCopied(ctx, u, func(_ retention.ID, collection collectionName, document bson.Raw) error {
			f := q.sight(place{q.Database, collection}, undoPlace, document)
			f.names = q.naming.names(collection, document, q.timeFieldOf(collection).in(document))
			return visit(f)
		})
		if err != nil {
			return err
		}
	}
	return err
}

// findInHeadless searches the bytes of the undo copies that cannot be read as documents, and reports whether there are any.
func (q *search) findInHeadless(ctx context.Context, found func(retention.Hit) error) (bool, error) {
	undos, err := q.db.unfinished(ctx)
	if err != nil {
		return false, err
	}
	headless, err := q.db.headless(ctx, undos)
	if err != nil || len(headless) == 0 {
		return false, err
	}
	return true, q.db.each(ctx, undoCollection, where("of", "$in", headless), func(part bson.Raw) error {
		by := q.people.Mentioned(string(part.Lookup("data").Value))
		if len(by) == 0 {
			return nil
		}
		finding := retention.Finding{Names: retention.Named(nameOf(undoCollection, idOf(part)), time.Time{}), Standing: retention.Unreferenced}
		return found(retention.Hit{Finding: finding, Whose: retention.Whose{By: by}, Place: undoPlace})
	})
}
