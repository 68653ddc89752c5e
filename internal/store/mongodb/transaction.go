package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// transactionBytes bounds the conversations in one transaction, which the server's cache and our memory must hold.
const transactionBytes = 32 << 20

var errRevived = errors.New("a conversation has a new message")

// inTransaction commits all of work or none. Work reads one snapshot, and the server refuses its write to a
// document that has changed since. The driver then calls work again, so it must start afresh each time.
func (d database) inTransaction(ctx context.Context, work func(context.Context) error) error {
	session, err := d.Client().StartSession()
	if err != nil {
		return fmt.Errorf("start a session: %w", err)
	}
	defer session.EndSession(ctx)
	attempt := func(ctx context.Context) (any, error) { return nil, work(ctx) }
	_, err = session.WithTransaction(ctx, attempt, options.Transaction().SetReadConcern(readconcern.Snapshot()))
	return err
}

// cascadeInTransaction deletes conversations whole or not at all, and returns those that went.
//
// An edit of any of their documents conflicts with the transaction. A new message does not, since the transaction
// never touches it. So we look for one from outside just before the commit, and start again without its conversation.
// We look once more after the commit, for a message that came in that instant, and put its conversation back.
func (a *applier) cascadeInTransaction(ctx context.Context, rd *reader, batch retention.Batch) ([]*unit, error) {
	var units, revived []*unit
	var payloads map[*unit][]payload
	keepPayload := func(u *unit, collection collectionName, document bson.Raw, _ time.Time) error {
		payloads[u] = append(payloads[u], payload{collection, slices.Clone(document)})
		return nil
	}
	err := rd.db.inTransaction(ctx, func(inside context.Context) (err error) {
		payloads = map[*unit][]payload{}
		units, _, err = rd.reread(inside, batch, keepPayload)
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
		items := storekit.Map(revived, func(u *unit) retention.Item { return u.Item })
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
		if err := rd.db.insertAll(ctx, payloads[u]...); err != nil {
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
	return storekit.Filter(units, func(u *unit) bool { return found[u] }), nil
}
