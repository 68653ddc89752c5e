package ducklake_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

var killEvery = flag.Int("kill-every", 29, "how many steps apart the kills of an erasure are")

var changingStatement = regexp.MustCompile(`(?i)\b(insert|update|delete|commit|vacuum|optimize)\b`)

// lakeSteps counts the system calls by which a run changes a lake. Of several like calls in a row on one file it counts the first two,
// so that a file is also left half written.
type lakeSteps struct {
	dir     string
	names   []string
	last    string
	repeats int
}

func (s *lakeSteps) add(call storetest.SystemCall) {
	name, isInLake := strings.CutPrefix(call.File, s.dir+"/")
	statement := changingStatement.Find(call.Data)
	switch {
	case strings.HasPrefix(call.File, "socket:") && statement != nil:
		s.names = append(s.names, string(statement))
		return
	case !isInLake && call.File != s.dir && call.File != "":
		return
	}
	name = call.Name + " " + name
	if name != s.last {
		s.last, s.repeats = name, 0
	}
	s.repeats++
	if s.repeats <= 2 {
		s.names = append(s.names, name)
	}
}

// The run rewrites a file and its delete file, queues one that has no row left, and scrubs the catalog.
func TestAKillAtAnyStepOfAnErasureLeavesALakeThatReads(t *testing.T) {
	for i, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			// The first step differs, so that a sparse run does not look at the same place in every catalog.
			step := 1 + (i+1)*(*killEvery-1)/len(dialects)
			for wasKilled := true; wasKilled && !t.Failed(); step += *killEvery {
				wasKilled = false
				t.Run(fmt.Sprint("step ", step), func(t *testing.T) { wasKilled = killErasure(t, dialect, step) })
			}
		})
	}
}

func killErasure(t *testing.T, dialect sqldb.Dialect, step int) (wasKilled bool) {
	w := newWorld(t, dialect)
	w.insertPeople(100, "t", 0, 5)
	w.insertPeople(90, "t", 5, 7)
	w.deletePeople(80, "t", 0, 2)
	w.deletePeople(70, "t", 5, 6)
	w.deletePeople(10, "t", 3)
	before := w.idsInHistory(t)
	want := [][]int64{{1, 3, 4}, {1, 3, 4}, {1, 3, 4}, {1, 3, 4}, {1, 4}}

	policy := w.policy(after30Days+"snapshots: {older_than: 10y, min_age: 0s}\nfiles: {older_than: 0s}\norphans: {older_than: 0s}") +
		promise("compact", "from: deleted, gone_within: 40d")
	b := storetest.NewBench(t, ducklake.Kind).Load(policy)
	must(t, os.WriteFile(filepath.Join(b.Dir, "keeptil.yaml"), []byte(policy), 0o600))
	cmd := exec.CommandContext(t.Context(), os.Args[0], "apply", "--yes")
	cmd.Dir, cmd.Env = b.Dir, append(os.Environ(), asKeeptil+"=1")
	steps := lakeSteps{dir: w.dir}
	wasKilled = storetest.KillBefore(t, cmd, func(call storetest.SystemCall) bool {
		steps.add(call)
		return len(steps.names) == step
	})
	if wasKilled {
		t.Log("killed before", steps.names[step-1])
	} else if len(steps.names) < 20 {
		t.Fatalf("a whole run has only the steps %q", steps.names)
	}

	afterKill := w.idsInHistory(t)
	if !wasKilled || !slices.EqualFunc(before, afterKill, slices.Equal) {
		equal(t, "the history, which is no longer the old one", want, afterKill)
	}
	if prove(t, b).Verdict == obligation.Met {
		w.requireErased(t)
	}
	b.MustApply()
	b.MustApply() // it deletes the files that the first one queued
	equal(t, "the history after the next runs", want, w.idsInHistory(t))
	w.requireErased(t)
	w.hasNoOrphans()
	wantVerdict(t, prove(t, b), obligation.Met, "")
	return wasKilled
}

// idsInHistory has the rows of each snapshot that the test wrote. All later ones must read as the last of those.
func (w *world) idsInHistory(t *testing.T) (all [][]int64) {
	history := w.history(t, w.dir)
	for snapshot := int64(1); history[snapshot] != nil; snapshot++ {
		var ids []int64
		for key, r := range history[snapshot] {
			id := r.number("1")
			equal(t, "a row's id and values", []string{fmt.Sprint("1/", id), person(id)}, []string{key, r["2"]})
			ids = append(ids, id)
		}
		slices.Sort(ids)
		if snapshot > w.Snapshot {
			equal(t, "the rows of keeptil's snapshot", all[len(all)-1], ids)
		} else {
			all = append(all, ids)
		}
	}
	return all
}

func (w *world) requireErased(t *testing.T) {
	equal(t, "who is stored", []int64{1, 3, 4}, w.storedPeople(7))
	for _, bound := range []int64{0, 6} {
		equal(t, "whether the catalog's files have "+person(bound), false, w.catalogHas(person(bound)))
	}
}
