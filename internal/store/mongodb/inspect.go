package mongodb

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// unseenCopies are the places that can have a document after it is deleted.
var unseenCopies = []string{"the oplog", "secondaries", "backups", "the storage engine's free pages"}

var method = retention.Method{
	How: "read on the primary every document whose time is unreadable, or past the rule or the window, and the next thousand by time; " +
		"a thousand in each collection that no rule covers; and all restored documents and undo copies",
	NotObserved: append(slices.Clone(unseenCopies), "when the application deleted a parent"),
}

// inspection is one call of Inspect. This file chooses the documents to read, and finding.go says what is known of each.
type inspection struct {
	*store
	run     retention.Run
	query   retention.Query
	found   func(retention.Finding)
	catalog catalog
	naming  naming
	// asked is what a query by name or by holds asks for.
	asked    retention.Holds
	expiries map[collectionName][]expiry
	readers  map[*rule][]*reader
	// counted has the held conversations that a finding has counted already.
	counted map[countedFor]bool
}

// countedFor is a conversation, and the ID of a hold on it.
type countedFor struct{ conversation, hold string }

// Inspect reports the documents in the store's collections, and then keeptil's own copies of them.
func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (_ retention.Method, err error) {
	in := &inspection{store: s, run: run, query: query, found: found, readers: map[*rule][]*reader{}, counted: map[countedFor]bool{}}
	list := s.collections
	if query.ForHolds() { // a hold may be placed before the database has any collection
		list = s.db.catalog
	}
	in.catalog, err = list(ctx)
	if err != nil {
		return method, err
	}
	in.expiries, err = s.db.allExpiries(ctx, in.catalog)
	if err != nil {
		return method, err
	}
	in.asked, err = in.askedFor()
	if err != nil {
		return method, err
	}
	in.naming, err = s.newNaming(ctx, run, in.catalog, run.Holds.With(in.asked))
	if err != nil {
		return method, err
	}
	readCollections := in.readByName
	if in.asked.Len() == 0 {
		readCollections = in.readByRule
	}
	// One place that cannot be read hides nothing that is overdue in another.
	return method, errors.Join(readCollections(ctx), in.readRestoredCopies(ctx), in.readUnlistedCopies(ctx), in.readUndoCopies(ctx))
}

// askedFor gives a query by name the form of a hold on that name. A query by neither asks for no holds.
func (in *inspection) askedFor() (retention.Holds, error) {
	name := in.query.Name
	if name == "" {
		return in.query.Holds, nil
	}
	collection, id := in.catalog.split(name)
	pattern, err := retention.ParseGlob(retention.EscapeGlob(name))
	if err != nil || collection == "" || id == "" || strings.HasPrefix(id, "ObjectId(") {
		return retention.Holds{}, retention.Usagef("%q is not COLLECTION/ID, such as threads/65a1b2c3d4e5f60718293a4b", name)
	}
	if _, exists := in.catalog[collection]; !exists {
		detail := "there is no collection " + string(collection) + in.catalog.suggest(string(collection))
		in.found(retention.Finding{Names: retention.Named(name, time.Time{}), Standing: retention.Gone, Details: []string{detail}})
	}
	return retention.NewHolds(retention.Hold{Match: retention.Pattern{Glob: pattern}}), nil
}

