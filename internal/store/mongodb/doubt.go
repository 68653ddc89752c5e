package mongodb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// futureIDs is how many ObjectIds from a later year show that a field's ids are not times. One may be a placeholder.
const futureIDs = 3

// ruleDoubt is why a rule must delete nothing at all, and what the user can do about it. The zero value is no doubt.
type ruleDoubt struct{ why, remedy string }

// doubt finds the slips in a policy that would make everything look due: with a misspelt name,
// no conversation has messages and no message a parent.
func (s *store) doubt(ctx context.Context, run retention.Run, catalog catalog, r *rule) (ruleDoubt, error) {
	now := run.Clock()
	names := r.deletesFrom()
	if r.OrphansOf != nil {
		names = append(names, r.OrphansOf.Collection)
	}
	for _, name := range names {
		doubt := catalog.doubtOf(name)
		if doubt.why != "" {
			return doubt, nil
		}
	}
	if doubt, err := s.doubtGridFS(ctx, r, now); doubt.why != "" || err != nil {
		return doubt, err
	}
	for _, c := range r.Children {
		if doubt, err := s.db.doubtIDs(ctx, c.Collection, nil, c.Time, now); doubt.why != "" || err != nil {
			return doubt, err
		}
	}
	doubt, err := s.doubtLinks(ctx, run, r)
	if doubt.why != "" || err != nil {
		return doubt, err
	}
	return s.db.doubtIDs(ctx, r.Collection, r.selects(), r.Time, now)
}

// doubtOf says why no document of a collection can be deleted, if there is a reason.
func (c catalog) doubtOf(name collectionName) ruleDoubt {
	found, exists := c[name]
	switch {
	case !exists:
		return ruleDoubt{fmt.Sprintf("collection %s does not exist%s", name, c.hint(string(name))), "correct the name in the policy"}
	case found.isView():
		return ruleDoubt{fmt.Sprintf("%s is a view", name), "name the collection under the view"}
	case found.Type != "collection":
		return ruleDoubt{
			why:    fmt.Sprintf("%s is a %s collection, where _id does not single out a document", name, found.Type),
			remedy: "leave the collection to its own expireAfterSeconds",
		}
	}
	return ruleDoubt{}
}

// doubtIDs notices ObjectIds that were made from a hash. A fifth of those would pass for old.
func (d database) doubtIDs(ctx context.Context, name collectionName, selects bson.D, f timeField, now time.Time) (ruleDoubt, error) {
	if f.As != asObjectID {
		return ruleDoubt{}, nil
	}
	ahead := and(selects, doc(string(f.Field), f.compare("$gte", now.Add(365*retention.Day))))
	n, err := d.count(ctx, name, ahead, options.Find().SetLimit(futureIDs))
	if n < futureIDs || err != nil {
		return ruleDoubt{}, err
	}
	return ruleDoubt{fmt.Sprintf("%s of %s has ObjectIds dated years ahead, so they do not tell the time", f.Field, name), "name another time field"}, nil
}

// A link that leads from no child to a parent looks just like a wrong one. Every conversation would seem
// idle and every message an orphan, so its rule deletes nothing. But keeptil's own deletions can take the last
// pair of a sound link. The run that does so leaves a memo, which vouches for the link until a newer child comes.

// drainedMemo is the key of that memo. Its value is the run's time.
func drainedMemo(l link) string {
	return fmt.Sprintf("%s%q %q %q %q", drainedLinkMemos, l.Child, l.Key, l.Parent, l.parentField())
}

// doubtLinks says why the rule's links cannot be trusted, if there is a reason.
func (s *store) doubtLinks(ctx context.Context, run retention.Run, r *rule) (ruleDoubt, error) {
	var unproven []link
	for _, l := range r.links() {
		proven, err := s.proven(ctx, run, l, r.timeIn(l.Child))
		if err != nil {
			return ruleDoubt{}, err
		}
		if !proven {
			unproven = append(unproven, l)
		}
	}
	for _, l := range unproven {
		// With none of its own documents, the rule has nothing to be wrong about.
		used, err := s.db.has(ctx, r.Collection, bson.D{})
		if err != nil || !used {
			return ruleDoubt{}, err
		}
		filled, err := s.db.has(ctx, l.Child, bson.D{})
		if err != nil {
			return ruleDoubt{}, err
		}
		// Beside children that do link, an empty collection is one that the application has not used yet.
		if filled || len(unproven) == len(r.links()) {
			return s.db.describeUnlinked(ctx, l)
		}
	}
	if r.OrphansOf == nil {
		return ruleDoubt{}, nil
	}
	return s.db.doubtParentKeys(ctx, r.links()[0])
}

