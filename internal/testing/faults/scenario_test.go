package faults

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
)

// live is in the name of all that the writer makes, and of nothing else.
const live = "live-"

// scenario is a fresh store, and a plain model of it: each thing in it has a name.
type scenario struct {
	server
	traits
	// name is the store's, and dir is for its files.
	name, dir string
	// elsewhere is the folder of its files, if its server chooses that.
	elsewhere string
	// kind, keys and rules are its section of the policy. keep is that of the archive, if it matters.
	kind, keys, rules, keep string

	// due must go and kept must stay. toArchive must be archived before they go, if the rules archive.
	due, kept, toArchive []string
	// spared are due things that the store's restart rightly saves.
	spared     []string
	hasCrashed bool
	// needsTwoRuns is set where one run's work makes more things due.
	needsTwoRuns bool
	promises     []*promise
	hold         hold
	people       people

	// changing matches the requests that change the store.
	changing *regexp.Regexp
	// prepare makes a history that needs the trial's state. The work is then on the archive's segments, and not on the store.
	prepare func(*trial)
	// present reads the store directly.
	present func() ([]string, error)
	// write adds young things with the given text in their names, as the application would.
	write func(name string) ([]string, error)
	// logged names the things behind an item of the audit log.
	logged func(intent *entry, item retention.Item) []string
	// archived names the thing in a record. It is nil for a kind that has no archive.
	archived func(retention.Record) string
}

// promise is an obligation on one rule, with the things that break it for as long as they are anywhere.
type promise struct {
	rule, from string
	days       int
	overdue    []string
}

func (p *promise) nameIn(w *scenario) string { return w.name + "." + p.rule }

// hold is the one that may be placed in mid-run.
type hold struct {
	patterns []string
	// covers are the due things that it keeps.
	covers []string
	// doneByRelease are those of them that the release deals with, and no batch.
	doneByRelease []string
	// onlyCopies is set where the things go all the same, and the hold keeps their copies.
	onlyCopies bool
}

func newScenario(t testing.TB, name, dir string, has traits, build func(*scenario)) *scenario {
	must(t, os.MkdirAll(dir, 0o700))
	dir, err := filepath.EvalSymlinks(dir)
	must(t, err)
	w := &scenario{server: server{t: t}, name: name, dir: dir, traits: has}
	build(w)
	return w
}

func (w *scenario) section(rules string) string {
	return fmt.Sprintf("  %s:\n    kind: %s\n    %s\n", w.name, w.kind, strings.ReplaceAll(w.keys+"\n"+rules, "\n", "\n    "))
}

// archive is the end of a rule that can archive.
func (w *scenario) archive() string {
	if w.has(archiving) {
		return ", archive: {to: cold}"
	}
	return ""
}

func (w *scenario) ctx() context.Context { return w.t.Context() }

func (w *scenario) add(due bool, names ...string) {
	if due {
		w.due = append(w.due, names...)
	} else {
		w.kept = append(w.kept, names...)
	}
}

// addIf adds names to a list if a condition holds.
func addIf(is bool, list *[]string, names ...string) {
	if is {
		*list = append(*list, names...)
	}
}

func (w *scenario) all() []string { return slices.Concat(w.due, w.kept) }

// promise gives a rule's window four days more, for the runs and the archive.
func (w *scenario) promise(rule, from string, window int) *promise {
	p := &promise{rule: rule, from: from, days: window + 4}
	w.promises = append(w.promises, p)
	return p
}

// covers takes things whose clock started some days ago.
func (p *promise) covers(days int, names ...string) { addIf(days >= p.days, &p.overdue, names...) }

func (w *scenario) observe() []string {
	w.t.Helper()
	return patiently(w.t, w.present)
}

// patiently tries again, since the test's own connections do not outlive a restart either.
func patiently[T any](t testing.TB, read func() (T, error)) T {
	t.Helper()
	value, err := retry.Value(t.Context(), localserver.Polling(time.Minute), read)
	must(t, err)
	return value
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// daysAgo is never near a cutoff of whole days.
func daysAgo(days int) time.Time { return time.Now().AddDate(0, 0, -days).Add(-6 * time.Hour) }

// span names the numbers of "3..7", "3-7" or "3".
func span(prefix, text, separator string) (names []string) {
	from, to, _ := strings.Cut(text+separator+text, separator)
	to, _, _ = strings.Cut(to, separator)
	first, _ := strconv.Atoi(from)
	last, _ := strconv.Atoi(to)
	for n := first; n <= last; n++ {
		names = append(names, fmt.Sprint(prefix, n))
	}
	return names
}

func without(names []string, others ...[]string) []string {
	taken := map[string]bool{}
	for _, name := range slices.Concat(others...) {
		taken[name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return taken[name] })
}

func among(names, others []string) []string { return without(names, without(names, others)) }

func withoutLive(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.Contains(name, live) })
}

// repeated lists the names that come more than once.
func repeated(names []string) (again []string) {
	seen := map[string]bool{}
	for _, name := range names {
		addIf(seen[name], &again, name)
		seen[name] = true
	}
	return again
}
