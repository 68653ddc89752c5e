package storetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
)

// RunHolds holds a kind to the rules of holds alone, for a case that is not the one given to Run.
func RunHolds(t *testing.T, kind config.Kind, build Build) {
	suite{kind, build}.keepsAllAndNothingElse(t)
}

// keepsAllAndNothingElse follows holds through the store, their own copies, and the archive's expiry.
func (s suite) keepsAllAndNothingElse(t *testing.T) {
	for seed, inStore := range []func(*trial, *rand.Rand){(*trial).holdAmongMany, (*trial).holdPastedNames} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			tr := s.start(t, uint64(seed))
			if len(tr.Policy.Archives) == 0 {
				tr.Load(tr.Case.Policy + Archives(t))
			}
			random := rand.New(rand.NewPCG(uint64(seed), 13))
			inStore(tr, random)

			tr.Release("dispute")
			tr.MustApply()
			tr.requireContents("after the release", tr.Case.Want)
			left := tr.HoldCopies()
			if len(left) > 0 {
				t.Errorf("%d copies outlive their hold, such as %s", len(left), left[0].Name)
			}
			tr.holdArchivedRecords(random)
			tr.finish()
		})
	}
}

// decoys is enough holds for the index to be used.
const decoys = 8

// holdAmongMany places the case's hold beside others that match nothing.
func (tr *trial) holdAmongMany(*rand.Rand) {
	patterns := []string{tr.Case.Hold}
	for i := range decoys {
		patterns = append(patterns, fmt.Sprint(tr.Case.Hold, 99990+i))
	}
	report := tr.HoldEach("dispute", patterns...)
	for i, part := range report.Holds {
		if part.MatchesNothing != (i > 0) {
			tr.t.Errorf("%s matches %+v", part.Match, part.Matched)
		}
	}
	copied := tr.requireCopies(report)
	tr.MustApply()
	tr.requireContents("under many holds", tr.Case.WantHeld)
	tr.MustApply()
	if len(tr.HoldCopies()) != copied {
		tr.t.Errorf("the hold made %d copies, and runs with nothing new have made them %d", copied, len(tr.HoldCopies()))
	}
}

// holdPastedNames holds some items by the names that explain shows.
func (tr *trial) holdPastedNames(random *rand.Rand) {
	all := slices.DeleteFunc(tr.Findings(retention.Query{}), func(f retention.Finding) bool { return f.Part || f.Standing == retention.Gone })
	names := sampleNames(all, random.Uint64())
	names = slices.DeleteFunc(names, func(name string) bool {
		_, err := legalhold.ParseMatch(name)
		return err != nil || tr.Case.CannotHold != nil && tr.Case.CannotHold(name)
	})
	report := tr.HoldEach("dispute", names...)
	tr.requireCopies(report)
	tr.MustApply()
	rows, err := tr.Holds(tr.t.Context())
	must(tr.t, err)
	after, notes := legalhold.Count(tr.t.Context(), &tr.Engine.Env, rows)
	for _, was := range report.Holds {
		is := after[slices.IndexFunc(after, func(h legalhold.Status) bool { return h.ID == was.ID })]
		if is.Matched == nil || was.Matched.Items == 0 {
			tr.t.Fatalf("%s matched %+v, and now %+v: %v", was.Match, was.Matched, is.Matched, notes)
		}
		// A stream cannot keep single messages, so there the copies are all that is left.
		if is.Matched.Items < was.Matched.Items && (!tr.Case.HoldsByCopying || *is.Copied < was.Matched.Items) {
			tr.t.Errorf("%s matched %d items, and after a run %d, with %d copies", was.Match, was.Matched.Items, is.Matched.Items, *is.Copied)
		}
	}
}

// HoldCopies returns the records in the segments that holds wrote, with any repeats.
func (b *Bench) HoldCopies() []retention.Record { return b.recordsIn(true) }

// RuleRecords returns the records in the segments that rules wrote, with any repeats.
func (b *Bench) RuleRecords() []retention.Record { return b.recordsIn(false) }

