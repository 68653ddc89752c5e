package lakefs_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
)

// holdPeriod holds a pattern from 65 to 55 days ago.
func (l *lake) holdPeriod(pattern string) *legalhold.Report {
	l.t.Helper()
	hold := retention.Hold{Name: "dispute", Match: must(retention.ParsePattern(pattern)), From: l.ago(65), To: l.ago(55)}
	report, err := l.AddHold(l.t.Context(), l.Policy.Stores[0], hold)
	check(l.t, err)
	return report
}

// heldFiles counts the files of which the findings say that a hold keeps them.
func (l *lake) heldFiles() (held int) {
	for _, f := range l.Findings(retention.Query{}) {
		if f.Bytes != nil && len(f.Keepers) > 0 && f.Keepers[0].Kind == retention.ByHold {
			held++
		}
	}
	return held
}

func TestAPeriodKeepsTheVersionsThatStoodInIt(t *testing.T) {
	for _, pattern := range []string{"/*", "@main"} {
		t.Run(pattern, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				l.write("main", "table", 80)
				atStart, _ := l.write("main", "table", 70)
				throughout, _ := l.write("main", "steady", 69)
				landed, _ := l.write("main", "landing/before", 68)
				within, _ := l.write("main", "table", 60)
				l.write("main", "table", 50)
				l.write("main", "landing/after", 49)
				steady, _ := l.write("main", "steady", 48)
				table, _ := l.write("main", "table", 45)
				earlyOrphan, _ := l.orphan(70), l.orphan(20)

				report := l.use(landing + tenDays).holdPeriod(l.Name + pattern)
				if pattern == "/*" {
					equal(t, "the versions matched", report.Matched.Items, 4)
				}
				equal(t, "the files that are said to be held", l.heldFiles(), 4)
				l.MustApply()
				l.skip(11)
				l.MustApply()
				equal(t, "the paths", l.paths("main"), []string{"landing/before", "steady", "table"})
				l.requireFiles(atStart, throughout, landed, within, steady, table, earlyOrphan)
			})
		})
	}
}

func TestAPeriodKeepsWhatStoodOnAnyBranch(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "table", 90)
		onProd, _ := l.write("main", "table", 85)
		l.Branch("prod", "main")
		onDropped, _ := l.write("main", "table", 80)
		l.Branch("dropped", "main")
		own, _ := l.write("dropped", "other", 79)
		l.Drop("dropped")
		current, _ := l.write("main", "table", 75)
		prodNow, _ := l.write("prod", "table", 50)

		l.use(tenDays).holdPeriod(l.Name + "/table")
		doubt := "a branch that had it went at an unknown time, so it may have been current in the period of hold dispute"
		decisions := l.decisions()
		equal(t, "the decisions", []string{decisions[onProd], decisions[onDropped], decisions[own]}, []string{"hold dispute", doubt, "due"})
		equal(t, "the files that are said to be held", l.heldFiles(), 2)
		l.MustApply()
		l.requireFiles(onProd, onDropped, current, prodNow)
	})
}

func TestAPeriodKeepsTheBranchesThatStoodInIt(t *testing.T) {
	for _, pattern := range []string{"/tmp/*", "@ci-*"} {
		t.Run(pattern, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				l.write("main", "table", 90)
				l.fork("ci-idle", 80)
				l.write("main", "table", 50)
				l.fork("ci-later", 40)
				equal(t, "what it matches", l.use(ci+tenDays).holdPeriod(l.Name+pattern).Matched.Items, 1)
				l.MustApply()
				l.requireBranches("main", "ci-idle")
			})
		})
	}
}

// stoodIn returns, by brute force, the files under tables/ that some branch is known to have had in a period.
func (s snapshot) stoodIn(from, to time.Time) map[string]bool {
	stood := map[string]bool{}
	note := func(ref string, left time.Time) {
		for path, o := range s.entries[ref] {
			if strings.HasPrefix(path, "tables/") && !o.Time().After(to) && !retention.Latest(left, o.Time()).Before(from) {
				stood[o.Address] = true
			}
		}
	}
	for branch, head := range s.heads {
		note(branch, to)
		note(head, to)
	}
	for id, c := range s.commits {
		note(id, time.Unix(c.Date, 0))
		note(c.Mainline(), time.Unix(c.Date, 0))
	}
	return stood
}

