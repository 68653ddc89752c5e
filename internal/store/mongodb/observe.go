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
	o := observer{judge: *j, from: inquiry.From, now: run.Now, see: see}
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
	if err != nil {
		return method, err
	}
	return method, o.lookInUndo(ctx)
}

// observer reports a rule's units.
type observer struct {
	judge
	from retention.Start
	now  time.Time
	see  func(retention.Sighting)
}

// orphans observes the children that have lost their parent.
func (o observer) orphans(c child) observer {
	o.doubt = "the lack of a parent in " + string(o.rule.Collection) + ", and of a rule with orphans_of"
	o.rule = &rule{Collection: c.Collection, Time: c.Time, OrphansOf: &reference{Collection: o.rule.Collection, Key: c.Key, KeyAs: c.KeyAs}}
	return o
}

func (o observer) lookBefore(ctx context.Context, horizon time.Time) error {
	o.cutoff = horizon
	return o.read(ctx, o.rule.Time.notYoung(horizon), nil, o.report)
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
	return o.read(ctx, and(doc(string(f.Field), f.compare("$gte", horizon)), young), nil, o.report,
		options.Find().SetSort(doc(string(f.Field), 1)).SetLimit(documentsPerBatch))
}

func (o observer) report(units []*unit) error {
	for _, u := range units {
		if u.spared {
			continue
		}
		seen := retention.Sighting{Item: string(u.ID), Hold: u.hold, Pin: o.blocks(u)}
		switch {
		case o.from == retention.FromDeleted:
			seen.Time = o.now
		case !u.own.timed():
		case o.from == retention.FromCreated:
			seen.Time, _ = o.rule.Time.decode(u.own.time.raw())
		case u.timed():
			seen.Time = u.Time
		}
		seen.Time = seen.Time.UTC()
		o.see(seen)
	}
	return nil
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

func (m member) timed() bool { return m.time != value{} }

// timed reports whether each of the unit's documents has a time that can be read.
func (u *unit) timed() bool {
	return u.own.timed() && !slices.ContainsFunc(slices.Concat(u.children...), func(m member) bool { return !m.timed() })
}
