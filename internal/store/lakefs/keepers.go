package lakefs

import (
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// The kinds of keeper that only lakeFS has.
const (
	byRepository retention.KeeperKind = "repository"
	byTag        retention.KeeperKind = "tag"
	byBranch     retention.KeeperKind = "branch"
	byDirty      retention.KeeperKind = "dirty branch"
	byDeleted    retention.KeeperKind = "deleted branch"
	byHistory    retention.KeeperKind = "history"
	byStorage    retention.KeeperKind = "storage"
)

// untilTime turns a Unix second into a Keeper's Until.
func untilTime(second int64) time.Time {
	if second == history.Never {
		return time.Time{}
	}
	return time.Unix(second, 0).UTC()
}

func restoredKeeper(branch string, until time.Time) retention.Keeper {
	keeper := retention.RestoreKeeper(until)
	keeper.Name = fmt.Sprintf("the restored branch %q", branch)
	return keeper
}

// isBeyondRules is true of a keeper that shows that no rule will ever remove a file.
func isBeyondRules(k retention.Keeper) bool {
	return k.Until.IsZero() && (k.Kind == byBranch || k.Kind == byStorage || k.Kind == retention.ByRestore)
}

// keepers returns all that keeps a file now, but for the holds that name it. Those that never let go come first.
func (t *tracer) keepers(found trace, file blob.Object, holder string, held bool) (all []retention.Keeper) {
	add := func(kind retention.KeeperKind, name string, until int64) {
		all = append(all, retention.Keeper{Kind: kind, Name: name, Until: untilTime(until)})
	}
	if !held {
		all = t.doubtsOfHolds(found, file)
	}
	obliged := t.obligationOnFile(found)
	if obliged.keeps(t.run.Now) {
		all = append(all, obliged.keeper())
	}
	for _, tag := range slices.Sorted(slices.Values(found.tags)) {
		add(byTag, tag, history.Never)
	}
	// The keeper of a branch stands for that branch's history too, up to this second.
	var explained int64
	for _, branch := range slices.Sorted(slices.Values(found.branches)) {
		all = append(all, t.keeperOn(branch, found, held))
		explained = max(explained, t.periods.of(branch).End(t.run.Now.Unix()))
	}
	for _, d := range slices.SortedFunc(slices.Values(found.deleted), func(a, b *deletion) int { return b.At.Compare(a.At) }) {
		add(byDeleted, d.Branch, t.periods.keptUntil(*d))
		explained = max(explained, t.periods.keptUntil(*d))
	}
	if found.retained > explained {
		add(byHistory, "within its GC retention", found.retained)
	}
	if holder != "" {
		add(byRepository, holder, history.Never)
	}
	all = append(all, t.storageKeeper(found, file))
	all = append(all, t.searchKeepers(found, file, retention.FreeAt(all, t.run.Now))...)

	endless := storekit.Filter(all, func(k retention.Keeper) bool { return k.Until.IsZero() })
	ending := storekit.Filter(all, func(k retention.Keeper) bool { return k.Until.After(t.run.Now) })
	return slices.Concat(endless, ending, t.versioning.Keepers())
}

// doubtsOfHolds has a keeper for a file that gc cannot tell from what is held.
func (t *tracer) doubtsOfHolds(found trace, file blob.Object) []retention.Keeper {
	if hold, doubt := t.holds.mayCover(sweep.Written(file)); doubt && found.objects == nil {
		return []retention.Keeper{retention.Neighbour(hold, "repository")}
	}
	for i, o := range found.objects {
		if hold, doubt := t.holdInDoubt(o, found.tenures[i]); doubt {
			return []retention.Keeper{retention.Doubt(perhapsHeld(hold.Name))}
		}
	}
	return nil
}

// storageKeeper is what keeps a file even when nothing has it.
func (t *tracer) storageKeeper(found trace, file blob.Object) retention.Keeper {
	switch {
	case found.isOutside():
		return retention.Keeper{Kind: byStorage, Name: "outside the namespace's data/, where gc deletes nothing"}
	case !t.config.collects(t.repository) || t.ReadOnly || t.listing.nested.contain([]byte(file.Key)):
		return retention.Keeper{Kind: byStorage, Name: "in which gc does not run"}
	case foreignName([]byte(file.Key)):
		return retention.Keeper{Kind: byStorage, Name: "under a name that lakeFS did not give, which gc leaves alone"}
	case sweep.Written(file).IsZero():
		return sweep.Undated
	case found.objects == nil && t.periods.policy.graceIsShort():
		return retention.Keeper{Kind: retention.ByRule, Name: "the time in which an upload can be linked", Until: file.Modified.Add(linkWindow)}
	}
	return retention.Keeper{Kind: retention.ByRule, Name: "the GC grace", Until: t.periods.policy.grace().After(file.Modified)}
}

// searchKeepers has the wait, if there is one, of a file that its other keepers let go at the given time.
func (t *tracer) searchKeepers(found trace, file blob.Object, ready time.Time) []retention.Keeper {
	if ready.IsZero() {
		return nil
	}
	free := t.search.freeAt(file, found.retained, ready, t.run.Now)
	if !free.After(ready) {
		return nil
	}
	return []retention.Keeper{{Kind: retention.ByRule, Name: "the wait for gc's next search of the branches", Until: free}}
}

// dueOn returns when an object rule takes an object off a branch; zero if none does.
func (t *tracer) dueOn(branch string, o api.Object) time.Time {
	if t.isGuarded(branch, o.Path) {
		return time.Time{}
	}
	return t.windowEnd(branch, o)
}

// windowEnd is dueOn for an object that is in no table.
func (t *tracer) windowEnd(branch string, o api.Object) (due time.Time) {
	for _, rule := range t.config.objectRulesOn(t.repository, branch) {
		end := rule.OlderThan.After(o.Time())
		if rule.reaches(o.Path) && !o.Time().IsZero() && (due.IsZero() || end.Before(due)) {
			due = end
		}
	}
	return due
}

// isDue decides as the objects stage does.
func (t *tracer) isDue(branch string, o api.Object) bool {
	return !o.Time().IsZero() && !t.isGuarded(branch, o.Path) && selectedBy(t.config.objectRulesOn(t.repository, branch), o, t.run.Now)
}

// keeperOn says until when a branch, and then its history, keeps a file that it has now.
func (t *tracer) keeperOn(branch string, found trace, held bool) retention.Keeper {
	now, status := t.run.Now, t.statuses[branch]
	due := t.dueOn(branch, found.object())
	// A busy branch is often dirty. That counts once a run should have removed the object.
	blocked := !due.IsZero() && t.dirty[branch] && due.Add(t.run.Interval).Before(now)
	branchGoes := status.rule != nil && status.hold == "" && status.obstacle == ""
	until := int64(history.Never)
	if !due.IsZero() && !blocked {
		until = t.periods.of(branch).End(retention.Latest(due, now).Unix())
	}
	if branchGoes && !t.periods.fallback().Forever {
		until = min(until, t.periods.restorableUntil(branch, retention.Latest(status.staleFrom, now)))
	}

	keeper := retention.Keeper{Kind: byBranch, Name: branch, Until: untilTime(until)}
	awaitsRun := !blocked && t.isDue(branch, found.object()) || branchGoes && status.stale
	switch {
	case status.Origin.isSet() && found.isRestored():
		return restoredKeeper(branch, keeper.Until)
	case until != history.Never && awaitsRun: // if that is late, the schedule is at fault and not the branch
		keeper.Kind = retention.ByRule
		keeper.Name = fmt.Sprintf("the next run, and then the GC retention of %q", branch)
	case until != history.Never:
	case t.isGuarded(branch, found.object().Path) && !t.windowEnd(branch, found.object()).IsZero():
		return t.guards[branch].KnownKeepers(found.object().Path)[0]
	case blocked:
		keeper.Kind = byDirty
	case status.hold != "" && !held:
		return retention.Neighbour(status.hold, "branch")
	case status.obstacle != "":
		keeper.Name += " (" + status.obstacle + ")"
	case due.IsZero() && status.rule == nil:
		keeper.Name += ", on which no rule covers it"
	}
	return keeper
}

// obligationOnFile returns the minimum that keeps a file for longer than the rules would.
func (t *tracer) obligationOnFile(found trace) (longest obligation) {
	if found.objects == nil {
		return longest
	}
	o := found.object()
	if len(found.branches) == 0 {
		longest, _ = t.obligationOnEntry(found.minimums, o)
	}
	for _, branch := range found.branches {
		due := t.dueOn(branch, o)
		onObject := obligationOn(t.minimums, branch, o)
		if !due.IsZero() && onObject.keeps(due) {
			longest.add(onObject.Minimum, onObject.until)
		}
		onBranch := t.statuses[branch].obliged
		longest.add(onBranch.Minimum, onBranch.until)
	}
	return longest
}
