package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestStateMovesToPostgres(t *testing.T) {
	server := testserver.Postgres(t)
	d := newWorkdir(t)
	t.Setenv("STATE", server.URL())
	run := func(code int, line string) printed {
		t.Helper()
		s := d.run(code, line)
		if strings.Contains(s.stdout+s.stderr, testserver.Password) {
			t.Errorf("%s shows the password:\n%s%s", line, s.stdout, s.stderr)
		}
		return s
	}
	d.policy("a: path: a, limits: {max_items: 1}", "b: path: b, limits: {max_items: 1}")
	run(0, "hold add case --store a --match 1 --reason dispute")
	stopped := regexp.MustCompile(`plans/(\S+)\.plan`).FindStringSubmatch(run(3, "apply a --yes").stderr)[1]
	d.write("before.json", run(0, "audit export").stdout)
	run(2, "state move").err("first change `state`")

	d.write("old.yaml", d.read("keeptil.yaml"))
	d.write("keeptil.yaml", d.read("keeptil.yaml")+"state: ${STATE}\n")
	run(0, "validate").err("audit.signing_key")
	run(2, "apply --yes").err("keeptil state move")
	run(0, "state move --json").json(`"holds":1`, `"plans":1`, `"ok":true`)
	run(2, "state move").err("already been moved")
	run(1, "apply --yes -f old.yaml").err("was moved to postgres://")
	run(0, "audit export").out(d.read("before.json"))

	// From here nothing local is left, as on another machine.
	d.must(os.RemoveAll(".keeptil"))
	run(0, "apply --yes --unsafe-over-limit --plan state:"+stopped)
	d.wantFiles("a", "1 young")
	run(0, regexp.MustCompile(`apply b --plan state:.*`).FindString(run(3, "apply --yes").stderr))
	d.wantFiles("b", "young")
	run(2, "apply --yes --plan state:none").err("keeps no plan")
	run(0, "audit verify --checkpoint before.json")
	run(0, "hold list").out("case")
	if _, err := os.Stat(".keeptil"); err == nil {
		t.Error("a PostgreSQL state left files beside the policy")
	}

	for address, code := range map[string]int{
		strings.Replace(server.URL(), "keeptil:", "nobody:", 1): 1,
		strings.Replace(server.URL(), "postgres", "mysql", 1):   2,
		strings.Replace(server.URL(), "://", ":/", 1):           2,
		strings.Replace(server.URL(), "@", "/@", 1):             2,
		"host=127.0.0.1 password='" + testserver.Password:       2,
	} {
		t.Setenv("STATE", address)
		run(code, "plan --json").json(`"error"`)
	}
}

func TestCommandsWorkBehindAPoolerAndLeaveNothingThere(t *testing.T) {
	pooler := testserver.PgBouncer(t, testserver.Postgres(t), "query_wait_timeout = 30")
	before := testserver.Session(t, pooler)
	d := newWorkdir(t)
	t.Setenv("STATE", pooler.URL())
	d.promise(", archive: {to: cold}, limits: {max_items: 1}", within("10y")+"archives: {cold: {url: cold, keep: 1y}}\n")
	d.run(0, "hold add first --store a --match 1 --reason dispute")
	digest := regexp.MustCompile(`salted:\w+`).FindString(d.run(0, "audit list").stdout)

	d.write("keeptil.yaml", d.read("keeptil.yaml")+"state: ${STATE}\n")
	d.run(0, "state move")
	d.run(0, "hold add second --store a --match 2 --reason dispute")
	stopped := regexp.MustCompile(`state:\S+`).FindString(d.run(3, "apply --yes").stderr)
	d.run(0, "apply --yes --unsafe-over-limit --plan", stopped)
	d.wantFiles("a", "1 2 young")
	d.run(0, "prove --out e.json")
	d.run(0, "explain a", digest).out("1 in a: expired")
	d.run(0, "audit verify")
	diff := cmp.Diff(before, testserver.Session(t, pooler))
	if diff != "" {
		t.Errorf("the next client finds (-before +after):\n%s", diff)
	}
}
