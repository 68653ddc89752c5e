package lakefs_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	landingRule = "objects: [{name: landing, branches: [main], prefix: landing/, older_than: 90d}]\n"
	usualGC     = "gc: {default_retention: 21d, branches: {main: 28d}}\n"
	hourly      = "schedule: 1h\n"
)

func ciRule(keys string) string { return `branches: [{name: ci, match: ["ci-*"], ` + keys + "}]\n" }

func TestThePolicyAloneGivesTheChains(t *testing.T) {
	const met, breached, unknown = obligation.Met, obligation.Breached, obligation.Unknown
	const everything = `objects: [{name: all, branches: ["*"], prefix: "*", older_than: 90d}]` + "\n"
	bench := storetest.NewBench(t, lakefs.Kind)
	for _, c := range []struct {
		name, rules, covers, promise string
		verdict                      obligation.Verdict
		culprit, total               string
	}{
		{"the usual lake", landingRule + usualGC, "landing", "gone_within: 180d", met, "", "118d 2h"},
		{"90 days and 28 of GC", landingRule + usualGC, "landing", "gone_within: 100d", breached, "objects.0.older_than", "118d 2h"},
		{"a longer default", landingRule + "gc: {default_retention: 60d, branches: {main: 1d}}", "landing", "gone_within: 180d", met, "", "150d 2h"},
		{"another branch's retention", landingRule + "gc: {default_retention: 1d, branches: {rel-*: 200d}}", "landing", "gone_within: 180d", breached, "gc.branches.rel-*", "290d 2h"},
		{"a long grace", landingRule + "gc: {default_retention: 1d, grace: 200d}", "landing", "gone_within: 180d", breached, "gc.grace", "200d 1h"},
		{"a long restore window", landingRule + ciRule("max_age: 1d") + "gc: {default_retention: 1d, restore_window: 95d}", "landing", "gone_within: 180d", breached, "gc.restore_window", "185d 2h"},
		{"a weekly sweep", landingRule + "gc: {default_retention: 21d, every: 7d}", "landing", "gone_within: 180d", met, "", "118d 2h"},
		{"rare sweeps", landingRule + "gc: {default_retention: 1d, every: 100d}", "landing", "gone_within: 180d", breached, "gc.every", "191d 2h"},
		{"the weekly search adds nothing", "gc: {default_retention: 2d}", "gc", "from: deleted, gone_within: 2d 1h", met, "", "2d 1h"},
		{"no gc", landingRule, "landing", "gone_within: 180d", breached, "subject.gc", ""},
		{"the repository's rules", landingRule + "gc: {}", "landing", "gone_within: 180d", unknown, "gc.default_retention", ""},
		{"too long with any rules", landingRule + "gc: {}", "landing", "gone_within: 80d", breached, "objects.0.older_than", ""},
		{"gc elsewhere", landingRule + "gc: {default_retention: 1d, repositories: [ml-1]}", "landing", "gone_within: 180d", breached, "gc.repositories", ""},
		{"gc perhaps elsewhere", landingRule + "gc: {default_retention: 1d, repositories: [analytics, ml-1]}", "landing", "gone_within: 180d", unknown, "gc.repositories", ""},
		{"from the delete", landingRule + usualGC, "landing", "from: deleted, gone_within: 29d", met, "", "28d 1h"},
		{"what no rule covers", landingRule + usualGC, "", "gone_within: 180d", breached, "", ""},
		{"a rule for everything", everything + usualGC, "", "gone_within: 180d", met, "", "118d 2h"},
		{"the whole store from the delete", landingRule + usualGC, "", "from: deleted, gone_within: 29d", met, "", "28d 1h"},
		{"a branch in use", ciRule("max_age: 7d, max_idle: 3d") + usualGC, "ci", "gone_within: 1y", breached, "branches.0.when", ""},
		{"a branch by its age", ciRule("max_age: 7d, max_idle: 3d, when: any") + usualGC, "ci", "gone_within: 1y", met, "", "35d 3h"},
		{"an idle branch, both", ciRule("max_age: 7d, max_idle: 3d") + usualGC, "ci", "from: last_activity, gone_within: 1y", met, "", "35d 3h"},
		{"an idle branch, either", ciRule("max_age: 7d, max_idle: 3d, when: any") + usualGC, "ci", "from: last_activity, gone_within: 1y", met, "", "31d 3h"},

		{"the rule's window", landingRule + ciRule("max_age: 1d") + usualGC, "landing", "keep_at_least: 90d", met, "", "90d"},
		{"a shorter rule inside", "objects: [{name: landing, branches: [main], prefix: landing/, older_than: 90d}, {branches: ['m*'], prefix: landing/tmp/, older_than: 1d}]",
			"landing", "keep_at_least: 30d", breached, "objects.1.older_than", "1d"},
		{"its branch goes first", everything + ciRule("max_idle: 3d"), "all", "keep_at_least: 30d", breached, "branches.0.max_idle", "3d"},
		{"its own branch's history", landingRule + "gc: {default_retention: 1d, branches: {main: 28d, '*': 2d}}", "landing", "from: deleted, keep_at_least: 28d", met, "", "28d"},
		{"any branch's history", usualGC, "gc", "from: deleted, keep_at_least: 28d", breached, "gc.default_retention", "21d"},
		{"the restore window", ciRule("max_age: 7d") + "gc: {default_retention: 1d}", "ci", "from: deleted, keep_at_least: 7d", met, "", "7d"},
		{"a branch just written to", ciRule("max_age: 7d"), "ci", "from: last_activity, keep_at_least: 1d", breached, "max_age", "0s"},
	} {
		t.Log(c.name)
		bench.Load(policyText("http://lakefs.invalid", `analytics, "ml-*"`, "", c.rules) + hourly + storetest.Promise(c.covers, c.promise))
		total := bench.WantOffline(c.verdict, c.culprit).Findings[0].Total
		if c.total != "" {
			equal(t, c.name, total, new(must(retention.ParseDuration(c.total))))
		}
	}
}
