package mongodb

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// located is a document in one of the store's collections, without its payload.
type located struct {
	collection collectionName
	id         value
	// base is what is known of it whatever rule covers it.
	base         retention.Finding
	conversation string
	// restored is set if a restore put it back.
	restored bool
	// owners has one unit for each rule that covers it.
	owners []owner
}

func (in *inspection) locate(name collectionName, document bson.Raw) *located {
	l := &located{collection: name, id: idOf(document), conversation: in.naming.conversation(name, document)}
	t := in.timeFieldOf(name).in(document)
	l.base = retention.Finding{
		Names: in.naming.names(name, document, t), Standing: retention.Live, Current: true,
		Times: retention.Times{Created: t, LastActivity: t},
	}
	_, l.restored = in.run.Restored[recordID(name, l.id)]
	for _, e := range in.expiries[name] {
		in.explain(&l.base, e.bearingOn(document))
		at := e.timeFor(document)
		if !e.partial && !at.IsZero() && at.Before(cmp.Or(l.base.Expires, latest)) {
			l.base.Expires = at
		}
	}
	return l
}

// findings has one for each rule that covers the document, or else one with no rule.
func (in *inspection) findings(l *located) []retention.Finding {
	findings := storekit.Map(l.owners, func(o owner) retention.Finding { return in.findingUnder(l, o) })
	if len(findings) == 0 {
		findings = append(findings, l.base)
	}
	storekit.KeepBySoonest(findings, in.run.Now)
	if l.restored {
		in.markRestored(l, findings)
	}
	return findings
}

// findingUnder goes by the same unit and obstacles as reader.decide does for the plan.
func (in *inspection) findingUnder(l *located, o owner) retention.Finding {
	r := o.reader.rule
	f := l.base
	f.Names = storekit.Map(f.Names, func(name retention.Name) retention.Name { return retention.Name{Text: name.Text, Time: o.created} })
	f.Rules = []string{r.Name}
	f.Times = retention.Times{Created: o.created}
	if !o.untimed {
		f.Times.LastActivity = retention.Latest(o.Time, o.newestSibling)
		storekit.KeepForWindow(&f, in.run, "rule "+r.Name, r.OlderThan, o.Time)
	}
	if o.hold != "" && !in.run.Holds.Cover(f.Names...) {
		f.Keepers = append(f.Keepers, retention.Neighbour(o.hold, "conversation"))
	}
	f.Keepers = append(f.Keepers, o.reader.obstacles(o.unit)...)

	switch {
	case r.OrphansOf != nil:
		// Nothing records when the parent went. The orphan's own time is the earliest that it can have been,
		// which is good enough while the orphan is young. For an old one, the time stays unknown.
		f.Current = false
		if f.Standing == retention.Live {
			f.Times.Deleted = o.created
		}
	case l.collection != r.Collection:
		in.explain(&f, "it goes with "+string(o.ID))
	case len(r.Children) > 0:
		in.explain(&f, "it goes with its "+storekit.Counted(o.childCount(), "message")+", and a new one restarts its window")
	}
	return f
}

// markRestored keeps a document's first deletion, and the rule that archived it, whatever covers it now.
func (in *inspection) markRestored(l *located, findings []retention.Finding) {
	record := recordID(l.collection, l.id)
	for i := range findings {
		findings[i].Current = false
		findings[i].Times.Deleted = in.run.FirstDeleted[record]
	}
	first := &findings[0]
	if len(l.owners) == 0 {
		first.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: "the lack of a rule that selects the restored document"}}
	}
	for _, rule := range in.rulesFor(in.run.ArchivedBy[record], l.collection) {
		if !slices.ContainsFunc(findings, func(f retention.Finding) bool { return f.Under(rule) }) {
			first.Rules = append(first.Rules, rule)
		}
	}
}

// report passes findings on. A hold counts a conversation as one item, as a plan does, so a finding
// is a Part once every hold that covers it has counted its conversation.
func (in *inspection) report(conversation string, findings ...retention.Finding) {
	holds := in.run.Holds
	if in.query.ForHolds() {
		holds = in.query.Holds
	}
	for _, f := range findings {
		if conversation != "" {
			f.Part = in.count(conversation, holds.AllCovering(f.Names...))
		}
		in.found(f)
	}
}

// count notes that holds have counted a conversation, and reports whether all of them had before.
func (in *inspection) count(conversation string, holds []retention.Hold) (again bool) {
	again = len(holds) > 0
	for _, hold := range holds {
		again = again && in.counted[countedFor{conversation, hold.ID}]
		in.counted[countedFor{conversation, hold.ID}] = true
	}
	return again
}

// explain adds a detail to the finding that was asked for by its own name. It ignores case, as the names of hex ids do.
func (in *inspection) explain(f *retention.Finding, detail string) {
	if strings.EqualFold(f.Names.Own().Text, in.query.Name) {
		f.Details = append(slices.Clip(f.Details), detail)
	}
}

// Trace finds a document in batches by its own name, or by that of the conversation that it was archived with.
func (s *store) Trace(_ context.Context, _ retention.Run, name string, archived []retention.Record) (retention.Selector, error) {
	slash := strings.LastIndex(name, "/") + 1
	texts := storekit.Map(readings(name[slash:]), func(id value) string { return name[:slash] + id.String() })
	return func(stage string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool {
			// An orphan names its parent too, but was no part of a conversation that ended before it.
			wentWith := func(r retention.Record) bool { return r.Parent == item.ID && !r.Time.After(item.Time) }
			return slices.Contains(texts, string(item.ID)) || stage != copiesRule && slices.ContainsFunc(archived, wentWith)
		})
	}, nil
}
