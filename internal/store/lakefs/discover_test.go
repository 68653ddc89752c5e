package lakefs_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestDiscoverDraftsAPolicy(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		for _, path := range []string{"landing/a", "landing/b", "tmp*b/c", "x\": ${HOME} logs/d", "customers/e", "raw/f", "catalogs/g", "root"} {
			l.Put("main", path, path, l.ago(1))
		}
		l.CommitAt("main", l.ago(1))
		l.Put("main", "_lakefs_actions/hook.yaml", "not committed, so it never runs", l.ago(1))
		l.Branch("ci-1", "main")
		l.Branch("test-data", "main")
		l.Retain(21, api.GCRule{Branch: "main", Days: 28})
		l.page.Store(1000)
		withKey := strings.Replace(l.front, "://", "://"+testserver.AccessKeyID+":"+url.QueryEscape(testserver.Password)+"@", 1)
		plain, guessed := l.Drafted(lakefs.Kind, withKey+"/repositories/"+l.Name)
		for _, want := range []string{`endpoint: "` + l.front + `"`, "${LAKEFS_SECRET_ACCESS_KEY}", "GC rules: default 21d, main 28d", "#? gc: {}", `match: ["ci-*"]`, "No rule is guessed for catalogs/, customers/, raw/"} {
			if !strings.Contains(plain, want) || strings.Contains(plain, testserver.Password) {
				t.Errorf("the draft lacks %s, or has the secret:\n%s", want, plain)
			}
		}
		equal(t, "the rules in force", l.Policy.Stores[0].Config.RuleNames(), nil)
		equal(t, "the guesses", l.Load(guessed).Policy.Stores[0].Config.RuleNames(), []string{l.Name + "_landing", l.Name + "_x_HOME_logs", l.Name + "_ci", "gc"})

		env := map[string]string{lakefs.LakectlKey: testserver.AccessKeyID}
		at := config.Environment{Source: config.Source{LookupEnv: func(name string) (string, bool) { return env[name], env[name] != "" }}}
		if _, err := lakefs.Kind.Discover(t.Context(), l.front, at); err == nil || !strings.Contains(err.Error(), "set LAKEFS_ACCESS_KEY_ID and") {
			t.Errorf("half a key gave %v", err)
		}
		env[lakefs.LakectlSecret] = testserver.Password
		equal(t, "the variables", must(lakefs.Kind.Discover(t.Context(), l.front, at))[0].Variables, []string{lakefs.LakectlKey, lakefs.LakectlSecret})
		equal(t, "the drafts of another kind", must(lakefs.Kind.Discover(t.Context(), "redis://lakefs.invalid", at)), nil)
	})
}
