package mongodb

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// erasureStage deletes or clears people's documents, one by one. A batch's Scope is DATABASE.COLLECTION.
//
// It needs no transaction and no undo copy: a parent's key is recorded before it goes, so its children are found afterwards too.
type erasureStage struct{ *store }

func (s erasureStage) Info() retention.StageInfo {
	info := personal.StageInfo(len(s.Personal) > 0, "documents of the people whose erasure is requested, with their children and restored copies")
	info.Names = storekit.NamedByID
	return info
}

// decide gives the document as a plan's item, and what is due to be done to it.
func (f sighting) decide(run retention.Run) (item retention.Item, due change, selected bool) {
	if len(f.matches) == 0 {
		return item, due, false
	}
	id := idOf(f.document)
	plain := newItem(f.at.collection, id)
	plain.Time = f.names.Own().Time.UTC()
	for _, m := range f.matches {
		decided, isSelected := personal.Decide(run, f.hit(m), plain)
		switch {
		case !isSelected:
			continue
		case decided.Reason == personal.NotLearnt:
			return decided, change{}, true
		case decided.Status == retention.Due:
			due.add(m.change)
		}
		item = decided
		selected = true
	}
	switch {
	case due.deletes:
		item = plain
		item.Bytes = new(int64(len(f.document)))
	case len(due.clears) > 0:
		item = plain
		item.Data = storekit.Encode(itemData{ID: id.exact(), Clears: due.clears})
	}
	return item, due, selected
}

func (s erasureStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	q, err := s.newSearch(ctx, run, run.Erasing)
	if errors.As(err, &untrustedError{}) { // the store's rules can go on
		run.Failf("not_erased", "%v", err)
		return nil
	}
	if err != nil {
		return err
	}
	batcher := storekit.Batcher{Batch: retention.Batch{Rule: retention.ErasureRule}, Size: documentsAtOnce, Emit: emit}
	// What an undo copy has is planned in its own collection, where apply will first put it back.
	planned := map[retention.ID]bool{}
	plan := func(f sighting) error {
		item, _, selected := f.decide(run)
		record := recordID(f.at.collection, idOf(f.document))
		if !selected || f.entry == nil && planned[record] {
			return nil
		}
		if f.listedAs == undoPlace {
			planned[record] = true
		}
		return batcher.AddIn(f.at.String(), item)
	}
	if err := q.eachUndoCopy(ctx, plan); err != nil {
		return err
	}
	if err := q.eachLive(ctx, plan); err != nil {
		return err
	}
	return batcher.Finish(q.eachRestored(ctx, bson.D{}, plan))
}

// Look goes by the paths in an item that is cleared, and so needs no people.
func (s erasureStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	at := placeOf(batch)
	ids, err := idsIn(at.collection, batch.Items)
	if err != nil {
		return batch, err
	}
	items := map[valueKey]retention.Item{}
	for i, item := range batch.Items {
		items[ids[i].key()] = item
	}
	left := map[retention.ID]bool{}
	err = s.db.sibling(at.database).each(ctx, at.collection, among(idField, ids), func(document bson.Raw) error {
		item := items[idOf(document).key()]
		var data itemData
		_ = json.Unmarshal(item.Data, &data) // an item that is deleted may have none
		left[item.ID] = len(data.Clears) == 0 || !slices.Equal(withNulls(document, data.Clears), document)
		return nil
	})
	return batch.Keep(func(item retention.Item) bool { return left[item.ID] }), retryable(err)
}

// eraser applies the stage.
type eraser struct{ *search }

func (s erasureStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.keepIdentity(ctx); err != nil {
		return retention.Applier{}, err
	}
	q, err := s.newSearch(ctx, run, run.Erasing)
	if errors.As(err, &untrustedError{}) { // Scan has said so, and has planned nothing
		refuse := func(_ context.Context, batch retention.Batch) (retention.Batch, error) { return batch, err }
		return retention.Applier{Check: refuse, Act: refuse}, nil
	}
	if err != nil {
		return retention.Applier{}, err
	}
	if err := s.tryLinks(ctx); err != nil {
		return retention.Applier{}, err
	}
	e := eraser{q}
	return retention.Applier{Check: e.Check, Act: e.Act, Close: e.Close}, s.vouchForFields(ctx, run)
}

// reread decides again on the batch's documents, changed or not, and visits those that are due.
func (e eraser) reread(ctx context.Context, batch retention.Batch, visit func(sighting, change)) (retention.Batch, error) {
	at := placeOf(batch)
	ids, err := idsIn(at.collection, batch.Items)
	if err != nil {
		return batch, err
	}
	planned := map[value]bool{}
	for _, id := range ids {
		planned[id] = true
	}
	var items []retention.Item
	decide := func(f sighting) error {
		item, due, selected := f.decide(e.run)
		if !selected || !planned[idOf(f.document)] { // the server may take another id as equal
			return nil
		}
		items = append(items, item)
		if !due.isNone() {
			visit(f, due)
		}
		return nil
	}
	if at.database == e.Database {
		err = e.readLive(ctx, at.collection, ids, decide)
	} else {
		err = e.eachRestored(ctx, among(idField, storekit.Map(ids, at.entryKey)), decide)
	}
	return batch.With(items), retryable(err)
}

func (e eraser) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return e.reread(ctx, batch, func(sighting, change) {})
}

// Act leaves a document that is edited as it goes. If that is still due, Look finds it, and the next run takes it.
func (e eraser) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	var deleted []member
	var cleared []clearing
	checked, err := e.reread(ctx, batch, func(f sighting, due change) {
		if due.deletes {
			deleted = append(deleted, member{id: idOf(f.document), digest: digestOf(f.document)})
		} else {
			cleared = append(cleared, e.newClearing(f, due.clears))
		}
	})
	if err != nil {
		return batch, err
	}
	at := placeOf(batch)
	deleter, err := e.db.sibling(at.database).newDeleter(ctx)
	if err != nil {
		return batch, retryable(err)
	}
	_, err = deleter.deleteUnchanged(ctx, at.collection, deleted)
	return checked.Only(retention.Due), storekit.Final(errors.Join(err, e.clear(ctx, at, cleared)))
}

// Close also removes the entries of the restored copies that are gone, which have their ids.
func (e eraser) Close(ctx context.Context) error {
	copies := copyReader{db: e.db, run: e.run, naming: e.naming}
	if err := copies.forgetGoneAmong(ctx, bson.D{}); err != nil {
		return err
	}
	return errors.Join(e.rememberDrained(ctx, e.run), e.stopVouching(ctx, e.run))
}
