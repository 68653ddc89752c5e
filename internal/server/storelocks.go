package server

import (
	"context"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/storekit"
)

// storeLocks make this copy's readers and writers take turns at the stores that cannot have both at once.
type storeLocks struct {
	sync.Mutex
	byLocation map[string]*semaphore.Weighted
}

// A writer takes the whole of a lock, and so keeps every reader out.
const (
	readerWeight = 1
	writerWeight = math.MaxInt32
)

// lockOn names a store's lock. It is empty for a store that needs none.
func (s *Server) lockOn(store policy.Store) string {
	if !s.ReadersBlock(store) {
		return ""
	}
	return store.Config.Location()
}

// with waits for its turn at a lock, and then does some work.
func (l *storeLocks) with(ctx context.Context, name string, weight int64, work func() error) error {
	if name == "" {
		return work()
	}
	lock := l.named(name)
	if err := lock.Acquire(ctx, weight); err != nil {
		return err
	}
	defer lock.Release(weight)
	return work()
}

func (l *storeLocks) named(name string) *semaphore.Weighted {
	l.Lock()
	defer l.Unlock()
	if l.byLocation == nil {
		l.byLocation = map[string]*semaphore.Weighted{}
	}
	if l.byLocation[name] == nil {
		l.byLocation[name] = semaphore.NewWeighted(writerWeight)
	}
	return l.byLocation[name]
}

// whileReading is for a request that reads stores. Such requests take turns, so that readers cannot overload a store.
func (s *Server) whileReading(ctx context.Context, stores []policy.Store, read func() error) error {
	for _, name := range storekit.Union(nil, storekit.Map(stores, s.lockOn)...) {
		inner := read
		read = func() error { return s.locks.with(ctx, name, readerWeight, inner) }
	}
	if err := s.readers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.readers.Release(1)
	return read()
}
