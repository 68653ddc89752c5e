package lakefs

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/managed"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// personalPrefixes are some prefixes under which all the people's paths in a repository are. None starts with another.
func (s *store) personalPrefixes(r *repository, people retention.People) (prefixes []string) {
	names, folders := s.config.Personal.Narrow(people)
	for _, start := range slices.Sorted(slices.Values(slices.Concat(names, folders))) {
		if start == "" {
			return []string{""}
		}
		prefix, isInside := strings.CutPrefix(start, r.Name+"/")
		if isInside && (prefixes == nil || !strings.HasPrefix(prefix, prefixes[len(prefixes)-1])) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// eachPersonalPath visits what each branch has of the people, committed or staged, in the order of the paths.
func (s *store) eachPersonalPath(ctx context.Context, r *repository, people retention.People, visit func(branch string, o api.Object) error) error {
	prefixes := s.personalPrefixes(r, people)
	return r.eachBranch(ctx, func(branch string) (err error) {
		for i := 0; err == nil && i < len(prefixes) && !isWorkBranch(branch); i++ {
			err = storekit.Each(r.Objects(ctx, branch, prefixes[i]), func(o api.Object) error {
				if len(s.whose(people, r, o.Path).By) == 0 {
					return nil
				}
				return visit(branch, o)
			})
		}
		return err
	})
}

// pathHit is all that is known of a person's object on a branch. Both Find and the plan go by it.
func (s *store) pathHit(ctx context.Context, run retention.Run, r *repository, people retention.People, branch string, o api.Object) (retention.Hit, error) {
	hit := retention.Hit{Whose: s.whose(people, r, o.Path), Place: r.pathsPlace()}
	hit.Names = retention.Names{r.objectName(o, retention.StillCurrent), r.refName(branch, o.Time(), retention.StillCurrent)}
	hit.Standing = retention.Live
	hit.Data = storekit.Encode(map[string]string{"repository": r.Name, "branch": branch, "path": o.Path})
	obliged := obligationOn(r.minimums(run), branch, o)
	switch {
	case obliged.keeps(run.Now):
		hit.Keepers = []retention.Keeper{obliged.keeper()}
	case r.ReadOnly:
		hit.Keepers = []retention.Keeper{r.readOnlyKeeper()}
	case api.Garbled(o.Path):
		hit.Keepers = []retention.Keeper{retention.Doubt("a path that is not UTF-8")}
	}
	owners, err := r.guardOn(ctx, branch).Keepers(ctx, o.Path)
	hit.Keepers = append(hit.Keepers, managed.Doubts(owners)...)
	return hit, err
}

// erasedPaths is the stage that removes people's objects from every branch.
type erasedPaths struct{ *store }

func (s erasedPaths) Info() retention.StageInfo {
	info := personal.StageInfo(len(s.config.Personal) > 0, "the objects of people whose erasure is requested, on every branch")
	info.Names = objects(s).Info().Names
	return info
}

// decide gives no size, since the other stage counts the bytes.
func (s erasedPaths) decide(ctx context.Context, run retention.Run, r *repository, branch string, o api.Object) (retention.Item, error) {
	hit, err := s.pathHit(ctx, run, r, run.Erasing, branch, o)
	item := r.decide(branch, o, retention.Holds{}, "")
	item = retention.Item{ID: item.ID, Version: item.Version, Time: item.Time, Bytes: new(int64)}
	item, selected := personal.Decide(run, hit, item)
	if !selected { // so that it differs from what was planned
		item.Version = ""
	}
	return item, err
}

func (s erasedPaths) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scanPersonal(func(r *repository) error { return s.scanIn(ctx, run, r, emit) })
}

func (s erasedPaths) scanIn(ctx context.Context, run retention.Run, r *repository, emit retention.Emit) error {
	batcher := storekit.Batcher{Size: batchSize, Emit: emit}
	err := batcher.Finish(s.eachPersonalPath(ctx, r, run.Erasing, func(branch string, o api.Object) error {
		scope := r.Name + "@" + branch
		if batcher.Batch.Scope != scope {
			if err := batcher.Flush(); err != nil {
				return err
			}
			batcher.Batch = retention.Batch{Rule: erasedPathsStage, Scope: scope, Group: erasedPathsStage + " " + scope, Data: storekit.Encode(r.location(branch))}
		}
		item, err := s.decide(ctx, run, r, branch, o)
		if err != nil {
			return err
		}
		return batcher.Add(item)
	}))
	return r.endScan(run, erasedPathsStage, err)
}

// Look asks the branch and not its head, since a removal from a dirty branch is only staged.
func (s erasedPaths) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := s.locate(batch)
	if err != nil || r == nil {
		return batch.With(nil), err
	}
	left, err := r.unchanged(ctx, at.Branch, batch, func(o api.Object) (retention.Item, error) { return r.decide("", o, retention.Holds{}, ""), nil })
	if r.Vanished(ctx, at.Branch, err) {
		return batch.With(nil), nil
	}
	return left, err
}

// pathEraser removes the objects from a clean branch by one commit, as an object rule does.
// lakeFS cannot merge into a branch with staged changes. There it stages the removals, for the branch's next commit.
type pathEraser struct {
	*objectsApplier
	// stored has, for each repository, the names of the people's objects whose files are still there.
	stored map[*repository]map[string]bool
}

func (s erasedPaths) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := pathEraser{objectsApplier: &objectsApplier{store: s.store, run: run}, stored: map[*repository]map[string]bool{}}
	return retention.Applier{Check: a.Check, Act: a.Act, Commit: a.Commit, Committed: a.Committed, Close: a.Close}, nil
}

func (a pathEraser) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := a.locateToChange(batch)
	if err != nil || r == nil {
		return batch.With(nil), err
	}
	head := r.Cursor(at.Branch + "@")
	batch, err = r.unchanged(ctx, at.Branch, batch, func(o api.Object) (retention.Item, error) {
		item, err := erasedPaths{a.store}.decide(ctx, a.run, r, at.Branch, o)
		if err != nil || item.Status != retention.Due {
			return item, err
		}
		committed, err := head.At(ctx, o.Path)
		if err != nil || committed == o {
			return item, err
		}
		stored, err := storekit.Cached(a.stored, r, func() (map[string]bool, error) { return a.storedNames(ctx, r) })
		if stored[string(item.ID)] {
			item = item.Block("it is not committed and its file stays, which could not be found again without its path")
		}
		return item, err
	})
	if r.Vanished(ctx, at.Branch, err) {
		return batch.With(nil), nil
	}
	return batch, err
}

func (a pathEraser) storedNames(ctx context.Context, r *repository) (map[string]bool, error) {
	names := map[string]bool{}
	return names, a.eachPersonalFile(ctx, a.run, r, a.run.Erasing, func(file personalFile, _ *namespace) error {
		for _, name := range file.Names {
			names[name.Text] = names[name.Text] || name.Until.Equal(retention.StillCurrent)
		}
		return nil
	})
}

func (a pathEraser) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := a.locate(batch)
	if err != nil {
		return batch, err
	}
	isDirty, err := r.Dirty(ctx, at.Branch)
	switch {
	case err != nil:
		return batch, err
	case isDirty && !a.isCurrent(batch.Group):
		return batch, r.DeleteObjects(ctx, at.Branch, storekit.Map(batch.Items, r.pathOf))
	}
	return a.objectsApplier.Act(ctx, batch)
}
