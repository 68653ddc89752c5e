// Package server runs a policy on its schedule, and shows it as an API, metrics and a page.
// Several copies can run at once: each keeps all that it knows in the state that they share.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// The bounds on a request.
const (
	maxBodyBytes   = 64 << 10
	maxHeaderBytes = 16 << 10
	sendTimeout    = 10 * time.Second
	readTimeout    = 30 * time.Second
	// changeTimeout lets a new hold search its store, and wait for the batches in flight. A read of a store has as long.
	changeTimeout = 5 * time.Minute
	drainTimeout  = 20 * time.Second
	maxReaders    = 2
)

// Options are what a server gets from the command line.
type Options struct {
	// Engine has the first policy. Each piece of work gets a copy of it.
	Engine *engine.Engine
	Listen policy.ListenAddress
	// Load reads the policy file again. Reload asks for that even though the file looks the same.
	Load   func() (*policy.Policy, error)
	Reload <-chan os.Signal
	// Tables lists the tables of a store that has some, and returns none for any other.
	Tables func(context.Context, policy.Store) ([]Table, error)
	// ReadersBlock reports whether a store cannot be changed while it is being read.
	ReadersBlock func(policy.Store) bool
	Log          *slog.Logger
	// Poll is how often the state and the policy file are looked at.
	Poll time.Duration
}

// Server is one copy of `keeptil serve`.
type Server struct {
	Options
	started   time.Time
	current   atomic.Pointer[loadedPolicy]
	summaries summaryCache
	jobs      jobs
	watcher   watcher
	locks     storeLocks
	// readers has a place for each request that is reading a store.
	readers *semaphore.Weighted
	// wake cuts the wait for the next poll short.
	wake chan struct{}
	// ready is set once the scheduler has read the state, and until it stops.
	ready atomic.Bool
	// dropped counts the messages that this copy gave up on.
	dropped atomic.Int64
	// named is what loadNamed last read.
	named atomic.Pointer[retention.People]
}

// New checks that the policy can be served.
func New(ctx context.Context, options Options) (*Server, error) {
	s := &Server{Options: options, started: options.Engine.Clock(), wake: make(chan struct{}, 1), readers: semaphore.NewWeighted(maxReaders)}
	p := options.Engine.Policy
	s.current.Store(newLoadedPolicy(p, s.started))
	s.watcher = watcher{seen: p.Hash, tried: p.Hash}
	if err := s.checkServable(p); err != nil {
		return nil, err
	}
	if err := options.Engine.OpenLog(ctx); err != nil {
		return nil, err
	}
	return s, options.Engine.AdoptPolicy(ctx)
}

// engine returns an engine for one piece of work, under the policy as it is now.
func (s *Server) engine() *engine.Engine {
	e := *s.Engine
	e.Policy, e.OnProgress = s.current.Load().Policy, nil
	return &e
}

func (s *Server) now() time.Time { return s.Engine.Clock().UTC() }

// scrub returns the text of an error without the policy's secrets, and without the people who are being erased or held.
func (s *Server) scrub(err error) string {
	return s.redact(s.current.Load().Secrets.Scrub(err.Error()))
}

func (s *Server) wakeScheduler() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run serves until ctx ends, and then until each batch in hand is finished and recorded.
func (s *Server) Run(ctx context.Context, listener net.Listener) error {
	web := &http.Server{
		Handler: s.Handler(), MaxHeaderBytes: maxHeaderBytes, ReadTimeout: sendTimeout, WriteTimeout: changeTimeout + sendTimeout, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var scheduling sync.WaitGroup
	var failure error
	scheduling.Go(func() {
		defer stop()
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			failure = fmt.Errorf("serve: %w", err)
		}
	})
	s.warnOfIdleStores()
	s.schedule(ctx)
	s.ready.Store(false)
	// /healthz answers for as long as a batch is in hand, so that nothing kills the process over it.
	s.jobs.Wait()
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if web.Shutdown(draining) != nil {
		_ = web.Close() // its error is the listener's, which is closed already
	}
	scheduling.Wait()
	s.Log.Info("stopped")
	return failure
}

func (s *Server) warnOfIdleStores() {
	for _, store := range s.current.Load().Stores {
		if store.Schedule.IsZero() {
			s.Log.Warn("the store has no schedule, so it runs only when asked", "store", store.Name)
		}
	}
}

// checkServable says why this process cannot serve a policy, if it cannot.
func (s *Server) checkServable(p *policy.Policy) error {
	first := s.Engine.Policy
	switch {
	case len(p.Unset()) > 0:
		return p.Unset()
	case !s.Listen.IsLoopback() && len(p.Serve.Tokens) == 0:
		return retention.Usagef("other machines can reach %s, so the policy needs serve.tokens", s.Listen)
	case p.StateName() != first.StateName() || p.Audit.SigningKey != first.Audit.SigningKey || p.Serve.Listen != first.Serve.Listen ||
		p.Engine.Temporal != first.Engine.Temporal || p.Engine.Namespace != first.Engine.Namespace || p.Engine.TaskQueue != first.Engine.TaskQueue:
		return errors.New("a change of state, audit.signing_key, serve.listen or the way to Temporal needs a restart")
	}
	return nil
}
