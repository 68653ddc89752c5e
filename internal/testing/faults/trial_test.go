package faults

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	stateFolder   = ".keeptil"
	archiveFolder = "cold"
	// hung is when a run counts as waiting for ever. It is far above what a stall of a second needs on a loaded machine.
	hung = 2 * time.Minute
)

// trial is one scenario, one fault, and the runs on them.
type trial struct {
	*scenario
	t            *testing.T
	program, dir string
	fault        *fault
	proxy        *storetest.Proxy
	crashed      atomic.Bool
	// lasted is the time from the fault to the end of its run.
	lasted time.Duration
}

func newTrial(t *testing.T, program string, w *scenario, f *fault) *trial {
	tr := &trial{scenario: w, t: t, program: program, dir: t.TempDir(), fault: f, proxy: storetest.NewProxy(t, w.address)}
	if f != nil && f.disk != "" {
		mountSmallDisk(t, filepath.Join(tr.dir, f.disk))
	}
	policy := storetest.Policy(w.kind, strings.ReplaceAll(w.keys, w.address, tr.proxy.Address))
	if w.archived != nil {
		policy += "archives: {cold: {url: " + archiveFolder + "}}\n"
	}
	tr.writePolicy(policy)
	tr.requireAll("before any run", w.due, w.kept)
	return tr
}

func (tr *trial) writePolicy(text string) {
	must(tr.t, os.WriteFile(filepath.Join(tr.dir, "keeptil.yaml"), []byte(text), 0o600))
}

// result is how a command ended.
type result struct {
	code           int
	killed         bool
	stdout, output string
}

// start runs keeptil, and returns a function that waits for it.
func (tr *trial) start(env []string, args ...string) (*os.Process, func() result) {
	ctx, cancel := context.WithTimeout(tr.t.Context(), hung)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, tr.program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = tr.dir, &stdout, &stderr
	cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // it prints where it hangs
	must(tr.t, cmd.Start())
	return cmd.Process, func() result {
		defer cancel()
		_ = cmd.Wait() // the exit code tells
		r := result{code: cmd.ProcessState.ExitCode(), killed: !cmd.ProcessState.Exited(), stdout: stdout.String(), output: stdout.String() + stderr.String()}
		if ctx.Err() != nil {
			tr.t.Errorf("keeptil %v still ran after %v:\n%s", args, hung, r.output[:min(len(r.output), 20_000)])
		} else if strings.Contains(r.output, testserver.Password) {
			tr.t.Errorf("keeptil %v printed the password:\n%s", args, r.output)
		}
		return r
	}
}

func (tr *trial) mustRun(args ...string) string {
	tr.t.Helper()
	_, wait := tr.start(nil, args...)
	r := wait()
	if r.code != 0 {
		tr.t.Fatalf("keeptil %v exits with %d:\n%s", args, r.code, r.output)
	}
	return r.stdout
}

// startWriter has the application write until the returned function is called. What the server acknowledged must stay.
func (tr *trial) startWriter() (stop func()) {
	var written []string
	write := func() bool {
		names, err := tr.write(fmt.Sprint(live, len(written)))
		if err == nil {
			written = append(written, names...)
		} else if !tr.crashed.Load() {
			tr.t.Errorf("the writer failed: %v", err)
		}
		return err == nil
	}
	stopped := make(chan struct{})
	var writer sync.WaitGroup
	if write() {
		writer.Go(func() {
			for {
				select {
				case <-stopped:
					return
				case <-time.After(25 * time.Millisecond):
					if !write() {
						return
					}
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		close(stopped)
		writer.Wait()
		tr.kept = append(tr.kept, written...)
	})
	tr.t.Cleanup(stop)
	return stop
}

// moment is a run's nth piece of traffic, or its nth request that changes the store.
type moment struct {
	n       int64
	changes bool
}

func (m moment) String() string {
	if m.changes {
		return fmt.Sprint("change-", m.n)
	}
	return fmt.Sprint("piece-", m.n)
}

func (tr *trial) changes(piece storetest.Piece) bool {
	return piece.Request && tr.changing.Match(piece.Data)
}

// clean runs with no fault, and returns how many moments of each sort that had.
func (tr *trial) clean() (int64, int64) {
	var pieces, changes atomic.Int64
	tr.proxy.Tap(func(piece storetest.Piece) storetest.Fate {
		pieces.Add(1)
		if tr.changes(piece) {
			changes.Add(1)
		}
		return storetest.Pass
	})
	tr.finish(tr.startWriter())
	return pieces.Load(), changes.Load()
}

// runWithFault injects the fault at a moment, lets one more run follow, and reports whether the fault fired.
func (tr *trial) runWithFault(at moment, random *rand.Rand) (fired bool) {
	stopWriter := tr.startWriter()
	r, injected := tr.inject(at, random)
	fired = injected && (tr.fault.noticed == nil || tr.fault.noticed(r))
	defer func() {
		if tr.t.Failed() {
			tr.t.Logf("at %s, the run with the fault exited with %d:\n%s", at, r.code, r.output)
		}
	}()
	switch {
	case r.code == 0: // it must not claim a success that it did not have
		tr.requireGone("after a run that exited with 0")
	case r.code != 1 && (!r.killed || tr.fault != kill):
		tr.t.Errorf("the run exited with %d", r.code)
	}
	// A stall that came after the last of the work has not shown that a wait ends in an error.
	fired = fired && (!tr.fault.fatal || r.code == 1)
	tr.finish(stopWriter)
	tr.t.Logf("fault=%s fired=%v at=%s exit=%d seconds=%.1f", tr.fault.name, fired, at, r.code, tr.lasted.Seconds())
	return fired
}

// inject returns once the run has ended and the fault has been taken away.
func (tr *trial) inject(at moment, random *rand.Rand) (r result, injected bool) {
	v := &faultedRun{trial: tr}
	v.draw(random)
	var env []string
	if tr.fault.shortTimeout {
		env = []string{stall.Variable + "=1s"}
	}
	var lock sync.Mutex
	var passed int64
	hit, ended := make(chan time.Time, 1), make(chan result, 1)
	tr.proxy.Tap(func(piece storetest.Piece) storetest.Fate {
		lock.Lock()
		defer lock.Unlock()
		if passed >= at.n {
			return tr.fault.then
		} else if !at.changes || tr.changes(piece) {
			passed++
		}
		if passed < at.n || v.process == nil {
			return storetest.Pass
		}
		defer func() { hit <- time.Now() }()
		return tr.fault.inject(v)
	})
	var wait func() result
	func() {
		lock.Lock()
		defer lock.Unlock()
		v.process, wait = tr.start(env, "apply", "--yes")
	}()
	go func() {
		r := wait()
		lock.Lock()
		v.process = nil
		lock.Unlock()
		close(hit)
		ended <- r
	}()
	since, injected := <-hit
	if tr.crashed.Load() {
		tr.resume()
	}
	r = <-ended
	if injected {
		tr.lasted = time.Since(since)
	}
	tr.proxy.Tap(nil)
	if injected && tr.fault == late {
		tr.proxy.Deliver()
	}
	if injected && tr.fault.disk != "" {
		must(tr.t, os.Remove(tr.filler()))
	}
	return r, injected
}

// finish is the one more run, and all that must be true after it.
func (tr *trial) finish(stopWriter func()) {
	tr.mustRun("apply", "--yes")
	stopWriter()
	tr.requireAll("after the next run", tr.kept)
	gone := tr.requireGone("after the next run")
	tr.mustRun("audit", "verify")
	tr.requireLogged(gone)
	if tr.archived != nil {
		tr.requireArchived(gone)
	}
}
