package engine_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

var newYear = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// everyFile is what a rig's folder starts with. The numbered files are due, in two batches.
const everyFile = "1 2 3 4 5 6 young"

// rig is a bench with the folders a and b, whose clock stands still.
type rig struct {
	*storetest.Bench
	t *testing.T
	// at may be set at any time.
	at storetest.Interceptor
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{t: t}
	r.Bench = storetest.NewBench(t, storetest.Intercept(folder.Kind, func(step storetest.Step) error {
		if r.at == nil {
			return nil
		}
		return r.at(step)
	}))
	r.stopClock(newYear)
	for _, path := range []string{"a", "b"} {
		r.fill(path)
	}
	return r.stores("subject a")
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) stopClock(at time.Time) { r.Clock = func() time.Time { return at } }

func (r *rig) path(name string) string { return filepath.Join(r.Dir, name) }

func (r *rig) fill(path string) {
	r.must(folder.Create(r.path(path), path))
	for name := range strings.FieldsSeq(everyFile) {
		at := newYear.AddDate(-1, 0, 0)
		if name == "young" {
			at = newYear.Add(-30*retention.Day + time.Minute)
		}
		r.must(folder.Put(r.path(path), name, at, ""))
	}
}

// stores loads a policy whose stores take turns, so that a test can tell which meets a fault. Each store is "NAME FOLDER", and then any more keys.
func (r *rig) stores(stores ...string) *rig {
	text := "version: 1\nengine: {stores_at_once: 1}\nstores:\n"
	for _, store := range stores {
		part := strings.SplitN(store+" ", " ", 3)
		text += fmt.Sprintf("  %s: {kind: folder, path: %s, older_than: 30d, %s}\n", part[0], part[1], part[2])
	}
	r.Load(text)
	return r
}

// once runs do at the next such call.
func (r *rig) once(call storetest.Call, do func() error) {
	r.at = func(step storetest.Step) error {
		if step.Call != call {
			return nil
		}
		r.at = nil
		return do()
	}
}

func (r *rig) wantFiles(path, want string) {
	r.t.Helper()
	files, err := folder.Read(r.path(path), "data")
	got := strings.Join(slices.Sorted(maps.Keys(files)), " ")
	if got != want || err != nil {
		r.t.Errorf("%s has %q, not %q (%v)", path, got, want, err)
	}
}

func (r *rig) wantMarkers(path string, want int) {
	r.t.Helper()
	if markers, err := folder.Read(r.path(path), "holds"); len(markers) != want || err != nil {
		r.t.Errorf("%s has the markers %v, not %d (%v)", path, markers, want, err)
	}
}

func (r *rig) wantLog(want string) {
	r.t.Helper()
	var types []string
	for _, record := range r.Records() {
		types = append(types, string(record.Type))
	}
	got := strings.Join(types, " ")
	if got != want {
		r.t.Errorf("the log is %q, not %q", got, want)
	}
}

func (r *rig) recordsOf(sort audit.Type) []audit.Record {
	return slices.DeleteFunc(r.Records(), func(record audit.Record) bool { return record.Type != sort })
}

func (r *rig) wantFailure(store *engine.StoreReport, text string) {
	r.t.Helper()
	if store.Status != engine.Failed || !strings.Contains(store.Error, text) {
		r.t.Errorf("store %s is %s with %q, not failed with %q", store.Name, store.Status, store.Error, text)
	}
}

func (r *rig) wantCounts(rule *engine.RuleReport, want string) {
	r.t.Helper()
	got := fmt.Sprintf("due %d held %d done %d failed %d skipped %d", rule.Due.Items, rule.Held.Items, rule.Done.Items, rule.Failed.Items, rule.Skipped.Items)
	if got != want {
		r.t.Errorf("%s has %s, not %s", rule.Rule, got, want)
	}
}

func (r *rig) apply() *engine.Report { return r.Try(engine.ApplyRequest{}) }
