package storetest

import (
	"cmp"
	"context"
	"errors"

	"github.com/keeptil/keeptil/internal/config"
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
func Intercept(kind config.Kind, at Interceptor) config.Kind {
	kind.Wrap = func(inner retention.Store) retention.Store { return store{inner, at} }
	return kind
}

type store struct {
	retention.Store
	at Interceptor
}

func (s store) Describe(ctx context.Context) (retention.Description, error) {
	if err := s.at(Step{Call: Describe}); err != nil {
		return retention.Description{}, err
	}
	return s.Store.Describe(ctx)
}

func (s store) Features() retention.Features {
	features := s.Store.Features()
	markers := features.Markers
	if markers == nil {
		return features
	}
	features.Markers = func(ctx context.Context) ([]retention.Marker, error) {
		if err := s.at(Step{Call: Markers}); err != nil {
			return nil, err
		}
		return markers(ctx)
	}
	return features
}

func (s store) Stages() (stages []retention.Stage) {
	for _, inner := range s.Store.Stages() {
		stages = append(stages, stage{inner, func(call Call, batch retention.Batch) error { return s.at(Step{call, inner.Info().Name, batch}) }})
	}
	return stages
}

type stageInterceptor func(Call, retention.Batch) error

// around puts the interceptor before and after a step.
func (at stageInterceptor) around(before, after Call, step retention.Step) retention.Step {
	return func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
		err := at(before, batch)
		if errors.Is(err, ErrPretend) {
			return batch, nil
		}
		if err != nil {
			return retention.Batch{}, err
		}
		result, err := step(ctx, batch)
		if err == nil {
			err = at(after, result)
		}
		return result, err
	}
}

type stage struct {
	retention.Stage
	at stageInterceptor
}

func (s stage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	var injected error
	err := s.Stage.Scan(ctx, run, func(batch retention.Batch) error {
		injected = cmp.Or(injected, s.at(Scan, batch))
		if injected != nil {
			return retention.ErrEnough // a kind would take the fault itself for one of its own parts, and go on
		}
		return emit(batch)
	})
	if injected != nil || err != nil {
		return cmp.Or(injected, err)
	}
	return s.at(Scan, retention.Batch{})
}

func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.at.around(Look, Looked, s.Stage.Look)(ctx, batch)
}

func (s stage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.at(Open, retention.Batch{}); err != nil {
		return retention.Applier{}, err
	}
	applier, err := s.Stage.Open(ctx, run)
	applier.Check = s.at.around(Check, Checked, applier.Check)
	applier.Act = s.at.around(Act, Acted, applier.Act)
	commit := applier.Commit
	if commit == nil {
		return applier, err
	}
	applier.Commit = func(ctx context.Context, group string) (facts map[string]string, err error) {
		step := func(ctx context.Context, none retention.Batch) (_ retention.Batch, err error) {
			facts, err = commit(ctx, group)
			return none, err
		}
		_, err = s.at.around(Commit, Committed, step)(ctx, retention.Batch{})
		return facts, err
	}
	return applier, err
}
