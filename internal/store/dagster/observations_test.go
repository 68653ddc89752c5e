package dagster

import (
	"fmt"
	"testing"

	"github.com/keeptil/keeptil/internal/store/dagster/sample"
)

// versioned is an event of the asset "v" that reports a data version.
func (f *fixture) versioned(name string, kind eventType, version string, days float64) sample.Event {
	e := f.asset(name, kind, "v", "", days)
	e.Text = fmt.Sprintf(`{"dagster_event": {"event_specific_data": {"tags": {"dagster/data_version": %q}}}, "level": 10, "user_message": "<%s>"}`, version, name)
	return e
}

func TestObservations(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("one", "SUCCESS", f.asset("replaced", observed, "a", "", 99), f.asset("by-partition", observed, "a", "x", 98), f.asset("other-case", observed, "a", "X", 97),
			f.asset("materialized", materialized, "a", "", 96), f.asset("only", observed, "b", "", 95))
		f.add("running", "STARTED", f.asset("running", observed, "a", "", 94))
		f.add("", "", f.asset("runless", observed, "a", "", 93), f.asset("young", observed, "a", "", 2), f.asset("newest", observed, "a", "", 1))
		f.add("versions", "SUCCESS", f.versioned("before", observed, "a%", 99), f.versioned("other", observed, "A%", 98), f.versioned("first", observed, "a%", 97),
			f.asset("unversioned", observed, "v", "", 96), f.versioned("same", observed, "a%", 95), f.versioned("last", observed, "a%", 94))
		b := f.bench("observations: {older_than: 30d}")
		for range 2 {
			requireIn(t, fmt.Sprint(reasons(b.MustApply())), `newest observation of asset "a", partition "x"`, `first observation with the current data version of asset "v"`)
			f.requireLeft("by-partition", "other-case", "materialized", "only", "running", "young", "newest", "first", "last")
			requireSame(t, 9, f.count(sample.IndexFile, eventsTable))
			requireSame(t, 9, f.count(sample.IndexFile, tagsTable))
		}
		f.requireRows("versions", 2)

		f.add("later", "SUCCESS", f.versioned("changed", observed, "b", 1), f.asset("again", observed, "b", "", 1))
		b.MustApply()
		f.requireLeft("by-partition", "other-case", "materialized", "running", "young", "newest", "changed", "again")
	})
}

func TestTheRunThatFirstMaterializedTheCurrentVersionStays(t *testing.T) {
	t.Parallel()
	onEach(t, func(_ *testing.T, f *fixture) {
		for i, version := range []string{"a", "b", "b", "b"} {
			f.addOld(sample.Run{ID: fmt.Sprint("r", i), Events: []sample.Event{f.versioned("", materialized, version, 100)}})
		}
		f.addNewest()
		f.bench(onlyRuns).MustApply()
		f.requireRuns("r1", "r3", "newest")
	})
}
