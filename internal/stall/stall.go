// Package stall bounds the wait for a server that has stopped answering. TCP's keep-alive
// does not: a frozen server or a proxy in between goes on acknowledging it.
package stall

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Variable sets the limit for the whole process, so it also binds commands that have no policy.
const Variable = "KEEPTIL_TIMEOUT"

const defaultLimit = 10 * time.Minute

// Err is why a wait was ended.
var Err = errors.New("no answer in time; " + Variable + " sets how long to wait")

func read() (time.Duration, error) {
	text := os.Getenv(Variable)
	if text == "" {
		return defaultLimit, nil
	}
	limit, err := retention.ParseDuration(text)
	if err == nil && (limit.Months > 0 || limit.Fixed < time.Second || limit.Fixed > retention.Day) {
		err = errors.New("must be from 1s to 24h")
	}
	if err != nil {
		return defaultLimit, fmt.Errorf("%s: %w", Variable, err)
	}
	return limit.Fixed, nil
}

// Check refuses a bad value of Variable.
func Check() error {
	_, err := read()
	return err
}

// Limit is the longest wait for one answer.
func Limit() time.Duration {
	limit, _ := read() // a command calls Check first
	return limit
}

// AtMost returns a wait, or the limit if that is shorter.
func AtMost(wait time.Duration) time.Duration { return min(wait, Limit()) }

// Watch ends a context when a wait has lasted too long. The time between waits does not count.
type Watch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	limit  time.Duration

	mu    sync.Mutex
	timer *time.Timer
	waits int
}

// NewWatch returns a watch with no wait begun. It must be closed.
func NewWatch(ctx context.Context, limit time.Duration) (context.Context, *Watch) {
	w := &Watch{limit: limit}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(limit, func() { w.cancel(Err) })
	w.timer.Stop()
	return w.ctx, w
}

// Begin starts a wait. It restarts the timer, so the waits in progress also get their full time again.
func (w *Watch) Begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waits++
	w.timer.Reset(w.limit)
}

// End ends a wait that gave err. It returns Err in its place if the watch caused it.
func (w *Watch) End(err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waits--
	if w.waits == 0 {
		w.timer.Stop()
	}
	if err != nil && errors.Is(context.Cause(w.ctx), Err) {
		return Err
	}
	return err
}

// Close ends the context.
func (w *Watch) Close() {
	w.timer.Stop()
	w.cancel(nil)
}

// Conn closes a connection once a read or a write has lasted for limit. It leaves the deadlines to its user.
func Conn(c net.Conn, limit time.Duration) net.Conn {
	ctx, watch := NewWatch(context.Background(), limit)
	return &conn{Conn: c, watch: watch, disarm: context.AfterFunc(ctx, func() { _ = c.Close() })}
}

type conn struct {
	net.Conn
	watch  *Watch
	disarm func() bool
}

func (c *conn) Read(into []byte) (int, error) {
	c.watch.Begin()
	n, err := c.Conn.Read(into)
	return n, c.watch.End(err)
}

func (c *conn) Write(data []byte) (int, error) {
	c.watch.Begin()
	n, err := c.Conn.Write(data)
	return n, c.watch.End(err)
}

func (c *conn) Close() error {
	c.disarm()
	c.watch.Close()
	return c.Conn.Close()
}
