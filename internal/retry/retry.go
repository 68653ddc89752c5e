// Package retry is the one loop that tries a call again.
package retry

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Policy says when, how soon and how often to try again. It needs Tries or Within.
type Policy struct {
	// While reports whether an error is worth another try.
	While func(error) bool
	// First is the first pause. Later ones grow, with jitter, up to Longest if that is set.
	First, Longest time.Duration
	// Tries counts the first call too.
	Tries  uint
	Within time.Duration
	// Asked, if set, returns the pause that the server asked for with an error, or zero.
	Asked func(error) time.Duration
}

// Value calls until there is no error, the policy gives up or ctx ends.
// It returns the last call's error, or the context's if that ended a pause.
func Value[T any](ctx context.Context, p Policy, call func() (T, error)) (T, error) {
	pauses := &pauses{ExponentialBackOff: backoff.NewExponentialBackOff()}
	pauses.InitialInterval = p.First
	pauses.MaxInterval = cmp.Or(p.Longest, pauses.MaxInterval)
	return backoff.Retry(ctx, func() (T, error) {
		value, err := call()
		if err == nil {
			return value, nil
		}
		if !p.While(err) {
			return value, backoff.Permanent(err)
		}
		if p.Asked != nil {
			pauses.asked = p.Asked(err)
		}
		return value, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(p.Tries), backoff.WithMaxElapsedTime(p.Within))
}

// Do is Value for a call with no result.
func Do(ctx context.Context, p Policy, call func() error) error {
	_, err := Value(ctx, p, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// pauses lets the server's wish take the place of the next pause.
type pauses struct {
	*backoff.ExponentialBackOff
	asked time.Duration
}

func (p *pauses) NextBackOff() time.Duration {
	return cmp.Or(p.asked, p.ExponentialBackOff.NextBackOff())
}

type busyError struct{ error }

func (e busyError) Unwrap() error { return e.error }

// Busy marks a failure that comes from someone else's work, which may soon end.
func Busy(err error) error { return busyError{err} }

// IsBusy reports whether err was marked by Busy. It suits Policy.While.
func IsBusy(err error) bool { return errors.As(err, &busyError{}) }
