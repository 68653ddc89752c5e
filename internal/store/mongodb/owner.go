package mongodb

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// owner is the unit that a document belongs to under one rule.
type owner struct {
	*unit
	reader *reader
	// created is the document's own time by that rule; zero if it cannot be read.
	created time.Time
}

// owners looks up documents of one collection by their ids. Those that the rule does not cover are left out.
func (rd *reader) owners(ctx context.Context, name collectionName, ids []value) (map[value]owner, error) {
	if !slices.Contains(rd.rule.deletesFrom(), name) {
		return nil, nil
	}
	owners := map[value]owner{}
	find := rd.findOwnUnits
	if name != rd.rule.Collection {
		find = rd.findConversations
	}
	for chunk := range slices.Chunk(ids, documentsAtOnce) {
		if err := find(ctx, name, chunk, owners); err != nil {
			return nil, err
		}
	}
	return owners, nil
}

func (rd *reader) findOwnUnits(ctx context.Context, _ collectionName, ids []value, owners map[value]owner) error {
	return rd.readByID(ctx, ids, nil, func(units []*unit) error {
		for _, u := range units {
			created, _ := rd.rule.Time.instant(u.own.time)
			if !u.hasParent {
				owners[u.own.id] = owner{u, rd, created}
			}
		}
		return nil
	})
}

func (rd *reader) findConversations(ctx context.Context, name collectionName, ids []value, owners map[value]owner) error {
	child := rd.rule.childIn(name)
	l := rd.rule.links()[child]
	f := rd.rule.timeIn(name)
	created := map[value]time.Time{}
	childrenByKey := map[valueKey][]value{}
	var keys []value
	err := rd.db.each(ctx, name, among(idField, ids), func(document bson.Raw) error {
		id := idOf(document)
		created[id] = f.in(document)
		for _, key := range l.namedBy(document) {
			if childrenByKey[key.key()] == nil {
				keys = append(keys, key)
			}
			childrenByKey[key.key()] = append(childrenByKey[key.key()], id)
		}
		return nil
	}, only(l.Key, f.Field))
	if err != nil {
		return err
	}
	return rd.read(ctx, among(l.parentField(), keys), nil, func(parents []*unit) error {
		for _, parent := range parents {
			children := childrenByKey[parent.keys[child].key()]
			if len(children) == 0 { // the server saw a match that we do not, so any of them may be its child
				children = ids
				rd.fault(parent, name, parent.own.id, onlyLoosely(l))
			}
			for _, id := range children {
				// Of several parents, one that is in doubt counts, since it keeps the child longest.
				earlier, known := owners[id]
				if !known || earlier.doubt == "" {
					owners[id] = owner{parent, rd, created[id]}
				}
			}
		}
		return nil
	})
}
