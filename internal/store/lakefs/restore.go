package lakefs

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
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

func (s restoring) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	request := s.config.Restore
	return s.scanEach(run, restoreStage, func(r *repository, emit retention.Emit) error {
		if head, err := r.Head(ctx, request.As); err != nil {
			return err
		} else if head != "" {
			return fmt.Errorf("branch %s exists; give another name with --as", request.As)
		}
		head, err := r.deletedHead(ctx, run, request)
		if err != nil {
			return err
		}
		return emit(retention.Batch{
			Rule: restoreStage, Scope: r.Name, Data: encode(r.site(request.As)), Facts: r.headFacts(head),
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
	var last deletion
	var others []string
	for _, d := range all {
		if others = append(others, d.Branch); d.Branch == request.Branch && d.At.After(last.At) {
			last = d
		}
	}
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
	trunk := r.Cursor(r.DefaultBranch + "@")
	for o, err := range r.Objects(ctx, commit, "") {
		var shared api.Object
		if err == nil {
			shared, err = trunk.At(ctx, o.Path)
		}
		if err != nil {
			group.Go(func() error { return err })
			break
		}
		if shared != o {
			group.Go(func() error {
				gone, err := r.Collected(ctx, commit, o.Path)
				if gone {
					collected.Add(1)
				}
				return err
			})
		}
	}
	err := group.Wait()
	return collected.Load(), err
}

func (s restoring) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := s.locate(batch)
	var head string
	if err == nil && r != nil {
		head, err = r.Head(ctx, at.Branch)
	}
	return batch.Keep(func(retention.Item) bool { return head == "" }), err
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
	r, _, err := a.take(batch)
	if err != nil || r == nil {
		return batch.With(nil), err
	}
	collected, err := r.countCollected(ctx, batch.Facts["head"])
	switch {
	case err != nil || collected == 0:
	case a.config.Restore.Partial:
		a.run.Warnf("partial", "%d of the branch's objects have been collected, and reading them gives 410", collected)
	default:
		err = fmt.Errorf("%d of the branch's objects have been collected from storage; --partial brings it back without their content", collected)
	}
	return batch, err
}

// Act forgets what was known of the name, so that the branch's age counts from now.
func (a restorer) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := a.locate(batch)
	if err != nil {
		return batch, err
	}
	now, head := a.run.Clock().UTC(), batch.Facts["head"]
	if err := r.CreateBranch(ctx, api.NewBranch{Name: at.Branch, Source: head}); err != nil {
		return batch, err
	}
	return batch, a.run.Memos.Save(ctx, map[string]string{r.sightingKey(at.Branch): string(encode(sighting{Head: head, Created: now, Moved: now}))})
}
