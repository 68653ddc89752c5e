package lakefs_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// warnedRights plans, and returns the warnings about rights. Neither they nor their cause may fail the plan.
func (l *lake) warnedRights() (texts []string) {
	l.t.Helper()
	for _, n := range storetest.RequireOK(l.t, l.MakePlan().Report()).Stores[0].Notes {
		if n.Topic == "rights" {
			texts = append(texts, n.Text)
		}
	}
	return texts
}

// tellPolicies makes the server answer as one with role-based access control does. Open-source lakeFS has only an administrator.
func (l *lake) tellPolicies(statements string) {
	h := hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
		switch {
		case r.URL.Path == "/api/v1/user":
			answer(http.StatusOK, `{"user": {"id": "ann"}}`)(w, r, next)
		case r.URL.Path == "/api/v1/auth/users/ann/policies" && r.URL.Query().Get("effective") == "true":
			answer(http.StatusOK, `{"pagination": {"has_more": false}, "results": [{"id": "p", "statement": [`+statements+`]}]}`)(w, r, next)
		default:
			next(w)
		}
	})
	l.hook.Store(&h)
}

func TestAPlanNamesTheActionsThatApplyLacks(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.commitOld("landing/a")
		l.Branch("ci-1", "main")
		l.use("objects: [{branches: main, prefix: landing/, older_than: 30d}]\nbranches: [{match: ci-*, max_age: 1d}]")
		equal(t, "the warnings where the server does not tell", l.warnedRights(), nil)

		arn := "arn:lakefs:fs:::repository/" + l.Name
		const all = `{"effect": "allow", "action": ["fs:*"], "resource": "*"}`
		deny := func(action, resource, more string) string {
			return all + `, {"effect": "deny", "action": ["` + action + `"], "resource": "` + resource + `"` + more + `}`
		}
		for statements, want := range map[string]string{
			all: "",
			`{"effect": "allow", "action": ["fs:List*", "fs:Read*"], "resource": "*"}`:                    "fs:CreateBranch, fs:CreateCommit, fs:DeleteBranch, fs:DeleteObject and fs:UpdateRepository",
			`{"effect": "allow", "action": ["fs:*"], "resource": "[\"` + arn + `\", \"` + arn + `/*\"]"}`: "",
			`{"effect": "allow", "action": ["fs:*"], "resource": "` + arn + `/*"}`:                        "fs:UpdateRepository",
			deny("fs:CreateCommit", arn+"/branch/main", ""):                                               "fs:CreateCommit",
			deny("fs:DeleteBranch", arn+"/branch/ci-?", ""):                                               "fs:DeleteBranch",
			deny("fs:DeleteBranch", arn+"/branch/main", ""):                                               "",
			deny("fs:Delete*", arn+"/object/land*", ""):                                                   "fs:DeleteObject",
			deny("fs:DeleteObject", arn+"/object/${user}/*", ""):                                          "",
			deny("fs:*", "*", `, "condition": {"IpAddress": {"SourceIp": ["192.0.2.0/24"]}}`):             "",
		} {
			l.tellPolicies(statements)
			got := strings.Join(l.warnedRights(), "\n")
			if want == "" && got != "" || want != "" && !strings.Contains(got, "lacks "+want+" in repository "+l.Name+".") {
				t.Errorf("%s gives %q, want %q", statements, got, want)
			}
		}
	})
}

func TestAPlanNamesAFolderThatCannotBeWritten(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can write to any folder")
	}
	t.Parallel()
	l := newLake(t, standIn)
	folder := filepath.Dir(l.file(l.orphan(5)))
	equal(t, "the warnings", l.use("gc: {}").warnedRights(), nil)
	check(t, os.Chmod(folder, 0o555))
	got := l.warnedRights()
	check(t, os.Chmod(folder, 0o755))
	if len(got) != 1 || !strings.Contains(got[0], folder) {
		t.Errorf("the warnings are %q", got)
	}
}
