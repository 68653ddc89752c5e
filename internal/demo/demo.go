// Package demo builds sample stores and a policy for them.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
)

// builders make the samples, in the order of the policy.
var builders = []func(context.Context, workspace) (sample, error){
	lakefsSample,
	ducklakeSample,
	redisSample,
	jetstreamSample,
	mongodbSample,
	dagsterSample,
	sqlSample,
	bucketSample,
}

// workspace is where a sample is built.
type workspace struct {
	// dir is absolute, and holds the policy. A sample keeps to a file or folder of its own in it.
	dir string
	now time.Time
}

// serverSetup is the program, the folder and the port for a sample's server.
type serverSetup struct{ program, dir, port string }

// prepare finds a server's program and a port, and makes a folder named after the sample. Without the program it returns a leftOutError.
func (at workspace) prepare(ctx context.Context, name, program string) (serverSetup, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return serverSetup{}, leftOutError(name + ": " + program + " is not on PATH")
	}
	ports, err := localserver.FreePorts(ctx, 1)
	if err != nil {
		return serverSetup{}, err
	}
	dir := filepath.Join(at.dir, strings.ToLower(name))
	return serverSetup{path, dir, ports[0]}, os.Mkdir(dir, 0o700)
}

// sample is one store of the demo.
type sample struct {
	// store is its entry under stores, and archives are any under archives. Both are unindented.
	store, archives string
	// obligations are entries of that list. They must hold after the demo's steps.
	obligations string
	// stop ends a server that the sample started. Such a store is left out of the policy that stays behind.
	stop func()
}

// leftOutError says which sample cannot be built here, and why: "Redis: redis-server is not on PATH".
type leftOutError string

func (e leftOutError) Error() string { return string(e) }

// Step is one command, without "keeptil" and -f.
type Step struct {
	// Story says why the command is run, where a new part of the story begins.
	Story string
	Args  []string
	// Tail, if set, is how many lines to show of an output that would repeat an earlier one.
	Tail int
	// Remark, if set, looks at a store afterwards, and says what it saw.
	Remark func(context.Context) (string, error)
}

// Demo is a folder of sample stores, whose servers run until Close.
type Demo struct {
	Dir, Policy string
	LeftOut     []string
	// Steps are the commands to run now, and Try are those to suggest afterwards.
	Steps []Step
	Try   [][]string

	samples []sample
}

// Build fills a folder that is new or empty. Given no folder, it makes one in the working directory.
func Build(ctx context.Context, dir string, now time.Time) (*Demo, error) {
	dir, err := freshFolder(dir)
	if err != nil {
		return nil, err
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	d := &Demo{Dir: dir, Policy: filepath.Join(dir, "keeptil.yaml")}
	d.Steps = slices.Concat([]Step{
		{
			Story: "Auditors need the history of one table, so it goes under a legal hold.",
			Args:  []string{"hold", "add", "year-end", "--store", "warehouse", "--match", "table/main.refunds", "--reason", "The books are audited"},
		},
		{Story: "One policy covers all the stores. See what is due, and then carry it out.", Args: []string{"plan"}},
		{Args: []string{"apply", "--yes"}, Tail: 1},
	}, erasureSteps(absolute), []Step{
		{Story: "The audit is over. Check the records, and the promises in the policy.", Args: []string{"hold", "release", "year-end", "--reason", "The audit is over"}},
		{Args: []string{"archive", "verify"}},
		{Args: []string{"audit", "verify"}},
		{Args: []string{"prove"}},
	})
	// These must work once the servers have stopped.
	d.Try = [][]string{
		{"plan", "--verbose"},
		{"explain", "warehouse", "snapshot/20"},
		{"archive", "cat", "--store", "shop"},
		{"apply", "--yes"},
		{"prove", "--out", filepath.Join(dir, "evidence.html")},
	}
	for _, build := range builders {
		s, err := build(ctx, workspace{absolute, now})
		if why, leftOut := errors.AsType[leftOutError](err); leftOut {
			d.LeftOut = append(d.LeftOut, string(why))
			continue
		}
		if err != nil {
			return nil, errors.Join(err, d.Close())
		}
		d.samples = append(d.samples, s)
	}
	if err := d.writePolicy(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func freshFolder(dir string) (string, error) {
	if dir != "" {
		if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", retention.Usagef("%s is not a new or empty folder, and the demo overwrites nothing", dir)
		}
		return dir, os.MkdirAll(dir, 0o755)
	}
	dir = "keeptil-demo"
	for n := 2; ; n++ {
		if err := os.Mkdir(dir, 0o755); !errors.Is(err, fs.ErrExist) {
			return dir, err
		}
		dir = fmt.Sprint("keeptil-demo-", n)
	}
}

func (d *Demo) writePolicy() error {
	indented := func(text string) string {
		text = strings.TrimSpace(text)
		if text == "" {
			return ""
		}
		return "  " + strings.ReplaceAll(text, "\n", "\n  ") + "\n"
	}
	var archives, obligations string
	var stores []string
	for _, s := range d.samples {
		archives += indented(s.archives)
		if s.store != "" {
			stores = append(stores, indented(s.store))
			obligations += indented(s.obligations)
		}
	}
	text := "# Relative paths start from this file.\nversion: 1\nschedule: 1h\n\n"
	if archives != "" {
		text += "archives:\n" + archives + "\n"
	}
	text += "stores:\n" + strings.Join(stores, "\n")
	if obligations != "" {
		text += "\nobligations:\n" + obligations
	}
	return os.WriteFile(d.Policy, []byte(text), 0o600)
}

// Close stops the servers, and takes their stores out of the policy.
func (d *Demo) Close() error {
	for i, s := range slices.Backward(d.samples) {
		if s.stop != nil {
			s.stop()
			d.samples[i].store = ""
		}
	}
	return d.writePolicy()
}
