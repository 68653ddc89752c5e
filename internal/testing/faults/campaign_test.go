package faults

import (
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

var (
	rounds = flag.Int("rounds", 0, "put each target through every fault this many times; 0 is the short campaign")
	seed   = flag.Uint64("seed", 1, "chooses the moments of the faults")
	binary = flag.String("binary", "", "the keeptil to test; left out, it is built")
)

func TestMain(m *testing.M) { testserver.Main(m) }

// target is a kind of store on one sort of server.
type target struct {
	name  string
	build func(*testing.T) *scenario
	// lock keeps apart the targets that share a server, since a restart hits them all.
	lock *sync.Mutex
	// short are its faults in the short campaign. Every kind is stalled, and every fault comes twice or more.
	short []*fault
}

var postgresLock sync.Mutex

var targets = []target{
	{"jetstream", jetstreamScenario, nil, []*fault{stallAll, restart, fullArchive}},
	{"mongodb", mongodbScenario, nil, []*fault{stallAll, kill, late}},
	{"dagster-postgres", dagsterOnPostgres, &postgresLock, []*fault{stallAll, fullArchive, late}},
	{"dagster-mysql", dagsterOnMySQL, nil, []*fault{stallAll, drop}},
	{"ducklake-postgres", ducklakeOnDisk, &postgresLock, []*fault{stallAll, kill, fullState}},
	{"ducklake-s3", ducklakeOnS3, &postgresLock, nil},
	{"lakefs", lakefsScenario, nil, []*fault{stallAll, drop, fullState, stallOne}},
	{"redis", redisScenario, nil, []*fault{stallAll, restart, stallOne}},
}

func TestCampaign(t *testing.T) {
	program := buildProgram(t)
	for _, target := range targets {
		faults := target.faults()
		if len(faults) > 0 {
			t.Run(target.name, func(t *testing.T) {
				t.Parallel()
				target.run(t, program, faults)
			})
		}
	}
}

func (tg target) faults() []*fault {
	if *rounds == 0 {
		return tg.short
	}
	return slices.Repeat(allFaults, *rounds)
}

func buildProgram(t *testing.T) string {
	if *binary != "" {
		return *binary
	}
	path := filepath.Join(t.TempDir(), "keeptil")
	args := []string{"build", "-buildvcs=false", "-o", path}
	// Built as the tests were, it needs only linking.
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.CommandContext(t.Context(), "go", append(args, "../../../cmd/keeptil")...).CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return path
}

// mostDraws bounds the search for a moment at which a fault hits.
const mostDraws = 8

func (tg target) run(t *testing.T, program string, faults []*fault) {
	if tg.lock != nil {
		tg.lock.Lock()
		defer tg.lock.Unlock()
	}
	// A run with no fault checks the model itself, and counts the moments at which a fault could be injected.
	var sample *scenario
	var pieces, changes int64
	if !t.Run("clean", func(t *testing.T) {
		sample = tg.build(t)
		pieces, changes = newTrial(t, program, sample, nil).clean()
		if changes == 0 {
			t.Error("no request was seen to change the store")
		}
	}) || sample == nil {
		return
	}
	for i, f := range faults {
		if f.applies != nil && !f.applies(sample) {
			continue
		}
		t.Run(fmt.Sprint(f.name, "-", i), func(t *testing.T) {
			name := fnv.New64()
			name.Write([]byte(t.Name()))
			random := rand.New(rand.NewPCG(*seed, name.Sum64()))
			// Few pieces of traffic change anything, so those get half of the faults.
			at, of := moment{changes: random.IntN(2) == 0 || f == late}, pieces
			if at.changes {
				of = changes
			}
			at.n = 1 + max(random.Int64N(of), random.Int64N(of)) // the later of two, since a run begins with reading
			for draw := 1; ; draw++ {
				fired := false
				t.Run(fmt.Sprint("draw-", draw), func(t *testing.T) {
					fired = true // for one that is skipped or fails, which needs no other draw
					fired = newTrial(t, program, tg.build(t), f).runWithFault(at, random)
				})
				if fired {
					return
				} else if draw == mostDraws {
					t.Fatal("the fault never fired")
				}
				at.n = at.n * 2 / 3
				if at.n == 0 && f != late {
					at = moment{n: pieces / 2}
				}
				at.n = max(at.n, 1)
			}
		})
	}
}
