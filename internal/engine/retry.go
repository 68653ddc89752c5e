package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/cenkalti/backoff/v5"

	"github.com/keeptil/keeptil/internal/retention"
)

var errBeyondBatch = errors.New("the stage went beyond its batch, which is a fault in keeptil")

// retry calls one of a stage's methods, again after a transient error, and holds it to shrinking the batch.
func (s *session) retry(ctx context.Context, batch retention.Batch, call func(context.Context, retention.Batch) (retention.Batch, error)) (retention.Batch, error) {
	if len(batch.Items) == 0 {
		return batch, nil
	}
	// A copy, so that a stage that edits items in place cannot change what it is held to.
	result, err := retrying(ctx, s.Margins, func() (retention.Batch, error) { return call(ctx, batch.With(slices.Clone(batch.Items))) })
	if err == nil && !batch.Includes(result) {
		err = errBeyondBatch
	}
	return result, err
}

func retrying[T any](ctx context.Context, margins Margins, call func() (T, error)) (T, error) {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval = margins.FirstRetry
	return backoff.Retry(ctx, func() (T, error) {
		result, err := call()
		if err != nil && !retention.IsTransient(err) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithBackOff(pause), backoff.WithMaxTries(margins.Tries))
}
