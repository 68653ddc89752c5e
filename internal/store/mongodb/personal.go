package mongodb

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// personalEntry is one entry under personal.
type personalEntry struct {
	Collection collectionName `json:"collection" policy:"required"`
	personal.Fields

	// probes are Find, in the order of its identifiers.
	probes probes
}

func (e *personalEntry) parse(section *config.Section, path string) {
	e.Check(section, path)
	check := func(key, field string) {
		if err := new(fieldPath).UnmarshalText([]byte(field)); err != nil {
			section.Failf(path+"."+key, "%q is not a field such as email or users.user_id", field)
		}
	}
	for _, identifier := range slices.Sorted(maps.Keys(e.Find)) {
		check("find."+identifier, e.Find[identifier])
		e.probes = append(e.probes, probe{identifier: identifier, field: fieldPath(e.Find[identifier])})
	}
	for identifier, field := range e.Learn {
		check("learn."+identifier, field)
	}
	for i, field := range e.Clear {
		key := fmt.Sprintf("clear.%d", i)
		check(key, field)
		if fieldPath(field).steps()[0] == string(idField) {
			section.Failf(path+"."+key, "a document's _id cannot be changed; leave out clear to delete the document")
		}
	}
}

func (e personalEntry) deletes() bool { return len(e.Clear) == 0 }

// A child belongs to a person through its parent, which an erasure takes away. So a parent teaches its key, under one of two identifiers.

// deletedParents is the identifier of the parents that an erasure deletes. Their children go too.
func (l link) deletedParents() string {
	return retention.OwnIdentifier + url.QueryEscape(string(l.Parent)) + "/" + url.QueryEscape(string(l.parentField()))
}

// clearedParents is the identifier of the parents that an erasure keeps. Only a hold reaches their children.
func (l link) clearedParents() string { return l.deletedParents() + "/cleared" }

// taughtAs is one of the two.
func (l link) taughtAs(isDeleted bool) string {
	if isDeleted {
		return l.deletedParents()
	}
	return l.clearedParents()
}

// keyText is the one spelling of all the forms of a parent's key.
func (l link) keyText(key value) string { return tieOf(l.Parent, l.parentField(), key).text }

// parentKeysIn returns all the values by which children could name a parent.
func (l link) parentKeysIn(parent bson.Raw) []value {
	if l.ParentKey == "" {
		return []value{idOf(parent)}
	}
	keys, _ := l.ParentKey.valuesIn(parent)
	return storekit.Filter(keys, value.isPlainID)
}

// personalKey is the store's `personal` key, with the links by which children belong to the same people as their parents.
// Its methods take a collection by all of its names.
type personalKey struct {
	entries []personalEntry
	links   []link
}

func (c *Config) personalKey() personalKey { return personalKey{entries: c.Personal, links: c.links()} }

func (k personalKey) entriesOn(collection []collectionName) []personalEntry {
	return storekit.Filter(k.entries, func(e personalEntry) bool { return slices.Contains(collection, e.Collection) })
}

func (k personalKey) probesOn(collection []collectionName) (all probes) {
	for _, e := range k.entriesOn(collection) {
		all = append(all, e.probes...)
	}
	return all
}

// collections lists those that have an entry, and then those of their children.
func (k personalKey) collections() (names []collectionName) {
	for _, e := range k.entries {
		names = addNew(names, e.Collection)
	}
	for i := 0; i < len(names); i++ {
		for _, l := range linksTo(k.links, names[i:i+1]) {
			names = addNew(names, l.Child)
		}
	}
	return names
}

// fieldsOf are all that it takes to tell whose a document is, and to find its children.
func (k personalKey) fieldsOf(collection []collectionName) (fields []fieldPath) {
	for _, p := range k.probesOn(collection) {
		fields = append(fields, p.field)
	}
	for _, l := range k.links {
		fields = append(fields, l.Key, l.parentField())
	}
	return fields
}

// narrow returns queries that together select all the people's documents in a collection, or none where they can have none.
func (k personalKey) narrow(people retention.People, collection []collectionName) (queries []bson.D) {
	for _, p := range k.probesOn(collection) {
		queries = append(queries, withText(p.field, people.Values(p.identifier), people.IgnoresCase(p.identifier))...)
	}
	for _, l := range linksFrom(k.links, collection) {
		queries = append(queries, withText(l.Key, people.Values(l.deletedParents()), false)...)
	}
	return queries
}

func personalOf(from retention.Config) *retention.Personal {
	c := from.(configOf).config()
	key := c.personalKey()
	keys := personal.ByFields(storekit.Map(c.Personal, func(e personalEntry) personal.Fields { return e.Fields }))
	if keys == nil {
		return nil
	}
	for i, e := range c.Personal {
		for _, l := range linksTo(key.links, []collectionName{e.Collection}) {
			keys.Entries[i].Learns = addNew(keys.Entries[i].Learns, l.taughtAs(e.deletes()))
		}
	}
	known := key.collections()
	keys.ReadRecord = func(people retention.People, record retention.Record) (retention.RecordHit, error) {
		var data archived
		if err := json.Unmarshal(record.Data, &data); err != nil {
			return retention.RecordHit{}, err
		}
		collection := c.collectionOf(record, data.Collection)
		if !slices.ContainsFunc(collection, func(name collectionName) bool { return slices.Contains(known, name) }) {
			return retention.RecordHit{}, nil
		}
		document, err := data.document()
		if err != nil {
			return retention.RecordHit{}, err
		}
		return recordHit(key.match(people, collection, document), data, document)
	}
	return keys
}

// collectionOf follows a rename without the server. If the policy no longer names a record's collection,
// the one that the rule which archived it is on now is taken to be the same.
func (c *Config) collectionOf(record retention.Record, name collectionName) []collectionName {
	names := []collectionName{name}
	r := storekit.First(c.Rules, func(r *rule) bool { return r.Name == record.ArchivedBy })
	isNamed := len(c.rulesOn(name)) > 0 || slices.ContainsFunc(c.Personal, func(e personalEntry) bool { return e.Collection == name })
	switch {
	case r == nil || isNamed:
		return names
	case record.Parent != "" && len(r.Children) > 0:
		return append(names, r.deletesFrom()[1:]...)
	}
	return append(names, r.Collection)
}

// recordHit joins the matches of an archived document. What it teaches goes to all its persons, so an identifier
// of the policy's counts only if each of them has it there: one must not learn another's from the array that lists both.
func recordHit(matches []match, data archived, document bson.Raw) (hit retention.RecordHit, err error) {
	matches = slices.DeleteFunc(matches, match.hasOtherParent)
	var change change
	for _, m := range matches {
		change.add(m.change)
		hit.By = append(hit.By, m.By...)
		for _, who := range m.Learnt {
			lacks := func(other match) bool { return !slices.Contains(other.Learnt, who) }
			if isOwn(who) || !slices.ContainsFunc(matches, lacks) {
				hit.Learnt = append(hit.Learnt, who)
			}
		}
	}
	hit.IsClear = change.isNone()
	if !change.deletes && !hit.IsClear {
		hit.Cleared, err = recordData(data.Collection, data.UUID, withNulls(document, change.clears))
	}
	return hit, err
}