func TestPeriodsOnSeededHistories(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		m := newModel(newLake(t, standIn), seed, 40)
		stood, onPaths := m.snapshot().stoodIn(m.ago(65), m.ago(55)), seed < 4
		m.use(tenDays)
		if onPaths {
			m.holdPeriod(m.Name + "/tables/*")
		} else {
			m.holdPeriod(m.Name + "@[dm]*")
		}
		held := 0
		for key, decision := range m.decisions() {
			if decision == "hold dispute" {
				held++
			}
			if onPaths && stood[key] != (decision == "hold dispute") {
				t.Errorf("seed %d: %s is %q, and that it stood in the period is %v", seed, key, decision, stood[key])
			}
		}
		if onPaths {
			equal(t, fmt.Sprint("the held findings of seed ", seed), m.heldFiles(), len(stood))
		}
		before := m.heldFiles()
		m.MustApply()
		if held == 0 || m.heldFiles() != before {
			t.Errorf("seed %d: the plan has %d held files, and the run leaves %d of %d", seed, held, m.heldFiles(), before)
		}
	}
}

func TestAPastedNameIsHeld(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		bracketed, _ := l.write("main", `landing/[2030]\a`, 60)
		l.write("main", "landing/other", 60)
		orphan, other := l.orphan(40), l.orphan(40)
		l.use(landing + tenDays)
		equal(t, "the file", l.Hold("file", l.Name+", file "+orphan).Matched.Items, 1)
		decisions := l.decisions()
		equal(t, "the orphans", []string{decisions[orphan], decisions[other]}, []string{"hold file", "due"})
		equal(t, "the object", l.Hold("object", l.Name+`/landing/[2030]\a`).Matched.Items, 1)
		l.MustApply()
		l.skip(11)
		l.MustApply()
		l.requireFiles(bracketed, orphan, other)
	})
}

func TestAPatternThatCannotMatchIsRefusedWithTheRightSpelling(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "table", 60)
		l.use(tenDays)
		for pattern, spelling := range map[string]string{
			"REPO":                      "'REPO[/@]*'",
			"REPO/":                     "'REPO/*'",
			"REPO@":                     "'REPO@*'",
			"lakefs://REPO":             "'REPO[/@]*'",
			"lakefs://REPO/main":        "'REPO@main'",
			"lakefs://REPO/main/*":      "'REPO@main'",
			"s3://REPO/main/landing/*":  "'REPO/landing/*'",
			"REPO@main/landing/*":       "'REPO/landing/*'",
			"landing/*":                 "'REPO/landing/*'",
			"/landing/*":                "'REPO/landing/*'",
			"Orders_*":                  "'REPO/Orders_*'",
			"table":                     "'REPO/table'",
			"@main":                     "'REPO@main'",
			"REPO@release-*":            "",
			"*/landing/*":               "",
			"REPO/main/not-yet-written": "",
		} {
			pattern, spelling = strings.ReplaceAll(pattern, "REPO", l.Name), strings.ReplaceAll(spelling, "REPO", l.Name)
			_, err := l.AddHold(t.Context(), l.Policy.Stores[0], retention.Hold{Name: "dispute", Match: must(retention.ParsePattern(pattern))})
			if (err == nil) != (spelling == "") || err != nil && !strings.Contains(err.Error(), spelling) {
				t.Errorf("a hold on %s gives %v, and should suggest %s", pattern, err, spelling)
			}
		}
	})
}

func TestManyHoldsTakeNoMoreRequestsThanTwo(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "landing/0", 60)
		l.fork("ci-1", 40)
		l.use(landing + ci + tenDays)
		var requests, markerWrites atomic.Int64
		l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
			if strings.HasSuffix(r.URL.Path, "/metadata") && r.Method != http.MethodGet {
				markerWrites.Add(1)
			}
			if !strings.HasSuffix(r.URL.Path, "/dump") { // that one is polled
				requests.Add(1)
			}
			next(w)
		})))
		cost := func(holds int) int64 {
			patterns := []string{l.Name + "/landing/0", l.Name + "@ci-1"}
			for i := len(patterns); i < holds; i += 2 {
				patterns = append(patterns, fmt.Sprint(l.Name, "/landing/", i), fmt.Sprint(l.Name, "@other-", i))
			}
			requests.Store(0)
			markerWrites.Store(0)
			l.HoldEach("dispute", patterns...)
			l.MustApply()
			l.Release("dispute")
			equal(t, "the writes of markers", markerWrites.Load(), 2)
			return requests.Load()
		}
		few, many := cost(2), cost(60)
		if many > few {
			t.Errorf("2 holds take %d requests, and 60 take %d", few, many)
		}
	})
}
