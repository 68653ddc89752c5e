package faults

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// The folders of a trial.
const (
	stateFolder   = ".keeptil"
	archiveFolder = "cold"
	storeFolder   = "store"
)

// longRequests stands for the changes on Temporal's link, whose traffic the test cannot read. gRPC's own frames are short.
var longRequests = regexp.MustCompile(`(?s).{100}`)

// trial is one recipe, carried out. It fills in its outcome as it goes.
type trial struct {
	*shell
	*outcome
	lengths *lengths
	random  *rand.Rand

	// main is the recipe's target. In an erasure, stores also has the accounts.
	main   *scenario
	stores []*scenario
	// state is empty unless it is in PostgreSQL.
	state testserver.Database
	// server is the one that a restart crashes.
	server  *server
	proxies map[link]*storetest.Proxy
	traffic traffic
	worker  *process

	// since is the first record of the log that is not from setting the trial up.
	since int64
	// onHold are the things that the hold in mid-run covers, while it is in force.
	onHold []string
	// marks are the people's marks before the erasure, by place.
	marks map[string][]string
}

func newTrial(t *testing.T, c *campaign, o *outcome, random *rand.Rand) *trial {
	tr := &trial{shell: newShell(t, c.program), outcome: o, lengths: &c.lengths, random: random, proxies: map[link]*storetest.Proxy{}}
	tr.traffic.seen = map[link]length{}
	tr.traffic.changed = make(chan struct{})
	if tr.fault.disk != "" {
		mountSmallDisk(t, filepath.Join(tr.dir, tr.fault.disk))
	}
	tr.main = newScenario(tr.testOn(storeLink), storetest.StoreName, filepath.Join(tr.dir, storeFolder), tr.traits, tr.target.build)
	tr.stores = []*scenario{tr.main}
	tr.server = &tr.main.server
	if tr.main.address != "" {
		tr.addProxy(storeLink, tr.main.address, tr.main.changing)
	}
	if tr.has(erasing) {
		tr.stores = append(tr.stores, newScenario(t, accounts, filepath.Join(tr.dir, accounts), erasing, sqlOnSQLite))
	}
	if tr.has(postgresState) {
		state := &server{t: tr.testOn(stateLink)}
		tr.state = state.postgres()
		tr.addProxy(stateLink, state.address, commits)
		if tr.link == stateLink {
			tr.server = state
		}
	}
	if tr.has(workers) {
		tr.addProxy(temporalLink, testserver.Temporal(t), longRequests)
	}
	if tr.fault == restart && tr.server.crash == nil {
		testserver.Skip(t, "a stand-in is not restarted")
	}
	t.Cleanup(tr.killAll) // before their servers and disks go
	return tr
}

// testOn gives a server that will be restarted to this trial alone.
func (tr *trial) testOn(l link) testing.TB {
	if tr.fault == restart && tr.link == l {
		return &testserver.Spare{TB: tr.t}
	}
	return tr.t
}

func (tr *trial) addProxy(l link, address string, changing *regexp.Regexp) {
	proxy := storetest.NewProxy(tr.t, address)
	proxy.Tap(func(piece storetest.Piece) storetest.Fate {
		return tr.traffic.see(l, piece.Request && changing.Match(piece.Data))
	})
	tr.proxies[l] = proxy
}

// policy gives the stores the rules that rulesOf says, and the archive its further keys.
func (tr *trial) policy(stores []*scenario, archiveKeys string, rulesOf func(*scenario) string) string {
	text := fmt.Sprintf("version: 1\nschedule: 1h\narchives: {cold: {url: %s, %s}}\nstores:\n", archiveFolder, archiveKeys)
	for _, w := range stores {
		text += w.section(rulesOf(w))
	}
	if tr.main.address != "" {
		text = strings.ReplaceAll(text, tr.main.address, tr.proxies[storeLink].Address)
	}
	if tr.has(postgresState) {
		text += "state: " + tr.state.URLAt(tr.proxies[stateLink].Address) + "\n"
	}
	return text
}

// batchesWhenPaced is about how many batches a rate makes of all that is due. Each takes a second.
const batchesWhenPaced = 6

func (tr *trial) setUp() {
	if tr.main.prepare != nil {
		tr.main.prepare(tr)
	}
	if tr.has(erasing) {
		tr.archiveSomeOfEachPerson()
	}
	text := tr.policy(tr.stores, "keep: "+cmp.Or(tr.main.keep, "2d"), func(w *scenario) string {
		if w.has(paced) {
			return fmt.Sprintf("%s\n%s\nrate: %d/s", w.rules, w.people.keys, max(len(w.due)/batchesWhenPaced, 1))
		}
		return w.rules + "\n" + w.people.keys
	})
	text += "obligations:\n"
	for _, w := range tr.stores {
		for _, p := range w.promises {
			text += fmt.Sprintf("  - {name: %s, covers: [%s/%s], from: %s, gone_within: %dd}\n", p.nameIn(w), w.name, p.rule, p.from, p.days)
		}
		tr.requireNone("missing before any run", without(w.all(), w.observe()))
	}
	if tr.has(workers) {
		text += fmt.Sprintf("engine: {temporal: %q, plans: plans, task_queue: %s}\n", tr.proxies[temporalLink].Address, testserver.Name())
	}
	tr.writePolicy(text)
	if tr.has(erasing) {
		tr.mustRun("erase", "add", request, "--who", "email="+erased.email(), "--yes")
	}
	if tr.main.prepare != nil || tr.has(erasing) {
		tr.since = int64(len(tr.readLog()))
	}
	if tr.link == fileLink {
		must(tr.t, os.MkdirAll(filepath.Join(tr.dir, archiveFolder), 0o700))
		watchFiles(tr.t, tr.seeFile, tr.dir, tr.main.elsewhere)
	}
}

