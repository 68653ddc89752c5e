package overlap_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keeptil/keeptil/internal/overlap"
)

var errBroken = errors.New("broken")

// gauge counts the calls that are running.
type gauge struct {
	sync.Mutex
	now, most int
}

func (g *gauge) busyFor(d time.Duration) {
	g.add(1)
	time.Sleep(d)
	g.add(-1)
}

func (g *gauge) add(n int) {
	g.Lock()
	defer g.Unlock()
	g.now += n
	g.most = max(g.most, g.now)
}

// upTo yields 1 to n, and then the error if there is one.
func upTo(n int, last error) func(func(int, error) bool) {
	return func(yield func(int, error) bool) {
		for i := 1; i <= n; i++ {
			if !yield(i, nil) {
				return
			}
		}
		if last != nil {
			yield(0, last)
		}
	}
}

func TestMap(t *testing.T) {
	for name, c := range map[string]struct {
		inputErr         error
		failAt, stopAt   int
		cancelAt, wanted int
		wantErr          error
	}{
		"all":                     {wanted: 9},
		"the inputs fail":         {inputErr: errBroken, wanted: 9, wantErr: errBroken},
		"the work fails":          {failAt: 4, wanted: 3, wantErr: errBroken},
		"the reader stops":        {stopAt: 2, wanted: 2},
		"a cancel is not the end": {cancelAt: 2, wanted: 9},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var running gauge
				work := func(_ context.Context, n int) (int, error) {
					running.busyFor(time.Duration(10-n) * time.Second)
					if n == c.failAt { // the later, the sooner done
						return 0, errBroken
					}
					return -n, nil
				}
				var got []int
				var failure error
				for n, err := range overlap.Map(ctx, 3, upTo(9, c.inputErr), work) {
					failure = errors.Join(failure, err)
					if err != nil {
						continue
					}
					got = append(got, -n)
					if -n == c.cancelAt {
						cancel()
					} else if -n == c.stopAt {
						break
					}
				}
				if !slices.Equal(got, []int{1, 2, 3, 4, 5, 6, 7, 8, 9}[:c.wanted]) || !errors.Is(failure, c.wantErr) {
					t.Errorf("it gave %v and %v", got, failure)
				}
				if running.now != 0 || running.most != 3 {
					t.Errorf("%d calls are still running, and %d ran at once", running.now, running.most)
				}
			})
		})
	}
}

func TestEachGoesOnAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running gauge
		calls := make([]int, 7)
		err := overlap.Each(len(calls), 3, func(i int) error {
			running.busyFor(time.Second)
			calls[i]++
			if i == 1 {
				return errBroken
			}
			return nil
		})
		if !errors.Is(err, errBroken) || !slices.Equal(calls, slices.Repeat([]int{1}, 7)) || running.most != 3 {
			t.Errorf("the calls were %v, %d at once, and gave %v", calls, running.most, err)
		}
	})
}
