package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// relate completes the units with what other collections say of them. keys has each unit's references to its parent.
func (j *judge) relate(ctx context.Context, units []*unit, keys [][]value, to sink) error {
	if j.rule.OrphansOf != nil {
		return j.findParents(ctx, units, keys)
	}
	if len(j.rule.Children) == 0 {
		return nil
	}
	for i, l := range j.rule.links() {
		err := j.db.eachChild(ctx, l, ownIDs(units), func(document bson.Raw, owners []int, declared bool) error {
			if !declared {
				for _, owner := range owners {
					j.fault(units[owner], l.Child, idOf(document), fmt.Sprintf("%s does not name one parent in the way that key_as declares", l.Key))
				}
				return nil
			}
			u := units[owners[0]]
			m, err := j.take(u, l.Child, j.rule.Children[i].Time, document, to)
			u.children[i] = append(u.children[i], m)
			return err
		})
		if err != nil {
			return err
		}
	}
	return j.findTwins(ctx, units)
}

// findTwins blocks a parent whose id another has in a different type. Their children cannot be told apart.
func (j *judge) findTwins(ctx context.Context, units []*unit) error {
	var others []value
	for _, u := range units {
		others = append(others, u.own.id.forms()[1:]...)
	}
	twins, err := j.db.present(ctx, j.rule.Collection, others)
	for _, u := range units {
		if slices.ContainsFunc(u.own.id.forms()[1:], func(form value) bool { return twins[form.key()] }) {
			j.fault(u, j.rule.Collection, u.own.id, "another document has the same _id in another type")
		}
	}
	return err
}

// findParents spares the documents that have a parent, under any form of their key.
func (j *judge) findParents(ctx context.Context, units []*unit, keys [][]value) error {
	of := j.rule.OrphansOf
	wanted := map[valueKey][]*unit{}
	var ids []value
	for i, u := range units {
		if len(keys[i]) != 1 || !keys[i][0].isPlainID() {
			j.fault(u, j.rule.Collection, u.own.id, fmt.Sprintf("%s is missing, or is not one id", of.Key))
			continue
		}
		u.parent = keys[i][0]
		for _, form := range u.parent.forms() {
			if wanted[form.key()] == nil {
				ids = append(ids, form)
			}
			wanted[form.key()] = append(wanted[form.key()], u)
		}
	}
	parents, err := j.db.present(ctx, of.Collection, ids)
	for parent := range parents {
		for _, u := range wanted[parent] {
			u.spared = true
		}
		if wanted[parent] == nil { // the server saw a match that we do not, so any of them may have a parent
			for _, u := range units {
				j.fault(u, j.rule.Collection, u.own.id, fmt.Sprintf("%s matches an _id of %s only loosely", of.Key, of.Collection))
			}
		}
	}
	return err
}

// isPlainID is false for null, and for a reference such as a DBRef, which would never equal its parent's _id.
func (v value) isPlainID() bool {
	_, whole := v.integer()
	return whole || v.kind == bson.TypeObjectID || v.kind == bson.TypeBinary || v.kind == bson.TypeString && v.String() != ""
}
