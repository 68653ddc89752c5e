package storekit_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func TestOnePassServesEveryRuleOfADeadline(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC) }
	item := func(name, rule string, created time.Time, keepers ...retention.Keeper) retention.Finding {
		return retention.Finding{
			Names: retention.Named(name, created), Rules: []string{rule}, Times: retention.Times{Created: created}, Bytes: new(int64(10)), Keepers: keepers,
		}
	}
	all := []retention.Finding{
		item("overdue", "a", day(5)), item("oldest", "a", day(1)), item("also overdue", "a", day(6)),
		item("in time", "a", day(15)), item("undated", "a", time.Time{}), item("held", "a", day(2)), item("other rule", "b", day(3)),
		item("restored briefly", "a", day(11), retention.RestoreKeeper(day(20))), item("restored for long", "a", day(12), retention.RestoreKeeper(day(90))),
	}
	match, err := retention.ParsePattern("held")
	if err != nil {
		t.Fatal(err)
	}
	run := retention.Run{Holds: retention.NewHolds(retention.Hold{Name: "case", Match: match})}

	var passes storekit.DeadlinePasses
	reads := 0
	report := func(rule string, cutoff time.Time, failure error) (got []string, err error) {
		found := func(f retention.Finding) {
			got = append(got, fmt.Sprint(f.Names.Own().Text, " ", f.Tally().Items, " ", *f.Bytes))
		}
		err = passes.Report(run, retention.Deadline{Rule: rule, From: retention.FromCreated, Cutoff: cutoff}, found, func(add func(retention.Finding)) error {
			reads++
			for _, f := range all {
				add(f)
			}
			return failure
		})
		return got, err
	}

	if got, err := report("a", day(10), errors.New("cut off")); err == nil || got != nil {
		t.Errorf("a pass that failed gave %v, %v", got, err)
	}
	want := []string{"oldest 3 30", "in time 1 10", "undated 1 10", "held 1 10", "other rule 1 10", "restored briefly 1 10", "restored for long 1 10"}
	for _, rule := range []string{"a", "b"} {
		got, err := report(rule, day(10), nil)
		diff := cmp.Diff(want, got)
		if err != nil || diff != "" || reads != 2 {
			t.Errorf("rule %s, after %d reads: %v %s", rule, reads, err, diff)
		}
	}
	if got, err := report("a", day(20), nil); err != nil || got[0] != "oldest 4 40" {
		t.Errorf("a later cutoff gave %v, %v", got, err)
	}
}
