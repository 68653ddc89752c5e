package lakefscmd_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/cli"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// lakefsUser has an empty folder, which is also their home, and a repository with one file that expired 40 days ago.
type lakefsUser struct {
	*seed.Repository
	t                                *testing.T
	endpoint, root, expired, ciFirst string
}

func newLakefsUser(t *testing.T) *lakefsUser {
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	for _, name := range []string{"CONFIG_FILE", "SERVER_ENDPOINT_URL", "CREDENTIALS_ACCESS_KEY_ID", "CREDENTIALS_SECRET_ACCESS_KEY"} {
		t.Setenv("LAKECTL_"+name, "")
	}
	u := &lakefsUser{t: t, root: t.TempDir()}
	server := httptest.NewServer(standin.New(u.root, testserver.AccessKeyID, testserver.Password, time.Now))
	t.Cleanup(server.Close)
	u.endpoint = server.URL
	u.Repository = seed.Create(t.Context(), api.New(u.endpoint, testserver.AccessKeyID, testserver.Password), "analytics", "local://analytics")
	u.Write = seed.WriteIn(filepath.Join(u.root, "analytics"))
	write := func(branch string, days int) (key, commit string) {
		at := time.Now().AddDate(0, 0, -days)
		return u.Put(branch, "table", fmt.Sprint(days), at), u.CommitAt(branch, at)
	}
	u.expired, _ = write("main", 50)
	write("main", 40)
	u.Branch("ci-1", "main")
	_, u.ciFirst = write("ci-1", 30)
	if u.Err != nil {
		t.Fatal(u.Err)
	}
	return u
}

func (u *lakefsUser) save(name, text string) {
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		u.t.Fatal(err)
	}
}

func (u *lakefsUser) lakectl(secret string) string {
	return fmt.Sprintf("credentials:\n  access_key_id: %s\n  secret_access_key: %s\nserver:\n  endpoint_url: %s/api/v1\n", testserver.AccessKeyID, secret, u.endpoint)
}

func (u *lakefsUser) savePolicy(rules string) {
	u.save("keeptil.yaml", fmt.Sprintf(`version: 1
stores:
  lake: {kind: lakefs, endpoint: %q, access_key_id: %s, secret_access_key: %s, repositories: "*", storage: {local_root: %q}, %s}
`, u.endpoint, testserver.AccessKeyID, testserver.Password, u.root, rules))
}

// run requires an exit code, and words in the output. It returns stdout.
func (u *lakefsUser) run(line string, code int, words string) []byte {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	got := cli.Run(u.t.Context(), cli.Process{
		Args: strings.Fields(strings.ReplaceAll(line, "ROOT", u.root)), Stdin: strings.NewReader("y\n"), Stdout: &stdout, Stderr: &stderr, Clock: time.Now,
	})
	output := stdout.String() + stderr.String()
	if got != code || !strings.Contains(output, words) || strings.Contains(output, testserver.Password) {
		u.t.Errorf("keeptil %s: expected exit %d and %q, got %d and:\n%s", line, code, words, got, output)
	}
	return stdout.Bytes()
}

func (u *lakefsUser) requireCollected(want bool) {
	u.t.Helper()
	if _, err := os.Stat(filepath.Join(u.root, "analytics", u.expired)); os.IsNotExist(err) != want {
		u.t.Fatalf("the expired file should be gone: %v; stat gives %v", want, err)
	}
}

const lakefsGC = "lakefs gc --repo analytics --local-root ROOT "

func TestLakeFSGCWithNoPolicy(t *testing.T) {
	u := newLakefsUser(t)
	u.save(".lakectl.yaml", u.lakectl(testserver.Password))
	u.run(lakefsGC+"--retention 21d --dry-run --list", 0, u.expired)
	if left, _ := os.ReadDir("."); len(left) != 1 {
		t.Errorf("a dry run left %v", left)
	}
	u.run(lakefsGC+"--yes", 0, "only files that were never committed go")
	u.run(lakefsGC+"--retention 45d --yes", 0, "")
	u.run(lakefsGC+"--retention 21d --grace 60d --yes", 0, "")
	u.requireCollected(false)

	u.Retain(21)
	var report struct {
		Rules []struct{ Done struct{ Items, Bytes int } }
	}
	if err := json.Unmarshal(u.run(lakefsGC+"--yes --json", 0, "default 21d"), &report); err != nil || fmt.Sprint(report.Rules) != "[{{1 2}}]" {
		t.Errorf("the report is %+v (%v)", report, err)
	}
	u.requireCollected(true)
	u.run("audit list", 0, "lakefs/gc")
	u.run("audit verify", 0, "")
}

