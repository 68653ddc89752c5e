package lakefs

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// Resolve counts the branches and tags that a hold names, and each version of the paths that it names.
func (s *store) Resolve(ctx context.Context, run retention.Run, hold retention.Hold) (match retention.Match, err error) {
	if name := hold.Match.Prefix(); hold.Match.IsLiteral() && !strings.ContainsAny(name, "/@") {
		return match, retention.Usagef("a hold in lakeFS names REPO/PATH or REPO@BRANCH; for all of a repository write '%s[/@]*'", name)
	}
	if strings.HasPrefix(hold.Match.Prefix(), "lakefs://") {
		return match, retention.Usagef("a hold in lakeFS names REPO/PATH or REPO@BRANCH, with no lakefs:// before it and no branch in the path")
	}
	for _, r := range s.selected {
		if !r.concerns(hold) {
			continue
		}
		if err := s.resolveIn(ctx, run, r, hold, &match); err != nil {
			return match, err
		}
		run.Warnf("other_tools", "a hold binds keeptil alone: lakeFS's own GC job ignores it, and users can still delete branches")
	}
	slices.Sort(match.Pins)
	match.Pins = slices.Compact(match.Pins)
	return match, nil
}

func (s *store) resolveIn(ctx context.Context, run retention.Run, r *repository, hold retention.Hold, match *retention.Match) error {
	refs, err := r.refs(ctx)
	if err != nil {
		return err
	}
	deleted, err := r.deletions(ctx, run)
	if err != nil {
		return err
	}
	for _, ref := range refs.with(deleted) {
		if r.holdsRef(hold, ref.Name) && !isWorkBranch(ref.Name) {
			match.Tally.Items++
			match.Pins = append(match.Pins, r.pin(ref.Commit))
		}
	}
	if !r.holdsPaths(hold) {
		return nil
	}
	versions := &heldVersions{repository: r, hold: hold}
	defer versions.found.Close()
	for _, branch := range refs.branches {
		if err := versions.onBranch(ctx, branch.Name); err != nil && !r.Vanished(ctx, branch.Name, err) {
			return err
		}
	}
	// Damage to the storage must not stand in the way of a hold, and gc deletes nothing while it lasts.
	if s.config.GC != nil {
		if err := versions.inHistory(ctx, s.config.Storage); err != nil {
			run.Warnf("not_counted", "earlier versions in %s are held too, but could not be counted: %v", r.Name, err)
		}
	}
	for record, err := range versions.found.All() {
		if err != nil {
			return err
		}
		match.Tally.Count(retention.Item{Bytes: &record.Value[0]})
	}
	return nil
}

// heldVersions gathers the distinct objects that a hold's pattern matches.
type heldVersions struct {
	repository *repository
	hold       retention.Hold
	found      spill.Set
}

func (h *heldVersions) add(o api.Object) error {
	if !h.hold.Spans(o.Time()) || !h.hold.Match.Match(h.repository.Name+"/"+o.Path) {
		return nil
	}
	// The API and the range files spell an address differently, up to its last part.
	return h.found.Add([]byte(o.Path+"\x00"+path.Base(o.Address)), spill.Value{o.Size})
}

func (h *heldVersions) onBranch(ctx context.Context, branch string) error {
	for o, err := range h.repository.Objects(ctx, branch, h.repository.heldPrefix(h.hold)) {
		if err == nil {
			err = h.add(o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *heldVersions) inHistory(ctx context.Context, options Storage) error {
	ns, err := options.open(ctx, h.repository.Namespace)
	if err != nil {
		return err
	}
	defer ns.bucket.Close()
	graph, err := ns.readCommits(ctx, h.repository.Repository)
	if err != nil {
		return err
	}
	metaRanges, all := map[string]bool{}, map[ranges.Range]bool{}
	for _, c := range graph {
		metaRanges[c.MetaRange] = true
	}
	if err := ns.eachRange(ctx, maps.Keys(metaRanges), func(_ string, r ranges.Range) { all[r] = true }); err != nil {
		return err
	}
	return ns.eachEntry(ctx, maps.Keys(all), func(_ ranges.Range, e ranges.Entry) error {
		return h.add(api.Object{Path: string(e.Path), Address: string(e.Address), Mtime: e.Mtime, Size: e.Size})
	})
}
