package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// group is batches that were staged and wait for one commit. Their intents stay open meanwhile.
type group struct {
	name    string
	intents []*intent
	// acted holds what Act staged of each, on disk, since a group has no bound.
	acted *Spool
}

func (r *stageRun) stageInGroup(in *intent, acted retention.Batch) error {
	if r.group == nil {
		spool, err := NewSpool(r.State.Dir())
		if err != nil {
			return err
		}
		r.group = &group{name: in.batch.Group, acted: spool}
	}
	r.group.intents = append(r.group.intents, &intent{record: in.record, rule: in.rule})
	return r.group.acted.Add(acted)
}

// endGroup commits the staged batches or gives them up, and records what became of each.
func (r *stageRun) endGroup(ctx context.Context, commit bool) error {
	g := r.group
	if g == nil {
		return nil
	}
	r.group = nil
	defer g.acted.Close()

	var facts map[string]string
	var stopped error
	commitErr := errors.New("the staged changes were given up")
	if r.applier != nil && commit {
		commitErr = r.mayCommit(ctx)
		if commitErr == nil {
			facts, commitErr = r.applier.Commit(ctx, g.name)
		} else {
			stopped = commitErr
		}
	}
	i := 0
	for acted, err := range g.acted.Batches(Extent{End: g.acted.size}) {
		in := g.intents[i]
		i++
		if err == nil {
			err = r.State.Read(ctx, func(tx state.Tx) (err error) {
				in.batch, err = audit.Items(ctx, tx, in.record)
				return err
			})
		}
		if err == nil && commitErr == nil {
			acted, err = r.committed(ctx, in, acted)
		}
		if err != nil {
			return err
		}
		acted.Facts = maps.Clone(acted.Facts)
		if acted.Facts == nil {
			acted.Facts = map[string]string{}
		}
		maps.Copy(acted.Facts, facts)
		stopped = cmp.Or(stopped, r.conclude(ctx, in, acted, commitErr))
		in.batch = retention.Batch{}
		in.kept = retention.Batch{}
	}
	return stopped
}

// committed returns the part of a staged batch that a commit took.
func (r *stageRun) committed(ctx context.Context, in *intent, staged retention.Batch) (retention.Batch, error) {
	if r.applier.Committed == nil {
		return staged, nil
	}
	taken, err := r.RunStep(ctx, staged, r.applier.Committed)
	if err != nil {
		return staged, err
	}
	due := taken.Only(retention.Due)
	in.kept = taken.Without(due)
	r.recount(in.rule, in.kept)
	return due, nil
}

// mayCommit repeats an intent's guards, since a group takes effect long after its first intent.
func (r *stageRun) mayCommit(ctx context.Context) error {
	if err := r.CheckMarkers(ctx); err != nil {
		return err
	}
	return r.State.Read(ctx, func(tx state.Tx) error { return r.Guard(ctx, tx) })
}
