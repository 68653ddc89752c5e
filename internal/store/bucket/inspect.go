package bucket

import (
	"context"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

var notObserved = []string{"replicas of the bucket", "backups", "what a symbolic link leads to"}

func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	method := retention.Method{How: "listed the objects, their versions and the unfinished uploads", NotObserved: notObserved}
	reach, err := s.reachOf(query)
	if err != nil {
		return method, err
	}
	if query.Name != "" {
		found(retention.Finding{Names: retention.Named(query.Name, time.Time{}), Rules: s.rulesOver(query.Name, current(blob.Object{})), Standing: retention.Gone})
	}
	v := s.newSurvey(run)
	return method, s.eachEntry(ctx, reach, func(e entry) error {
		if e.IsMarker || !query.Selects(v.describe(e)) {
			return nil
		}
		f, err := v.finding(ctx, e)
		if err != nil {
			return err
		}
		if !e.isUpload && (!e.isObject() || s.versioning.Frees()) {
			f.Expires = s.versioning.Expires(e.Version)
		}
		if e.isObject() {
			f.Keepers = append(f.Keepers, v.keepersAfterDelete(f)...)
		} else if query.Name != "" {
			f.Details = []string{fmt.Sprintf("%s, from %s, is still stored", s.itemOf(e).ID, retention.FormatTime(e.Modified))}
		}
		found(f)
		return nil
	})
}

// reachOf matches at least the names that a query asks for.
func (s *store) reachOf(query retention.Query) (retention.Glob, error) {
	switch {
	case query.Name != "":
		name, err := retention.ParseGlob(retention.EscapeGlob(query.Name))
		if err != nil { // no pattern can spell a name that is not UTF-8
			name = retention.Everything()
		}
		return name, s.checkName(query.Name)
	case query.ForHolds():
		return query.Holds.Reach(), nil
	case query.Deadline != nil:
		r := storekit.First(s.Objects, func(r *rule) bool { return r.Name == query.Deadline.Rule })
		if r != nil {
			return r.Match, nil
		}
	}
	return retention.Everything(), nil
}

// keepersAfterDelete has what will keep an object's bytes once its rule has deleted it.
func (v *survey) keepersAfterDelete(f retention.Finding) []retention.Keeper {
	r := v.ruleFor(f.Names.Own().Text)
	if r == nil {
		return nil
	}
	keepers := v.versioning.Keepers()
	until := retention.FreeAt(f.Keepers, v.run.Now)
	for _, wait := range v.versioning.TermsAtAge(retention.Question{Interval: v.run.Interval}, r.OlderThan) {
		if wait.Open == "" && !until.IsZero() {
			until = wait.Length.After(until)
			keepers = append(keepers, retention.Keeper{Kind: retention.ByRule, Name: "after its delete, " + wait.What, Until: until})
		}
	}
	return keepers
}

func (s *store) checkHold(ctx context.Context, run retention.Run, hold retention.Hold) error {
	if err := s.checkName(hold.Match.Prefix()); err != nil {
		return err
	}
	rules, err := s.bucket.Lifecycle(ctx)
	if err != nil {
		run.Warnf("lifecycle_unknown", "A lifecycle rule may delete held objects, since reading the bucket's rules failed with: %v. Check them yourself, or let this user read them.", err)
	}
	for _, r := range rules {
		if r.ExpireAfter+r.NoncurrentAfter > 0 && storekit.Nested(r.Prefix, s.folder.Key+hold.Match.Prefix()) {
			run.Warnf("lifecycle_rule", "The bucket's lifecycle rule %q can delete what hold %s names. Turn that rule off.", r.Name, hold.Name)
		}
	}
	return ctx.Err()
}
