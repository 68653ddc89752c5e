package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// search finds some people's documents, for Find, the plan and the check alike.
type search struct {
	*store
	run      retention.Run
	people   retention.People
	key      personalKey
	naming   naming
	minimums []coverage
}

// sighting is a document of one or more of the people. The document is valid only during its visit.
type sighting struct {
	at       place
	document bson.Raw
	matches  []match
	// listedAs is one of Searched.Places.
	listedAs string
	names    retention.Names
	// doubt keeps the document from any change, and minimums only from being deleted.
	doubt    string
	minimums []retention.Keeper
	// entry is set for a restored copy.
	entry *copyEntry
}

func (f sighting) hit(m match) retention.Hit {
	hit := retention.Hit{Finding: retention.Finding{Names: f.names, Standing: retention.Live}, Whose: m.Whose, Place: f.listedAs}
	switch {
	case m.isNone():
		hit.Standing = retention.Gone
		return hit
	case m.deletes:
		hit.Keepers = slices.Clone(f.minimums)
	}
	if f.doubt != "" {
		hit.Keepers = append(hit.Keepers, retention.Doubt(f.doubt))
	}
	if m.hasOtherParent() {
		hit.Keepers = append(hit.Keepers, retention.Doubt(fmt.Sprintf("it is also the child of %q, which stays", m.otherParent)))
	}
	return hit
}

// untrustedError says why the `personal` key cannot be searched.
type untrustedError struct{ error }

func (s *store) newSearch(ctx context.Context, run retention.Run, people retention.People) (*search, error) {
	catalog, err := s.collections(ctx)
	if err != nil {
		return nil, err
	}
	doubt, err := s.doubtPersonal(ctx, run, catalog)
	if err != nil {
		return nil, err
	}
	if doubt.why != "" {
		return nil, untrustedError{fmt.Errorf("%s; %s", doubt.why, doubt.remedy)}
	}
	q := &search{store: s, run: run, people: people, key: s.personalKey()}
	q.naming, err = s.newNaming(ctx, run, catalog, run.Holds)
	if err != nil {
		return nil, err
	}
	q.minimums, err = s.allCoverages(ctx, run, catalog)
	return q, err
}

func collectionPlace(name collectionName) string { return "collection " + string(name) }

// Find reports the people's documents in the store's collections, and then keeptil's own copies of them.
func (s *store) Find(ctx context.Context, run retention.Run, asked retention.Search, found func(retention.Hit) error) (retention.Searched, error) {
	searched := retention.Searched{
		Places:      append(storekit.Map(s.personalKey().collections(), collectionPlace), restoredPlace, undoPlace),
		NotObserved: slices.Clone(unseenCopies),
	}
	q, err := s.newSearch(ctx, run, asked.People)
	if err != nil {
		return searched, err
	}
	report := func(f sighting) error {
		for _, m := range f.matches {
			hit := f.hit(m)
			if asked.WithData {
				hit.Data = q.export(f)
			}
			if err := found(hit); err != nil {
				return err
			}
		}
		return nil
	}
	if err := q.eachLive(ctx, report); err != nil {
		return searched, err
	}
	if err := q.eachRestored(ctx, bson.D{}, report); err != nil {
		return searched, err
	}
	if err := q.eachUnlisted(ctx, report); err != nil {
		return searched, err
	}
	if err := q.eachUndoCopy(ctx, report); err != nil {
		return searched, err
	}
	isAny, err := q.findInHeadless(ctx, found)
	if isAny {
		searched.NotObserved = append(searched.NotObserved, "all but the text of an undo copy that a run was still writing or dropping")
	}
	return searched, err
}

// export gives relaxed Extended JSON, or the document's bytes where it has no such form.
func (q *search) export(f sighting) []byte {
	own := q.key.probesOn(q.namesOf(f.at)).withoutOthers(q.people.Having, f.document)
	text, err := bson.MarshalExtJSON(own, false, false)
	if err != nil {
		return storekit.Encode([]byte(own))
	}
	return text
}

// namesOf goes by the store's collections for a copy too, which has the name that its collection had when it was archived.
func (q *search) namesOf(at place) []collectionName { return q.naming.namesOf(at.collection) }

func (q *search) sight(at place, listedAs string, document bson.Raw) sighting {
	return sighting{at: at, listedAs: listedAs, document: document, matches: q.key.match(q.people, q.namesOf(at), document)}
}