func (b *Bench) recordsIn(holdCopies bool) (records []retention.Record) {
	b.t.Helper()
	unread, err := b.Catalog().Each(b.t.Context(), func(segment archive.Listed, record retention.Record) {
		if archive.IsHoldCopy(segment.Segment) == holdCopies {
			records = append(records, record)
		}
	})
	if err != nil || unread > 0 {
		b.t.Fatalf("%d segments cannot be read (%v)", unread, err)
	}
	return records
}

// requireCopies checks that a new hold has copied all that it matches, and nothing else. It returns the number of copies.
func (tr *trial) requireCopies(report *legalhold.Report) int {
	tr.t.Helper()
	copies := tr.HoldCopies()
	first := report.Holds[0]
	if first.Bypass == "" {
		tr.t.Error("the kind does not say what else can remove held data")
	}
	if first.CopiesTo == "" {
		return 0
	}
	var holds []retention.Hold
	for _, part := range report.Holds {
		holds = append(holds, part.Hold.Hold)
		if *part.Copied < part.Matched.Items {
			tr.t.Errorf("%s matches %d items, and has %d copies", part.Match, part.Matched.Items, *part.Copied)
		}
	}
	tr.requireRecords("the copies", tr.modelHeld(holds, copies), copies)
	return len(copies)
}

// modelHeld returns those of some archived records that the holds keep, by a plain model.
func (tr *trial) modelHeld(holds []retention.Hold, records []retention.Record) []retention.Record {
	if tr.Case.HeldRecords != nil {
		return tr.Case.HeldRecords(holds, records)
	}
	return slices.DeleteFunc(slices.Clone(records), func(record retention.Record) bool {
		return !slices.ContainsFunc(holds, func(h retention.Hold) bool {
			named := h.Match.Match(string(record.Name)) || record.Parent != "" && h.Match.Match(string(record.Parent))
			return named && h.Spans(record.Time)
		})
	})
}

func (tr *trial) requireRecords(what string, want, got []retention.Record) {
	tr.t.Helper()
	byID := func(a, b retention.Record) int {
		return strings.Compare(string(a.ID)+string(a.Data), string(b.ID)+string(b.Data))
	}
	diff := gocmp.Diff(want, got, cmpopts.SortSlices(byID), cmpopts.EquateEmpty())
	if diff != "" {
		tr.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// holdArchivedRecords holds one archived record by its name, and the case's pattern from the time of another. Then the archive expires.
func (tr *trial) holdArchivedRecords(random *rand.Rand) {
	archived := tr.RuleRecords()
	if len(archived) == 0 {
		return // no rule of the case archives
	}
	pick := func() retention.Record { return archived[random.IntN(len(archived))] }
	byName, err := retention.ParsePattern(string(pick().Name))
	must(tr.t, err)
	byPeriod, err := retention.ParsePattern(tr.Case.Hold)
	must(tr.t, err)
	holds := []retention.Hold{{Name: "late", Match: byName}, {Name: "late", Match: byPeriod, From: pick().Time}}
	report, err := legalhold.Add(tr.t.Context(), &tr.Engine.Env, tr.Policy.Stores[0], holds...)
	must(tr.t, err)
	want := tr.modelHeld(holds, archived)
	if *report.Archived != int64(len(want)) {
		tr.t.Errorf("the hold counts %d archived records, and the model has %d", *report.Archived, len(want))
	}

	// A server's clock cannot be moved on, so the keep is made to have ended before it began.
	for i := range tr.Policy.Archives {
		tr.Policy.Archives[i].Keep = new(retention.Span(-time.Hour))
	}
	tr.MustApply()
	tr.requireRecords("the archive after its keep", want, tr.RuleRecords())
	tr.Release("late")
	tr.MustApply()
	tr.requireRecords("the archive after the release", nil, slices.Concat(tr.RuleRecords(), tr.HoldCopies()))
}
