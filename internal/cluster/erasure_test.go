package cluster

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

var kills = flag.String("kills", "ducklake/erasure", "where a worker is killed in the test of an erasure, as a list of KIND/STAGE")

// sharedRules must each be applied by several tasks.
var sharedRules = []string{
	"subject/erasure", "memory/erasure", "memory/erasure.archives", "events/erasure", "lake/erasure.files",
	"warehouse/erasure", "warehouse/old-visits", "warehouse/compact",
}

func TestWorkersShareAnErasureAndRowPurgesAndDoWhatOneProcessDoes(t *testing.T) {
	address, now := testserver.Temporal(t), time.Now()
	alone := newWorld(t, now, peopleInDagster, peopleInRedis, peopleInJetStream, peopleInLakeFS, peopleInDuckLake)
	spread := newWorld(t, now, peopleInDagster, peopleInRedis, peopleInJetStream, peopleInLakeFS, peopleInDuckLake)
	c, file := onTemporal(t, spread.Bench, spread.text, address)
	startWorkers(t, file, *kills, 1) // a second task would be killed at a step that the test did not choose
	for _, w := range []world{alone, spread} {
		inOneProcess := *w.Engine
		inOneProcess.Workers = nil
		archived, err := inOneProcess.Apply(t.Context(), engine.ApplyRequest{Stores: w.Policy.Stores[1:2]})
		must(t, err)
		storetest.RequireOK(t, archived)
		w.HoldPerson("case", "user="+heldUser)
		w.Erase("ticket-1", "user="+personal)
		w.Erase("ticket-2", "user="+heldUser)
	}

	// A delete file has a random name in it, so its size differs by a byte or two.
	want, got := applyAndCompare(t, alone, spread, c, cmpopts.IgnoreFields(retention.Tally{}, "Bytes"))
	spread.RequireStatus("ticket-1", erasure.Done)
	spread.RequireStatus("ticket-2", erasure.Held)
	for name, site := range spread.sites {
		left := strings.Join(site.left(), "\n")
		if strings.Contains(left, personal) || !strings.Contains(left, heldUser) || !strings.Contains(left, otherUser) {
			t.Errorf("%s is left with:\n%s", name, left)
		}
	}
	if len(spread.FilesWith(personal)) > 0 || len(spread.FilesWith(otherUser)) != peopleSegments {
		t.Errorf("the person is in the segments %v, and the other one in %v", spread.FilesWith(personal), spread.FilesWith(otherUser))
	}
	lakeMemos := func(w world, report *engine.Report) int {
		memos, err := w.State.Memos(report.Stores[4].Identity).Load(t.Context(), "")
		must(t, err)
		return len(memos)
	}
	if lakeMemos(alone, want) != lakeMemos(spread, got) {
		t.Errorf("one process left the lake %d memos, and the workers %d", lakeMemos(alone, want), lakeMemos(spread, got))
	}
	tasks := map[string]map[string]bool{}
	for _, rule := range sharedRules {
		tasks[rule] = map[string]bool{}
	}
	for _, r := range spread.Records() {
		if r.Type == audit.Intent && tasks[r.Rule] != nil {
			tasks[r.Rule][r.Facts["task"]] = true
		}
	}
	for _, rule := range sharedRules {
		if len(tasks[rule]) < 2 {
			t.Errorf("%s was applied by %d tasks", rule, len(tasks[rule]))
		}
	}
}