func TestLakeFSGCObeysThePolicysMinimum(t *testing.T) {
	u := newLakefsUser(t)
	u.save(".lakectl.yaml", u.lakectl(testserver.Password))
	u.savePolicy("gc: {default_retention: 1y}")
	policy, err := os.ReadFile("keeptil.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, promise := range []string{"covers: [lake], keep_at_least: 1y", "covers: [lake/gc], keep_at_least: 45d, from: deleted"} {
		u.save("keeptil.yaml", string(policy)+"obligations: [{name: books, "+promise+"}]\n")
		u.run(lakefsGC+"--retention 7d --tags ignore --yes", 0, "obligation books")
		u.requireCollected(false)
	}
	u.save("keeptil.yaml", string(policy)+"obligations: [{name: books, covers: [lake], keep_at_least: 35d, from: deleted}]\n")
	u.run(lakefsGC+"--retention 7d --yes", 0, "")
	u.requireCollected(true)
}

func TestLakeFSGCSparesWhatAnotherRepositoryHas(t *testing.T) {
	u := newLakefsUser(t)
	u.save(".lakectl.yaml", u.lakectl(testserver.Password))
	other := seed.Create(t.Context(), u.Client, "reports", "local://reports")
	object := map[string]string{"physical_address": "local://" + filepath.Join(u.root, "analytics", u.expired), "checksum": "c"}
	other.Call(http.MethodPut, "/branches/main/objects", url.Values{"path": {"imported"}}, object, nil)
	if other.Err != nil {
		t.Fatal(other.Err)
	}
	u.run(lakefsGC+"--retention 7d --yes", 0, "reports")
	u.requireCollected(false)
	u.run(lakefsGC+"--retention 7d --ignore-references-from rep* --yes", 0, "")
	u.requireCollected(true)
}

func TestLakeFSGCRefusals(t *testing.T) {
	u := newLakefsUser(t)
	u.Retain(1)
	u.run(lakefsGC+"--yes", 2, "lakectl config")
	u.save(".lakectl.yaml", u.lakectl(testserver.Password))
	for _, c := range []struct {
		line  string
		code  int
		words string
	}{
		{lakefsGC, 2, "add --yes"},
		{lakefsGC + "--dry-run --yes", 2, "dry-run"},
		{lakefsGC + "--list --yes", 2, "--list goes with --dry-run"},
		{lakefsGC + "--retention 21 --yes", 2, "has no unit"},
		{lakefsGC + "--retention= --yes", 2, "is not a duration"},
		{lakefsGC + "--tags drop --yes", 2, "keep, ignore"},
		{lakefsGC + "--store lake --yes", 2, "no lakefs store lake"},
		{lakefsGC + "--s3-endpoint " + u.endpoint + " --yes", 2, "s3-endpoint"},
		{"lakefs gc --yes", 2, "repo"},
		{"lakefs gc --repo ana* --yes", 2, "not the name of one repository"},
		{"lakefs gc --repo analytic --yes", 1, `did you mean "analytics"`},
		{"lakefs gc --repo lakefs://analytics/ --yes", 1, "--local-root"},
		{"lakefs gc --repo analytics --local-root . --yes", 1, "not this repository's storage"},
	} {
		u.run(c.line, c.code, c.words)
	}
	u.requireCollected(false)
}

func TestLakeFSGCReadsLakectlsSettings(t *testing.T) {
	u := newLakefsUser(t)
	const dryRun = lakefsGC + "--dry-run"
	u.save(".lakectl.yaml", "\ufeff"+strings.ReplaceAll(u.lakectl(testserver.Password)+"options: {parallelism: 4}\n", "\n", "\r\n"))
	u.run(dryRun, 0, "analytics")
	u.save(".lakectl.yaml", "credentials: "+testserver.Password)
	u.run(dryRun, 2, "is not the YAML that lakectl writes")
	u.save(".lakectl.yaml", strings.Replace(u.lakectl("a"), "http://", "", 1))
	u.run(dryRun, 2, "must start with http://")
	u.save(".lakectl.yaml", u.lakectl(""))
	u.run(dryRun, 2, "lack LAKECTL_CREDENTIALS_SECRET_ACCESS_KEY")
	u.save(".lakectl.yaml", u.lakectl("outdated"))
	u.run(dryRun, 1, "the access key is wrong")
	t.Setenv("LAKECTL_CREDENTIALS_SECRET_ACCESS_KEY", testserver.Password)
	u.run(dryRun, 0, "analytics")
	t.Setenv("LAKECTL_CONFIG_FILE", "other.yaml")
	u.run(dryRun, 2, "other.yaml")
	u.save("other.yaml", "")
	t.Setenv("LAKECTL_CREDENTIALS_ACCESS_KEY_ID", testserver.AccessKeyID)
	t.Setenv("LAKECTL_SERVER_ENDPOINT_URL", u.endpoint)
	u.run(dryRun, 0, "analytics")
}

