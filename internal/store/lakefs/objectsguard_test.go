package lakefs_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func (l *lake) commitOld(paths ...string) {
	for _, path := range paths {
		l.Put("main", path, path, l.ago(40))
	}
	l.CommitAt("main", l.ago(40))
}

func TestObjectRulesKeepOutOfTables(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		kept := []string{
			"landing/delta/Day=1/part-0.parquet", "landing/delta/_delta_log/0.json",
			"landing/ice/data/a.parquet", "landing/ice/metadata/v1.metadata.json",
			"landing/cold/notes", "hudi/.hoodie/hoodie.properties", "hudi/2020/a.parquet",
		}
		l.commitOld(append([]string{"landing/a", "landing/metadata/b"}, kept...)...)
		rules := "objects: [{branches: [main], prefix: landing/, older_than: 30d}, {branches: [main], prefix: hudi/2020/, older_than: 30d}]\n"
		l.Load(l.policy(rules) + "archives: {cold: {url: 's3://" + l.Name + "/main/landing/cold', s3_endpoint: 'http://127.0.0.1:1'}}\n")
		report := l.MakePlan().Report()
		equal(t, "due and blocked", []int64{report.Rules[0].Due.Items, report.Rules[0].Blocked.Items}, []int64{2, 5})

		l.use(rules).MustApply()
		equal(t, "the paths on main", l.paths("main"), append(kept[:4:4], kept[5:]...))
		story := l.WantStanding(l.Name+"/"+kept[0], retention.Live)
		equal(t, "the first keeper", story.KeptBy[0], retention.Keeper{Kind: "Delta table", Name: "landing/delta/"})
	})
}

func TestObjectsThatBecomeATableAfterThePlanStay(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		plan := l.twoExpired().SavedPlan()
		l.commitOld("landing/_delta_log/0.json")
		storetest.RequireOK(t, l.Try(engine.ApplyRequest{Saved: plan}))
		l.requireCleaned(0, "landing/a", "landing/b", "landing/_delta_log/0.json")
	})
}

func TestDiscoverGuessesNoRuleForATable(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		withKey := strings.Replace(l.front, "://", "://"+testserver.AccessKeyID+":"+url.QueryEscape(testserver.Password)+"@", 1)
		guesses := func() []string {
			_, guessed := l.Drafted(lakefs.Kind, withKey)
			return slices.DeleteFunc(l.Load(guessed).Policy.Stores[0].Config.RuleNames(), func(rule string) bool { return !strings.HasPrefix(rule, l.Name+"_") })
		}
		l.commitOld("logs/_delta_log/0.json", "landing/a", "tmp/ice/metadata/v1.metadata.json")
		l.page.Store(1000)
		equal(t, "the guesses", guesses(), []string{l.Name + "_landing"})
		l.commitOld("_delta_log/0.json")
		equal(t, "the guesses in a repository that is one table", guesses(), nil)
	})
}
