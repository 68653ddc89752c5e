package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

// A link that leads from no child to a parent looks just like a wrong one. Every conversation would seem
// idle and every message an orphan, so its rule deletes nothing. But keeptil's own deletions can take the last
// pair of a sound link. The run that does so leaves a memo, which vouches for the link until a newer child comes.

// drainedMemo is the key of that memo. Its value is the run's time.
func drainedMemo(l link) string {
	return fmt.Sprintf("drained link/%q %q %q %q", l.Child, l.Key, l.Parent, l.parentField())
}

// doubtLinks says why the rule's links cannot be trusted, if there is a reason.
func (s *store) doubtLinks(ctx context.Context, run retention.Run, r *rule) (string, error) {
	var unproven []link
	for _, l := range r.links() {
		proven, err := s.proven(ctx, run, l, r.timeIn(l.Child))
		if err != nil {
			return "", err
		}
		if !proven {
			unproven = append(unproven, l)
		}
	}
	for _, l := range unproven {
		// With none of its own documents, the rule has nothing to be wrong about.
		used, err := s.db.has(ctx, r.Collection, bson.D{})
		if err != nil || !used {
			return "", err
		}
		filled, err := s.db.has(ctx, l.Child, bson.D{})
		if err != nil {
			return "", err
		}
		// Beside children that do link, an empty collection is one that the application has not used yet.
		if filled || len(unproven) == len(r.links()) {
			return s.db.describeUnlinked(ctx, l)
		}
	}
	if r.OrphansOf == nil {
		return "", nil
	}
	return s.db.doubtParentKeys(ctx, r.links()[0])
}

func (d database) describeUnlinked(ctx context.Context, l link) (string, error) {
	used, err := d.has(ctx, l.Child, where(l.Key, "$exists", true))
	if !used {
		return fmt.Sprintf("no document in %s has the key %s", l.Child, l.Key), err
	}
	return fmt.Sprintf("%s of %s links no document to the %s of %s; if it holds another field of the parent, name that in parent_key",
		l.Key, l.Child, l.parentField(), l.Parent), err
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
	memos, err := run.Memos.Load(ctx, drainedMemo(l))
	if err != nil || len(memos) == 0 {
		return false, err
	}
	drained, err := retention.ParseTime(memos[drainedMemo(l)])
	if err != nil {
		return false, fmt.Errorf("read the memo of the link from %s: %w", l.Child, err)
	}
	newer, err := s.db.hasNewer(ctx, l.Child, f, drained)
	return !newer && err == nil, err
}

// wasLinked asks the server once for each open store, so that no rule's deletions cast doubt on the next rule.
func (s *store) wasLinked(ctx context.Context, l link) (bool, error) {
	linked, asked := s.linked[l]
	if asked {
		return linked, nil
	}
	linked, err := s.db.isLinked(ctx, l)
	if err == nil {
		s.linked[l] = linked
	}
	return linked, err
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
	return endedEarly(d.eachPage(ctx, l.Child, bson.D{}, func(children []bson.Raw) error {
		found, err := d.has(ctx, l.Parent, among(l.parentField(), slices.Concat(mapped(children, l.namedBy)...)))
		if err == nil && found {
			return retention.ErrEnough
		}
		return err
	}, only(l.Key).SetSort(doc(string(idField), -1))))
}

// hasNewer reports whether any document is from t or later.
func (d database) hasNewer(ctx context.Context, name collectionName, f timeField, t time.Time) (bool, error) {
	return endedEarly(d.each(ctx, name, bson.D{}, func(document bson.Raw) error {
		if f.in(document).Before(t) {
			return nil
		}
		return retention.ErrEnough
	}, only(f.Field)))
}

// doubtParentKeys notices a parent that no child can name. Its children would pass for orphans.
func (d database) doubtParentKeys(ctx context.Context, l link) (string, error) {
	if l.ParentKey == "" {
		return "", nil
	}
	found, err := endedEarly(d.each(ctx, l.Parent, bson.D{}, func(document bson.Raw) error {
		if l.keyIn(document).isZero() {
			return retention.ErrEnough
		}
		return nil
	}, only(l.ParentKey)))
	if !found {
		return "", err
	}
	return fmt.Sprintf("%s, in a document of %s", notOneID(l.ParentKey), l.Parent), nil
}

// endedEarly reports whether a walk found what it looked for.
func endedEarly(err error) (bool, error) {
	if errors.Is(err, retention.ErrEnough) {
		return true, nil
	}
	return false, err
}
