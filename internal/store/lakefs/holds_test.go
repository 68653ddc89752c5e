package lakefs_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
)

func TestHoldOnAPath(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		first, _ := l.write("main", "landing/held", 60)
		other, _ := l.write("main", "table", 55)
		second, _ := l.write("main", "landing/held", 50)
		current, _ := l.write("main", "table", 45)
		l.Branch("ci-1", "main")
		third, _ := l.write("ci-1", "landing/held", 40)
		l.fork("ci-2", 40)
		orphan := l.orphan(9)
		l.use(landing + ci + tenDays)
		equal(t, "the versions matched", l.Hold("dispute", l.Name+"/landing/h*").Matched.Items, 3)
		equal(t, "the plan", l.decisions(), map[string]string{
			"/landing/held": "hold dispute", "@ci-1": "hold dispute", "@ci-2": "due", first: "hold dispute", other: "due",
			orphan: "it was never committed, so it cannot be told from what hold dispute covers",
		})
		l.MustApply()
		l.skip(11)
		l.MustApply()
		l.requireFiles(first, second, third, current, orphan)

		equal(t, "the marker", slices.Contains(slices.Collect(maps.Values(must(l.Metadata(t.Context())))), "dispute"), true)
		failure := l.newBench().Load(l.policy(tenDays)).Try(engine.ApplyRequest{}).Stores[0].Error
		if !strings.Contains(failure, "dispute") {
			t.Errorf("a run with another state gives %q", failure)
		}
		l.Release("dispute")
		l.newBench().Load(l.policy(tenDays)).MustApply()
		l.requireFiles(second, third, current)
	})
}

func TestHoldOnABranchOutlastsIt(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.Branch("ci-1", "main")
		first, _ := l.write("ci-1", "table", 60)
		second, _ := l.write("ci-1", "table", 50)
		l.fork("gone", 50)
		l.use(ci+tenDays).Hold("dispute", l.Name+"@ci-1")
		equal(t, "the branch", l.decisions()["@ci-1"], "hold dispute")
		later, _ := l.write("ci-1", "table", 40)
		l.Drop("ci-1")
		l.Drop("gone")
		l.MustApply()
		l.requireFiles(first, second, later)
	})
}

func TestAHoldIsCountedWithoutTheStorage(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.replaced()
		l.Put("main", "table", "staged", l.ago(1))
		l.Branch("ci-1", "main")
		l.Tag("ci-release", "main")
		l.storageKeys = ""
		equal(t, "the versions, with no gc", l.use(ci).Hold("first", l.Name+"/table").Matched.Items, 3)
		equal(t, "the versions, where gc cannot work", l.use(tenDays).Hold("second", l.Name+"/t*").Matched.Items, 3)
		equal(t, "the refs", l.Hold("third", l.Name+"@ci-*").Matched.Items, 2)
	})
}

func TestAHoldOnABranchIsAnExceptionAfterTheBranchHasGone(t *testing.T) {
	l := newLake(t, standIn)
	l.fork("legal", 60, 50)
	l.promise(tenDays, "", "from: deleted, gone_within: 30d").Hold("dispute", l.Name+"@legal")
	l.Drop("legal")
	exceptions := l.after(0, obligation.Met, "").Findings[0].Observation.Exceptions
	equal(t, "the exceptions", exceptions, []obligation.Example{{Item: l.Name + "/tmp/legal", Time: l.ago(50).Truncate(time.Second), Count: 2, Hold: "dispute"}})
}
