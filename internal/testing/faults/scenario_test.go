package faults

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// live is in the name of all that the writer makes, and of nothing else.
const live = "live-"

// scenario is a fresh store, and a plain model of it: each thing in it has a name.
type scenario struct {
	// kind and keys are its section of the policy, in which a proxy takes the place of address.
	kind, keys, address string
	// due must go and kept must stay. spared are due things that a restart rightly saves.
	due, kept, spared []string
	// changing matches the requests that change the store.
	changing *regexp.Regexp
	// present reads the store directly.
	present func() ([]string, error)
	// write adds young things with the given text in their names, as the application would.
	write func(name string) ([]string, error)
	// logged names the things behind an item of the audit log.
	logged func(audit.Record, retention.Item) []string
	// archived names the thing in a record. It is nil for a kind that has no archive.
	archived func(retention.Record) string
	// crash ends the server, and resume starts it again. They are nil for a stand-in.
	crash, resume func()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// daysAgo is never near a cutoff of whole days.
func daysAgo(days int) time.Time { return time.Now().AddDate(0, 0, -days).Add(-6 * time.Hour) }

func (w *scenario) add(due bool, names ...string) {
	if due {
		w.due = append(w.due, names...)
	} else {
		w.kept = append(w.kept, names...)
	}
}

// crashes makes a restart end the server that the package shares for a program.
func (w *scenario) crashes(t *testing.T, program string, end func(*localserver.Server)) *scenario {
	server := testserver.Shared(program)
	w.crash, w.resume = func() { end(server) }, func() { must(t, server.Resume(t.Context())) }
	return w
}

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

func withoutLive(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.Contains(name, live) })
}

func (tr *trial) requireNone(what string, names []string) {
	tr.t.Helper()
	if len(names) > 0 {
		tr.t.Errorf("%s: %d, such as %q", what, len(names), names[:min(len(names), 5)])
	}
}

// observe tries again, since the test's own connections do not outlive a restart either.
func (tr *trial) observe() []string {
	tr.t.Helper()
	names, err := retry.Value(tr.t.Context(), localserver.Polling(time.Minute), tr.present)
	must(tr.t, err)
	return names
}

func (tr *trial) requireAll(when string, names ...[]string) {
	tr.t.Helper()
	tr.requireNone("missing "+when, without(slices.Concat(names...), tr.observe()))
}

// requireGone checks that only what must be kept is left, so it also finds any debris of keeptil's own. It returns what went.
func (tr *trial) requireGone(when string) []string {
	tr.t.Helper()
	present := tr.observe()
	left := without(withoutLive(present), tr.kept)
	if tr.crashed.Load() {
		left = without(left, tr.spared)
	}
	tr.requireNone("still there "+when, left)
	return without(tr.due, present)
}

// requireLogged checks that the log lists as done exactly what went, and that each intent has its outcome.
func (tr *trial) requireLogged(gone []string) {
	tr.t.Helper()
	log, open := storetest.BenchOn(tr.t, tr.dir), map[int64]audit.Record{}
	var done []string
	for _, record := range log.Records() {
		if record.Type == audit.Intent {
			open[record.Seq] = record
		}
		if record.Type != audit.Outcome || record.Intent == nil {
			continue
		}
		listed := open[*record.Intent]
		delete(open, *record.Intent)
		if record.Done.Items == 0 {
			continue
		}
		if record.Digest != "" {
			listed = record
		}
		for _, item := range log.Items(listed).Items {
			done = append(done, tr.logged(record, item)...)
		}
	}
	tr.requireNone("gone, and not done in the log", without(gone, done))
	tr.requireNone("done in the log, and not gone", without(withoutLive(done), gone))
	if len(open) > 0 {
		tr.t.Errorf("intents without an outcome: %+v", open)
	}
}

func (tr *trial) requireArchived(gone []string) {
	tr.t.Helper()
	tr.mustRun("archive", "verify")
	var copied []string
	for line := range strings.Lines(tr.mustRun("archive", "cat")) {
		var record retention.Record
		must(tr.t, json.Unmarshal([]byte(line), &record))
		copied = append(copied, tr.archived(record))
	}
	// Idle keys are the one thing here that no rule can archive.
	tr.requireNone("gone, and not in the archive", without(gone, copied, tr.spared))
}
