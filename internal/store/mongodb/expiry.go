package mongodb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// expiry is a way in which the server deletes documents by itself.
type expiry struct {
	what string
	// field is set for a TTL index, and after for all but a size cap.
	field fieldPath
	after time.Duration
	// partial is set for an index that has only some of the documents, and so cannot be counted on.
	partial bool
	// hasDates and hasTimestamps tell what an index's field holds. Neither is set where the index cannot answer that.
	hasDates, hasTimestamps bool
}

// isIdle is true of a TTL index on a field that the application fills with BSON timestamps. The index takes only dates.
func (e expiry) isIdle() bool { return e.hasTimestamps && !e.hasDates }

// passesOver reports whether the index leaves alone the documents whose times are in the given field.
func (e expiry) passesOver(f timeField) bool {
	return e.isIdle() || e.field == f.Field && f.format() != asDate && !e.hasDates
}

// readTypes looks in a TTL index for the two types.
func (d database) readTypes(ctx context.Context, name collectionName, e *expiry) (err error) {
	e.hasDates, err = d.has(ctx, name, where(e.field, "$type", "date"))
	if err != nil {
		return err
	}
	e.hasTimestamps, err = d.has(ctx, name, where(e.field, "$type", "timestamp"))
	return err
}

func (d database) expiries(ctx context.Context, c collection) ([]expiry, error) {
	var found []expiry
	if c.Options.Capped {
		found = append(found, expiry{what: fmt.Sprintf("the size cap of %s", c.Name)})
	}
	if seconds, ok := c.Options.ExpireAfterSeconds.AsInt64OK(); ok {
		found = append(found, expiry{what: fmt.Sprintf("expireAfterSeconds of %s", c.Name), after: time.Duration(seconds) * time.Second})
	}
	indexes, err := d.indexes(ctx, c.Name)
	for _, i := range indexes {
		if seconds, ok := i.ExpireAfterSeconds.AsInt64OK(); ok && len(i.Key) > 0 {
			e := expiry{field: fieldPath(i.Key[0].Key), after: time.Duration(seconds) * time.Second, partial: !i.PartialFilter.IsZero()}
			e.what = fmt.Sprintf("TTL index %s of %s (%s after %s)", i.Name, c.Name, retention.Span(e.after), e.field)
			if !e.partial && !i.Hidden {
				if err := d.readTypes(ctx, c.Name, &e); err != nil {
					return nil, err
				}
			}
			found = append(found, e)
		}
	}
	return found, err
}

func (d database) allExpiries(ctx context.Context, catalog catalog) (all map[collectionName][]expiry, err error) {
	all = map[collectionName][]expiry{}
	for _, name := range catalog.stored() {
		all[name], err = d.expiries(ctx, catalog[name])
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// timeFor is when a TTL index deletes the document, or zero if it does not. Of several dates, the earliest counts.
func (e expiry) timeFor(document bson.Raw) (first time.Time) {
	values, _ := e.field.valuesIn(document)
	for _, v := range values {
		t, isDate := v.raw().TimeOK()
		if isDate && (first.IsZero() || t.Add(e.after).Before(first)) {
			first = t.Add(e.after)
		}
	}
	return first
}

// bearingOn says what the expiry means for one document.
func (e expiry) bearingOn(document bson.Raw) string {
	values, _ := e.field.valuesIn(document)
	if e.timeFor(document).IsZero() && slices.ContainsFunc(values, func(v value) bool { return v.kind == bson.TypeTimestamp }) {
		return e.what + " passes over it, since its time is a BSON timestamp"
	}
	return e.what + " heeds no rule or hold"
}

// mayTake reports whether the server can delete the document before the given time.
func (e expiry) mayTake(document bson.Raw, before time.Time) bool {
	at := e.timeFor(document)
	return e.field == "" || !at.IsZero() && at.Before(before)
}

// warnOfExpiry says where the server's own deletions, which heed no hold and no archive, would get there first.
func (s *store) warnOfExpiry(ctx context.Context, run retention.Run, c collection, n naming) error {
	reach := n.reachOf(c.Name)
	hasPeople := n.held.mayHave(n.namesOf(c.Name))
	reaching := slices.IndexFunc(run.Holds.All(), func(hold retention.Hold) bool { return reach.by(hold) || hasPeople && isOnPerson(hold) })
	archiving := slices.DeleteFunc(s.rulesOn(c.Name), func(r *rule) bool { return r.archive == "" })
	if reaching < 0 && len(archiving) == 0 {
		return nil
	}
	expiries, err := s.db.expiries(ctx, c)
	if reaching >= 0 {
		warnOfHeld(run, expiries, run.Holds.All()[reaching])
	}
	for _, e := range expiries {
		for _, r := range archiving {
			if !e.isIdle() && !r.outruns(e, run) {
				run.Warnf("ttl_index", "Documents can go by %s before rule %s has archived them. Drop or lengthen that expiry, or shorten the rule's older_than.", e.what, r.Name)
			}
		}
	}
	return err
}

// warnOfHeld says what becomes of a hold's documents in a collection that the server deletes from.
func warnOfHeld(run retention.Run, expiries []expiry, hold retention.Hold) {
	for _, e := range expiries {
		switch {
		case e.isIdle():
		case run.HoldArchive == "":
			run.Warnf("ttl_index", "Documents that hold %s covers will still go by %s, and no copy will be kept. Add an archive to the policy, or drop that expiry while the hold lasts.",
				hold.Name, e.what)
		default:
			run.Warnf("ttl_index", "Documents that hold %s covers will still go by %s, though each run copies them to archive %s. To keep those that come and go between two runs, drop that expiry while the hold lasts.",
				hold.Name, e.what, run.HoldArchive)
		}
	}
}

// outruns reports whether the rule has taken a document by the time the server would. Conversations and orphans may wait for ever.
func (r *rule) outruns(e expiry, run retention.Run) bool {
	return len(r.links()) == 0 && e.field == r.Time.Field && run.Now.Add(run.Interval-e.after).Before(r.cutoff(run.Now))
}
