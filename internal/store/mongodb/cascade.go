package mongodb

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
)

// cascade deletes conversations. With no transaction and no lock, it goes in steps that can all be undone:
//
//  1. Read them, and copy every document to the undo collection.
//  2. Delete the children that were read, by their ids. A message that arrives is never among them.
//  3. Read again, and delete each parent that is unchanged and now has no children.
//  4. Put back every conversation whose parent is still there, or that has a child that the copy lacks.
//  5. Drop the copy.
//
// A message that arrives before 3 keeps its parent, and one that arrives between 3 and 4 brings it back. If the
// process dies, the next run does 4 and 5 before anything else, so that a message or a hold that came in
// the meantime finds the conversation whole. A message that arrives after 4 is an orphan: nothing can prevent that.
func (a *applier) cascade(ctx context.Context, j *judge, batch retention.Batch) (retention.Batch, error) {
	copier := j.db.newCopier(ctx)
	units, checked, err := j.reread(ctx, batch, copier.add)
	acted := checked.Only(retention.Due)
	if err != nil || len(units) == 0 {
		return acted, errors.Join(err, j.db.dropCopy(ctx, copier.id))
	}
	undo, err := copier.commit(undoScope{Batch: acted, Links: j.rule.links()})
	if err != nil {
		return acted, errors.Join(err, j.db.dropCopy(ctx, copier.id))
	}

	deleteErr := j.deleteConversations(ctx, units)
	var kept []retention.Item
	// A parent's delete that gave no answer may land after its children are back, and would orphan them.
	if !stall.Unanswered(deleteErr) {
		kept, err = j.db.putBack(ctx, undo)
	}
	if deleteErr != nil || err != nil {
		// The copy stays even if all is back: a delete that failed may still be running.
		return acted, fmt.Errorf("%w; the next run puts back whatever is still half deleted, from %s", errors.Join(deleteErr, err), undoCollection)
	}
	if err := j.db.dropCopy(ctx, undo.id); err != nil {
		return acted, err
	}
	a.putBack = append(a.putBack, kept...)
	return withChildCount(acted.Without(acted.With(kept)), units), nil
}

func (j *judge) deleteConversations(ctx context.Context, units []*unit) error {
	for i, l := range j.rule.links() {
		var keys []value
		var members []member
		for _, u := range units {
			keys, members = append(keys, l.keyOf(u.own.id)), append(members, u.children[i]...)
		}
		if _, err := j.delete(ctx, l.Child, j.rule.Children[i].Time, among(l.Key, keys), members); err != nil {
			return err
		}
	}
	was := map[retention.ID]uint64{}
	for _, u := range units {
		was[u.ID] = u.own.digest
	}
	var bare []*unit
	err := j.readByID(ctx, ownIDs(units), nil, func(again []*unit) error {
		for _, u := range again {
			if u.digest == was[u.ID] && u.doubt == "" {
				bare = append(bare, u)
			}
		}
		return nil
	})
	if err == nil {
		_, err = j.deleteOwn(ctx, bare)
	}
	return err
}

// withChildCount tells the audit log how many documents went with the conversations.
func withChildCount(batch retention.Batch, units []*unit) retention.Batch {
	children := map[retention.ID]int{}
	for _, u := range units {
		for _, members := range u.children {
			children[u.ID] += len(members)
		}
	}
	var total int
	for _, item := range batch.Items {
		total += children[item.ID]
	}
	batch.Facts = map[string]string{"children": strconv.Itoa(total)}
	return batch
}
