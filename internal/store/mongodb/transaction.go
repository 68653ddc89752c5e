package mongodb

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// transactionBytes bounds the conversations in one transaction, which the server's cache and our memory must hold.
const transactionBytes = 32 << 20

var errRevived = errors.New("a conversation has a new message")

// transactionParts cuts a batch into parts of at most transactionBytes. A larger conversation is a part by itself.
func transactionParts(batch retention.Batch) iter.Seq[retention.Batch] {
	return func(yield func(retention.Batch) bool) {
		var start int
		var size retention.Tally
		for i, item := range batch.Items {
			size.Count(item)
			if size.Bytes <= transactionBytes || i == start {
				continue
			}
			if !yield(batch.With(batch.Items[start:i])) {
				return
			}
			start, size = i, retention.Tally{}
			size.Count(item)
		}
		yield(batch.With(batch.Items[start:]))
	}
}

// payloads are the documents of conversations, by collection.
type payloads map[retention.ID]map[collectionName][]bson.Raw

// add is a sink.
func (p payloads) add(u *unit, collection collectionName, document bson.Raw, _ time.Time) error {
	if p[u.ID] == nil {
		p[u.ID] = map[collectionName][]bson.Raw{}
	}
	p[u.ID][collection] = append(p[u.ID][collection], slices.Clone(document))
	return nil
}

// cascadeInTransaction deletes conversations whole or not at all, and returns those that went.
//
// An edit of any of their documents conflicts with the transaction. A new message does not, since the transaction
// never touches it. So we look for one from outside just before the commit, and start again without its conversation.
// We look once more after the commit, for a message that came in that instant, and put its conversation back.
func (a *applier) cascadeInTransaction(ctx context.Context, rd *reader, batch retention.Batch) ([]*unit, error) {
	var units, revived []*unit
	var read payloads
	err := rd.db.inTransaction(ctx, func(inside context.Context) (err error) {
		read = payloads{}
		units, _, err = rd.reread(inside, batch, read.add)
		if err != nil {
			return err
		}
		if err := a.deleteWhole(inside, rd.rule, units); err != nil {
			return err
		}
		revived, err = rd.revived(ctx, units)
		if err == nil && len(revived) > 0 {
			return errRevived
		}
		return err
	})
	if errors.Is(err, errRevived) {
		items := mapped(revived, func(u *unit) retention.Item { return u.Item })
		return a.cascadeInTransaction(ctx, rd, batch.Without(batch.With(items)))
	}
	if err != nil {
		return nil, err
	}

	revived, err = rd.revived(ctx, units)
	if err != nil {
		return nil, err
	}
	for _, u := range revived {
		if err := rd.db.insertAll(ctx, read[u.ID]); err != nil {
			return nil, fmt.Errorf("put back a conversation that got a message as it was deleted: %w", err)
		}
		a.putBack = append(a.putBack, u.Item)
	}
	return slices.DeleteFunc(units, func(u *unit) bool { return slices.Contains(revived, u) }), nil
}

// deleteWhole needs no condition, since it runs in the transaction that read the units.
func (a *applier) deleteWhole(ctx context.Context, r *rule, units []*unit) error {
	for i, c := range r.Children {
		if _, err := a.deleter.deleteWhere(ctx, c.Collection, memberIDs(childrenOf(units, i)), nil); err != nil {
			return err
		}
	}
	_, err := a.deleter.deleteWhere(ctx, r.Collection, memberIDs(ownMembers(units)), nil)
	return err
}

// revived returns the units that have a child which they were not read with.
func (rd *reader) revived(ctx context.Context, units []*unit) ([]*unit, error) {
	found := map[*unit]bool{}
	for i, l := range rd.rule.links() {
		known := map[value]bool{}
		for _, m := range childrenOf(units, i) {
			known[m.id] = true
		}
		err := rd.db.eachChild(ctx, l, parentKeys(units, i), func(document bson.Raw, owners []int, _ bool) error {
			for _, owner := range owners {
				if !known[idOf(document)] {
					found[units[owner]] = true
				}
			}
			return nil
		}, only(l.Key))
		if err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(units), func(u *unit) bool { return !found[u] }), nil
}