// eachLive visits the people's documents in the store's own collections.
func (q *search) eachLive(ctx context.Context, visit func(sighting) error) error {
	for _, name := range q.key.collections() {
		err := q.eachID(ctx, place{q.Database, name}, func(ids []value) error { return q.readLive(ctx, name, ids, visit) })
		if err != nil {
			return err
		}
	}
	return nil
}

// eachID finds the people's documents in a collection without their payloads, since it may have to read all of it.
func (q *search) eachID(ctx context.Context, at place, visit func([]value) error) error {
	collection := q.namesOf(at)
	queries := q.key.narrow(q.people, collection)
	if len(queries) == 0 {
		return nil
	}
	ids := storekit.Chunker[value]{MaxItems: documentsAtOnce, Emit: visit}
	return ids.Finish(q.db.sibling(at.database).each(ctx, at.collection, or(queries...), func(document bson.Raw) error {
		if len(q.key.by(q.people, collection, document)) == 0 {
			return nil
		}
		return ids.Add(idOf(document), 0)
	}, only(q.key.fieldsOf(collection)...)))
}

// readLive visits those of some documents that are the people's, with all that keeps them.
func (q *search) readLive(ctx context.Context, name collectionName, ids []value, visit func(sighting) error) error {
	return q.db.eachPage(ctx, name, among(idField, ids), func(page []bson.Raw) error {
		documents, err := heldReader{store: q.store, naming: q.naming, holds: q.run.Holds}.name(ctx, name, page)
		if err != nil {
			return err
		}
		minimums, err := q.keptByMinimums(ctx, name, documents)
		if err != nil {
			return err
		}
		shared, err := q.sharedKeys(ctx, name, page)
		if err != nil {
			return err
		}
		for _, d := range documents {
			f := q.sight(place{q.Database, name}, collectionPlace(name), d.document)
			f.names = d.names
			f.minimums = minimums[idOf(d.document)]
			f.doubtShared(shared)
			if err := visit(f); err != nil {
				return err
			}
		}
		return nil
	}, options.Find().SetHint(byID()))
}

// keptByMinimums gives the obligations that keep each of some documents of one collection.
func (q *search) keptByMinimums(ctx context.Context, name collectionName, documents []named) (map[value][]retention.Keeper, error) {
	onWholeStore := q.run.Minimums.Where(func(m retention.Minimum) bool { return m.Rule == "" })
	units := map[value]*unit{}
	for _, d := range documents {
		u := &unit{}
		units[idOf(d.document)] = u
		u.keepers = onWholeStore.Keepers(retention.Times{Created: d.time, LastActivity: d.time}, q.run.Now)
	}
	for _, c := range q.minimums {
		if err := c.keepIn(ctx, name, units, q.run.Now); err != nil {
			return nil, err
		}
	}
	keepers := map[value][]retention.Keeper{}
	for id, u := range units {
		keepers[id] = u.keepers
	}
	return keepers, nil
}

// sharedKeys finds the keys of some parents that a document which stays has too. Nothing tells their children from that one's.
func (q *search) sharedKeys(ctx context.Context, name collectionName, parents []bson.Raw) (map[retention.Who]link, error) {
	shared := map[retention.Who]link{}
	collection := q.naming.namesOf(name)
	for _, l := range linksTo(q.key.links, collection) {
		forms, _ := formsOf(slices.Concat(storekit.Map(parents, l.parentKeysIn)...))
		err := q.db.each(ctx, name, among(l.parentField(), forms), func(other bson.Raw) error {
			if slices.ContainsFunc(q.key.match(q.people, collection, other), func(m match) bool { return m.deletes }) {
				return nil
			}
			for _, key := range l.parentKeysIn(other) {
				shared[retention.Who{Identifier: l.deletedParents(), Value: l.keyText(key)}] = l
			}
			return nil
		}, only(q.key.fieldsOf(collection)...))
		if err != nil {
			return nil, err
		}
	}
	return shared, nil
}

// doubtShared keeps a parent that has one of sharedKeys, and keeps it from teaching that.
func (f *sighting) doubtShared(shared map[retention.Who]link) {
	for i := range f.matches {
		f.matches[i].Learnt = slices.DeleteFunc(f.matches[i].Learnt, func(who retention.Who) bool {
			l, isShared := shared[who]
			if isShared {
				f.doubt = fmt.Sprintf("another document in %s has the same %s, so their children cannot be told apart", l.Parent, l.parentField())
			}
			return isShared
		})
	}
}
