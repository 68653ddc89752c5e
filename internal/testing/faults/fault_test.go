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

// fault is one thing that can go wrong in a run.
type fault struct {
	name    string
	applies func(*scenario) bool
	// disk is the folder that gets a small file system of its own.
	disk string
	// shortTimeout gives the run the shortest KEEPTIL_TIMEOUT.
	shortTimeout bool
	// inject is called at the chosen moment, while the proxy holds that piece of traffic.
	inject func(*faultedRun) storetest.Fate
	// then is the fate of all the traffic after that.
	then storetest.Fate
	// noticed tells from a run's result whether the fault reached it. It is nil for a fault that always does.
	noticed func(result) bool
	// fatal is set for a fault after which a run cannot succeed, unless its work was done.
	fatal bool
}

var allFaults = []*fault{kill, drop, late, stallOne, stallAll, restart, fullState, fullArchive}

var (
	// The delay takes the kill into the work between two requests, such as writing the state.
	kill = &fault{name: "kill", noticed: func(r result) bool { return r.killed }, inject: func(v *faultedRun) storetest.Fate {
		time.AfterFunc(v.delay, func() { _ = v.process.Kill() }) // it may have exited
		return storetest.Pass
	}}
	drop     = &fault{name: "drop", inject: fate(storetest.Drop)}
	late     = &fault{name: "late", inject: fate(storetest.Late)}
	stallOne = &fault{name: "stall-one", shortTimeout: true, inject: fate(storetest.Stall)}
	stallAll = &fault{name: "stall-all", shortTimeout: true, fatal: true, inject: fate(storetest.Stall), then: storetest.Stall}
	restart  = &fault{name: "restart", applies: func(w *scenario) bool { return w.crash != nil }, inject: func(v *faultedRun) storetest.Fate {
		v.crashed.Store(true)
		v.crash()
		return storetest.Pass
	}}
	fullState   = &fault{name: "full-state", disk: stateFolder, inject: fillDisk, noticed: complainsOfSpace}
	fullArchive = &fault{name: "full-archive", disk: archiveFolder, inject: fillDisk, noticed: complainsOfSpace, applies: func(w *scenario) bool { return w.archived != nil }}
)

func fate(f storetest.Fate) func(*faultedRun) storetest.Fate {
	return func(*faultedRun) storetest.Fate { return f }
}

// faultedRun is a run into which a fault will be injected.
type faultedRun struct {
	*trial
	process *os.Process
	delay   time.Duration
	// room is what a disk has left once it is filled.
	room int64
}

const page = 4096

func (v *faultedRun) draw(random *rand.Rand) {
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

func fillDisk(v *faultedRun) storetest.Fate {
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
