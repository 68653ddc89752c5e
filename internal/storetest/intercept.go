package storetest

import (
	"context"
	"errors"
	"iter"

	"github.com/keeptil/keeptil/internal/retention"
)

// Call is a point at which a store can be intercepted.
type Call string

// The calls. Scan is met before each batch and at the end; those in the past tense come after the store's answer.
const (
	Describe  Call = "describe"
	Markers   Call = "markers"
	Scan      Call = "scan"
	Open      Call = "open"
	Check     Call = "check"
	Checked   Call = "checked"
	Act       Call = "act"
	Acted     Call = "acted"
	Commit    Call = "commit"
	Committed Call = "committed"
	Look      Call = "look"
	Looked    Call = "looked"
)

// Step is one call. Stage and Batch are set where it has them.
type Step struct {
	Call  Call
	Stage string
	Batch retention.Batch
}

// ErrPretend, returned at Act or Commit, makes the store acknowledge the work and not do it.
var ErrPretend = errors.New("pretend")

// Interceptor sees every step. Its error becomes the store's.
type Interceptor func(Step) error

// Intercept returns the kind with an interceptor in front of its stores.
func Intercept(kind retention.Kind, at Interceptor) retention.Kind {
	parse := kind.Parse
	kind.Parse = func(s *retention.Section) retention.Config { return config{parse(s), at} }
	return kind
}

type config struct {
	retention.Config
	at Interceptor
}

func (c config) Unwrap() any { return c.Config }

func (c config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	inner, err := c.Config.Open(ctx, access)
	return store{inner, c.at}, err
}

type store struct {
	retention.Store
	at Interceptor
}

func (s store) Unwrap() any { return s.Store }

func (s store) Describe(ctx context.Context) (retention.Description, error) {
	if err := s.at(Step{Call: Describe}); err != nil {
		return retention.Description{}, err
	}
	return s.Store.Describe(ctx)
}

func (s store) Markers(ctx context.Context) ([]retention.Marker, error) {
	if err := s.at(Step{Call: Markers}); err != nil {
		return nil, err
	}
	return s.Store.Markers(ctx)
}

func (s store) Stages() (stages []retention.Stage) {
	for _, inner := range s.Store.Stages() {
		stages = append(stages, stage{inner, func(call Call, batch retention.Batch) error { return s.at(Step{call, inner.Info().Name, batch}) }})
	}
	return stages
}

type stageInterceptor func(Call, retention.Batch) error

func (at stageInterceptor) around(ctx context.Context, before, after Call, batch retention.Batch,
	call func(context.Context, retention.Batch) (retention.Batch, error),
) (retention.Batch, error) {
	if err := at(before, batch); errors.Is(err, ErrPretend) {
		return batch, nil
	} else if err != nil {
		return retention.Batch{}, err
	}
	result, err := call(ctx, batch)
	if err == nil {
		err = at(after, result)
	}
	return result, err
}

type stage struct {
	retention.Stage
	at stageInterceptor
}

func (s stage) Unwrap() any { return s.Stage }

func (s stage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return func(yield func(retention.Batch, error) bool) {
		for batch, err := range s.Stage.Scan(ctx, run) {
			if err == nil {
				err = s.at(Scan, batch)
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
		if err := s.at(Scan, retention.Batch{}); err != nil {
			yield(retention.Batch{}, err)
		}
	}
}

func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.at.around(ctx, Look, Looked, batch, s.Stage.Look)
}

func (s stage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.at(Open, retention.Batch{}); err != nil {
		return nil, err
	}
	inner, err := s.Stage.Open(ctx, run)
	if err != nil {
		return nil, err
	}
	if commits, ok := retention.As[retention.Committer](inner); ok {
		return committer{applier{inner, s.at}, commits}, nil
	}
	return applier{inner, s.at}, nil
}

type applier struct {
	retention.Applier
	at stageInterceptor
}

func (a applier) Unwrap() any { return a.Applier }

func (a applier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return a.at.around(ctx, Check, Checked, batch, a.Applier.Check)
}

func (a applier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return a.at.around(ctx, Act, Acted, batch, a.Applier.Act)
}

type committer struct {
	applier
	inner retention.Committer
}

func (c committer) Commit(ctx context.Context, group string) (facts map[string]string, err error) {
	_, err = c.at.around(ctx, Commit, Committed, retention.Batch{}, func(ctx context.Context, none retention.Batch) (_ retention.Batch, err error) {
		facts, err = c.inner.Commit(ctx, group)
		return none, err
	})
	return facts, err
}
