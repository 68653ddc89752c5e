package mongodb

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func notOneID(field fieldPath) string { return fmt.Sprintf("%s is missing, or is not one id", field) }

func onlyLoosely(l link) string {
	return fmt.Sprintf("%s matches the %s of %s only loosely", l.Key, l.parentField(), l.Parent)
}

// readKeys takes from the unit's own document its end of each of the rule's links.
func (rd *reader) readKeys(u *unit, links []link, document bson.Raw) {
	for _, l := range links {
		if rd.rule.OrphansOf != nil {
			keys, _ := l.Key.valuesIn(document)
			if len(keys) == 1 && keys[0].isPlainID() {
				u.parent = keys[0]
			} else {
				rd.fault(u, l.Child, u.own.id, notOneID(l.Key))
			}
			continue
		}
		key := l.keyIn(document)
		if key.isZero() {
			rd.fault(u, l.Parent, u.own.id, notOneID(l.ParentKey))
		}
		u.keys = append(u.keys, key)
	}
}

// relate completes the units with what other collections say of them.
func (rd *reader) relate(ctx context.Context, units []*unit, to sink) error {
	if rd.rule.OrphansOf != nil {
		return rd.findParents(ctx, units)
	}
	unique := map[fieldPath]bool{}
	for i, l := range rd.rule.links() {
		err := rd.db.eachChild(ctx, l, parentKeys(units, i), func(document bson.Raw, owners []int, declared bool) error {
			if !declared {
				for _, owner := range owners {
					rd.fault(units[owner], l.Child, idOf(document), fmt.Sprintf("%s does not name one parent in the way that key_as declares", l.Key))
				}
				return nil
			}
			u := units[owners[0]]
			m, err := rd.take(u, l.Child, rd.rule.Children[i].Time, document, to)
			u.children[i] = append(u.children[i], m)
			return err
		})
		if err == nil && !unique[l.ParentKey] {
			unique[l.ParentKey] = true
			err = rd.findTwins(ctx, l, units, parentKeys(units, i))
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
func (rd *reader) findTwins(ctx context.Context, l link, units []*unit, keys []value) error {
	return rd.db.eachParent(ctx, l, keys, func(id value, places []int) {
		for i, u := range units {
			if u.own.id != id && (len(places) == 0 || slices.Contains(places, i)) {
				u.doubt = cmp.Or(u.doubt, fmt.Sprintf("document %q has the same %s, perhaps in another type", nameOf(l.Parent, id), l.parentField()))
				rd.fault(u, l.Parent, u.own.id, fmt.Sprintf("another document has the same %s, perhaps in another type", l.parentField()))
			}
		}
	})
}

// findParents marks the documents that have a parent, under any form of their key.
func (rd *reader) findParents(ctx context.Context, units []*unit) error {
	l := rd.rule.links()[0]
	keys := storekit.Map(units, func(u *unit) value { return u.parent })
	err := rd.db.eachParent(ctx, l, keys, func(_ value, places []int) {
		for _, i := range places {
			units[i].hasParent = true
		}
		if len(places) > 0 {
			return
		}
		for _, u := range units { // any of them may be this parent's
			rd.fault(u, l.Child, u.own.id, onlyLoosely(l))
		}
	})
	if err != nil || !rd.readsSiblings {
		return err
	}
	return rd.readSiblings(ctx, l, units)
}

// readSiblings finds the last activity of the conversations that orphans were part of.
func (rd *reader) readSiblings(ctx context.Context, l link, units []*unit) error {
	orphans := slices.DeleteFunc(slices.Clone(units), func(u *unit) bool { return u.hasParent })
	return rd.db.eachChild(ctx, l, storekit.Map(orphans, func(u *unit) value { return u.parent }), func(document bson.Raw, owners []int, _ bool) error {
		t := rd.rule.Time.in(document)
		for _, i := range owners {
			orphans[i].newestSibling = retention.Latest(orphans[i].newestSibling, t)
		}
		return nil
	}, only(l.Key, rd.rule.Time.Field))
}
