package lakefs

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

// The kinds of keeper.
const (
	byHold       = "hold"
	byObligation = "obligation"
	byRepository = "repository"
	byTag        = "tag"
	byBranch     = "branch"
	byDirty      = "dirty branch"
	byDeleted    = "deleted branch"
	byHistory    = "history"
	byGrace      = "grace"
	byStorage    = "storage"
)

// stay is how long a branch that a rule covers will be there, as things stand.
type stay struct {
	sighting
	rule  *branchRule
	stale bool
	until time.Time
	// hold and obstacle name what would keep it then.
	hold, obstacle string
	// obliged is set where a minimum outlasts the rule.
	obliged obligation
}

// stays returns those of the branches that a rule covers.
func (s *store) stays(ctx context.Context, run retention.Run, r *repository, heads []api.Ref) (map[string]stay, error) {
	watched := func(branch string) bool { return s.config.ruleFor(r, branch) != nil }
	if !slices.ContainsFunc(heads, func(head api.Ref) bool { return watched(head.Name) }) {
		return nil, nil
	}
	seen, err := r.observe(ctx, run, heads, watched)
	if err != nil {
		return nil, err
	}
	all, judge := map[string]stay{}, &judge{repository: r, run: run}
	for name, sighting := range seen {
		rule := s.config.ruleFor(r, name)
		if rule == nil {
			continue
		}
		item, err := judge.checkHoldsAndGuards(ctx, rule, name, sighting, retention.Item{})
		var obliged obligation
		if err == nil {
			obliged, err = r.obligationOnBranch(ctx, run, name, sighting)
		}
		if r.Vanished(ctx, name, err) {
			continue
		} else if err != nil {
			return nil, err
		}
		found := stay{sighting: sighting, rule: rule, until: rule.staleFrom(sighting)}
		if obliged.keeps(latest(found.until, run.Now)) {
			found.obliged = obliged
		}
		// A pull request or a staged change is ordinary on a branch that is in use.
		switch found.stale = found.until.Before(run.Now); {
		case item.Status == retention.Held:
			found.hold = strings.TrimPrefix(item.Reason, "hold ")
		case found.stale:
			found.obstacle = item.Reason
		}
		all[name] = found
	}
	return all, nil
}

// untilTime turns a Unix second into a Keeper's Until.
func untilTime(second int64) time.Time {
	if second == history.Never {
		return time.Time{}
	}
	return time.Unix(second, 0).UTC()
}

// dueOn returns when an object rule takes an object off a branch; zero if none does.
func (t *tracer) dueOn(branch string, o api.Object) (due time.Time) {
	for _, rule := range t.config.objectRulesOn(t.repository, branch) {
		if end := rule.OlderThan.After(o.Time()); rule.reaches(o.Path) && !o.Time().IsZero() && (due.IsZero() || end.Before(due)) {
			due = end
		}
	}
	return due
}

// keeperOn says until when a branch, and then its history, keeps an object that it has now.
func (t *tracer) keeperOn(branch string, o api.Object) retention.Keeper {
	now, until := t.run.Now, int64(history.Never)
	keeper := retention.Keeper{Kind: byBranch, Name: branch}
	due := t.dueOn(branch, o)
	// A busy branch is often dirty. That counts once a run should have removed the object.
	blocked := !due.IsZero() && t.dirty[branch] && due.Add(t.run.Interval).Before(now)
	if !due.IsZero() && !blocked {
		until = t.periods.of(branch).End(latest(due, now).Unix())
	}
	stay, ruled := t.stays[branch]
	if ruled && stay.hold == "" && stay.obstacle == "" && !t.periods.fallback().Forever {
		until = min(until, t.periods.restorableUntil(branch, latest(stay.until, now)))
	}
	switch keeper.Until = untilTime(until); {
	case until != history.Never:
	case blocked:
		keeper.Kind = byDirty
	case stay.hold != "":
		keeper.Name += ", which hold " + stay.hold + " keeps"
	case stay.obstacle != "":
		keeper.Name += " (" + stay.obstacle + ")"
	case due.IsZero() && !ruled:
		keeper.Name += ", on which no rule covers it"
	}
	return keeper
}

// obligationOnFile returns the minimum that keeps a file for longer than the rules would.
func (t *tracer) obligationOnFile(found trace) (longest obligation) {
	if found.paths == nil {
		return longest
	}
	o := found.object()
	if len(found.branches) == 0 {
		longest, _ = t.obligationOnEntry(found.minimums, o)
	}
	for _, branch := range found.branches {
		due, onObject := t.dueOn(branch, o), obligationOn(t.minimums, branch, o)
		if !due.IsZero() && onObject.keeps(due) && onObject.until > longest.until {
			longest = onObject
		}
		onBranch := t.stays[branch].obliged
		if onBranch.until > longest.until {
			longest = onBranch
		}
	}
	return longest
}

// keepers returns all that keeps a file now. Holds come first, and then what someone could remove.
func (t *tracer) keepers(found trace, file blob.Object) (all []retention.Keeper) {
	add := func(kind, name string, until int64) {
		if until > t.run.Now.Unix() {
			all = append(all, retention.Keeper{Kind: retention.KeeperKind(kind), Name: name, Until: untilTime(until)})
		}
	}
	for i, hold := range t.holds {
		named := slices.ContainsFunc(found.paths, func(path string) bool { return hold.Match.Match(t.Name + "/" + path) }) ||
			slices.Contains(found.holds, i) || slices.ContainsFunc(found.branches, func(name string) bool { return t.holdsRef(hold, name) })
		if found.paths == nil || named && hold.Spans(found.object().Time()) { // with no path, it cannot be told from what is held
			add(byHold, hold.Name, history.Never)
		}
	}
	obliged := t.obligationOnFile(found)
	if obliged.keeps(t.run.Now) {
		all = append(all, obliged.keeper())
	}
	for _, tag := range slices.Sorted(slices.Values(found.tags)) {
		add(byTag, tag, history.Never)
	}
	var covered int64 // the history that a branch's own line stands for
	for _, branch := range slices.Sorted(slices.Values(found.branches)) {
		all, covered = append(all, t.keeperOn(branch, found.object())), max(covered, t.periods.of(branch).End(t.run.Now.Unix()))
	}
	for _, d := range slices.SortedFunc(slices.Values(found.deleted), func(a, b deletion) int { return b.At.Compare(a.At) }) {
		covered = max(covered, t.periods.keptUntil(d))
		add(byDeleted, d.Branch, t.periods.keptUntil(d))
	}
	if found.retained > covered {
		add(byHistory, "within its GC retention", found.retained)
	}
	switch {
	case found.isOutside():
		add(byStorage, "outside the namespace's data/, where gc deletes nothing", history.Never)
	case !t.config.collects(t.repository) || t.ReadOnly:
		add(byStorage, "in which gc does not run", history.Never)
	case foreignName([]byte(file.Key)):
		add(byStorage, "under a name that lakeFS did not give, which gc leaves alone", history.Never)
	case file.Modified.IsZero():
		add(byStorage, "that gives no time for it", history.Never)
	case found.paths == nil && t.periods.policy.graceIsShort():
		add(byGrace, "of an upload", file.Modified.Add(linkWindow).Unix())
	default:
		add(byGrace, "of gc", t.periods.policy.grace().After(file.Modified).Unix())
	}
	return all
}
