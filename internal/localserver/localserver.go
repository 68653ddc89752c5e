// Package localserver runs a server program on loopback, for the demo and for tests.
package localserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/keeptil/keeptil/internal/retry"
)

// Host is the only address that a server may listen on.
const Host = "127.0.0.1"

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = 10 * time.Second
)

// Spec says how to run a server.
type Spec struct {
	Program string
	Args    []string
	// Env is added to this process's environment.
	Env []string
	// Dir is the working directory, and gets the server's output in server.log.
	Dir string
	// User, if set, is who the server runs as.
	User *syscall.Credential
	// StopSignal asks for a quick exit. Left out, it is SIGTERM.
	StopSignal syscall.Signal
	// Ready is called until it succeeds.
	Ready func(context.Context) error
}

// Server is a running program.
type Server struct {
	spec       Spec
	process    *os.Process
	stopSignal syscall.Signal
	exited     chan struct{}
}

// Start returns once the server is ready.
func Start(ctx context.Context, spec Spec) (*Server, error) {
	log, err := os.OpenFile(filepath.Join(spec.Dir, "server.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.CommandContext(context.WithoutCancel(ctx), spec.Program, spec.Args...)
	cmd.Dir = spec.Dir
	cmd.Env = append(os.Environ(), spec.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = attributes(spec.User)

	s := &Server{spec: spec, stopSignal: spec.StopSignal, exited: make(chan struct{})}
	if s.stopSignal == 0 {
		s.stopSignal = syscall.SIGTERM
	}
	started := make(chan error)
	go func() {
		// Linux ends the server with the thread that started it, so that thread must last.
		runtime.LockOSThread()
		defer close(s.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // a server that is told to stop may exit with anything
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	s.process = cmd.Process
	if err := s.await(ctx, spec.Ready); err != nil {
		s.Kill()
		output, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%s did not start: %w; its last output:\n%s", spec.Program, err, output[max(len(output)-2000, 0):])
	}
	return s, nil
}

var errExited = errors.New("it exited")

// await returns once the server is ready, has exited, or has had its time.
func (s *Server) await(ctx context.Context, ready func(context.Context) error) error {
	// The policy's limit comes first, so that the error is the last that ready gave. This one ends a call that hangs.
	ctx, cancel := context.WithTimeout(ctx, startTimeout+time.Second)
	defer cancel()
	policy := Polling(startTimeout)
	policy.While = func(err error) bool { return !errors.Is(err, errExited) }
	return retry.Do(ctx, policy, func() error {
		select {
		case <-s.exited:
			return errExited
		default:
			return ready(ctx)
		}
	})
}

// Polling tries again after any error, for as long as a server on this machine may need to get into some state.
func Polling(within time.Duration) retry.Policy {
	return retry.Policy{While: func(error) bool { return true }, First: 20 * time.Millisecond, Longest: 50 * time.Millisecond, Within: within}
}

// Stop asks the server to exit, and kills it if it does not.
func (s *Server) Stop() {
	_ = s.process.Signal(s.stopSignal) // it may have exited already
	select {
	case <-s.exited:
	case <-time.After(stopTimeout):
		s.Kill()
	}
}

// Kill ends the server at once, as a crash would.
func (s *Server) Kill() {
	_ = s.process.Kill() // it may have exited already
	<-s.exited
}

// Resume starts a server that has exited again, with its files and its port.
func (s *Server) Resume(ctx context.Context) error {
	next, err := Start(ctx, s.spec)
	if err == nil {
		s.process, s.exited = next.process, next.exited
	}
	return err
}

// Listening is a Ready function for a server that is ready once its port is open.
func Listening(port string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(Host, port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
