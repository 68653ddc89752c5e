package engine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
)

func TestTotalsCountEachActionApart(t *testing.T) {
	rules := []*RuleReport{
		{Action: retention.Delete, Due: retention.Tally{Items: 3, Bytes: 30}},
		{Action: retention.Unlink, Due: retention.Tally{Items: 4, Bytes: 400, Unsized: true}},
		{Action: retention.Archive, Due: retention.Tally{Items: 240, Bytes: 5000}},
		{Action: retention.Configure, Due: retention.Tally{Items: 20, Unsized: true}},
		{Action: retention.Rewrite, Due: retention.Tally{Items: 1, Bytes: 9}},
	}
	want := Totals{Deletions: retention.Tally{Items: 7, Bytes: 30}, Copies: 240, Settings: 20, Rewrites: 1}
	got := TotalsOf(rules)
	if got != want {
		t.Errorf("the plan's totals are %+v", got)
	}

	for _, rule := range rules {
		rule.Outcome = &retention.Outcome{}
	}
	rules[0].Done = retention.Tally{Items: 1, Bytes: 10}
	rules[0].Failed = retention.Tally{Items: 2, Bytes: 20}
	want = Totals{Deletions: retention.Tally{Items: 1, Bytes: 10}, Failed: 2}
	got = TotalsOf(rules)
	if got != want {
		t.Errorf("the run's totals are %+v", got)
	}
}

func TestManyReasonsOfOneSortHideNoOther(t *testing.T) {
	parts := []*RuleReport{{}, {}}
	for i := range 5000 {
		parts[i%2].count(retention.Item{}.Block(fmt.Sprintf("run %08x has not finished", i*7919)))
	}
	parts[1].count(retention.Item{Count: 70}.Block("tag q2-report"))
	parts[1].count(retention.Item{}.Hold("dispute"))
	var rule RuleReport
	for _, part := range parts {
		rule.Add(part)
	}
	if len(rule.Reasons) > maxSorts {
		t.Errorf("the report has %d reasons", len(rule.Reasons))
	}
	want := []Reason{{"run 00000000 has not finished", 5000, true}, {"tag q2-report", 70, false}, {"hold dispute", 1, false}}
	got := ReasonsOf([]*RuleReport{&rule}, 3)
	if !slices.Equal(got, want) {
		t.Errorf("the reasons are %+v", got)
	}
}
