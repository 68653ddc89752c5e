package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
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
	// reads and writes name the lock that it needs, if its store has one.
	reads, writes string
}

type work func(context.Context) error

const (
	verdictsJob  = "serve verdicts"
	webhookJob   = "serve webhook"
	deadlinesJob = "serve deadlines"
)

func storeJob(store string) string { return "serve store " + store }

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
		run := s.storeJob(store.Name)
		run.writes = s.lockOn(store)
		start(run)
	}
	for name := range plans.all(v) {
		if _, inPolicy := v.policy.Store(name); !inPolicy {
			start(s.storeJob(name)) // the store has left the policy, but its plan must still expire
		}
	}
	for _, store := range v.policy.Stores {
		start(s.holdsJob(store))
		start(s.probeJob(store))
		start(s.checkJob(store))
		start(s.forecastJob(store))
	}
	start(job{name: verdictsJob, next: s.nextVerdictWatch})
	start(job{name: deadlinesJob, next: s.nextDeadlineWatch})
	start(job{name: webhookJob, next: s.nextDelivery})
	if err := s.summaries.save(ctx, &s.Engine.Env); err != nil && ctx.Err() == nil {
		s.Log.Error("the summary of the audit log could not be saved", "error", s.scrub(err))
	}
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

// doAlone takes the job's lease, and does what is due then.
func (s *Server) doAlone(ctx context.Context, j job) error {
	return s.engine().Alone(ctx, j.name, func() error {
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
}

// runJob returns the time before which the job must not be started again.
func (s *Server) runJob(ctx context.Context, j job) time.Time {
	lock, weight := j.reads, int64(readerWeight)
	if j.writes != "" {
		lock, weight = j.writes, writerWeight
	}
	err := s.locks.with(ctx, lock, weight, func() error { return s.doAlone(ctx, j) })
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
		next = retention.Earliest(next, h.ended.Add(retries[h.failures-1]))
	}
	mended := v.mendedAt(store.Name)
	if !mended.IsZero() {
		next = retention.Earliest(next, mended)
	}
	return next
}

// mendedAt is when the cause of a store's failed run may have gone: the store answers again, or the policy is another one.
func (v *view) mendedAt(store string) time.Time {
	h := v.stores[store]
	last, _ := probes.get(v, store)
	switch {
	case h.status != engine.Failed:
	case last.Error == "" && !h.ranSince(last.SinceSeq, last.SinceRepeats):
		return last.Since
	case v.policy.outdates(Stamp{At: h.ended, PolicyHash: h.policyHash}):
		return v.policy.at
	}
	return time.Time{}
}

// slotFor returns the time from which the next run is counted. That is when this one was due, so that the schedule does
// not drift by the few polls that it takes to notice a run. A run that is later than that starts the schedule afresh.
func slotFor(due, now time.Time, poll time.Duration) time.Time {
	if now.Sub(due) <= pollsWhileLeased*poll {
		return due
	}
	return now
}
