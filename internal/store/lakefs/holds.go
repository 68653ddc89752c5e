package lakefs

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (r *repository) holdsPaths(hold retention.Hold) bool {
	return hold.Match.MayMatchUnder(r.Name + "/")
}

func (r *repository) holdsObjects(hold retention.Hold) bool {
	return r.holdsPaths(hold) || hold.Match.MayMatchUnder(r.Name+"@")
}

// namesFiles is true of a hold that spells out the name of a file that has no path.
func (r *repository) namesFiles(hold retention.Hold) bool {
	return strings.HasPrefix(hold.Match.Prefix(), r.Name+fileSeparator)
}

func (r *repository) concerns(hold retention.Hold) bool {
	return r.holdsObjects(hold) || r.namesFiles(hold)
}

// repositoryHolds are the holds that may match something in one repository.
type repositoryHolds struct {
	retention.Holds
	// numbers has each hold's place in All, by its id.
	numbers map[string]int
	// longest is the hold on objects whose period ends last.
	longest *retention.Hold
}

func (r *repository) holdsAmong(all retention.Holds) repositoryHolds {
	holds := repositoryHolds{Holds: all.Where(r.concerns), numbers: map[string]int{}}
	for i, hold := range holds.All() {
		holds.numbers[hold.ID] = i
		if r.holdsObjects(hold) && (holds.longest == nil || periodEnd(hold).After(periodEnd(*holds.longest))) {
			holds.longest = &hold
		}
	}
	return holds
}

func periodEnd(hold retention.Hold) time.Time {
	if hold.To.IsZero() {
		return retention.StillCurrent
	}
	return hold.To
}

// mayCover names a hold that could cover a file which was never committed. Nobody knows the path that
// such a file had, or until when. So only one that was written after every hold's period is beyond doubt.
func (hs repositoryHolds) mayCover(written time.Time) (hold string, found bool) {
	if hs.longest == nil || written.After(periodEnd(*hs.longest)) {
		return "", false
	}
	return hs.longest.Name, true
}

// heldPrefix is what all the paths that a pattern matches start with.
func (r *repository) heldPrefix(pattern retention.Glob) string {
	if prefix, inside := strings.CutPrefix(pattern.Prefix(), r.Name+"/"); inside {
		return prefix
	}
	return ""
}

// maxHeldPrefixes is how many listings of a branch are worth making in place of a wider one.
const maxHeldPrefixes = 4

// heldPrefixes are a few prefixes under which all the paths are that the holds match.
func (r *repository) heldPrefixes(holds retention.Holds) (prefixes []string) {
	onPaths := holds.Where(r.holdsPaths)
	all := storekit.Map(onPaths.All(), func(hold retention.Hold) string { return r.heldPrefix(hold.Match.Glob) })
	slices.Sort(all)
	for _, prefix := range all {
		if len(prefixes) == 0 || !strings.HasPrefix(prefix, prefixes[len(prefixes)-1]) {
			prefixes = append(prefixes, prefix)
		}
	}
	if len(prefixes) > maxHeldPrefixes {
		return []string{r.heldPrefix(onPaths.Reach())}
	}
	return prefixes
}

// pin is how a hold remembers a branch's head, so that deleting or resetting the branch does not shed it.
func (r *repository) pin(commit string) string { return r.key() + "/" + commit }

// holdOn returns a hold on an object that a branch has now, by its path or by that branch.
func (r *repository) holdOn(holds retention.Holds, branch string, o api.Object) (retention.Hold, bool) {
	if holds.Len() == 0 {
		return retention.Hold{}, false
	}
	return holds.Covering(r.objectName(o, retention.StillCurrent), r.refName(branch, o.Time(), retention.StillCurrent))
}

// holdOnBranch names a hold on the branch itself, or on an object that it has and the default branch lacks.
func (g *branchGuards) holdOnBranch(ctx context.Context, branch string, dates branchDates) (string, error) {
	hold, held := g.run.Holds.Covering(g.branchName(branch, dates.Forked, retention.StillCurrent))
	if held {
		return hold.Name, nil
	}
	if g.prefixes == nil {
		g.prefixes = new(g.heldPrefixes(g.run.Holds))
	}
	isHeld := func(o api.Object) bool {
		hold, held = g.run.Holds.Covering(g.objectName(o, retention.StillCurrent))
		return held
	}
	for _, prefix := range *g.prefixes {
		err := g.eachUnshared(ctx, branch, g.DefaultBranch+"@", prefix, isHeld, func(api.Object) error { return retention.ErrEnough })
		if errors.Is(err, retention.ErrEnough) {
			return hold.Name, nil
		}
		if err != nil {
			return "", err
		}
	}
	return "", nil
}