func (d database) describeUnlinked(ctx context.Context, l link) (ruleDoubt, error) {
	used, err := d.has(ctx, l.Child, where(l.Key, "$exists", true))
	if !used {
		return ruleDoubt{fmt.Sprintf("no document in %s has the key %s", l.Child, l.Key), "correct key in the policy"}, err
	}
	return ruleDoubt{
		why:    fmt.Sprintf("%s of %s links no document to the %s of %s", l.Key, l.Child, l.parentField(), l.Parent),
		remedy: "correct key, or name in parent_key the parent's field that it holds",
	}, err
}

// proven reports whether the link is known to be sound. f is the children's time.
func (s *store) proven(ctx context.Context, run retention.Run, l link, f timeField) (bool, error) {
	linked, err := s.wasLinked(ctx, l)
	if err != nil || linked {
		return linked, err
	}
	// A run that died may have deleted the last children. They are put back, and the link is tried again, before any delete.
	undos, err := s.db.unfinished(ctx)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(undos, func(u undo) bool { return slices.Contains(u.Links, l) }) {
		return true, nil
	}
	drained, err := storekit.LoadTime(ctx, run.Memos, drainedMemo(l))
	if err != nil || drained.IsZero() {
		return false, err
	}
	newer, err := s.db.hasAny(ctx, l.Child, f.Field, func(child bson.Raw) bool { return !f.in(child).Before(drained) })
	return !newer && err == nil, err
}

// wasLinked asks the server once for each open store, so that no rule's deletions cast doubt on the next rule.
func (s *store) wasLinked(ctx context.Context, l link) (bool, error) {
	return storekit.Cached(s.linked, l, func() (bool, error) { return s.db.isLinked(ctx, l) })
}

// tryLinks comes before the first delete, which may take the last pair that a link joins.
func (s *store) tryLinks(ctx context.Context) error {
	for _, l := range s.links() {
		if _, err := s.wasLinked(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

// rememberDrained follows an apply's deletions.
func (s *store) rememberDrained(ctx context.Context, run retention.Run) error {
	memos := map[string]string{}
	for l, was := range s.linked {
		if !was {
			continue
		}
		is, err := s.db.isLinked(ctx, l)
		if err != nil {
			return err
		}
		if !is {
			memos[drainedMemo(l)] = retention.FormatTime(run.Now)
		}
	}
	return run.Memos.Save(ctx, memos)
}

// isLinked reports whether any child has a parent. It begins with the newest, which are the likeliest to.
func (d database) isLinked(ctx context.Context, l link) (bool, error) {
	return storekit.EndedEarly(d.eachPage(ctx, l.Child, bson.D{}, func(children []bson.Raw) error {
		found, err := d.has(ctx, l.Parent, among(l.parentField(), slices.Concat(storekit.Map(children, l.namedBy)...)))
		if err == nil && found {
			return retention.ErrEnough
		}
		return err
	}, only(l.Key).SetSort(doc(string(idField), -1))))
}

// doubtParentKeys notices a parent that no child can name. Its children would pass for orphans.
func (d database) doubtParentKeys(ctx context.Context, l link) (ruleDoubt, error) {
	if l.ParentKey == "" {
		return ruleDoubt{}, nil
	}
	var keyless string
	found, err := d.hasAny(ctx, l.Parent, l.ParentKey, func(parent bson.Raw) bool {
		keyless = nameOf(l.Parent, idOf(parent))
		return l.keyIn(parent).isZero()
	})
	if !found {
		return ruleDoubt{}, err
	}
	return ruleDoubt{
		why:    fmt.Sprintf("%s, in document %q", notOneID(l.ParentKey), keyless),
		remedy: fmt.Sprintf("give every document of %s one %s", l.Parent, l.ParentKey),
	}, nil
}