func (in *inspection) readByName(ctx context.Context) error {
	for _, name := range in.catalog.stored() {
		queries := in.naming.narrow(in.asked, name)
		if len(queries) == 0 {
			continue
		}
		if err := in.readDocuments(ctx, name, or(queries...), func(*located) bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

// readByRule reports each document once for each of its rules: among the units of that rule, or the restored, or the uncovered.
func (in *inspection) readByRule(ctx context.Context) error {
	deadline := in.query.Deadline
	for _, r := range in.Rules {
		if deadline != nil && deadline.Rule != r.Name {
			continue
		}
		readers, err := in.readersOf(ctx, r)
		if err != nil {
			return err
		}
		for _, rd := range readers {
			if err := in.readRule(ctx, rd); err != nil {
				return err
			}
		}
	}
	for name, ids := range idsByCollection(in.run.Restored) {
		for chunk := range slices.Chunk(ids, documentsAtOnce) {
			if err := in.readDocuments(ctx, name, among(idField, chunk), func(l *located) bool { return l.restored }); err != nil {
				return err
			}
		}
	}
	if deadline != nil && deadline.Rule != "" {
		return nil
	}
	return in.readUncovered(ctx)
}

// readRule narrows by the rule's time field, where the query has a deadline.
func (in *inspection) readRule(ctx context.Context, rd *reader) error {
	deadline := in.query.Deadline
	f := rd.rule.Time
	switch {
	case deadline != nil && deadline.From == retention.FromDeleted && rd.rule.OrphansOf == nil:
		return nil // of a collection's documents, only orphans have stopped being current
	case deadline == nil || f.As == asISO:
		return in.readUnits(ctx, rd, nil)
	}
	horizon := retention.Latest(deadline.Cutoff.Truncate(time.Second).Add(time.Second), rd.rule.cutoff(in.run.Now))
	old := f.notYoung(horizon)
	if err := in.readUnits(ctx, rd, old); err != nil {
		return err
	}
	for _, typed := range f.byType() {
		young := and(doc(string(f.Field), typed.compare("$gte", horizon)), noneOf([]bson.D{old}))
		if err := in.readUnits(ctx, rd, young, options.Find().SetSort(doc(string(f.Field), 1)).SetLimit(documentsAtOnce)); err != nil {
			return err
		}
	}
	return nil
}

// readUncovered takes only a sample for a deadline. Nothing deletes these documents, so one of them decides the verdict.
func (in *inspection) readUncovered(ctx context.Context) (err error) {
	uncovered := func(l *located) bool { return len(l.owners) == 0 && !l.restored }
	for _, name := range in.catalog.stored() {
		filters, whole := in.filtersOn(name)
		if in.query.Deadline == nil {
			err = in.readDocuments(ctx, name, bson.D{}, uncovered)
		} else if !whole {
			err = in.readDocuments(ctx, name, and(noneOf(filters)), uncovered, options.Find().SetLimit(documentsAtOnce))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readDocuments starts from documents, and looks up the units that they belong to. It reports those that are wanted.
func (in *inspection) readDocuments(ctx context.Context, name collectionName, query bson.D, wanted func(*located) bool, opts ...findOption) error {
	if in.query.ForHolds() {
		opts = append(opts, only(in.namingFields(in.naming, name)...))
	}
	return in.db.eachPage(ctx, name, query, func(page []bson.Raw) error {
		documents := storekit.Map(page, func(document bson.Raw) *located { return in.locate(name, document) })
		if err := in.addOwners(ctx, documents, nil); err != nil {
			return err
		}
		for _, l := range documents {
			if wanted(l) {
				in.report(l.conversation, in.findings(l)...)
			}
		}
		return nil
	}, opts...)
}

// readUnits starts from a rule's units. A conversation is one finding, or one for each part that is kept in another way.
func (in *inspection) readUnits(ctx context.Context, rd *reader, query bson.D, opts ...findOption) error {
	documents := map[*unit][]*located{}
	collect := func(u *unit, name collectionName, document bson.Raw, t time.Time) error {
		l := in.locate(name, document)
		l.owners = []owner{{u, rd, t}}
		if !l.restored {
			documents[u] = append(documents[u], l)
		}
		return nil
	}
	return rd.read(ctx, query, collect, func(units []*unit) error {
		defer clear(documents)
		units = slices.DeleteFunc(units, func(u *unit) bool { return u.hasParent })
		byUnit := storekit.Map(units, func(u *unit) []*located { return documents[u] })
		if err := in.addOwners(ctx, slices.Concat(byUnit...), rd.rule); err != nil {
			return err
		}
		for _, members := range byUnit {
			var parts []retention.Finding
			for _, l := range members {
				parts = storekit.AddPiece(parts, in.findings(l)[0], in.run.Holds)
			}
			if len(parts) > 0 {
				in.report(members[0].conversation, parts...)
			}
		}
		return nil
	}, opts...)
}

// addOwners asks the rules which of the documents they cover. known, if set, is a rule that has been asked already.
func (in *inspection) addOwners(ctx context.Context, documents []*located, known *rule) error {
	byCollection := storekit.GroupBy(documents, func(l *located) collectionName { return l.collection })
	for name, some := range byCollection {
		// A hold's count goes by names and times alone, and should not wait for whole conversations to be read.
		if in.query.ForHolds() && !in.timesDiffer(name) {
			continue
		}
		for _, r := range in.rulesOn(name) {
			if known != nil && (r == known || !in.overlaps(r, known)) {
				continue
			}
			if err := in.addOwnersUnder(ctx, r, name, some); err != nil {
				return err
			}
		}
	}
	return nil
}

func (in *inspection) addOwnersUnder(ctx context.Context, r *rule, name collectionName, documents []*located) error {
	readers, err := in.readersOf(ctx, r)
	for _, rd := range readers {
		owners, err := rd.owners(ctx, name, storekit.Map(documents, func(l *located) value { return l.id }))
		if err != nil {
			return err
		}
		for _, l := range documents {
			if o, covered := owners[l.id]; covered {
				l.owners = append(l.owners, o)
			}
		}
	}
	return err
}

// readersOf returns the rule's reader, and one for each child collection whose orphans no rule takes. The rule answers for those too.
func (in *inspection) readersOf(ctx context.Context, r *rule) ([]*reader, error) {
	if in.readers[r] != nil {
		return in.readers[r], nil
	}
	rd, err := in.newReader(ctx, in.run, r)
	if err != nil {
		return nil, err
	}
	rd.cutoff = latest // so that young units are read whole too
	rd.readsSiblings = true
	in.readers[r] = []*reader{rd}
	for _, c := range r.Children {
		if rd.doubt != "" || !in.leavesOrphans(c) {
			continue
		}
		parents := c.reference
		parents.Collection = r.Collection
		orphans := *rd
		orphans.rule = &rule{Name: r.Name, Collection: c.Collection, Time: c.Time, OrphansOf: &parents}
		orphans.doubt = "the lack of a parent in " + string(r.Collection) + ", and of a rule with orphans_of"
		orphans.coverages = nil
		in.readers[r] = append(in.readers[r], &orphans)
	}
	return in.readers[r], nil
}
