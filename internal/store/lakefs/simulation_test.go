package lakefs_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	simulatedInterval = 7 * retention.Day
	simulatedRuns     = 110
	// The second rule is what makes good the assumption that no other branch has the data for longer.
	simulatedRules = `
objects:
  - {name: landing, branches: [main], prefix: landing/, older_than: 30d}
  - {name: copies, branches: [dev, "ci-*"], prefix: landing/, older_than: 30d}
branches: [{name: ci, match: ["ci-*"], max_age: 10d}]
gc: {default_retention: 15d, branches: {main: 22d}}`
	simulatedPromises = `schedule: 7d
obligations:
  - {name: landing, covers: [subject/landing], gone_within: 66d, keep_at_least: 30d}
  - {name: ci, covers: [subject/ci], gone_within: 53d}
  - {name: undo, covers: [subject/landing], from: deleted, gone_within: 66d, keep_at_least: 22d}
`
)

// life is a file as its writer knows it.
type life struct {
	path    string
	written time.Time
	// left is when it was first missing from main.
	left time.Time
	// excused is until when a hold that has ended explains it.
	excused time.Time
}

type simulation struct {
	*lake
	random *rand.Rand
	// second is the clock of the server and of keeptil. It stands still between steps.
	second atomic.Int64
	// These are prove's.
	bound, minimum, boundOnBranch, afterLeaving time.Duration

	lives            map[string]*life
	holding          bool
	longest          time.Duration
	deleted, outheld int
}

func (s *simulation) clock() time.Time { return time.Unix(s.second.Load(), 0).UTC() }

func newSimulation(t *testing.T) *simulation {
	s := &simulation{lake: newLake(t, standIn), random: rand.New(rand.NewPCG(6, 2)), lives: map[string]*life{}}
	s.second.Store(time.Date(2021, 1, 4, 3, 0, 0, 0, time.UTC).Unix())
	server := httptest.NewServer(standin.New(s.place.Key, testserver.AccessKeyID, testserver.Password, s.clock))
	t.Cleanup(server.Close)
	s.direct, s.front, s.Clock = server.URL, server.URL, s.clock
	s.Repository = s.create("simulated", "simulated")
	s.Load(s.policy(simulatedRules) + simulatedPromises)
	proof := obligation.Offline(s.Policy, s.clock())
	s.requireMet(proof)
	total := func(promise, finding int) time.Duration {
		return proof.Obligations[promise].Findings[finding].Total.Fixed
	}
	s.bound, s.minimum, s.boundOnBranch, s.afterLeaving = total(0, 0), total(0, 1), total(1, 0), total(2, 1)
	return s
}

func (s *simulation) requireMet(proof *obligation.Report) {
	for _, o := range proof.Obligations {
		if o.Verdict != obligation.Met {
			s.t.Fatalf("at %s, %s is %+v", s.clock(), o.Name, o.Conclusion)
		}
	}
}

func TestYearsOfRunsKeepToTheProvenBounds(t *testing.T) {
	t.Parallel()
	s := newSimulation(t)
	for run := range simulatedRuns {
		next := s.clock().Add(simulatedInterval)
		for idle := run%40 > 30; !idle; { // a lake that falls quiet must let go too
			s.second.Add(60 * (1 + s.random.Int64N(6*24*60)))
			if !s.clock().Before(next) {
				break
			}
			s.act()
		}
		s.second.Store(next.Unix())
		s.changeHolds(run)
		check(t, s.Err)
		s.MustApply()
		s.check()
		if run%12 == 0 && !slices.ContainsFunc(slices.Collect(maps.Values(s.lives)), func(l *life) bool { return l.excused.After(s.clock()) }) {
			s.requireMet(must(s.Prove(t.Context(), time.Time{}, time.Time{})))
		}
	}
	t.Logf("%d files went, held ones were seen %d times past the bound of %s, and the longest life was %s", s.deleted, s.outheld, s.bound, s.longest)
	if s.longest < s.bound-simulatedInterval || s.deleted < 100 || s.outheld == 0 {
		t.Error("the bound is not tight, or the history is too thin to tell")
	}
}

func (s *simulation) upload(branch, path string) {
	s.lives[s.Put(branch, path, testserver.Name(), s.clock())] = &life{path: path, written: s.clock()}
	s.CommitAt(branch, s.clock())
}

func (s *simulation) act() {
	now, branches := s.second.Load(), slices.Sorted(maps.Keys(s.heads()))
	some := branches[s.random.IntN(len(branches))]
	choice := s.random.IntN(12)
	switch {
	case choice < 2:
		s.upload("main", fmt.Sprint("landing/case/", now))
	case choice < 4:
		s.upload("main", fmt.Sprint("landing/day/", now))
	case choice < 6:
		if replaced, there := s.entries("main")["landing/latest"]; there {
			s.lives[replaced.Address].left = s.clock()
		}
		s.upload("main", "landing/latest")
	case choice < 10 && strings.HasPrefix(some, "ci-"):
		s.upload(some, fmt.Sprint("tmp/", now))
	case choice < 10:
		s.Branch(fmt.Sprint("ci-", now), "main")
		s.upload(fmt.Sprint("ci-", now), "tmp/first")
	case some != "main":
		s.Drop(some)
	case !slices.Contains(branches, "dev"):
		s.Branch("dev", "main")
	}
}

func (l *life) ofCase() bool { return strings.HasPrefix(l.path, "landing/case/") }

func (s *simulation) changeHolds(run int) {
	name := fmt.Sprint("case-", run/36)
	switch run % 36 {
	case 2:
		s.Hold(name, s.Name+"/landing/case/*")
		s.holding = true
	case 14:
		s.Release(name)
		s.holding = false
		for _, l := range s.lives {
			if l.ofCase() { // this run takes it off its branches
				l.excused = s.clock().Add(s.bound - s.minimum - simulatedInterval)
			}
		}
	}
}

func (s *simulation) check() {
	now, stored, onMain := s.clock(), s.files(), s.entries("main")
	for key, l := range s.lives {
		_, there := stored[key]
		age, bound, landed := now.Sub(l.written), s.boundOnBranch, strings.HasPrefix(l.path, "landing/")
		if landed {
			bound = s.bound
		}
		held, leaves := s.holding && l.ofCase(), landed && l.left.IsZero() && onMain[l.path].Address != key
		if leaves {
			l.left = now
		}
		switch {
		case held && (leaves || !there):
			s.t.Fatalf("%s went while it was held", l.path)
		case leaves && age < s.minimum:
			s.t.Fatalf("%s left its branch after %s, which is under %s", l.path, age, s.minimum)
		case landed && !there && (l.left.IsZero() || now.Sub(l.left) < s.afterLeaving):
			s.t.Fatalf("%s left its branch at %s, and its file is gone at %s", l.path, l.left, now)
		case held && age > bound:
			s.outheld++
		case age > bound && now.After(l.excused):
			s.t.Fatalf("%s lived for %s, which is over %s", l.path, age, bound)
		}
		if !there {
			delete(s.lives, key)
			s.deleted++
			if l.excused.IsZero() {
				s.longest = max(s.longest, age)
			}
		}
	}
}
