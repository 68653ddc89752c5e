package cmdkit

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

func sampleReport() *engine.Report {
	return &engine.Report{
		Stores: []*engine.StoreReport{{Name: "events", Kind: "jetstream", Location: "nats://here", Status: engine.OK, Notes: retention.Notes{
			{Level: retention.Info, Text: "the stream has no limits"},
			{Level: retention.Warning, Text: "The stream will be full. Raise max_bytes."},
		}}},
		Rules: []*engine.RuleReport{
			{Store: "events", Rule: "events/copy", Action: retention.Archive, Due: retention.Tally{Items: 240, Bytes: 9000}},
			{
				Store: "events", Rule: "events/old", Action: retention.Delete, Due: retention.Tally{Items: 140, Unsized: true},
				Held: retention.Tally{Items: 2}, Reasons: map[string]int64{"hold dispute": 2},
			},
			{Store: "events", Rule: "events/limits", Action: retention.Configure, Due: retention.Tally{Items: 1}},
			{Store: "events", Rule: "events/idle", Action: retention.Delete, Summary: "what nobody reads"},
		},
	}
}

func shown(t *testing.T, report *engine.Report, verbose bool) string {
	var screen strings.Builder
	a := New(Process{Stdout: &screen, Stderr: &screen}, nil)
	a.Verbose = verbose
	if err := a.ShowReport(report); err != nil {
		t.Fatal(err)
	}
	return screen.String()
}

func TestAPlanShowsOnlyWhatMatters(t *testing.T) {
	const want = `warning: events: The stream will be full. Raise max_bytes.
RULE           ACTION     DUE  HELD
events/copy    archive    240
events/old     delete     140     2
events/limits  configure    1
events keeps 2: hold dispute
Plan: 140 deletions, 240 copies, 1 setting; 2 held. Nothing has been changed.
`
	got := shown(t, sampleReport(), false)
	if got != want {
		t.Errorf("got:\n%s", got)
	}
	got = shown(t, sampleReport(), true)
	for _, part := range []string{"events (jetstream, nats://here)", "what nobody reads", "note: the stream has no limits", "events/old keeps 2"} {
		if !strings.Contains(got, part) {
			t.Errorf("--verbose lacks %q:\n%s", part, got)
		}
	}
}

func TestAStoreThatFailedIsNotSaidToHaveNothingDue(t *testing.T) {
	report := &engine.Report{Stores: []*engine.StoreReport{{Name: "a", Status: engine.Failed, Error: "refused"}}}
	got := shown(t, report, false)
	if got != "keeptil: store a failed: refused\nPlan: store a failed. Nothing has been changed.\n" {
		t.Errorf("got:\n%s", got)
	}
}

func TestWrappingKeepsACommandWhole(t *testing.T) {
	got := strings.Join(wrap("  It will fail. Run `keeptil hold list`, then go on.", 22), "\n")
	if got != "  It will fail. Run\n    `keeptil hold list`,\n    then go on." {
		t.Errorf("got:\n%s", got)
	}
}
