package lakefs

import (
	"context"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
)

// inspectRefs reports the branches, the tags, and the deleted branches that can still be restored.
// The date of each is that of the files that only it has.
func (in *inspection) inspectRefs(ctx context.Context, r *repository, now refs, statuses map[string]branchStatus) error {
	for _, branch := range now.branches {
		status, known := statuses[branch.Name]
		if known {
			in.report(in.branchFinding(r, branch, status))
		} else if !isWorkBranch(branch.Name) {
			in.reportIfNamed(in.permanentRef(r, byBranch, branch))
		}
	}
	for _, tag := range now.tags {
		in.reportIfNamed(in.permanentRef(r, byTag, tag))
	}
	deleted, err := r.deletions(ctx, in.run)
	for _, d := range deleted {
		f := in.deletedFinding(r, d)
		switch {
		case len(f.Keepers) == 0 && !in.holds.Cover(f.Names...):
		case len(f.Rules) > 0:
			in.report(f)
		default:
			f.Rules = in.config.rulesOver(r, itemName{repository: r.Name})
			in.reportIfNamed(f)
		}
	}
	return err
}

// refNames gives a hold that is being placed the head as its pin.
func (in *inspection) refNames(r *repository, ref api.Ref, forked, until time.Time) retention.Names {
	name := r.branchName(ref.Name, forked, until)
	if in.query.Holds.Cover(name) {
		name.Pin = r.pin(ref.Commit)
	}
	return retention.Names{name}
}

func (in *inspection) permanentRef(r *repository, kind retention.KeeperKind, ref api.Ref) retention.Finding {
	return retention.Finding{
		Names: in.refNames(r, ref, time.Time{}, retention.StillCurrent), Standing: retention.Live, Current: true,
		Keepers: []retention.Keeper{{Kind: kind, Name: ref.Name + ", which no rule deletes"}},
	}
}

func (in *inspection) branchFinding(r *repository, branch api.Ref, status branchStatus) retention.Finding {
	f := retention.Finding{
		Names: in.refNames(r, branch, status.Forked, retention.StillCurrent), Rules: ruleNames(status.rule), Standing: retention.Live, Current: true,
		Times: retention.Times{Created: status.Created, LastActivity: status.active()},
	}
	if status.stale {
		f.Standing = retention.Expired
	}
	if status.hold != "" && !in.holds.Cover(f.Names...) {
		f.Keepers = append(f.Keepers, retention.Neighbour(status.hold, "branch"))
	}
	if status.obstacle != "" {
		f.Keepers = append(f.Keepers, retention.Keeper{Kind: byBranch, Name: branch.Name + " (" + status.obstacle + ")"})
	}
	if status.obliged.keeps(in.run.Now) {
		f.Keepers = append(f.Keepers, status.obliged.keeper())
	}
	var until time.Time
	if status.rule != nil {
		until = untilTime(r.periods.restorableUntil(branch.Name, retention.Latest(status.staleFrom, in.run.Now)))
		f.Keepers = append(f.Keepers, retention.Keeper{Kind: retention.ByRule, Name: "rule " + status.rule.Name + ", and then its restore window", Until: until})
		f.Details = []string{fmt.Sprintf("it was last written to by %s, and is past its rule from %s", retention.FormatTime(status.active()), retention.FormatTime(status.staleFrom))}
	}
	if status.Origin.isSet() {
		f.Current = false
		f.Times = status.Origin.times()
		f.Rules = storekit.Union(f.Rules, ruleNames(in.config.ruleFor(r, status.Origin.Branch))...)
		f.Keepers = append(f.Keepers, restoredKeeper(branch.Name, until))
	}
	f.Keepers = append(f.Keepers, in.endlessHistory(r)...)
	return f
}

func (in *inspection) deletedFinding(r *repository, d deletion) retention.Finding {
	first := d.origin()
	f := retention.Finding{
		Names: in.refNames(r, api.Ref{Name: d.Branch, Commit: d.Head}, d.Forked, d.At), Standing: retention.Expired, Times: first.times(),
		Rules: ruleNames(in.config.ruleFor(r, d.Branch), in.config.ruleFor(r, first.Branch)), Keepers: in.endlessHistory(r),
	}
	window := retention.Keeper{Kind: byDeleted, Name: d.Branch + " at commit " + d.Head + ", which can be restored", Until: untilTime(r.periods.keptUntil(d))}
	if window.Keeps(in.run.Now) {
		f.Keepers = append(f.Keepers, window)
	}
	return f
}

// endlessHistory has a keeper where gc never frees what a deleted branch had.
func (in *inspection) endlessHistory(r *repository) []retention.Keeper {
	if in.config.collects(r) && !r.periods.fallback().Forever {
		return nil
	}
	return []retention.Keeper{{Kind: byHistory, Name: "that no GC retention ends"}}
}
