package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// cost is what one side of a job took. cpu and peak are zero for work that was no program of its own.
type cost struct {
	wall, cpu time.Duration
	// peak is the largest resident size, in bytes.
	peak int64
}

// timed measures work in this process or on a server. It first writes out what building the data left in memory.
func timed(work func()) cost {
	syscall.Sync()
	start := time.Now()
	work()
	return cost{wall: time.Since(start)}
}

// measure runs a program that must succeed. It goes through GNU time, since Linux
// would count this process's own memory in the peak of a direct child.
func measure(t *testing.T, cmd *exec.Cmd) cost {
	t.Helper()
	must(t, cmd.Err)
	name, figures := filepath.Base(cmd.Path), filepath.Join(t.TempDir(), "time")
	cmd.Args = append([]string{"time", "-f", "%U %S %M", "-o", figures, cmd.Path}, cmd.Args[1:]...)
	cmd.Path = testserver.Need(t, "time")
	var output bytes.Buffer
	cmd.Stderr = &output
	if cmd.Stdout == nil {
		cmd.Stdout = &output
	}
	var err error
	c := timed(func() { err = cmd.Run() })
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%v", name, err, &output, cmd.Stdout)
	}
	text, err := os.ReadFile(figures)
	must(t, err)
	var user, system float64
	_, err = fmt.Sscan(string(text), &user, &system, &c.peak)
	must(t, err)
	c.cpu, c.peak = time.Duration((user+system)*float64(time.Second)), c.peak<<10
	return c
}

// project is a folder with a policy, and a state of its own.
type project struct {
	t         *testing.T
	name, dir string
	runs      int
}

// newProject takes the policy without its version. name is for the files of its profiles.
func newProject(t *testing.T, name, policy string, args ...any) *project {
	t.Helper()
	p := &project{t: t, name: name, dir: t.TempDir()}
	must(t, os.WriteFile(filepath.Join(p.dir, "keeptil.yaml"), fmt.Appendf([]byte("version: 1\n"), policy, args...), 0o600))
	return p
}

// command prepares a run of keeptil, for measure.
func (p *project) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(p.t.Context(), *binary, args...)
	p.runs++
	if *profiles != "" {
		cmd = exec.CommandContext(p.t.Context(), os.Args[0], args...)
		cmd.Env = append(os.Environ(), profileVariable+"="+filepath.Join(*profiles, fmt.Sprintf("%s-%d-%s.pprof", p.name, p.runs, args[0])))
	}
	cmd.Dir = p.dir
	return cmd
}

// apply measures one `keeptil apply`, which plans, acts and writes the audit log. It returns how many items that did.
func (p *project) apply() (c cost, done int) {
	p.t.Helper()
	var output strings.Builder
	cmd := p.command("apply", "--yes", "--json")
	cmd.Stdout = &output
	c = measure(p.t, cmd)
	var report engine.Report
	must(p.t, json.Unmarshal([]byte(output.String()), &report))
	for _, rule := range report.Rules {
		done += int(rule.Done.Items)
	}
	return c, done
}

// verifyLog checks, outside any timing, the audit log that the runs wrote.
func (p *project) verifyLog() {
	p.t.Helper()
	measure(p.t, p.command("audit", "verify"))
}
