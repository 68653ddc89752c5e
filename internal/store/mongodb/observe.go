package mongodb

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
)

// Observe implements retention.Witness.
func (s *store) Observe(ctx context.Context, run retention.Run, inquiry retention.Inquiry, see func(retention.Sighting)) (retention.Method, error) {
	method := retention.Method{
		How:         "read on the primary every document whose time is unreadable, or past the rule or the window, and the next thousand by time",
		NotObserved: []string{"the oplog", "secondaries", "backups", "the storage engine's free pages"},
	}
	at := slices.IndexFunc(s.Rules, func(r *rule) bool { return r.Name == inquiry.Rule })
	if at < 0 {
		method.How = "looked for a document in each collection; without a rule, no field tells its time"
		return method, nil
	}
	r, horizon := s.Rules[at], inquiry.Cutoff.Truncate(time.Second).Add(time.Second)
	if cutoff := r.cutoff(run.Now); cutoff.After(horizon) {
		horizon = cutoff
	}
	j, err := s.judge(ctx, run, r)
	if err != nil {
		return method, err
	}
	o := observer{judge: *j, from: inquiry.From, window: run.Now.Sub(inquiry.Cutoff), see: see}
	switch {
	case inquiry.From != retention.FromDeleted:
		err = o.look(ctx, horizon)
	case len(r.links()) == 0:
		method.How = "read no document, since a collection lists none that was deleted"
	default:
		method.How = "looked on the primary for old documents that have no parent"
		method.NotObserved = append(method.NotObserved, "when a parent was deleted")
		if r.OrphansOf != nil {
			err = o.lookBefore(ctx, horizon)
		}
	}
	for _, c := range r.Children {
		if err == nil && j.doubt == "" && s.leavesOrphans(c) {
			err = o.orphans(c).lookBefore(ctx, horizon)
		}
	}
	if err == nil && inquiry.From != retention.FromDeleted {
		err = j.observeCopies(ctx, see)
	}
	if err != nil {
		return method, err
	}
	return method, o.lookInUndo(ctx)
}

// observer reports a rule's units.
type observer struct {
	judge
	from retention.Start
	// window is how long the obligation lets data stay.
	window time.Duration
	see    func(retention.Sighting)
}

// orphans observes the children that have lost their parent.
func (o observer) orphans(c child) observer {
	o.doubt = "the lack of a parent in " + string(o.rule.Collection) + ", and of a rule with orphans_of"
	parents := c.reference
	parents.Collection = o.rule.Collection
	o.coverages = nil
	o.rule = &rule{Collection: c.Collection, Time: c.Time, OrphansOf: &parents}
	return o
}

func (o observer) lookBefore(ctx context.Context, horizon time.Time) error {
	o.cutoff = horizon
	return o.read(ctx, o.rule.Time.notYoung(horizon), nil, o.reporter(ctx))
}

func (o observer) look(ctx context.Context, horizon time.Time) error {
	f := o.rule.Time
	if f.As == asISO { // these are all read in any case
		return o.lookBefore(ctx, latest)
	} else if err := o.lookBefore(ctx, horizon); err != nil {
		return err
	}
	o.cutoff = latest
	young := noneOf([]bson.D{f.notYoung(horizon)})
	return o.read(ctx, and(doc(string(f.Field), f.compare("$gte", horizon)), young), nil, o.reporter(ctx),
		options.Find().SetSort(doc(string(f.Field), 1)).SetLimit(documentsAtOnce))
}

func (o observer) reporter(ctx context.Context) func([]*unit) error {
	return func(units []*unit) error {
		units = slices.DeleteFunc(units, func(u *unit) bool { return u.spared })
		if o.rule.OrphansOf != nil && o.from == retention.FromLastActivity {
			if err := o.dateBySiblings(ctx, units); err != nil {
				return err
			}
		}
		for _, u := range units {
			o.see(retention.Sighting{Item: string(u.ID), Time: o.start(u).UTC(), Hold: u.hold, Pin: o.pin(u)})
		}
		return nil
	}
}

// pin says what keeps the unit beyond the window, if anything does.
func (o observer) pin(u *unit) string {
	if o.blocks(u) != "" {
		return o.blocks(u)
	}
	for _, d := range u.delays {
		if d.Until.IsZero() || d.Until.After(o.start(u).Add(o.window)) {
			return d.reason
		}
	}
	return ""
}

// start is when the inquiry's clock started for a unit; zero if that is not known.
func (o observer) start(u *unit) (t time.Time) {
	switch {
	case o.from == retention.FromDeleted && o.blocks(u) == "" && u.hold == "" && len(u.delays) == 0: // the next run takes it
		t = o.now
	case o.from == retention.FromCreated && u.own.timed():
		t, _ = o.rule.Time.decode(u.own.time.raw())
	case o.from == retention.FromLastActivity && u.timed():
		t = u.Time
	}
	return t
}

// dateBySiblings gives orphans the last activity of the conversation that they were part of.
func (o observer) dateBySiblings(ctx context.Context, units []*unit) error {
	key, newest := o.rule.OrphansOf.Key, map[valueKey]time.Time{}
	var parents []value
	for _, u := range units {
		if !u.parent.isZero() {
			parents = append(parents, u.parent)
		}
	}
	err := o.db.each(ctx, o.rule.Collection, among(key, parents), func(document bson.Raw) error {
		found, _ := key.valuesIn(document)
		if _, t, _ := o.rule.Time.read(document); len(found) == 1 && t.After(newest[found[0].key()]) {
			newest[found[0].key()] = t
		}
		return nil
	}, only(key, o.rule.Time.Field))
	for _, u := range units {
		if t := newest[u.parent.key()]; t.After(u.Time) {
			u.Time = t
		}
	}
	return err
}

// lookInUndo reports what a run has deleted and still has a copy of.
func (o observer) lookInUndo(ctx context.Context) error {
	undos, err := o.db.unfinished(ctx)
	for _, u := range undos {
		for _, item := range u.Batch.Items {
			if u.Batch.Scope == string(o.rule.Collection) && len(o.rule.Children) > 0 && o.from != retention.FromDeleted {
				o.see(retention.Sighting{Item: string(item.ID) + ", in " + string(undoCollection), Time: item.Time})
			}
		}
	}
	return err
}

// blocks says why no run can delete the unit, if there is a reason.
func (j *judge) blocks(u *unit) string {
	if j.doubt != "" {
		return j.doubt
	}
	return u.doubt
}