func TestLakeFSGCBesideAPolicy(t *testing.T) {
	u := newLakefsUser(t)
	const gc = "lakefs gc --repo analytics --yes"
	u.savePolicy("gc: {default_retention: 1d, repositories: scratch}")
	u.run(gc, 0, "has no GC rules")
	u.savePolicy("gc: {default_retention: 1d}, limits: {max_items: 0}")
	u.run(gc, 3, "limit")
	u.savePolicy("gc: {default_retention: 1d}, branches: [{match: ci-*, max_age: 1d}]")
	u.run("hold add dispute --store lake --match analytics/* --reason audit", 0, "")
	u.run(gc, 0, "dispute")

	folder, _ := os.Getwd()
	u.save(".lakectl.yaml", u.lakectl(testserver.Password))
	t.Chdir(t.TempDir())
	u.run(lakefsGC+"--retention 1d --yes", 1, `legal hold "dispute"`)
	u.requireCollected(false)

	t.Chdir(folder)
	u.run("hold release dispute --reason over", 0, "")
	u.run(gc, 0, "")
	u.requireCollected(true)
	u.run("lakefs restore-branch analytics@ci-1", 1, "branch ci-1 exists") // gc ran no other rule
}

func TestLakeFSRestoreBranch(t *testing.T) {
	u := newLakefsUser(t)
	const restore = "lakefs restore-branch "
	u.savePolicy("gc: {default_retention: 1d}, branches: [{match: ci-*, max_age: 1d}]")
	u.run("apply --yes", 0, "")
	u.run("audit list --json", 0, u.ciFirst)
	u.run(restore, 2, "REPO@BRANCH")
	u.run(restore+"analytics@ci-1 --branch ci-2", 2, "given twice")
	u.run(restore+"analytics@ci-2", 1, `did you mean "ci-1"`)
	u.run(restore+"analytics@ci-1 --as main", 1, "branch main exists")
	u.run(restore+"analytics@ci-1 --as a/b", 1, "was not restored")
	u.run(restore+"analytics@ci-1", 0, "Restored analytics@ci-1 at commit "+u.ciFirst)
	u.run(restore+"lakefs://analytics/ci-1 --as second --json", 0, u.ciFirst)
	u.run("apply --yes", 0, "") // its age counts from the restore

	u.save(".lakectl.yaml", u.lakectl(testserver.Password))
	t.Chdir(t.TempDir())
	u.run(restore+"--repo analytics --branch third", 1, "--head")
	u.run(restore+"--repo analytics --branch third --head "+u.ciFirst, 0, "Restored")
	for _, branch := range []string{"ci-1", "second", "third"} {
		if head, err := u.Head(t.Context(), branch); head != u.ciFirst {
			t.Errorf("%s is at %q (%v)", branch, head, err)
		}
	}
}

// A verb works on one repository, which must not make the policy's others look departed, nor add its own to the policy.
func TestAVerbLeavesThePolicysRepositoriesAsTheyAre(t *testing.T) {
	u := newLakefsUser(t)
	seed.Create(t.Context(), u.Client, "reports", "local://reports")
	u.save(".lakectl.yaml", u.lakectl(testserver.Password))
	u.savePolicy("gc: {default_retention: 1d}")
	policy, err := os.ReadFile("keeptil.yaml")
	if err != nil {
		t.Fatal(err)
	}
	u.save("keeptil.yaml", strings.Replace(string(policy), `"*"`, "reports", 1))
	for _, line := range []string{"apply --yes", lakefsGC + "--yes", "plan"} {
		output := u.run(line+" --json", 0, "")
		if bytes.Contains(output, []byte("departed")) {
			t.Errorf("%s says %s", line, output)
		}
	}

	u.Call(http.MethodDelete, "", nil, nil, nil)
	u.save("keeptil.yaml", string(policy))
	u.run("plan", 0, "keeptil store retire lake local://analytics")
	u.run("store retire lake local://analytics --reason shredded", 0, "")
	output := u.run("plan --json", 0, "")
	if bytes.Contains(output, []byte("departed")) {
		t.Errorf("the plan says %s", output)
	}
}
