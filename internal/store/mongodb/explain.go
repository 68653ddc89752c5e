package mongodb

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// Explain implements retention.Explainer.
func (s *store) Explain(ctx context.Context, run retention.Run, name string) (retention.Explanation, error) {
	catalog, err := s.collections(ctx)
	if err != nil {
		return retention.Explanation{}, err
	}
	before, id, _ := strings.Cut(name, "/")
	collection := collectionName(before)
	for _, known := range catalog.names() { // a collection's name can have a / too
		if rest, ok := strings.CutPrefix(name, string(known)+"/"); ok {
			collection, id = known, rest
		}
	}
	pattern, err := retention.ParseGlob(retention.EscapeGlob(name))
	if err != nil || collection == "" || id == "" || strings.HasPrefix(id, "ObjectId(") {
		return retention.Explanation{}, retention.Usagef("%q is not COLLECTION/ID, such as threads/65a1b2c3d4e5f60718293a4b", name)
	}
	names := map[string]bool{}
	for _, form := range readings(id) {
		names[nameOf(collection, form)] = true
	}
	x := explaining{store: s, run: run, Explanation: retention.Explanation{Standing: retention.Gone, In: func(_ string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool { return names[string(item.ID)] })
	}}}
	err = s.db.eachCopy(ctx, where("collection", "$eq", collection), func(c restoredCopy) error {
		if c.document != nil && names[nameOf(collection, c.id())] {
			x.Details = append(x.Details, "a restore left a copy in database "+string(c.Database)+", to stay until "+retention.FormatTime(c.Until))
		}
		return nil
	})
	if err != nil {
		return x.Explanation, err
	}
	if _, exists := catalog[collection]; !exists {
		x.Details = append(x.Details, "there is no collection "+string(collection)+catalog.suggest(string(collection)))
		return x.Explanation, nil
	} else if x.holds, err = s.resolveHolds(ctx, catalog, run.Holds); err != nil {
		return x.Explanation, err
	}
	var document bson.Raw
	err = s.db.each(ctx, collection, narrow(pattern, collection, nil), func(found bson.Raw) error {
		if document == nil && names[nameOf(collection, idOf(found))] {
			document = slices.Clone(found)
		}
		return nil
	})
	if err == nil && document != nil {
		err = x.explain(ctx, catalog[collection], document)
	}
	return x.Explanation, err
}

// explaining gathers what each rule says of one document.
type explaining struct {
	retention.Explanation
	store *store
	run   retention.Run
	holds holds
}

func (x *explaining) keep(kind, name string, until time.Time) {
	if keeper := (retention.Keeper{Kind: retention.KeeperKind(kind), Name: name, Until: until}); !slices.Contains(x.KeptBy, keeper) {
		x.KeptBy = append(x.KeptBy, keeper)
	}
}

func (x *explaining) canGo(at time.Time) {
	if x.Earliest.IsZero() || at.Before(x.Earliest) {
		x.Earliest = at
	}
}

// noteHolds is a sink.
func (x *explaining) noteHolds(_ *unit, collection collectionName, document bson.Raw, t time.Time) error {
	one := x.holds
	for _, hold := range x.holds.all {
		if one.all = (retention.Holds{hold}); one.covering(collection, document, t) != "" {
			x.keep("hold", hold.Name, time.Time{})
		}
	}
	return nil
}

func (x *explaining) explain(ctx context.Context, c collection, document bson.Raw) error {
	if f, timed := x.store.timeFieldOf(c.Name); timed {
		_, x.Time, _ = f.read(document)
	}
	x.Standing = retention.Live
	err := x.noteHolds(nil, c.Name, document, x.Time)
	for _, r := range x.store.Rules {
		if err == nil && slices.Contains(r.deletesFrom(), c.Name) {
			err = x.byRule(ctx, r, c.Name, document)
		}
	}
	if err != nil || c.isView() {
		return err
	}
	expiries, err := x.store.db.expiries(ctx, c)
	for _, e := range expiries {
		x.Details = append(x.Details, e.what+" heeds no rule or hold")
		if _, t, fault := (timeField{Field: e.field}).read(document); fault == "" {
			x.canGo(t.Add(e.after))
		}
	}
	return err
}

func (x *explaining) byRule(ctx context.Context, r *rule, name collectionName, document bson.Raw) error {
	query := among(idField, []value{idOf(document)})
	child := r.childIn(name)
	if child >= 0 {
		l := r.links()[child]
		query = among(l.parentField(), l.namedBy(document))
	}
	j, err := x.store.judge(ctx, x.run, r)
	if err != nil {
		return err
	}
	j.cutoff = latest // so that young units are read whole too
	return j.read(ctx, query, x.noteHolds, func(units []*unit) error {
		for _, u := range units {
			x.take(j, u, name)
		}
		return nil
	})
}

func (x *explaining) take(j *judge, u *unit, name collectionName) {
	r := j.rule
	if u.spared {
		x.Details = append(x.Details, "it has a parent, so rule "+r.Name+" passes over it")
		return
	}
	x.Rules = append(x.Rules, r.Name)
	if name != r.Collection {
		x.Details = append(x.Details, "it goes with "+string(u.ID))
	} else if len(r.Children) > 0 {
		x.Details = append(x.Details, "it goes with its "+counted(len(slices.Concat(u.children...)), "message")+", and a new one restarts its window")
	}
	due := r.OlderThan.After(u.Time)
	switch {
	case !u.timed():
	case u.Time.Before(r.cutoff(x.run.Now)):
		x.Standing, x.Time = retention.Expired, u.Time
	default:
		x.Time = u.Time
		x.keep("rule", r.Name, due)
	}
	stuck, ends := u.hold != "", []time.Time{due}
	for _, d := range u.delays {
		if d.Until.IsZero() || d.Until.After(due) {
			x.keep(string(d.Kind), d.Name, d.Until)
			stuck = stuck || d.Until.IsZero()
			ends = append(ends, d.Until)
		}
	}
	if j.blocks(u) != "" {
		x.keep("doubt", j.blocks(u), time.Time{})
	} else if !stuck {
		x.canGo(slices.MaxFunc(ends, time.Time.Compare))
	}
}

// Trace finds the conversations that archived messages went with.
func (*store) Trace(batch retention.Batch, records []retention.Record) retention.Batch {
	return batch.Keep(func(item retention.Item) bool {
		// An orphan names its parent too, but was no part of a conversation that ended before it.
		return slices.ContainsFunc(records, func(r retention.Record) bool { return r.Parent == item.ID && !r.Time.After(item.Time) })
	})
}
