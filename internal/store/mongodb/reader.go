package mongodb

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// reader reads documents as the units of one rule.
type reader struct {
	db   database
	run  retention.Run
	rule *rule
	// cutoff spares the reader from completing a unit whose own document is no older.
	cutoff time.Time
	naming naming
	// doubt blocks all that the rule selects, and remedy says how to end that.
	doubt, remedy string
	coverages     []coverage
	// readsSiblings makes the reader fill in unit.newestSibling.
	readsSiblings bool
	// onFault, if set, is told of each document that keeps its unit from going.
	onFault func(fault, name string)
}

// sink is given each document of a unit as it is read.
type sink func(u *unit, collection collectionName, document bson.Raw, t time.Time) error

func (s *store) newReader(ctx context.Context, run retention.Run, r *rule) (*reader, error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	rd := &reader{db: s.db, rule: r, cutoff: r.cutoff(run.Now), run: run}
	rd.naming, err = s.newNaming(ctx, run, catalog, run.Holds)
	if err != nil {
		return nil, err
	}
	rd.coverages, err = s.coverages(ctx, run, catalog, r)
	if err != nil {
		return nil, err
	}
	doubt, err := s.doubt(ctx, run, catalog, r)
	// With a misspelt field, a hold on a person would keep nothing.
	if err == nil && doubt.why == "" && run.HeldPeople.Len() > 0 {
		doubt, err = s.doubtPersonal(ctx, run, catalog)
	}
	rd.doubt, rd.remedy = doubt.why, doubt.remedy
	return rd, err
}

func versionOf(digest uint64) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(nil, digest))
}

// decide returns the unit as a plan's item, unless it is simply too young. A hold on any of its documents keeps all of it.
func (rd *reader) decide(u *unit) (_ retention.Item, selected bool) {
	item := u.Item
	item.Version = versionOf(u.digest)
	switch {
	case u.hasParent || !u.Time.Before(rd.cutoff):
		return item, false
	case u.hold != "":
		return item.Hold(u.hold), true
	}
	return storekit.Decide(rd.run, retention.Finding{Keepers: rd.obstacles(u)}, item)
}

// obstacles are all that keep a unit, besides its rule's window and the holds.
func (rd *reader) obstacles(u *unit) []retention.Keeper {
	doubt := cmp.Or(rd.doubt, u.doubt)
	if doubt == "" {
		return u.keepers
	}
	return append([]retention.Keeper{retention.Doubt(doubt)}, u.keepers...)
}

func (rd *reader) fault(u *unit, collection collectionName, id value, fault string) {
	fault = fmt.Sprintf("in %s, %s", collection, fault)
	if collection == rd.rule.Collection {
		u.doubt = cmp.Or(u.doubt, fault)
	} else { // the item's own name does not tell which of its children it is
		u.doubt = cmp.Or(u.doubt, fmt.Sprintf("%s (document %q)", fault, nameOf(collection, id)))
	}
	if rd.onFault != nil {
		rd.onFault(fault, nameOf(collection, id))
	}
}

// take adds a document to its unit. The unit is as young as the youngest of its documents.
func (rd *reader) take(u *unit, collection collectionName, f timeField, document bson.Raw, to sink) (member, error) {
	written, t, fault := f.read(document)
	m := member{id: idOf(document), time: written, digest: digestOf(document)}
	u.digest += m.digest
	*u.Bytes += int64(len(document))
	if fault != "" {
		u.untimed = true
		rd.fault(u, collection, m.id, fault)
	} else if t.After(u.Time) {
		u.Time = t
	}
	if u.hold == "" && rd.run.Holds.Len() > 0 {
		hold, _ := rd.run.Holds.Covering(rd.naming.names(collection, document, t)...)
		u.hold = hold.Name
	}
	if len(rd.run.Restored) > 0 {
		u.keepers = storekit.AddKeepers(u.keepers, rd.run.Restored.Keepers(recordID(collection, m.id), rd.run.Now)...)
	}
	if to == nil {
		return m, nil
	}
	return m, to(u, collection, document, t)
}

// read hands the units whose own document matches to visit, a batch at a time. It keeps no payload.
func (rd *reader) read(ctx context.Context, query bson.D, to sink, visit func([]*unit) error, opts ...findOption) error {
	r := rd.rule
	links := r.links()
	chunks := storekit.Chunker[*unit]{MaxItems: r.readSize(), Emit: func(units []*unit) error {
		if err := rd.relate(ctx, units, to); err != nil {
			return err
		}
		if err := rd.keepByMinimums(ctx, units); err != nil {
			return err
		}
		return visit(units)
	}}
	err := rd.db.each(ctx, r.Collection, and(r.selects(), query), func(document bson.Raw) (err error) {
		u := &unit{Item: newItem(r.Collection, idOf(document)), children: make([][]member, len(r.Children))}
		u.Bytes = new(int64)
		u.own, err = rd.take(u, r.Collection, r.Time, document, to)
		if err != nil || !u.Time.Before(rd.cutoff) {
			return err
		}
		rd.readKeys(u, links, document)
		return chunks.Add(u, 0)
	}, opts...)
	return chunks.Finish(err)
}

func (rd *reader) readByID(ctx context.Context, ids []value, to sink, visit func([]*unit) error) error {
	if rd.doubt != "" { // the collection may be of a type that has no such index
		return rd.read(ctx, among(idField, ids), to, visit)
	}
	return rd.read(ctx, among(idField, ids), to, visit, options.Find().SetHint(byID()))
}

// reread returns the batch's units that the rule still selects and that are as they were planned, and its decisions on them.
func (rd *reader) reread(ctx context.Context, batch retention.Batch, to sink) ([]*unit, retention.Batch, error) {
	ids, err := idsIn(rd.rule.Collection, batch.Items)
	if err != nil {
		return nil, batch, err
	}
	planned := make(map[retention.ID]string, len(ids))
	for _, item := range batch.Items {
		planned[item.ID] = item.Version
	}
	due := make([]*unit, 0, len(ids))
	items := make([]retention.Item, 0, len(ids))
	err = rd.readByID(ctx, ids, to, func(units []*unit) error {
		for _, u := range units {
			item, selected := rd.decide(u)
			if selected && item.Version == planned[item.ID] {
				items = append(items, item)
				if item.Status == retention.Due {
					due = append(due, u)
				}
			}
		}
		return nil
	})
	return due, batch.With(items), retryable(err)
}

// recheck is reread on several connections.
func (rd *reader) recheck(ctx context.Context, batch retention.Batch) (units []*unit, _ retention.Batch, _ error) {
	type found struct {
		units []*unit
		batch retention.Batch
	}
	chunks, err := overlap.Chunks(batch.Items, documentsAtOnce, connections, func(chunk []retention.Item) (f found, err error) {
		f.units, f.batch, err = rd.reread(ctx, batch.With(chunk), nil)
		return f, err
	})
	units = slices.Concat(storekit.Map(chunks, func(f found) []*unit { return f.units })...)
	items := slices.Concat(storekit.Map(chunks, func(f found) []retention.Item { return f.batch.Items })...)
	return units, batch.With(items), err
}
