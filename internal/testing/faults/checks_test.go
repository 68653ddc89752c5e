package faults

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

func (sh *shell) requireNone(what string, names []string) {
	sh.t.Helper()
	if len(names) > 0 {
		sh.t.Errorf("%s: %d, such as %q", what, len(names), names[:min(len(names), 5)])
	}
}

func (tr *trial) requireKept(w *scenario, when string) {
	tr.t.Helper()
	tr.requireNone("missing from "+w.name+" "+when, without(w.kept, w.observe()))
}

// requireGone checks that only what must be kept is left, so it also finds any debris of keeptil's own. It returns what went.
func (tr *trial) requireGone(w *scenario, when string) []string {
	tr.t.Helper()
	present := w.observe()
	tr.requireNone("still in "+w.name+" "+when, without(withoutLive(present), w.kept, w.rightlySpared()))
	return without(w.due, present)
}

func (w *scenario) rightlySpared() []string {
	if w.hasCrashed {
		return w.spared
	}
	return nil
}

// entry is a record of the audit log, with its item list if it still has one.
type entry struct {
	audit.Record
	list retention.Batch
}

func (tr *trial) openState() (*state.DB, error) {
	if !tr.has(postgresState) {
		return state.Open(tr.t.Context(), filepath.Join(tr.dir, stateFolder, "state.db"))
	}
	url, err := config.ParseURL(tr.state.URL())
	if err != nil {
		return nil, err
	}
	return state.OpenPostgres(tr.t.Context(), url)
}

func (tr *trial) readLog() (log []*entry) {
	tr.t.Helper()
	ctx := tr.t.Context()
	db, err := tr.openState()
	must(tr.t, err)
	defer db.Close()
	must(tr.t, db.Read(ctx, func(tx state.Tx) error {
		err := audit.Each(ctx, tx, func(r audit.Record) error {
			log = append(log, &entry{Record: r})
			return nil
		})
		for _, e := range log {
			if err == nil && e.Digest != "" {
				e.list, err = audit.Items(ctx, tx, e.Record)
			}
			if errors.Is(err, audit.ErrItemsExpired) { // as are those of an erasure
				err = nil
			}
		}
		return err
	}))
	return log
}

func outcomeOf(log []*entry, intent *entry) *entry {
	at := slices.IndexFunc(log, func(e *entry) bool { return e.Intent != nil && *e.Intent == intent.Seq })
	if at < 0 {
		return nil
	}
	return log[at]
}

func (tr *trial) requireClosed(log []*entry) {
	tr.t.Helper()
	for _, e := range log {
		if e.Type == audit.Intent && outcomeOf(log, e) == nil {
			tr.t.Errorf("intent %d of %s has no outcome", e.Seq, e.Rule)
		}
	}
}

// isWork reports whether an entry is an intent to act on the scenario's things.
func (w *scenario) isWork(e *entry) bool {
	isOnSegments := strings.HasPrefix(e.Line(), "archives.")
	return e.Type == audit.Intent && e.Store == w.name && !strings.Contains(e.Rule, "erasure") && isOnSegments == (w.prepare != nil)
}

func (w *scenario) thingsIn(intent *entry, list retention.Batch) (names []string) {
	for _, item := range list.Items {
		names = append(names, w.logged(intent, item)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// requireLogged checks that the log lists as done exactly what went, and each thing once.
func (tr *trial) requireLogged(w *scenario, log []*entry, gone []string) {
	tr.t.Helper()
	var done []string
	for _, intent := range log {
		if !w.isWork(intent) {
			continue
		}
		outcome := outcomeOf(log, intent)
		switch {
		case outcome == nil || outcome.Done.Items == 0:
		case outcome.Digest != "":
			done = append(done, w.thingsIn(intent, outcome.list)...)
		default:
			done = append(done, w.thingsIn(intent, intent.list)...)
		}
	}
	done = withoutLive(done)
	tr.requireNone("gone from "+w.name+", and not done in the log", without(gone, done, w.hold.doneByRelease))
	tr.requireNone("done in the log, and not gone from "+w.name, without(done, gone))
	// A hold undoes some work: it lifts a key's expiry, and moves a segment's records to another.
	if !w.has(holding) || w.kind != "redis" && w.prepare == nil {
		tr.requireNone("done twice in the log of "+w.name, repeated(done))
	}
}

// archiveCat names the store's things that keeptil can read back from the archive.
func (sh *shell) archiveCat(w *scenario) (names []string) {
	sh.t.Helper()
	for line := range strings.Lines(sh.mustRun("archive", "cat", "--store", w.name)) {
		var record retention.Record
		must(sh.t, json.Unmarshal([]byte(line), &record))
		names = append(names, w.archived(record))
	}
	return names
}
