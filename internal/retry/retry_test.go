package retry_test

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keeptil/keeptil/internal/retry"
)

var errBusy = errors.New("busy")

func TestOnlyChosenErrorsAreTriedAgain(t *testing.T) {
	policy := retry.Policy{While: func(err error) bool { return errors.Is(err, errBusy) }, First: time.Microsecond, Tries: 3}
	for failure, want := range map[error]int{nil: 1, errBusy: 3, io.EOF: 1} {
		calls := 0
		err := retry.Do(t.Context(), policy, func() error {
			calls++
			return failure
		})
		if calls != want || !errors.Is(err, failure) {
			t.Errorf("%v took %d calls and gave %v", failure, calls, err)
		}
	}
}

func TestThePauseIsTheOneThatTheServerAsksFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := retry.Policy{While: func(error) bool { return true }, First: time.Second, Tries: 3, Asked: func(error) time.Duration { return time.Hour }}
		start := time.Now()
		err := retry.Do(t.Context(), policy, func() error { return errBusy })
		waited := time.Since(start)
		if waited != 2*time.Hour || !errors.Is(err, errBusy) {
			t.Errorf("it waited %s and gave %v", waited, err)
		}
	})
}
