package faults

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// hung is when a command counts as waiting for ever. It is far above what a stall of a second needs on a loaded machine.
const hung = 3 * time.Minute

// shell runs keeptil in one folder. If the test fails, it shows every command with its output.
type shell struct {
	t            *testing.T
	program, dir string

	lock      sync.Mutex
	processes []*process
}

func newShell(t *testing.T, program string) *shell {
	sh := &shell{t: t, program: program, dir: t.TempDir()}
	t.Cleanup(func() {
		sh.killAll()
		if !t.Failed() {
			return
		}
		for _, p := range sh.processes {
			r := p.wait()
			t.Logf("keeptil %s exited with %d:\n%.1500s", p.command, r.code, r.output)
		}
	})
	return sh
}

func (sh *shell) killAll() {
	sh.lock.Lock()
	defer sh.lock.Unlock()
	for _, p := range sh.processes {
		p.kill()
	}
}

func (sh *shell) writePolicy(text string) {
	// A worker reads the policy for each task, and must not see half of it.
	must(sh.t, os.WriteFile(sh.dir+"/keeptil.new", []byte(text), 0o600))
	must(sh.t, os.Rename(sh.dir+"/keeptil.new", sh.dir+"/keeptil.yaml"))
}

// process is a keeptil that has been started.
type process struct {
	*os.Process
	command string
	stderr  sharedBuffer
	ended   chan struct{}
	result  result
}

// result is how a command ended.
type result struct {
	code           int
	killed         bool
	stdout, output string
	at             time.Time
}

// sharedBuffer can be read while a process writes to it.
type sharedBuffer struct {
	lock sync.Mutex
	text bytes.Buffer
}

func (b *sharedBuffer) Write(data []byte) (int, error) {
	b.lock.Lock()
	defer b.lock.Unlock()
	return b.text.Write(data)
}

func (b *sharedBuffer) String() string {
	b.lock.Lock()
	defer b.lock.Unlock()
	return b.text.String()
}

func (sh *shell) start(env []string, args ...string) *process {
	limit := hung
	if args[0] == "worker" {
		limit *= 3 // it outlasts several runs
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(sh.t.Context()), limit)
	p := &process{command: strings.Join(args, " "), ended: make(chan struct{})}
	var stdout bytes.Buffer
	cmd := exec.CommandContext(ctx, sh.program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = sh.dir, &stdout, &p.stderr
	// Collecting garbage less often saves a fifth of a short command's time.
	cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0", "GOGC=400"), env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // it prints where it hangs
	if err := cmd.Start(); err != nil {
		panic(fmt.Sprint("start keeptil: ", err)) // this may be a proxy's goroutine, and no other trial could run either
	}
	p.Process = cmd.Process
	sh.lock.Lock()
	defer sh.lock.Unlock()
	sh.processes = append(sh.processes, p)
	go func() {
		defer close(p.ended)
		defer cancel()
		_ = cmd.Wait() // the exit code tells
		output := p.stderr.String() + stdout.String()
		p.result = result{code: cmd.ProcessState.ExitCode(), killed: !cmd.ProcessState.Exited(), stdout: stdout.String(), output: output, at: time.Now()}
		switch {
		case ctx.Err() != nil:
			sh.t.Errorf("keeptil %s still ran after %v:\n%.20000s", p.command, limit, output)
		case strings.Contains(output, testserver.Password):
			sh.t.Errorf("keeptil %s printed the password", p.command)
		case strings.Contains(output, "\ngoroutine ") || strings.Contains(output, "DATA RACE"):
			sh.t.Errorf("keeptil %s crashed:\n%.20000s", p.command, output)
		}
	}()
	return p
}

func (p *process) wait() result {
	<-p.ended
	return p.result
}

func (p *process) kill() {
	_ = p.Kill() // it may have exited
	<-p.ended
}

func (sh *shell) try(args ...string) result { return sh.start(nil, args...).wait() }

func (sh *shell) mustRun(args ...string) string {
	sh.t.Helper()
	r := sh.try(args...)
	if r.code != 0 {
		sh.t.Fatalf("keeptil %v exits with %d:\n%s", args, r.code, r.output)
	}
	return r.stdout
}