func (tr *trial) seeFile(path string) {
	// Reading a SQLite file changes its index too.
	if !strings.HasSuffix(path, "-shm") && filepath.Base(path) != "filler" {
		tr.traffic.see(fileLink, !strings.Contains(path, "/"+stateFolder))
	}
}

func (tr *trial) startWorker(env []string) {
	worker := tr.start(env, "worker")
	must(tr.t, retry.Do(tr.t.Context(), localserver.Polling(time.Minute), func() error {
		if !strings.Contains(worker.stderr.String(), "is polling") {
			return fmt.Errorf("the worker has not started: %s", &worker.stderr)
		}
		return nil
	}))
	tr.worker = worker
}

// mostWrites bounds what the application writes during one run.
const mostWrites = 4

// besideWriter has the application write just when keeptil changes something. What the server acknowledged must stay.
func (tr *trial) besideWriter(mayFail bool, work func()) {
	w := tr.main
	stopped := make(chan struct{})
	var writer sync.WaitGroup
	defer writer.Wait()
	defer close(stopped)
	writer.Go(func() {
		for i := 0; i < mostWrites && w.write != nil; i++ {
			select {
			case <-stopped:
				return
			case <-tr.traffic.changed:
			}
			names, err := w.write(fmt.Sprint(live, len(w.kept)))
			if err == nil {
				w.add(false, names...)
				continue
			}
			w.write = nil
			if !mayFail {
				tr.t.Errorf("the writer failed: %v", err)
			}
		}
	})
	work()
}

func (tr *trial) run() {
	s := tr.newStrike(tr.random)
	tr.setUp()
	var injected bool
	tr.besideWriter(tr.fault == restart || tr.fault == fullStore, func() { injected = s.run() })
	tr.fired = injected && (tr.fault.noticed == nil || tr.fault.noticed(s))
	if tr.fired && tr.fault.shortTimeout {
		tr.stalledFor = s.applied.at.Sub(s.hitAt)
	}
	tr.main.hasCrashed = injected && tr.fault == restart && tr.link == storeLink
	tr.t.Logf("at=%s fired=%v exit=%d", tr.at, tr.fired, s.applied.code)
	if s.applied.code > 1 || s.applied.killed && tr.fault != kill {
		tr.t.Errorf("the run exited with %d", s.applied.code)
	}
	if s.holdAdd != nil {
		tr.onHold = tr.main.hold.covers
	}

	tr.checkVerdicts(false)
	for _, w := range tr.stores {
		tr.requireKept(w, "after the fault")
		if s.applied.code == 0 && s.holdAdd == nil && !w.needsTwoRuns {
			tr.requireGone(w, "after a run that exited with 0")
		}
	}

	if tr.has(workers) && tr.fault.shortTimeout {
		tr.worker.kill()
		tr.startWorker(nil)
	}
	if s.holdAdd != nil {
		tr.recoverUnderHold(s)
	} else {
		tr.recoverAndMeasure()
	}
	if tr.main.needsTwoRuns {
		tr.applyAgain()
	}
	tr.checkRecovery()
}

// recoverAndMeasure is the next run, which also tells how long a run of this shape is at least.
func (tr *trial) recoverAndMeasure() {
	tr.traffic.reset(nil)
	tr.besideWriter(false, tr.applyAgain)
	for l, seen := range tr.traffic.reset(nil) {
		tr.lengths.atLeast(tr.shapeOn(l), seen)
	}
}

var (
	// A worker may be finishing the batches of a run that has ended.
	leaseIsTaken = regexp.MustCompile(`the lease on this store has been held`)
	// PostgreSQL keeps deleted rows for any older transaction, and other trials have some open on the same server.
	rowsAreKept = regexp.MustCompile(`free pages are not purged yet|could not be scrubbed`)
)

func (tr *trial) mustWait(r result) bool {
	sharesPostgres := tr.has(postgresState) || tr.target == ducklakePostgres
	return tr.has(workers) && leaseIsTaken.MatchString(r.output) || sharesPostgres && rowsAreKept.MatchString(r.output)
}

// applyAgain must succeed.
func (tr *trial) applyAgain() {
	tr.t.Helper()
	r := tr.try("apply", "--yes")
	for pause := time.Second / 2; tr.mustWait(r) && pause < hung; pause *= 2 {
		time.Sleep(pause)
		r = tr.try("apply", "--yes")
	}
	if r.code != 0 {
		tr.t.Fatalf("the next run exits with %d:\n%s", r.code, r.output)
	}
}

func (tr *trial) checkRecovery() {
	tr.checkVerdicts(true)
	tr.mustRun("audit", "verify")
	log := tr.readLog()[tr.since:]
	tr.requireClosed(log)
	for _, w := range tr.stores {
		tr.requireKept(w, "after the next run")
		gone := tr.requireGone(w, "after the next run")
		tr.requireLogged(w, log, gone)
		if w.has(archiving) {
			tr.requireNone("gone, and not in the archive", without(among(gone, w.toArchive), tr.archiveCat(w)))
		}
	}
	if tr.has(archiving | erasing) {
		tr.mustRun("archive", "verify")
	}
}
