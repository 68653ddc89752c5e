package lakefs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

const versionsShown = 20

// Explain implements retention.Explainer.
func (s *store) Explain(ctx context.Context, run retention.Run, name string) (retention.Explanation, error) {
	cut := strings.IndexAny(name, "/@")
	if cut <= 0 || cut == len(name)-1 || strings.HasPrefix(name, "lakefs://") || name[cut] == '@' && strings.Contains(name, "/") {
		return retention.Explanation{}, retention.Usagef("an item in lakeFS is REPO/PATH or REPO@BRANCH, with no lakefs:// before it and no branch in the path")
	}
	var names []string
	for _, r := range s.selected {
		switch names = append(names, r.Name); {
		case r.Name != name[:cut]:
		case name[cut] == '@':
			return s.explainRef(ctx, run, r, name[cut+1:])
		default:
			return s.explainPath(ctx, run, r, name[cut+1:])
		}
	}
	return retention.Explanation{}, retention.Usagef("the store has no repository %q%s", name[:cut], retention.Suggest(name[:cut], names))
}

// pathVersion is one of the files that a path has had.
type pathVersion struct {
	trace
	standing retention.Standing
	keepers  []retention.Keeper
}

func (s *store) explainPath(ctx context.Context, run retention.Run, r *repository, path string) (retention.Explanation, error) {
	t := &tracer{chosen: func(string) bool { return true }, wanted: func(other string) bool { return other == path }}
	var versions []pathVersion
	files := map[retention.ID]bool{}
	err := s.withTracer(ctx, run, r, t, func() error { return nil }, func() error {
		for found, err := range t.traces() {
			var file blob.Object
			if err == nil && !found.isOutside() {
				file, err = t.namespace.bucket.Stat(ctx, t.namespace.place.Key+found.key)
			}
			if files[retention.ID(found.key)], file.Key = true, found.key; errors.Is(err, fs.ErrNotExist) {
				versions = append(versions, pathVersion{trace: found, standing: retention.Gone})
			} else if err != nil {
				return err
			} else {
				v, err := t.judge(ctx, found, file)
				if err != nil {
					return err
				}
				versions = append(versions, v)
			}
		}
		return nil
	})
	e := sumUp(versions, run.Now)
	for _, rule := range s.config.Objects {
		if rule.covers(r.Name) && rule.reaches(path) {
			e.Rules = append(e.Rules, rule.Name)
		}
	}
	if s.config.collects(r) {
		e.Rules = append(e.Rules, gcStage)
	}
	e.In = func(stage string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool {
			return stage == objectsStage && string(item.ID) == r.Name+"/"+path || stage == gcStage && batch.Scope == r.Name && files[item.ID]
		})
	}
	return e, err
}

func (t *tracer) judge(ctx context.Context, found trace, file blob.Object) (pathVersion, error) {
	v := pathVersion{trace: found, standing: retention.Unreferenced, keepers: t.keepers(found, file)}
	if len(found.branches) == 0 && t.config.collects(t.repository) {
		holder, err := t.references.holderOf(ctx, t.repository, found.key)
		if err != nil {
			return v, err
		}
		if holder != "" {
			v.keepers = append(v.keepers, retention.Keeper{Kind: byRepository, Name: holder})
		}
	}
	if slices.ContainsFunc(v.keepers, func(k retention.Keeper) bool { return k.Kind != byGrace && k.Kind != byStorage }) {
		v.standing = retention.Expired
	}
	for _, branch := range found.branches {
		if due := t.dueOn(branch, found.object()); (due.IsZero() || due.After(t.run.Now)) && !t.stays[branch].stale {
			v.standing = retention.Live
		}
	}
	return v, nil
}

