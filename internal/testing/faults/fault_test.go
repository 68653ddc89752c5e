package faults

import (
	"context"
	"errors"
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
	name string
	// weight is its share of the trials to which it applies.
	weight  int
	applies func(recipe) bool
	// disk is the folder that gets a small file system of its own.
	disk string
	// shortTimeout gives the run the shortest KEEPTIL_TIMEOUT.
	shortTimeout bool
	// inject is called at the chosen moment. A proxy holds that piece of traffic meanwhile.
	inject func(*strike) storetest.Fate
	// then is the fate of all the link's traffic after that.
	then storetest.Fate
	// meanwhile is done while the run goes on, and afterwards once it has ended.
	meanwhile, afterwards func(*strike)
	// noticed tells whether the fault reached keeptil. It is nil for a fault that always does.
	noticed func(*strike) bool
	// needsMoreWork is set for a fault that a run does not notice near its end.
	needsMoreWork bool
}

var allFaults = []*fault{kill, killHold, killWorker, drop, late, stallOne, stallAll, restart, fullState, fullArchive, fullStore}

var (
	kill = &fault{
		name: "kill", weight: 8, applies: func(recipe) bool { return true },
		inject:  func(s *strike) storetest.Fate { return s.kill(s.apply) },
		noticed: func(s *strike) bool { return s.applied.killed },
	}
	killHold = &fault{
		name: "kill-hold", weight: 4, applies: func(r recipe) bool { return r.has(holding) && r.link != temporalLink },
		inject:  func(s *strike) storetest.Fate { return s.kill(s.holdAdd) },
		noticed: func(s *strike) bool { return s.held.killed },
	}
	killWorker = &fault{
		name: "kill-worker", weight: 16, applies: func(r recipe) bool { return r.has(workers) },
		inject: func(s *strike) storetest.Fate {
			s.worker.kill()
			return storetest.Pass
		},
		meanwhile: func(s *strike) { s.startWorker(nil) },
	}
	drop = &fault{name: "drop", weight: 8, applies: isOnConnection, inject: fate(storetest.Drop)}
	late = &fault{
		name: "late", weight: 6, inject: fate(storetest.Late),
		// The manual says that a hold cannot save what such a delete takes.
		applies:    func(r recipe) bool { return r.link == stateLink || r.link == storeLink && !r.has(holding) },
		afterwards: func(s *strike) { s.proxies[s.link].Deliver() },
	}
	stallOne = &fault{name: "stall-one", weight: 4, applies: isOnConnection, shortTimeout: true, inject: fate(storetest.Stall)}
	stallAll = &fault{
		name: "stall-all", weight: 3, applies: isOnConnection, shortTimeout: true, inject: fate(storetest.Stall), then: storetest.Stall,
		// A stall that came after the last of the work has not shown that a wait ends in an error.
		noticed: func(s *strike) bool { return s.applied.code == 1 }, needsMoreWork: true,
	}
	restart = &fault{
		name: "restart", weight: 4, applies: func(r recipe) bool { return r.link == storeLink || r.link == stateLink },
		inject: func(s *strike) storetest.Fate {
			s.server.crash()
			return storetest.Pass
		},
		meanwhile: func(s *strike) { s.server.resume() },
	}
	fullState   = fullDisk("full-state", stateFolder, func(r recipe) bool { return !r.has(postgresState) })
	fullArchive = fullDisk("full-archive", archiveFolder, func(r recipe) bool { return r.has(archiving) })
	// Deleting files needs no room, and lakeFS has its own folder.
	fullStore = fullDisk("full-store", storeFolder, func(r recipe) bool {
		return r.target == sqlSQLite || r.target == dagsterSQLite || r.target.hasFiles && r.has(purging)
	})
)

func isOnConnection(r recipe) bool { return r.link != fileLink }

func fate(f storetest.Fate) func(*strike) storetest.Fate {
	return func(*strike) storetest.Fate { return f }
}

// kill may wait a little, which takes it into the work between two pieces of traffic.
func (s *strike) kill(p *process) storetest.Fate {
	time.AfterFunc(s.delay, func() { _ = p.Kill() }) // it may have exited
	return storetest.Pass
}

func fullDisk(name, folder string, applies func(recipe) bool) *fault {
	return &fault{
		name: name, weight: 3, applies: applies, disk: folder, inject: fillDisk, needsMoreWork: true,
		afterwards: func(s *strike) { must(s.t, os.Remove(s.filler())) },
		noticed:    func(s *strike) bool { return complainsOfSpace(s.applied) || complainsOfSpace(s.held) },
	}
}

const page = 4096

func mountSmallDisk(t *testing.T, dir string) {
	must(t, os.MkdirAll(dir, 0o700))
	if os.Geteuid() != 0 {
		testserver.Skip(t, "only root can mount a tmpfs")
	}
	size := "8m"
	if filepath.Base(dir) == storeFolder { // a DuckDB file takes several megabytes, and is copied to be scrubbed
		size = "32m"
	}
	if output, err := exec.CommandContext(t.Context(), "mount", "-t", "tmpfs", "-o", "mode=0700,size="+size, "tmpfs", dir).CombinedOutput(); err != nil {
		testserver.Skip(t, "cannot mount a tmpfs: "+err.Error()+": "+string(output))
	}
	// A process that another trial is starting can have one of its files open for a moment, so it is detached lazily.
	t.Cleanup(func() {
		must(t, exec.CommandContext(context.WithoutCancel(t.Context()), "umount", "--lazy", dir).Run())
	})
}

func (s *strike) filler() string { return filepath.Join(s.dir, s.fault.disk, "filler") }

func fillDisk(s *strike) storetest.Fate {
	file, err := os.Create(s.filler())
	var size int64
	for block := make([]byte, 64*page); err == nil; {
		var n int
		n, err = file.Write(block)
		size += int64(n)
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = errors.Join(file.Truncate(size-s.room), file.Close())
	}
	if err != nil {
		s.t.Errorf("fill the disk: %v", err)
	}
	return storetest.Pass
}

var noSpace = regexp.MustCompile(`(?i)no space left on device|disk is full`)

func complainsOfSpace(r result) bool { return r.code == 1 && noSpace.MatchString(r.output) }
