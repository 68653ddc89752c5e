package mongodb

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
)

// judge reads documents as one rule sees them.
type judge struct {
	db     database
	rule   *rule
	cutoff time.Time
	holds  holds
	// doubt blocks all that the rule selects.
	doubt string
	// now is the plan's instant, at which coverages and restored keep what they keep.
	now       time.Time
	coverages []coverage
	restored  retention.RestoredUntil
	// onFault, if set, is told of each document that keeps its unit from going.
	onFault func(fault, name string)
}

// sink is given each document of a unit as it is read.
type sink func(u *unit, collection collectionName, document bson.Raw, t time.Time) error

func (s *store) judge(ctx context.Context, run retention.Run, r *rule) (*judge, error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	j := &judge{db: s.db, rule: r, cutoff: r.cutoff(run.Now), now: run.Now, restored: run.Restored}
	j.holds, err = s.resolveHolds(ctx, catalog, run.Holds)
	if err != nil {
		return nil, err
	}
	j.coverages, err = s.coverages(ctx, run, catalog, r)
	if err != nil {
		return nil, err
	}
	j.doubt, err = s.doubt(ctx, run, catalog, r)
	return j, err
}

func versionOf(digest uint64) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(nil, digest))
}

// verdict returns the unit as a plan's item, unless it is simply too young.
func (j *judge) verdict(u *unit) (retention.Item, bool) {
	item := u.Item
	item.Version = versionOf(u.digest)
	switch {
	case u.spared || !u.Time.Before(j.cutoff):
		return item, false
	case u.hold != "":
		return item.Hold(u.hold), true
	case j.doubt != "":
		return item.Block(j.doubt), true
	case u.doubt != "":
		return item.Block(u.doubt), true
	case len(u.delays) > 0:
		return item.Block(u.delays[0].reason), true
	}
	return item, true
}

func (j *judge) fault(u *unit, collection collectionName, id value, fault string) {
	fault = fmt.Sprintf("in %s, %s", collection, fault)
	if u.doubt == "" {
		u.doubt = fault
	}
	if j.onFault != nil {
		j.onFault(fault, nameOf(collection, id))
	}
}

// take adds a document to its unit. The unit is as young as the youngest of its documents.
func (j *judge) take(u *unit, collection collectionName, f timeField, document bson.Raw, to sink) (member, error) {
	written, t, fault := f.read(document)
	m := member{id: idOf(document), time: written, digest: digestOf(document)}
	u.digest += m.digest
	*u.Bytes += int64(len(document))
	if fault != "" {
		j.fault(u, collection, m.id, fault)
	} else if t.After(u.Time) {
		u.Time = t
	}
	if u.hold == "" {
		u.hold = j.holds.covering(collection, document, t)
	}
	if len(j.restored) > 0 {
		j.delayIfRestored(u, recordID(collection, m.id))
	}
	if to == nil {
		return m, nil
	}
	return m, to(u, collection, document, t)
}

func (j *judge) delayIfRestored(u *unit, record retention.ID) {
	reason, keeps := j.restored.Keeping(record, j.now)
	if keeps {
		u.delay(retention.Keeper{Kind: "restore", Name: "archive restore", Until: j.restored[record]}, reason)
	}
}

// read hands the units whose own document matches to visit, a batch at a time. It keeps no payload.
func (j *judge) read(ctx context.Context, query bson.D, to sink, visit func([]*unit) error, opts ...options.Lister[options.FindOptions]) error {
	r := j.rule
	var units []*unit
	links := r.links()
	flush := func() error {
		err := j.relate(ctx, units, to)
		if err == nil {
			err = j.delayByMinimums(ctx, units)
		}
		if err == nil {
			err = visit(units)
		}
		units = nil
		return err
	}
	err := j.db.each(ctx, r.Collection, and(r.selects(), query), func(document bson.Raw) (err error) {
		u := &unit{Item: newItem(r.Collection, idOf(document)), children: make([][]member, len(r.Children))}
		u.Bytes = new(int64)
		if u.own, err = j.take(u, r.Collection, r.Time, document, to); err != nil || !u.Time.Before(j.cutoff) {
			return err
		}
		j.readKeys(u, links, document)
		units = append(units, u)
		if len(units) < r.readSize() {
			return nil
		}
		return flush()
	}, opts...)
	if err != nil || len(units) == 0 {
		return err
	}
	return flush()
}

func (j *judge) readByID(ctx context.Context, ids []value, to sink, visit func([]*unit) error) error {
	return j.read(ctx, among(idField, ids), to, visit, options.Find().SetHint(byID()))
}

// reread returns the batch's units that the rule still selects and that are as they were planned, and its verdicts on them.
func (j *judge) reread(ctx context.Context, batch retention.Batch, to sink) ([]*unit, retention.Batch, error) {
	ids, err := idsOf(batch)
	if err != nil {
		return nil, batch, err
	}
	planned := make(map[retention.ID]string, len(ids))
	for _, item := range batch.Items {
		planned[item.ID] = item.Version
	}
	due, items := make([]*unit, 0, len(ids)), make([]retention.Item, 0, len(ids))
	err = j.readByID(ctx, ids, to, func(units []*unit) error {
		for _, u := range units {
			item, selected := j.verdict(u)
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
