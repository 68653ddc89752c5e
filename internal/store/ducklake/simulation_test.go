package ducklake_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	simulatedInterval = 7 * retention.Day
	simulatedRuns     = 110
)

// simulation knows the life of each file from the writer's side alone.
type simulation struct {
	*world
	t      *testing.T
	random *rand.Rand
	bench  *storetest.Bench
	// clock stands still between steps.
	clock time.Time

	// bound and minimum are prove's, from the moment that a file leaves its table.
	bound, minimum time.Duration
	// left has when each file that is still stored did so.
	left map[string]time.Time
	// held are the files of the held snapshot, and excused is until when a hold that has ended explains a file.
	held    []string
	excused map[string]time.Time

	longest          time.Duration
	deleted, outheld int
}

func TestYearsOfRunsKeepToTheProvenBounds(t *testing.T) {
	const policy = "snapshots: {older_than: 30d, time_travel: 30d}\nfiles: {older_than: 7d}"
	s := &simulation{world: newWorld(t, sqldb.SQLite), t: t, random: rand.New(rand.NewPCG(6, 1)), left: map[string]time.Time{}, excused: map[string]time.Time{}}
	s.clock = s.ago(999).UTC()
	s.bench = storetest.NewBench(t, ducklake.Kind).Load(s.policy(policy) +
		"schedule: 7d\nobligations: [{name: promise, covers: [subject/files], from: deleted, gone_within: 51d, keep_at_least: 30d}]\n")
	s.bench.Clock = func() time.Time { return s.clock }
	proof := obligation.Offline(s.bench.Policy, s.clock).Obligations[0]
	wantVerdict(t, proof, obligation.Met, "")
	s.bound, s.minimum = proof.Findings[0].Total.Fixed, proof.Findings[1].Total.Fixed

	for run := range simulatedRuns {
		next := s.clock.Add(simulatedInterval)
		for idle := run%40 > 32; !idle; { // a lake that falls quiet must let go too
			s.clock = s.clock.Add(time.Minute * time.Duration(1+s.random.IntN(6*24*60)))
			if !s.clock.Before(next) {
				break
			}
			s.write()
		}
		s.clock = next
		s.changeHolds(run)
		s.bench.MustApply()
		s.check()
		if run%5 == 0 && !slices.ContainsFunc(slices.Collect(maps.Values(s.excused)), s.clock.Before) {
			wantVerdict(t, prove(t, s.bench), obligation.Met, "")
		}
	}
	t.Logf("%d files went, held ones were seen %d times past the bound of %s, and the longest life was %s", s.deleted, s.outheld, s.bound, s.longest)
	if s.longest < s.bound-simulatedInterval || s.deleted < 100 || s.outheld == 0 {
		t.Error("the bound is not tight, or the history is too thin to tell")
	}
}

func (s *simulation) write() {
	table, before := []string{"a", "b"}[s.random.IntN(2)], s.needed([]int64{s.Snapshot})
	s.open(func() {
		must(s.t, s.Commit(s.t.Context(), s.clock, func(c *sample.Commit) {
			choice := s.random.IntN(10)
			switch {
			case choice < 3 || !slices.Contains(s.Tables(), table):
				c.Insert(table, rows(s.random.IntN(9), 4)...)
			case choice < 6:
				c.Delete(table, func(r sample.Row) bool { return r.ID%3 == int64(choice-3) })
			case choice < 9:
				c.Replace(table, rows(0, 4)...)
			default:
				c.Drop(table)
			}
		}))
	})
	s.reads[s.Snapshot] = s.Files()
	after := s.needed([]int64{s.Snapshot})
	for _, file := range before {
		if !slices.Contains(after, file) {
			s.left[file] = s.clock
		}
	}
}

// changeHolds holds the newest snapshot for a while, now and then.
func (s *simulation) changeHolds(run int) {
	name := fmt.Sprint("case-", run/25)
	switch run % 25 {
	case 5:
		s.bench.Hold(name, fmt.Sprint("snapshot/", s.Snapshot))
		s.held = s.needed([]int64{s.Snapshot})
	case 18:
		s.bench.Release(name)
		for _, file := range s.held { // this run queues it, and it goes within the grace and a run
			s.excused[file] = s.clock.Add(2 * simulatedInterval)
		}
		s.held = nil
	}
}

func (s *simulation) check() {
	stored := s.stored()
	for _, file := range s.needed([]int64{s.Snapshot}, s.held...) {
		if !slices.Contains(stored, file) {
			s.t.Fatalf("%s is gone, and is live or held", file)
		}
	}
	snapshots := s.snapshots()
	readable := s.needed(snapshots)
	for file, left := range s.left {
		age, there := s.clock.Sub(left), slices.Contains(stored, file)
		excuse, wasHeld := s.excused[file]
		switch {
		case age < s.minimum && (!there || !slices.Contains(readable, file)):
			s.t.Fatalf("%s is out of time travel's reach after %s, which is under %s", file, age, s.minimum)
		case age <= s.bound:
		case slices.Contains(s.held, file):
			s.outheld++
		case s.clock.After(excuse):
			s.t.Fatalf("%s lived for %s, which is over %s", file, age, s.bound)
		}
		if !there {
			delete(s.left, file)
			s.deleted++
			if !wasHeld {
				s.longest = max(s.longest, age)
			}
		}
	}
}
