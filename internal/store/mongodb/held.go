package mongodb

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// heldReader finds what holds keep in the store's collections, with a few queries for each thousand documents.
type heldReader struct {
	*store
	naming        naming
	holds         retention.Holds
	conversations *heldConversations
}

// named is a document with the names that holds are compared with.
type named struct {
	document bson.Raw
	// rule covers the document, and its time field gives the time. It is empty where no rule does.
	rule string
	time time.Time
	// names have the document's time under each rule that covers it.
	names retention.Names
}

// namingFields are all that it takes to compare a collection's documents with holds.
func (s *store) namingFields(n naming, collection collectionName) (fields []fieldPath) {
	fields = n.held.key.fieldsOf(n.namesOf(collection))
	for _, r := range s.rulesOn(collection) {
		fields = append(fields, r.timeIn(collection).Field)
	}
	return fields
}

// eachCovered visits the documents that the holds name in a collection, without their payloads, and claims their conversations.
func (h heldReader) eachCovered(ctx context.Context, collection collectionName, visit func([]named) error) error {
	queries := h.naming.narrow(h.holds, collection)
	if len(queries) == 0 {
		return nil
	}
	names := h.naming.namesOf(collection)
	pages := storekit.Chunker[bson.Raw]{MaxItems: documentsAtOnce, MaxBytes: bytesAtOnce, Emit: func(page []bson.Raw) error {
		documents, err := h.name(ctx, collection, page)
		if err != nil {
			return err
		}
		documents = slices.DeleteFunc(documents, func(d named) bool { return !h.holds.Cover(d.names...) })
		for _, d := range documents {
			h.conversations.claim(h.conversations.ties(names, d.document), d.names, h.holds)
		}
		return visit(documents)
	}}
	return pages.Finish(h.db.each(ctx, collection, or(queries...), func(document bson.Raw) error {
		if !h.holds.Cover(h.naming.namesUnder(names, document, time.Time{})...) { // no hold matches it, whatever its time
			return nil
		}
		return pages.Add(slices.Clone(document), len(document))
	}, only(h.namingFields(h.naming, collection)...)))
}

// joinParents looks up the parents of the conversations that have been claimed.
func (h heldReader) joinParents(ctx context.Context) error {
	for at, keys := range keysOf(h.conversations.claimed) {
		err := h.eachWithKey(ctx, at, keys, func(collection collectionName, parents []bson.Raw) error {
			for _, parent := range parents {
				h.conversations.join(h.naming.namesOf(collection), parent)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachWithKey visits, without their payloads, the documents that have any form of one of the keys in a field.
func (h heldReader) eachWithKey(ctx context.Context, at keyField, keys []value, visit func(collectionName, []bson.Raw) error) error {
	for _, collection := range h.naming.storedAs(at.collection) {
		for chunk := range slices.Chunk(keys, documentsAtOnce) {
			forms, _ := formsOf(chunk)
			visitPage := func(page []bson.Raw) error { return visit(collection, page) }
			if err := h.db.eachPage(ctx, collection, among(at.field, forms), visitPage, only(h.namingFields(h.naming, collection)...)); err != nil {
				return err
			}
		}
	}
	return nil
}

// name gives documents the times that their rules go by. Of several rules, one under which a hold covers the document comes first.
func (h heldReader) name(ctx context.Context, collection collectionName, page []bson.Raw) ([]named, error) {
	documents := storekit.Map(page, func(document bson.Raw) named { return named{document: document} })
	for _, r := range h.rulesOn(collection) {
		selected, err := h.db.selectedBy(ctx, r, collection, page)
		if err != nil {
			return nil, err
		}
		for i := range documents {
			d := &documents[i]
			if !selected[i] {
				continue
			}
			t := r.timeIn(collection).in(d.document)
			names := h.naming.names(collection, d.document, t)
			if d.rule == "" || !h.holds.Cover(d.names...) && h.holds.Cover(names...) {
				d.rule = r.Name
				d.time = t
			}
			d.names = append(d.names, names...)
		}
	}
	f := h.timeFieldOf(collection)
	for i := range documents {
		d := &documents[i]
		if d.rule == "" {
			d.time = f.in(d.document)
			d.names = h.naming.names(collection, d.document, d.time)
		}
	}
	return documents, nil
}

// selectedBy tells for each of a collection's documents whether a rule covers it. Unlike a reader, it reads no whole conversation.
func (d database) selectedBy(ctx context.Context, r *rule, collection collectionName, page []bson.Raw) ([]bool, error) {
	if collection != r.Collection {
		return d.haveParents(ctx, r.links()[r.childIn(collection)], r.selects(), page)
	}
	selected := slices.Repeat([]bool{true}, len(page))
	if len(r.selects()) > 0 {
		ids := storekit.Map(page, idOf)
		found := map[value]bool{}
		err := d.each(ctx, collection, and(among(idField, ids), r.selects()), func(document bson.Raw) error {
			found[idOf(document)] = true
			return nil
		}, only())
		if err != nil {
			return nil, err
		}
		selected = storekit.Map(ids, func(id value) bool { return found[id] })
	}
	if r.OrphansOf == nil {
		return selected, nil
	}
	parented, err := d.haveParents(ctx, r.links()[0], nil, page)
	for i, hasParent := range parented {
		selected[i] = selected[i] && !hasParent
	}
	return selected, err
}

// haveParents tells for each child whether it has a parent that a query selects.
func (d database) haveParents(ctx context.Context, l link, query bson.D, children []bson.Raw) ([]bool, error) {
	forms, _ := formsOf(slices.Concat(storekit.Map(children, l.keysIn)...))
	found := map[valueKey]bool{}
	err := d.each(ctx, l.Parent, and(among(l.parentField(), forms), query), func(parent bson.Raw) error {
		found[l.keyIn(parent).key()] = true
		return nil
	}, only(l.parentField()))
	return storekit.Map(children, func(child bson.Raw) bool {
		return slices.ContainsFunc(l.namedBy(child), func(form value) bool { return found[form.key()] })
	}), err
}
