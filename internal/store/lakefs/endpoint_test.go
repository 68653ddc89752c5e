package lakefs_test

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestEndpointsAsPeoplePasteThem(t *testing.T) {
	t.Parallel()
	bench := storetest.NewBench(t, lakefs.Kind)
	for endpoint, want := range map[string]string{
		"https://lake.invalid/":                                                   "https://lake.invalid",
		"https://lake.invalid/api/v1/":                                            "https://lake.invalid",
		"https://lake.invalid/api/v1/repositories":                                "https://lake.invalid",
		"https://lake.invalid/auth/login?next=%2F":                                "https://lake.invalid",
		"https://lake.invalid/setup":                                              "https://lake.invalid",
		"http://repositories:8000/repositories":                                   "http://repositories:8000",
		"https://lake.invalid/team/repositories/a/objects?ref=main&path=b%2F#top": "https://lake.invalid/team",
		"https://lake.invalid/repositories-eu/":                                   "https://lake.invalid/repositories-eu",
		"https://lake.invalid/repositories/api/v1":                                "https://lake.invalid/repositories",
	} {
		equal(t, endpoint, bench.Load(policyText(`"`+endpoint+`"`, "analytics", "", "")).Policy.Stores[0].Config.Location(), want)
	}
	for words, policy := range map[string]string{
		"no query":                 policyText("http://lake.invalid/?token=hunter2", "analytics", "", ""),
		"write lakefs://analytics": policyText("http://lake.invalid", "lakefs://analytics/main/a", "", ""),
		`write prefix: "landing/"`: policyText("http://lake.invalid", "analytics", "", "objects: [{branches: main, prefix: lakefs://analytics/main/landing/, older_than: 1d}]"),
	} {
		if _, err := bench.Parse(policy); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the problem is %v, and should say %q", err, words)
		}
	}
}

func TestAPolicyTakesAPageAndURIs(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.commitOld("landing/a", "kept/b")
		uri := "lakefs://" + l.Name
		rules := "objects: [{repositories: " + uri + ", branches: main, prefix: landing/, older_than: 30d}]"
		l.Load(policyText(l.front+"/repositories/"+l.Name+"/objects?ref=main", uri+"/", l.storageKeys, rules)).MustApply()
		equal(t, "the paths", l.paths("main"), []string{"kept/b"})
	})
}

func TestInitTakesOneRepositoryByItsURIOrPage(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.create(l.Name+"-other", l.Name+"-other")
		env := map[string]string{lakefs.LakectlKey: testserver.AccessKeyID, lakefs.LakectlSecret: testserver.Password}
		at := config.Environment{Source: config.Source{LookupEnv: func(name string) (string, bool) { return env[name], env[name] != "" }}}
		if _, err := lakefs.Kind.Discover(t.Context(), "lakefs://"+l.Name, at); err == nil || !strings.Contains(err.Error(), "LAKECTL_SERVER_ENDPOINT_URL") {
			t.Errorf("a URI with no server gave %v", err)
		}
		env["LAKECTL_SERVER_ENDPOINT_URL"] = l.front + "/api/v1"
		for _, address := range []string{"lakefs://" + l.Name + "/main/", l.front + "/repositories/" + l.Name + "/objects?ref=main"} {
			drafts := must(lakefs.Kind.Discover(t.Context(), address, at))
			if len(drafts) != 1 || !strings.Contains(drafts[0].Text, `repositories: ["`+l.Name+`"]`) || !strings.Contains(drafts[0].Text, `endpoint: "`+l.front+`"`) {
				t.Errorf("%s gave %+v", address, drafts)
			}
		}
		if _, err := lakefs.Kind.Discover(t.Context(), "lakefs://absent", at); err == nil || !strings.Contains(err.Error(), `no repository "absent"`) {
			t.Errorf("an absent repository gave %v", err)
		}
	})
}
