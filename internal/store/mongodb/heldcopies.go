package mongodb

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// copiedLinkMemos have the links that the policy had while holds made copies. A hold pins only those of the day
// on which it is placed, and a copy must stay held when a later link, by which it was made, leaves the policy again.
const copiedLinkMemos = "copied link/"

func loadCopiedLinks(ctx context.Context, run retention.Run) ([]link, error) {
	links, err := storekit.LoadJSON[link](ctx, run.Memos, copiedLinkMemos)
	return slices.Collect(maps.Values(links)), err
}

func rememberCopiedLinks(ctx context.Context, run retention.Run, links []link) error {
	known, err := loadCopiedLinks(ctx, run)
	if err != nil {
		return err
	}
	for _, l := range links {
		if slices.Contains(known, l) {
			continue
		}
		if err := storekit.SaveJSON(ctx, run.Memos, copiedLinkMemos+string(storekit.Encode(l)), l); err != nil {
			return err
		}
	}
	return nil
}

// heldCopier is one pass that copies what holds keep.
type heldCopier struct {
	heldReader
	to retention.HoldCopies
}

// copyHeld offers every document that the holds name, and then the rest of those documents' conversations.
func (s *store) copyHeld(ctx context.Context, run retention.Run, holds retention.Holds, to retention.HoldCopies) error {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return err
	}
	n, err := s.newNaming(ctx, run, catalog, run.Holds.With(holds))
	if err != nil {
		return err
	}
	if err := errors.Join(rememberCollections(ctx, run, catalog), rememberCopiedLinks(ctx, run, n.links)); err != nil {
		return err
	}
	c := heldCopier{heldReader{s, n, holds, newHeldConversations(n.aliases, s.conversationLinks())}, to}
	for _, collection := range catalog.stored() {
		if err := c.eachCovered(ctx, collection, func(documents []named) error { return c.copy(ctx, collection, documents) }); err != nil {
			return err
		}
	}
	if err := c.joinParents(ctx); err != nil {
		return err
	}
	return c.copyNeighbours(ctx)
}

// copyNeighbours copies the documents of held conversations that no hold names.
func (c heldCopier) copyNeighbours(ctx context.Context) error {
	keys := keysOf(c.conversations.whole)
	wanted := map[keyField][]value{}
	for _, l := range c.conversations.links {
		parentID := keyField{l.Parent, idField}
		wanted[parentID] = keys[parentID]
		childKey := keyField{l.Child, l.Key}
		wanted[childKey] = slices.Concat(wanted[childKey], keys[keyField{l.Parent, l.parentField()}])
	}
	for at, keys := range wanted {
		err := c.eachWithKey(ctx, at, keys, func(collection collectionName, page []bson.Raw) error {
			documents, err := c.name(ctx, collection, page)
			if err != nil {
				return err
			}
			return c.copy(ctx, collection, slices.DeleteFunc(documents, func(d named) bool { return c.holds.Cover(d.names...) }))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// copy reads some documents whole. They may have changed meanwhile, so it names them again.
func (c heldCopier) copy(ctx context.Context, collection collectionName, documents []named) error {
	if len(documents) == 0 {
		return nil
	}
	ids := storekit.Map(documents, func(d named) value { return idOf(d.document) })
	return c.db.eachPage(ctx, collection, among(idField, ids), func(page []bson.Raw) error {
		whole, err := c.name(ctx, collection, page)
		if err != nil {
			return err
		}
		parents := parentNames{db: c.db, links: c.naming.parentsOf(collection), known: map[parentKey]retention.ID{}}
		if err := parents.lookUp(ctx, page...); err != nil {
			return err
		}
		for _, d := range whole {
			if err := c.offer(collection, d, parents.of(d.document)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c heldCopier) offer(collection collectionName, d named, parent retention.ID) error {
	hold, covered := c.holds.Covering(d.names...)
	if !covered {
		grounds := c.conversations.grounds(c.conversations.ties(c.naming.namesOf(collection), d.document))
		if len(grounds) == 0 {
			return nil
		}
		hold = grounds[0].hold
	}
	record, err := newRecord(collection, c.naming.uuids[collection], d.document, d.time)
	if err != nil {
		return err
	}
	record.Parent = parent
	return c.to.Add(d.rule, hold, record)
}
