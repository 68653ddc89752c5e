package mongodb

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/storekit"
)

// cascade deletes conversations, in transactions where it can.
func (a *applier) cascade(ctx context.Context, rd *reader, batch retention.Batch) (retention.Batch, error) {
	if !a.deleter.canTransact(rd.rule.deletesFrom()...) {
		gone, err := a.cascadeInSteps(ctx, rd, batch)
		return withChildCount(batch, gone), err
	}
	var gone []*unit
	// A conversation that is too large for a transaction is a part by itself.
	parts := storekit.Chunker[retention.Item]{MaxBytes: transactionBytes, Emit: func(items []retention.Item) error {
		part := batch.With(items)
		cascade := a.cascadeInTransaction
		if part.Tally().Bytes > transactionBytes {
			cascade = a.cascadeInSteps
		}
		units, err := cascade(ctx, rd, part)
		gone = append(gone, units...)
		return err
	}}
	err := parts.All(batch.Items, func(item retention.Item) int { return int(*cmp.Or(item.Bytes, new(int64))) })
	if err != nil {
		return batch, storekit.Final(err)
	}
	return withChildCount(batch, gone), nil
}

// cascadeInSteps deletes conversations with no transaction and no lock, and returns those that went. Each step can be undone:
//
//  1. Read them, and copy every document to the undo collection.
//  2. Delete the very versions of the children that were read. A message that arrives or is edited stays.
//  3. Read again, and delete each parent that is unchanged and now has no children.
//  4. Put back every conversation whose parent is still there, or that has a child that the copy lacks.
//  5. Drop the copy.
//
// A message that arrives before 3 keeps its parent, and one that arrives between 3 and 4 brings it back. If the
// process dies, the next run does 4 and 5 before anything else, so that a message or a hold that came in
// the meantime finds the conversation whole. A message that arrives after 4 is an orphan: nothing can prevent that.
func (a *applier) cascadeInSteps(ctx context.Context, rd *reader, batch retention.Batch) ([]*unit, error) {
	copier := &copier{db: rd.db, id: rand.Text()}
	units, checked, err := rd.reread(ctx, batch, copier.sink(ctx))
	if err != nil || len(units) == 0 {
		return nil, errors.Join(err, rd.db.dropCopy(ctx, copier.id))
	}
	undo, err := copier.commit(ctx, undoScope{Batch: checked.Only(retention.Due), Links: rd.rule.links()}, a.run.Clock())
	if err != nil {
		return nil, errors.Join(err, rd.db.dropCopy(ctx, copier.id))
	}

	deleteErr := a.deleteChildrenFirst(ctx, rd, units)
	var kept []retention.Item
	// A parent's delete that gave no answer may land after its children are back, and would orphan them.
	if !stall.Unanswered(deleteErr) {
		kept, err = rd.db.putBack(ctx, undo)
	}
	if deleteErr != nil || err != nil {
		// The copy stays even if all is back: a delete that failed may still be running.
		return nil, fmt.Errorf("%w; the next run puts back whatever is still half deleted, from %s", errors.Join(deleteErr, err), undoCollection)
	}
	if err := rd.db.dropCopy(ctx, undo.head.ID); err != nil {
		return nil, err
	}
	a.putBack = append(a.putBack, kept...)
	isKept := func(u *unit) bool {
		return slices.ContainsFunc(kept, func(item retention.Item) bool { return item.ID == u.ID })
	}
	return slices.DeleteFunc(units, isKept), nil
}

func (a *applier) deleteChildrenFirst(ctx context.Context, rd *reader, units []*unit) error {
	for i, c := range rd.rule.Children {
		if _, err := a.deleter.deleteUnchanged(ctx, c.Collection, childrenOf(units, i)); err != nil {
			return err
		}
	}
	was := map[retention.ID]uint64{}
	for _, u := range units {
		was[u.ID] = u.own.digest
	}
	var bare []*unit
	err := rd.readByID(ctx, memberIDs(ownMembers(units)), nil, func(again []*unit) error {
		for _, u := range again {
			if u.digest == was[u.ID] && u.doubt == "" {
				bare = append(bare, u)
			}
		}
		return nil
	})
	if err == nil {
		_, err = a.deleter.deleteUnchanged(ctx, rd.rule.Collection, ownMembers(bare))
	}
	return err
}

// withChildCount returns the batch's conversations that went, and tells the audit log how many documents went with them.
func withChildCount(batch retention.Batch, gone []*unit) retention.Batch {
	went := map[retention.ID]bool{}
	var children int
	for _, u := range gone {
		went[u.ID] = true
		children += u.childCount()
	}
	batch.Facts = map[string]string{"children": strconv.Itoa(children)}
	return batch.Keep(func(item retention.Item) bool { return went[item.ID] })
}