// sumUp takes the standing of the version that is least far gone, and the date of the one that goes last.
func sumUp(versions []pathVersion, now time.Time) retention.Explanation {
	order := []retention.Standing{retention.Live, retention.Expired, retention.Unreferenced, retention.Gone}
	slices.SortStableFunc(versions, func(a, b pathVersion) int { return int(b.mtime - a.mtime) })
	e := retention.Explanation{Standing: retention.Gone}
	for i, v := range versions {
		if slices.Index(order, v.standing) < slices.Index(order, e.Standing) {
			e.Standing, e.Time = v.standing, v.object().Time()
		}
		var names []string
		for _, k := range v.keepers {
			names = append(names, string(k.Kind)+" "+k.Name)
			at := slices.IndexFunc(e.KeptBy, func(other retention.Keeper) bool { return other.Kind == k.Kind && other.Name == k.Name })
			if at < 0 {
				e.KeptBy = append(e.KeptBy, k)
			} else if until := e.KeptBy[at].Until; !until.IsZero() && (k.Until.IsZero() || k.Until.After(until)) {
				e.KeptBy[at] = k
			}
		}
		text := fmt.Sprintf("the version of %s, in file %s, is %s", retention.FormatTime(v.object().Time()), strings.TrimPrefix(v.key, outside), v.standing)
		if len(names) > 0 {
			text += ", and kept by " + strings.Join(names, "; ")
		}
		if i < versionsShown {
			e.Details = append(e.Details, text)
		}
	}
	if len(versions) > versionsShown {
		e.Details = append(e.Details, fmt.Sprintf("%d earlier versions are not listed", len(versions)-versionsShown))
	}
	e.Earliest = earliest(e, now)
	return e
}

// earliest is when the last keeper lets go.
func earliest(e retention.Explanation, now time.Time) time.Time {
	for _, k := range e.KeptBy {
		if k.Until.IsZero() {
			return k.Until
		}
		now = latest(now, k.Until)
	}
	if e.Standing == retention.Gone {
		return time.Time{}
	}
	return now
}

// explainRef tells of a branch, a deleted one or a tag. Its date is that of the files that only it has.
func (s *store) explainRef(ctx context.Context, run retention.Run, r *repository, name string) (retention.Explanation, error) {
	e := retention.Explanation{Standing: retention.Gone, In: func(stage string, batch retention.Batch) retention.Batch {
		return batch.Keep(func(item retention.Item) bool {
			return (stage == branchesStage || stage == restoreStage) && string(item.ID) == r.Name+"@"+name
		})
	}}
	keep := func(kind, name string, until int64) {
		e.KeptBy = append(e.KeptBy, retention.Keeper{Kind: retention.KeeperKind(kind), Name: name, Until: untilTime(until)})
	}
	now, err := r.refs(ctx)
	if err != nil {
		return e, err
	}
	stays, err := s.stays(ctx, run, r, now.branches)
	if err != nil {
		return e, err
	}
	deleted, err := r.deletions(ctx, run)
	if err != nil {
		return e, err
	}
	_, isBranch := now.branch(name)
	switch stay, ruled := stays[name]; {
	case ruled:
		if e.Standing, e.Time = retention.Live, stay.Created; stay.stale {
			e.Standing = retention.Expired
		}
		e.Details = append(e.Details, fmt.Sprintf("it was last written to by %s, and is past its rule from %s", retention.FormatTime(stay.active()), retention.FormatTime(stay.until)))
		keep("rule", stay.rule.Name+", and then its restore window", r.periods.restorableUntil(name, latest(stay.until, run.Now)))
		if stay.obliged.keeps(run.Now) {
			e.KeptBy = append(e.KeptBy, stay.obliged.keeper())
		}
		if stay.obstacle != "" {
			keep(byBranch, name+" ("+stay.obstacle+")", history.Never)
		}
	case isBranch:
		e.Standing = retention.Live
		keep(byBranch, name+", which no rule deletes", history.Never)
	case slices.ContainsFunc(now.tags, func(tag api.Ref) bool { return tag.Name == name }):
		e.Standing = retention.Live
		keep(byTag, name+", which no rule deletes", history.Never)
	}
	if rule := s.config.ruleFor(r, name); rule != nil && (isBranch || e.Standing == retention.Gone) {
		e.Rules = []string{rule.Name}
	}
	known := e.Standing != retention.Gone
	for _, d := range deleted {
		if known = known || d.Branch == name; d.Branch == name && r.periods.keptUntil(d) > run.Now.Unix() {
			keep(byDeleted, name+" at commit "+d.Head+", which can be restored", r.periods.keptUntil(d))
		}
	}
	for _, hold := range run.Holds {
		if known && r.holdsRef(hold, name) || hold.Name == stays[name].hold {
			keep(byHold, hold.Name, history.Never)
		}
	}
	if known && (!s.config.collects(r) || r.periods.fallback().Forever) {
		keep(byHistory, "that no GC retention ends", history.Never)
	}
	if e.Standing == retention.Gone && len(e.KeptBy) > 0 {
		e.Standing = retention.Expired
	}
	e.Earliest = earliest(e, run.Now)
	return e, nil
}
