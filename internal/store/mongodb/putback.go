package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Recover finishes the undo copies of a dead run. It deletes no user data: a conversation
// that it puts back goes again only by the usual way, past the holds and with a new intent.
func (s *store) Recover(ctx context.Context, run retention.Run) error {
	undos, err := s.db.unfinished(ctx)
	if err != nil {
		return err
	}
	for _, u := range undos {
		kept, err := s.db.putBack(ctx, u)
		if err != nil {
			return fmt.Errorf("put back the conversations that an earlier run left half deleted, from %s/%s: %w", undoCollection, u.head.ID, err)
		}
		if len(kept) > 0 {
			run.Infof("put_back", "put back %s that an earlier run had begun to delete, such as %s", storekit.Counted(len(kept), "conversation"), kept[0].ID)
		}
		if err := s.db.dropCopy(ctx, u.head.ID); err != nil {
			return err
		}
	}
	headless, err := s.db.headless(ctx, nil)
	for _, id := range headless {
		err = errors.Join(err, s.db.dropCopy(ctx, id))
	}
	return err
}

// putBack makes whole each conversation of the copy that lives on, and returns those. It can be repeated.
func (d database) putBack(ctx context.Context, u undo) ([]retention.Item, error) {
	alive, err := d.survivors(ctx, u)
	if err != nil || len(alive) == 0 {
		return nil, err
	}
	inserter := inserter{db: d}
	chunks := inserter.chunker(ctx)
	err = d.eachCopied(ctx, u, func(item retention.ID, collection collectionName, document bson.Raw) error {
		if !alive[item] {
			return nil
		}
		return chunks.Add(payload{collection, document}, len(document))
	})
	err = errors.Join(chunks.Finish(err), inserter.refusal())
	return u.Batch.Keep(func(item retention.Item) bool { return alive[item.ID] }).Items, err
}

// survivors finds the conversations whose parent is there, or that have a child that the copy lacks.
// Old children alone do not count: then it was the application that deleted the parent, and it stays deleted.
func (d database) survivors(ctx context.Context, u undo) (map[retention.ID]bool, error) {
	ids, err := idsIn(collectionName(u.Batch.Scope), u.Batch.Items)
	if err != nil {
		return nil, err
	}
	parents, err := d.present(ctx, collectionName(u.Batch.Scope), ids)
	if err != nil {
		return nil, err
	}
	alive := map[retention.ID]bool{}
	for i, item := range u.Batch.Items {
		if parents[ids[i].key()] {
			alive[item.ID] = true
		}
	}
	type child struct {
		collection collectionName
		id         valueKey
	}
	children := map[child][]int{}
	for _, l := range u.Links {
		keys, err := d.copiedKeys(ctx, u, l, ids)
		if err != nil {
			return nil, err
		}
		err = d.eachChild(ctx, l, keys, func(document bson.Raw, owners []int, _ bool) error {
			children[child{l.Child, idOf(document).key()}] = owners
			return nil
		}, only(l.Key))
		if err != nil {
			return nil, err
		}
	}
	if len(children) == 0 {
		return alive, nil
	}
	err = d.eachCopied(ctx, u, func(_ retention.ID, collection collectionName, document bson.Raw) error {
		delete(children, child{collection, idOf(document).key()})
		return nil
	})
	for _, owners := range children {
		for _, owner := range owners {
			alive[u.Batch.Items[owner].ID] = true
		}
	}
	return alive, err
}

// copiedKeys returns the key of each of the copy's parents, whose ids are given.
func (d database) copiedKeys(ctx context.Context, u undo, l link, ids []value) ([]value, error) {
	if l.ParentKey == "" {
		return ids, nil
	}
	keys := make([]value, len(ids))
	err := d.eachCopied(ctx, u, func(_ retention.ID, collection collectionName, document bson.Raw) error {
		i := slices.Index(ids, idOf(document))
		if collection == l.Parent && i >= 0 {
			keys[i] = l.keyIn(document)
		}
		return nil
	})
	return keys, err
}
