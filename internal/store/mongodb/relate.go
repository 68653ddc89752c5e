package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func notOneID(field fieldPath) string { return fmt.Sprintf("%s is missing, or is not one id", field) }

// readKeys takes from the unit's own document its end of each of the rule's links.
func (j *judge) readKeys(u *unit, links []link, document bson.Raw) {
	for _, l := range links {
		if j.rule.OrphansOf != nil {
			keys, _ := l.Key.valuesIn(document)
			if len(keys) == 1 && keys[0].isPlainID() {
				u.parent = keys[0]
			} else {
				j.fault(u, l.Child, u.own.id, notOneID(l.Key))
			}
			continue
		}
		key := l.keyIn(document)
		if key.isZero() {
			j.fault(u, l.Parent, u.own.id, notOneID(l.ParentKey))
		}
		u.keys = append(u.keys, key)
	}
}

// relate completes the units with what other collections say of them.
func (j *judge) relate(ctx context.Context, units []*unit, to sink) error {
	if j.rule.OrphansOf != nil {
		return j.findParents(ctx, units)
	}
	unique := map[fieldPath]bool{}
	for i, l := range j.rule.links() {
		err := j.db.eachChild(ctx, l, parentKeys(units, i), func(document bson.Raw, owners []int, declared bool) error {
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
		if err == nil && !unique[l.ParentKey] {
			unique[l.ParentKey] = true
			err = j.findTwins(ctx, l, units, parentKeys(units, i))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// eachParent visits the parents that have one of the keys, in any form, with the places in keys of those that each has.
// These are none for a parent that matches only loosely, under its collection's collation for one.
func (d database) eachParent(ctx context.Context, l link, keys []value, visit func(id value, places []int)) error {
	forms, places := formsOf(keys)
	return d.each(ctx, l.Parent, among(l.parentField(), forms), func(document bson.Raw) error {
		var matched []int
		found, _ := l.parentField().valuesIn(document)
		for _, key := range found {
			matched = append(matched, places[key.key()]...)
		}
		visit(idOf(document), matched)
		return nil
	}, only(l.parentField()))
}

// findTwins blocks a parent whose key another has too, if only in a different type. Their children cannot be told apart.
func (j *judge) findTwins(ctx context.Context, l link, units []*unit, keys []value) error {
	return j.db.eachParent(ctx, l, keys, func(id value, places []int) {
		for i, u := range units {
			if u.own.id != id && (len(places) == 0 || slices.Contains(places, i)) {
				j.fault(u, l.Parent, u.own.id, fmt.Sprintf("another document has the same %s, perhaps in another type", l.parentField()))
			}
		}
	})
}

// findParents spares the documents that have a parent, under any form of their key.
func (j *judge) findParents(ctx context.Context, units []*unit) error {
	l := j.rule.links()[0]
	keys := make([]value, len(units))
	for i, u := range units {
		keys[i] = u.parent
	}
	return j.db.eachParent(ctx, l, keys, func(_ value, places []int) {
		for _, i := range places {
			units[i].spared = true
		}
		if len(places) > 0 {
			return
		}
		for _, u := range units { // any of them may be this parent's
			j.fault(u, l.Child, u.own.id, fmt.Sprintf("%s matches the %s of %s only loosely", l.Key, l.parentField(), l.Parent))
		}
	})
}

// isPlainID is false for null, and for a reference such as a DBRef, which would never equal its parent's _id.
func (v value) isPlainID() bool {
	_, whole := v.integer()
	return whole || v.kind == bson.TypeObjectID || v.kind == bson.TypeBinary || v.kind == bson.TypeString && v.String() != ""
}
