package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

const (
	// A job waits this many polls when another copy has it, and pauseAfterError when the state would not take its result.
	pollsWhileLeased = 3
	pauseAfterError  = time.Minute
)

// retries are the waits after the first failures in a row. After those, a store keeps to its schedule.
var retries = []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute}

// job is work that one copy at a time may do. Its name is that of its lease.
type job struct {
	name string
	// next returns the work that is due, if there is any.
	next func(*view) work
}

type work func(context.Context) error

const (
	proveJob     = "serve prove"
	webhookJob   = "serve webhook"
	deadlinesJob = "serve deadlines"
)

func storeJob(store string) string    { return "serve store " + store }
func forecastJob(store string) string { return "serve forecast " + store }

// jobs are those that this copy is running, or has paused.
type jobs struct {
	sync.WaitGroup
	lock      sync.Mutex
	stop      map[string]context.CancelFunc
	notBefore map[string]time.Time
}

func (j *jobs) active(name string) bool {
	j.lock.Lock()
	defer j.lock.Unlock()
	return j.stop[name] != nil
}

func (j *jobs) cancel(name string) {
	j.lock.Lock()
	defer j.lock.Unlock()
	stop := j.stop[name]
	if stop != nil {
		stop()
	}
}

// start runs do in the background, unless the job is running or paused. do returns the earliest time for its next start.
func (j *jobs) start(ctx context.Context, name string, now time.Time, do func(context.Context) time.Time, ended func()) bool {
	j.lock.Lock()
	defer j.lock.Unlock()
	if j.stop == nil {
		j.stop, j.notBefore = map[string]context.CancelFunc{}, map[string]time.Time{}
	}
	if j.stop[name] != nil || now.Before(j.notBefore[name]) {
		return false
	}
	ctx, stop := context.WithCancel(ctx)
	j.stop[name] = stop
	j.Go(func() {
		defer ended()
		defer stop()
		again := do(ctx)
		j.lock.Lock()
		defer j.lock.Unlock()
		j.stop[name], j.notBefore[name] = nil, again
	})
	return true
}

func (s *Server) schedule(ctx context.Context) {
	poll := time.NewTicker(s.Poll)
	defer poll.Stop()
	for failing := false; ctx.Err() == nil; {
		_, err := s.tick(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			s.Log.Error("the state cannot be read, so nothing runs", "error", s.scrub(err))
		}
		failing = err != nil
		s.ready.Store(!failing)
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-poll.C:
			s.watchPolicy(ctx)
		case <-s.Reload:
			s.reload(ctx, hashOf(s.current.Load().File))
		}
	}
}

// tick starts whatever is due, and reports whether anything was.
func (s *Server) tick(ctx context.Context) (started bool, err error) {
	v, err := s.readView(ctx)
	if err != nil {
		return false, err
	}
	start := func(j job) { started = s.start(ctx, v, j) || started }
	for _, store := range v.policy.Stores {
		reading := s.jobs.active(proveJob) || s.jobs.active(forecastJob(store.Name))
		if !reading || !s.ReadersBlock(store) {
			start(s.storeJob(store.Name))
		}
	}
	for name := range plans.all(v) {
		if _, inPolicy := v.policy.Store(name); !inPolicy {
			start(s.storeJob(name)) // the store has left the policy, but its plan must still expire
		}
	}
	for _, store := range v.policy.Stores {
		start(s.holdsJob(store))
		start(s.forecastJob(store))
	}
	start(job{proveJob, s.nextProof})
	start(job{deadlinesJob, s.nextDeadlineWatch})
	start(job{webhookJob, s.nextDelivery})
	return started, nil
}

// start does a job under its lease. Whether it is due is decided again there,
// which is what keeps a second copy from repeating what the first has just done.
func (s *Server) start(ctx context.Context, v *view, j job) bool {
	if s.jobs.active(j.name) || j.next(v) == nil {
		return false
	}
	return s.jobs.start(ctx, j.name, v.now, func(ctx context.Context) time.Time { return s.runJob(ctx, j) }, s.wakeScheduler)
}

// runJob returns the time before which the job must not be started again.
func (s *Server) runJob(ctx context.Context, j job) time.Time {
	err := s.engine().Alone(ctx, j.name, func() error {
		v, err := s.readView(ctx)
		if err != nil {
			return err
		}
		due := j.next(v)
		if due == nil {
			return nil
		}
		if j.name != webhookJob { // a message names no item
			if _, err := s.loadNamed(ctx); err != nil {
				return err
			}
		}
		return due(ctx)
	})
	switch {
	case isLeaseHeld(err):
		return s.now().Add(pollsWhileLeased * s.Poll)
	case err != nil && ctx.Err() == nil:
		s.Log.Error("a job failed", "job", j.name, "error", s.scrub(err))
		return s.now().Add(pauseAfterError)
	}
	return time.Time{}
}

// isLeaseHeld reports whether another process has the lease.
func isLeaseHeld(err error) bool {
	_, taken := errors.AsType[state.LeaseError](err)
	return taken
}

// nextRun is when a store is due; zero for one that runs only when asked. However many runs were missed, one makes up for them.
func (v *view) nextRun(store policy.Store) time.Time {
	h := v.stores[store.Name]
	since, seen := firstSeen.get(v, store.Name)
	if !seen {
		since = v.now
	}
	switch {
	case store.Schedule.IsZero():
		return time.Time{}
	case h.slot.IsZero() && store.Schedule.IsCron():
		return store.Schedule.Next(since)
	case h.slot.IsZero():
		return since
	}
	next := store.Schedule.Next(h.slot)
	if h.failures > 0 && h.failures <= len(retries) {
		retry := h.ended.Add(retries[h.failures-1])
		if retry.Before(next) {
			return retry
		}
	}
	return next
}

// slotFor returns the time from which the next run is counted. That is when this one was due, so that the schedule does
// not drift by the few polls that it takes to notice a run. A run that is later than that starts the schedule afresh.
func slotFor(due, now time.Time, poll time.Duration) time.Time {
	if now.Sub(due) <= pollsWhileLeased*poll {
		return due
	}
	return now
}

// needsRefresh reports whether a proof or a forecast should be made again. While one of its stores is being changed or
// is due, the result would be out of date at once. So the work then waits, but for no more than another period.
func (s *Server) needsRefresh(v *view, last Stamp, every retention.Duration, changeSeq int64, stores ...policy.Store) bool {
	if !v.policy.outdates(last) && changeSeq <= last.AuditSize && v.now.Before(every.After(last.At)) {
		return false
	}
	busy := slices.ContainsFunc(stores, func(store policy.Store) bool {
		due := v.nextRun(store)
		return s.jobs.active(storeJob(store.Name)) || !due.IsZero() && !v.now.Before(due)
	})
	waitedEnough := v.now.After(every.After(s.started)) && v.now.After(every.After(every.After(last.At)))
	return !busy || waitedEnough
}
