package faults

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// strike is the run that the fault strikes, with the `hold add` that may run beside it.
type strike struct {
	*trial
	env []string
	// delay is the wait before a kill, and room is what a disk has left once it is filled.
	delay time.Duration
	room  int64
	// holdAt is the moment at which `hold add` starts, which is never after the fault.
	holdAt int64
	// sparesHold leaves the traffic of `hold add` out of the count, so that the fault strikes the run.
	sparesHold bool
	// untilHoldKill is how many more pieces `hold add` gets, if it is the one to be killed.
	untilHoldKill int

	lock           sync.Mutex
	passed         int64
	apply, holdAdd *process
	isPaused       bool
	hasEnded       bool
	hit            chan struct{}
	hitAt          time.Time

	applied, held result
}

func (tr *trial) newStrike(random *rand.Rand) *strike {
	s := &strike{trial: tr, hit: make(chan struct{})}
	s.delay = time.Duration(random.Int64N(2) * random.Int64N(int64(10*time.Millisecond)))
	s.room = page * random.Int64N(2)
	if s.fault.disk != archiveFolder {
		s.room *= random.Int64N(8) // a commit takes several pages
	}
	if s.fault.shortTimeout {
		s.env = []string{stall.Variable + "=1s"}
	}
	if s.has(holding) {
		s.holdAt = 1 + int64(random.Float64()*float64(s.at.n))
		s.sparesHold = random.IntN(2) == 0
	}
	if s.fault == killHold {
		s.holdAt = s.at.n
		s.untilHoldKill = 1 + random.IntN(8)
	}
	return s
}

// see decides the fate of a piece of traffic on the trial's link.
func (s *strike) see(isChange bool) storetest.Fate {
	s.lock.Lock()
	defer s.lock.Unlock()
	switch {
	case !s.hitAt.IsZero():
		return s.fault.then
	case s.hasEnded:
		return storetest.Pass
	case s.fault == killHold && s.holdAdd != nil:
		s.untilHoldKill--
	case s.at.changes && !isChange || s.isPaused && s.sparesHold:
		return storetest.Pass
	default:
		s.passed++
		if s.passed == s.holdAt {
			s.placeHold()
		}
	}
	if s.passed < s.at.n || s.untilHoldKill > 0 {
		return storetest.Pass
	}
	defer close(s.hit)
	s.hitAt = time.Now()
	return s.fault.inject(s)
}

// placeHold pauses the run, which would otherwise be over before `hold add` has started.
// The pause has a limit, since `hold add` waits for a batch in flight.
func (s *strike) placeHold() {
	paused := []*process{s.apply}
	if s.worker != nil {
		paused = append(paused, s.worker)
	}
	signal := func(signal syscall.Signal) {
		for _, p := range paused {
			_ = p.Signal(signal) // it may have exited
		}
	}
	longest := 1500 * time.Millisecond
	if s.fault.shortTimeout {
		longest /= 3
	}
	signal(syscall.SIGSTOP)
	s.isPaused = true
	holdAdd := s.start(s.env, s.holdCommand()...)
	s.holdAdd = holdAdd
	go func() {
		select {
		case <-holdAdd.ended:
		case <-time.After(longest):
		}
		s.lock.Lock()
		defer s.lock.Unlock()
		s.isPaused = false
		signal(syscall.SIGCONT)
	}()
}

// run returns once keeptil has ended and the fault has been taken away. It reports whether the moment came.
func (s *strike) run() (injected bool) {
	if s.has(workers) {
		s.startWorker(s.env)
	}
	s.lock.Lock()
	s.traffic.reset(s)
	s.apply = s.start(s.env, "apply", "--yes")
	s.lock.Unlock()
	select {
	case <-s.hit:
	case <-s.apply.ended:
	}
	s.lock.Lock()
	s.hasEnded = true
	injected = !s.hitAt.IsZero()
	s.lock.Unlock()

	if injected && s.fault.meanwhile != nil {
		s.fault.meanwhile(s)
	}
	s.applied = s.apply.wait()
	if s.holdAdd != nil {
		s.held = s.holdAdd.wait()
	}
	seen := s.traffic.reset(nil)
	if !injected && s.applied.code == 0 && s.holdAdd == nil {
		s.lengths.exactly(s.shapeOn(s.link), seen[s.link])
	}
	if injected && s.fault.afterwards != nil {
		s.fault.afterwards(s)
	}
	return injected
}

// traffic counts what passes on each link, and shows the trial's link to a strike.
type traffic struct {
	lock   sync.Mutex
	seen   map[link]length
	strike *strike
	// changed wakes the application's writer.
	changed chan struct{}
}

func (t *traffic) see(on link, isChange bool) storetest.Fate {
	t.lock.Lock()
	t.seen[on] = length{t.seen[on].pieces + 1, t.seen[on].changes + int64(count(isChange))}
	s := t.strike
	t.lock.Unlock()
	if isChange {
		select {
		case t.changed <- struct{}{}:
		default:
		}
	}
	if s == nil || s.link != on {
		return storetest.Pass
	}
	return s.see(isChange)
}

// reset starts a new count, and returns the last.
func (t *traffic) reset(next *strike) map[link]length {
	t.lock.Lock()
	defer t.lock.Unlock()
	seen := t.seen
	t.seen, t.strike = map[link]length{}, next
	return seen
}
