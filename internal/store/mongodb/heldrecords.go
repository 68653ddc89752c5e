package mongodb

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// recordNaming names archived records as if they were all back in the store.
type recordNaming struct {
	heldReader
	// successors has the names that a collection is taken to have now, where nothing else tells; see followRule.
	successors map[collectionName][]collectionName
}

// NameRecords gives a record the names of its document. If a hold covers
// any document of its conversation, live or archived, it gets that document's name too.
func (s *store) NameRecords(ctx context.Context, run retention.Run, holds retention.Holds, walk retention.RecordWalk) (retention.RecordNamer, error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	copiedLinks, err := loadCopiedLinks(ctx, run)
	if err != nil {
		return nil, err
	}
	n, err := s.newNaming(ctx, run, catalog, run.Holds.With(holds), copiedLinks...)
	if err != nil {
		return nil, err
	}
	r := recordNaming{heldReader{s, n, holds, newHeldConversations(n.aliases, n.links)}, map[collectionName][]collectionName{}}
	if holds.Len() == 0 {
		return r.names, nil
	}
	known := maps.Clone(n.parents)
	anyTied, err := r.survey(ctx, walk)
	if err != nil || !anyTied {
		return r.names, err
	}
	learnt := map[parentKey][]retention.ID{}
	for key, ids := range n.parents {
		learnt[key] = ids[len(known[key]):]
	}
	if err := rememberArchivedPins(ctx, run, n, learnt); err != nil {
		return nil, err
	}
	return r.names, r.findConversations(ctx, walk)
}

// survey learns what only the archive may know: which collections have been parents, and the keys of parents that are gone.
// It reports whether any record can be part of a conversation.
func (r recordNaming) survey(ctx context.Context, walk retention.RecordWalk) (anyTied bool, err error) {
	keyed := storekit.Filter(r.naming.links, func(l link) bool { return l.ParentKey != "" })
	err = walk(ctx, func(record retention.Record) {
		r.followRule(record)
		a := r.read(record)
		for _, name := range a.parents {
			r.conversations.parents[name] = true
		}
		anyTied = anyTied || len(a.parents) > 0 || r.conversations.concern(a.collection)
		for _, l := range linksTo(keyed, a.collection) {
			r.naming.learnParent(l, r.documentOf(a), r.holds)
		}
	})
	return anyTied, err
}

// findConversations claims first and joins afterwards, each in the store and in the archive.
func (r recordNaming) findConversations(ctx context.Context, walk retention.RecordWalk) error {
	for _, collection := range r.naming.catalog.stored() {
		if !r.conversations.concern(r.naming.namesOf(collection)) {
			continue
		}
		if err := r.eachCovered(ctx, collection, func([]named) error { return nil }); err != nil {
			return err
		}
	}
	err := walk(ctx, func(record retention.Record) {
		names, ties := r.describe(record)
		r.conversations.claim(ties, names, r.holds)
	})
	if err != nil || len(r.conversations.claimed) == 0 {
		return err
	}
	if err := r.joinParents(ctx); err != nil {
		return err
	}
	return walk(ctx, func(record retention.Record) {
		a := r.read(record)
		if r.conversations.areParents(a.collection) {
			r.conversations.join(a.collection, r.documentOf(a))
		}
	})
}

func (r recordNaming) names(record retention.Record) retention.Names {
	names, ties := r.describe(record)
	for _, g := range r.conversations.grounds(ties) {
		names = addNew(names, g.name)
	}
	return names
}

// describe returns a record's own names and its parent's, and its ties.
func (r recordNaming) describe(record retention.Record) (retention.Names, []tied) {
	a := r.read(record)
	document := r.documentOf(a)
	names := record.Names()
	for _, t := range r.timesOf(a.collection, document, record.Time) {
		names = addNew(names, r.naming.namesUnder(a.collection, document, t)...)
		names = addNew(names, spell(a.parents, a.parentID, t)...)
	}
	ties := r.conversations.ties(a.collection, document)
	for _, name := range a.parents {
		ties = append(ties, tieOf(name, idField, a.parentID))
	}
	return names, ties
}

// timesOf adds to a record's time those that a message would have in the store, where it can be under several rules at once.
func (r recordNaming) timesOf(collection []collectionName, document bson.Raw, recorded time.Time) []time.Time {
	times := []time.Time{recorded}
	for _, l := range linksFrom(r.naming.links, collection) {
		for _, rule := range r.rulesOn(l.Child) {
			mayPassOver := rule.Collection == l.Child && (rule.OrphansOf != nil || len(rule.selects()) > 0)
			t := rule.timeIn(l.Child).in(document)
			if !mayPassOver && !t.IsZero() && !slices.ContainsFunc(times, t.Equal) {
				times = append(times, t)
			}
		}
	}
	return times
}

// placed is a record, with the collections that it and its parent are from. Each is given by all of its names.
type placed struct {
	data       archived
	id         value
	collection []collectionName
	parents    []collectionName
	parentID   value
}

func (r recordNaming) read(record retention.Record) (a placed) {
	_ = json.Unmarshal(record.Data, &a.data) // what cannot be read still has the names in the record
	name, id := splitRecordID(record.ID)
	a.id = id
	if id.raw().Validate() != nil {
		a.id = textValue(strings.TrimPrefix(string(record.Name), string(name)+"/"))
	}
	a.collection = addNew([]collectionName{name}, r.naming.byUUID[a.data.UUID]...)
	if a.data.UUID == "" {
		a.collection = r.namesOfAnyBearer(name)
	}
	if record.Parent != "" {
		parent, id := r.naming.split(string(record.Parent))
		a.parents = r.namesOfAnyBearer(parent)
		a.parentID = likeliest(id)
	}
	return a
}

func (r recordNaming) namesOfAnyBearer(name collectionName) []collectionName {
	return addNew(r.naming.namesOfAnyBearer(name), r.successors[name]...)
}

// followRule is for a record from a collection that was gone before its name could be remembered.
// If the rule that archived the record is on another collection by now, that is taken to be the same one, renamed.
func (r recordNaming) followRule(record retention.Record) {
	rule := storekit.First(r.Rules, func(rule *rule) bool { return rule.Name == record.ArchivedBy })
	if rule == nil {
		return
	}
	follow := func(former collectionName, successors ...collectionName) {
		for _, name := range successors {
			if !r.naming.knows(former) {
				r.successors[former] = addNew(r.successors[former], r.naming.namesOf(name)...)
			}
		}
	}
	collection, _ := splitRecordID(record.ID)
	if record.Parent != "" && len(rule.Children) > 0 {
		follow(collection, rule.deletesFrom()[1:]...)
	} else {
		follow(collection, rule.Collection)
	}
	links := rule.links()
	if record.Parent != "" && len(links) > 0 {
		parent, _ := r.naming.split(string(record.Parent))
		follow(parent, links[0].Parent)
	}
}

// documentOf spares the parsing where no link and no hold on a person looks into the document, and then gives one with only the _id.
func (r recordNaming) documentOf(a placed) bson.Raw {
	keyed := func(l link) bool { return l.ParentKey != "" }
	isLinked := len(linksFrom(r.naming.links, a.collection)) > 0 || slices.ContainsFunc(linksTo(r.naming.links, a.collection), keyed)
	if isLinked || r.naming.held.mayHave(a.collection) {
		document, err := a.data.document()
		if err == nil {
			return document
		}
	}
	return bson.Raw(bsoncore.NewDocumentBuilder().AppendValue(string(idField), bsoncore.Value{Type: bsoncore.Type(a.id.kind), Data: []byte(a.id.data)}).Build())
}
