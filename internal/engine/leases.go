package engine

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/state"
)

// leases are one run's leases, renewed until they are closed.
type leases struct {
	engine   *Engine
	holder   *state.Holder
	stop     context.CancelFunc
	renewing sync.WaitGroup
}

func (e *Engine) newLeases(ctx context.Context, run string) (*leases, error) {
	holder, err := e.State.NewHolder(fmt.Sprintf("%s (process %d, run %s)", e.Actor, os.Getpid(), run))
	if err != nil {
		return nil, err
	}
	l := &leases{engine: e, holder: holder}
	// An interrupted run still needs its leases to finish the batch in hand.
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.renewing.Go(func() {
		ticker := time.NewTicker(e.Margins.Lease / 3)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				_ = holder.Renew(ctx, e.Clock().Add(e.Margins.Lease)) // every intent checks the lease itself
			}
		}
	})
	return l, nil
}

func (l *leases) acquire(ctx context.Context, name string) error {
	now := l.engine.Clock()
	return l.holder.Acquire(ctx, name, now, now.Add(l.engine.Margins.Lease))
}

func (l *leases) close(ctx context.Context) error {
	l.stop()
	l.renewing.Wait()
	return l.holder.Close(context.WithoutCancel(ctx))
}
