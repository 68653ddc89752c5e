package session

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
)

// ErrBeyondBatch means that a stage returned an item which it was not given.
var ErrBeyondBatch = errors.New("the stage went beyond its batch, which is a fault in keeptil")

// RunStep calls one of a stage's methods, again after a transient error, and checks that it returns only a part of the batch.
func (s *Session) RunStep(ctx context.Context, batch retention.Batch, call func(context.Context, retention.Batch) (retention.Batch, error)) (retention.Batch, error) {
	if len(batch.Items) == 0 {
		return batch, nil
	}
	// The stage gets a copy, since it may edit the items that its result is compared with.
	result, err := retrying(ctx, s.Margins, func() (retention.Batch, error) { return call(ctx, batch.With(slices.Clone(batch.Items))) })
	if err == nil && !batch.Includes(result) {
		err = ErrBeyondBatch
	}
	return result, err
}

func retrying[T any](ctx context.Context, margins Margins, call func() (T, error)) (T, error) {
	return retry.Value(ctx, retry.Policy{While: retention.IsTransient, First: margins.FirstRetry, Tries: margins.Tries}, call)
}
