package mongodb

import (
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// change is what an erasure does to a document.
type change struct {
	deletes bool
	// clears are the paths of the values that become null, with the places in arrays, such as users.2.name.
	clears []string
}

func (c change) isNone() bool { return !c.deletes && len(c.clears) == 0 }

// add leaves no path that is inside another, since the server refuses to set both.
func (c *change) add(other change) {
	c.deletes = c.deletes || other.deletes
	all := addNew(c.clears, other.clears...)
	c.clears = storekit.Filter(all, func(path string) bool {
		return !slices.ContainsFunc(all, func(outer string) bool { return strings.HasPrefix(path, outer+".") })
	})
}

// match is what the `personal` key makes of a document for one person.
type match struct {
	retention.Whose
	change
	// otherParent is set for a child that is theirs only by its key, which also names this parent that stays.
	otherParent string
}

func (m match) hasOtherParent() bool { return m.otherParent != "" }

// having is People.Having, perhaps for only one of the people.
type having func(identifier, value string) []retention.PersonValue

func isOwn(who retention.Who) bool { return strings.HasPrefix(who.Identifier, retention.OwnIdentifier) }

// by lists the values that make a document somebody's.
func (k personalKey) by(people retention.People, collection []collectionName, document bson.Raw) []retention.PersonValue {
	by := k.probesOn(collection).by(people.Having, asValue(document), nil)
	for _, l := range linksFrom(k.links, collection) {
		for _, key := range l.keysIn(document) {
			by = append(by, people.Having(l.deletedParents(), l.keyText(key))...)
		}
	}
	return by
}

// match has one for each person whose the document is. An array that lists two of them has other elements for each.
func (k personalKey) match(people retention.People, collection []collectionName, document bson.Raw) (matches []match) {
	byPerson := storekit.GroupBy(k.by(people, collection, document), func(one retention.PersonValue) string { return one.Person })
	for _, person := range slices.Sorted(maps.Keys(byPerson)) {
		has := func(identifier, value string) []retention.PersonValue {
			return storekit.Filter(people.Having(identifier, value), func(one retention.PersonValue) bool { return one.Person == person })
		}
		m := match{Whose: retention.Whose{By: byPerson[person]}}
		for _, e := range k.entriesOn(collection) {
			m.addEntry(e, has, document)
		}
		for _, l := range linksFrom(k.links, collection) {
			m.addParent(l, people, has, document)
		}
		for _, l := range linksTo(k.links, collection) {
			for _, key := range l.parentKeysIn(document) {
				m.Learnt = addNew(m.Learnt, retention.Who{Identifier: l.taughtAs(m.deletes && !m.hasOtherParent()), Value: l.keyText(key)})
			}
		}
		matches = append(matches, m)
	}
	return matches
}

func (m *match) addEntry(e personalEntry, has having, document bson.Raw) {
	if len(e.probes.by(has, asValue(document), nil)) == 0 {
		return
	}
	for identifier, field := range e.Learn {
		for _, v := range e.teaching(has, document, fieldPath(field)) {
			m.Learnt = append(m.Learnt, retention.Who{Identifier: identifier, Value: v.text()})
		}
	}
	found := change{deletes: e.deletes()}
	for _, field := range e.Clear {
		for _, s := range e.probes.divide(has, document, fieldPath(field)).own {
			if s.value.Type != bson.TypeNull {
				found.clears = append(found.clears, s.path)
			}
		}
	}
	m.add(found)
}

// teaching returns the person's values of a field. To learn from the very field that they are found by
// is to say that all of its values are theirs, as in a list of one person's addresses.
func (e personalEntry) teaching(has having, document bson.Raw, field fieldPath) (values []value) {
	if slices.ContainsFunc(e.probes, func(p probe) bool { return p.field == field }) {
		values, _ = field.valuesIn(document)
		return values
	}
	for _, s := range e.probes.divide(has, document, field).own {
		elements, _ := valuesUnder(s.value, nil)
		values = append(values, elements...)
	}
	return values
}

func (m *match) addParent(l link, people retention.People, has having, child bson.Raw) {
	keys := storekit.Map(l.keysIn(child), l.keyText)
	isTheirs := func(key string) bool { return len(has(l.deletedParents(), key)) > 0 }
	stays := func(key string) bool { return len(people.Having(l.deletedParents(), key)) == 0 }
	if !m.deletes && slices.ContainsFunc(keys, isTheirs) {
		m.deletes = true
		other := slices.IndexFunc(keys, stays)
		if other >= 0 {
			m.otherParent = string(l.Parent) + "/" + keys[other]
		}
	}
}
