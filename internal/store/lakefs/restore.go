package lakefs

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Restore asks for a deleted branch to be made again.
type Restore struct {
	Branch string
	// As is its new name.
	As string
	// Head is a commit id, or its start. Left out, it is the head of the branch's latest deletion.
	Head string
	// Partial goes ahead although some of the data has been collected.
	Partial bool
}

const restoreStage = "restore"

// restoring is a stage so that a restore is audited, and holds the lease that keeps gc out.
type restoring struct{ *store }

func (s restoring) Info() retention.StageInfo {
	info := retention.StageInfo{Name: restoreStage}
	if s.config.Restore != nil {
		info.Rules = []retention.Rule{{Name: restoreStage, Action: "restore", Summary: "a deleted branch"}}
	}
	return info
}

func (s restoring) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	request := s.config.Restore
	return s.scanEach(run, restoreStage, func(r *repository) error {
		existing, err := r.Head(ctx, request.As)
		if err != nil {
			return err
		}
		if existing != "" {
			return fmt.Errorf("branch %s exists; give another name with --as", request.As)
		}
		head, err := r.deletedHead(ctx, run, request)
		if err != nil {
			return err
		}
		return emit(retention.Batch{
			Rule: restoreStage, Scope: r.Name, Data: storekit.Encode(r.location(request.As)), Facts: r.headFacts(head),
			Items: []retention.Item{{ID: retention.ID(r.Name + "@" + request.As), Version: head}},
		})
	})
}

func (r *repository) deletedHead(ctx context.Context, run retention.Run, request *Restore) (string, error) {
	if request.Head != "" {
		commit, err := r.GetCommit(ctx, request.Head)
		return commit.ID, err
	}
	all, err := r.deletions(ctx, run)
	if err != nil {
		return "", err
	}
	var others []string
	for _, d := range all {
		others = append(others, d.Branch)
	}
	last := lastDeletion(all, func(d deletion) bool { return d.Branch == request.Branch })
	if last.Head == "" {
		return "", fmt.Errorf("this state has no record of deleting a branch %s, so it needs --head%s", request.Branch, retention.Suggest(request.Branch, others))
	}
	return last.Head, nil
}

// countCollected reads the objects that a commit has and the default branch lacks, and counts those that are gone.
func (r *repository) countCollected(ctx context.Context, commit string) (int64, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(api.Parallel)
	var collected atomic.Int64
	listErr := r.eachUnshared(ctx, commit, r.DefaultBranch+"@", "", func(api.Object) bool { return true }, func(o api.Object) error {
		group.Go(func() error {
			gone, err := r.Collected(ctx, commit, o.Path)
			if gone {
				collected.Add(1)
			}
			return err
		})
		return nil
	})
	err := cmp.Or(group.Wait(), listErr) // a failed read cancels the listing, and is then the cause
	return collected.Load(), err
}

func (s restoring) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	exists, err := s.branchExists(ctx, batch)
	return batch.Keep(func(retention.Item) bool { return !exists }), err
}

type restorer struct {
	*store
	run retention.Run
}

func (s restoring) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := restorer{s.store, run}
	return retention.Applier{Check: a.Check, Act: a.Act}, nil
}

func (a restorer) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, _, err := a.locateToChange(batch)
	if err != nil || r == nil {
		return batch.With(nil), err
	}
	collected, err := r.countCollected(ctx, batch.Facts["head"])
	switch {
	case err != nil || collected == 0:
	case a.config.Restore.Partial:
		a.run.Warnf("partial", "Reading %d of the branch's objects will give 410, since their files have been collected. Upload them again, or delete them from the branch.", collected)
	default:
		err = fmt.Errorf("%d of the branch's objects have been collected from storage; --partial brings it back without their content", collected)
	}
	return batch, err
}

// Act dates the branch from now, so that the next run does not delete it again.
// It saves that first, so that no crash leaves a restored branch that passes for a new one.
func (a restorer) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := a.locate(batch)
	if err != nil {
		return batch, err
	}
	now := a.run.Clock().UTC()
	dates := branchDates{Head: batch.Facts["head"], Created: now, Moved: now}
	dates.Origin, err = a.originOf(ctx, r, dates.Head)
	if err == nil {
		err = storekit.SaveJSON(ctx, a.run.Memos, r.datesKey(at.Branch), dates)
	}
	if err != nil {
		return batch, err
	}
	return batch, r.CreateBranch(ctx, api.NewBranch{Name: at.Branch, Source: dates.Head})
}

// originOf lets the commit's date stand for all the clocks where this state has no record of the deletion.
func (a restorer) originOf(ctx context.Context, r *repository, head string) (origin, error) {
	all, err := r.deletions(ctx, a.run)
	last := lastDeletion(all, func(d deletion) bool { return d.Head == head })
	if err != nil || last.Head != "" {
		return last.origin(), err
	}
	commit, err := r.GetCommit(ctx, head)
	date := time.Unix(commit.Date, 0).UTC()
	return origin{Branch: a.config.Restore.Branch, Head: head, Created: date, Active: date, Deleted: date}, err
}
