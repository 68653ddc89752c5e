package faults

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// fault is one way to hurt a run.
type fault struct {
	name    string
	applies func(*world) bool
	// disk is the folder that gets a small file system of its own.
	disk string
	// impatient runs get the shortest KEEPTIL_TIMEOUT.
	impatient bool
	// strike is called at the chosen moment, while the proxy holds that piece of traffic.
	strike func(*victim) storetest.Fate
	// then is the fate of all the traffic after that.
	then storetest.Fate
	// felt tells whether a run that was struck shows it. Nil where the strike itself is proof.
	felt func(result) bool
	// fatal is set where a run that was struck cannot succeed, unless its work was done.
	fatal bool
}

var allFaults = []*fault{kill, drop, late, stallOne, stallAll, restart, fullState, fullArchive}

var (
	// The delay takes the kill into the work between two requests, such as writing the state.
	kill = &fault{name: "kill", felt: func(r result) bool { return r.killed }, strike: func(v *victim) storetest.Fate {
		time.AfterFunc(v.delay, func() { _ = v.process.Kill() }) // it may have exited
		return storetest.Pass
	}}
	drop     = &fault{name: "drop", strike: fate(storetest.Drop)}
	late     = &fault{name: "late", strike: fate(storetest.Late)}
	stallOne = &fault{name: "stall-one", impatient: true, strike: fate(storetest.Stall)}
	stallAll = &fault{name: "stall-all", impatient: true, fatal: true, strike: fate(storetest.Stall), then: storetest.Stall}
	restart  = &fault{name: "restart", applies: func(w *world) bool { return w.crash != nil }, strike: func(v *victim) storetest.Fate {
		v.crashed.Store(true)
		v.crash()
		return storetest.Pass
	}}
	fullState   = &fault{name: "full-state", disk: stateFolder, strike: fillDisk, felt: complainsOfSpace}
	fullArchive = &fault{name: "full-archive", disk: archiveFolder, strike: fillDisk, felt: complainsOfSpace, applies: func(w *world) bool { return w.archived != nil }}
)

func fate(f storetest.Fate) func(*victim) storetest.Fate {
	return func(*victim) storetest.Fate { return f }
}

// victim is a run that a fault is waiting for.
type victim struct {
	*trial
	process *os.Process
	delay   time.Duration
	// room is what a disk has left once it is filled.
	room int64
}

const page = 4096

func (v *victim) draw(random *rand.Rand) {
	v.delay = time.Duration(random.Int64N(2) * random.Int64N(int64(10*time.Millisecond)))
	v.room = page * random.Int64N(2)
	if v.fault == fullState {
		v.room *= random.Int64N(30) // a commit takes several pages
	}
}

func mountSmallDisk(t *testing.T, dir string) {
	must(t, os.MkdirAll(dir, 0o700))
	if os.Geteuid() != 0 {
		testserver.Skip(t, "only root can mount a tmpfs")
	}
	if output, err := exec.CommandContext(t.Context(), "mount", "-t", "tmpfs", "-o", "size=8m,mode=0700", "tmpfs", dir).CombinedOutput(); err != nil {
		testserver.Skip(t, "cannot mount a tmpfs: "+err.Error()+": "+string(output))
	}
	t.Cleanup(func() { must(t, syscall.Unmount(dir, 0)) })
}

func (tr *trial) filler() string { return filepath.Join(tr.dir, tr.fault.disk, "filler") }

func fillDisk(v *victim) storetest.Fate {
	file, err := os.Create(v.filler())
	var size int64
	for block := make([]byte, 64*page); err == nil; {
		var n int
		n, err = file.Write(block)
		size += int64(n)
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = errors.Join(file.Truncate(size-v.room), file.Close())
	}
	if err != nil {
		v.t.Errorf("fill the disk: %v", err)
	}
	return storetest.Pass
}

var noSpace = regexp.MustCompile(`no space left on device|disk is full`)

func complainsOfSpace(r result) bool { return r.code == 1 && noSpace.MatchString(r.output) }
