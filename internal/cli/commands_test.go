package cli

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestBadUsageExitsWith2(t *testing.T) {
	d := newWorkdir(t)
	d.run(0, "plan --as-of 2031-01-01 --out forecast")
	for line, want := range map[string]string{
		"":                                  "give one of the commands",
		"aply":                              `did you mean "apply"?`,
		"hold lst":                          `did you mean "list"?`,
		"plan --lst":                        "unknown flag",
		"plan z":                            `no store named "z"`,
		"plan -f missing.yaml":              "missing.yaml",
		"plan --as-of 01/02/2030":           "ISO 8601",
		"plan --out keeptil.yaml":           "is not a plan",
		"apply":                             "add --yes",
		"apply --yes --plan=":               "it is empty",
		"apply --yes --plan keeptil.yaml":   "not a plan",
		"apply --yes --plan forecast":       "--as-of",
		"apply --yes --unsafe-over-limit":   "needs --plan",
		"hold add h --store a":              `"reason"`,
		"hold release h --reason r":         "no hold named",
		"audit export --out keeptil.yaml":   "is not an audit export",
		"audit verify --export x":           "needs --key",
		"audit verify --checkpoint missing": "missing",

		"hold add h --store a --reason r --match=":                          `spelled "*"`,
		"hold add h --store a --store b --reason r":                         "given twice",
		"hold add h --store a --reason r --from 2029-02-01 --to 2029-01-01": "before --from",
	} {
		s := d.run(2, line).err(want)
		if s.stdout != "" {
			t.Errorf("%q writes %q to stdout", line, s.stdout)
		}
		d.run(2, line, "--json").json(`"error":`)
	}
	d.wantFiles("a", startingFiles)
}

func TestValidateAndVariables(t *testing.T) {
	d := newWorkdir(t)
	d.run(0, "validate").out("keeptil.yaml is valid: 1 store, 1 rule.")
	d.run(0, "validate --json").json(`"valid":true`, `"stores":["a"],"rules":["a/old"]`)

	d.policy("a: path: a", "b: path: '${KEEPTIL_TEST_UNSET}'")
	d.run(2, "validate").err("keeptil.yaml:4:44: stores.b.path: ${KEEPTIL_TEST_UNSET} is not set")
	d.run(2, "apply --yes")
	d.run(0, "apply a --yes")

	d.policy("a: paht: a")
	d.run(2, "plan --json").err(`did you mean "path"?`, "the policy has 2 problems").
		json(`{"file":"keeptil.yaml","line":3,"column":3,"key":"stores.a.path","message":"is required"}`)
}

func TestExamplePolicyIsValid(t *testing.T) {
	const example = "../../../shared/keeptil.example.yaml"
	if _, err := os.Stat(example); err != nil {
		t.Skip("../shared/keeptil.example.yaml is not there")
	}
	t.Setenv("LAKEFS_ACCESS_KEY_ID", "id")
	t.Setenv("LAKEFS_SECRET_ACCESS_KEY", "secret")
	workdir{t}.run(0, "validate --json -f", example).json(`"stores":["lake","warehouse","memory","events","history","pipelines"]`,
		`"warehouse/snapshots"`, `"pipelines/logs.debug"`, `"lake/landing"`)
}

func TestPlanThenApply(t *testing.T) {
	d := newWorkdir(t)
	d.run(0, "plan --as-of +31d").out("As of 2030-02-01T00:00:00Z: 5 deletions")
	if _, err := os.Stat(".keeptil"); err == nil {
		t.Error("a forecast left a state behind")
	}
	d.run(0, "hold add case --store a --match 1 --reason r").out("matches 1 item now")
	d.write("a/data/odd", "no time")
	d.run(0, "plan").out("RULE   ACTION  DUE  SIZE  HELD  BLOCKED\na/old  delete    3  84 B     1        1\n", "a keeps 1: hold case",
		"Plan: 3 deletions (84 B); 1 held, 1 blocked.")
	const counts = `"due":{"items":3,"bytes":84},"held":{"items":1,"bytes":28},"blocked":{"items":1,"bytes":7}`
	s := d.run(0, "plan --json --out p").json(`"rules":[{"store":"a","stage":"files","rule":"a/old","action":"delete"`, counts)
	if strings.Contains(s.stdout, `"done"`) {
		t.Error("a plan has an outcome")
	}
	d.run(0, "plan --list").out("held     a/old  1  2029-01-01T12:00:00Z  28 B  (hold case)\ndue      a/old  2 ")
	lines := strings.Split(strings.TrimSpace(d.run(0, "plan --list --json").stdout), "\n")
	want := `{"store":"a","stage":"files","rule":"a/old","action":"delete","id":"2","status":"due","time":"2029-01-02T12:00:00Z","items":1,"bytes":28}`
	if len(lines) != 5 || lines[1] != want {
		t.Errorf("the list is %q", lines)
	}
	d.wantFiles("a", "1 2 3 4 odd young")
	d.run(0, "apply --plan p --yes --json").json(counts, `"totals":{"deletions":{"items":3,"bytes":84},"copies":0,`, `"done":{"items":3,"bytes":84},"failed":{"items":0,"bytes":0}`)
	d.wantFiles("a", "1 odd young")
}

func TestLimitPrintsTheCommandThatApproves(t *testing.T) {
	d := newWorkdir(t)
	d.policy("a: path: a, limits: {max_percent: 50}", "b: path: b")
	d.must(os.Rename("keeptil.yaml", "prod.yaml"))
	d.run(0, "plan -f prod.yaml").out("over a limit: a/old: 4 of 5 items are due (80.0%), over max_percent 50")
	_, approval, _ := strings.Cut(d.run(3, "apply --yes -f prod.yaml").stderr, "\n  keeptil ")
	d.wantFiles("a", startingFiles)
	d.wantFiles("b", "young")
	d.run(0, approval)
	d.wantFiles("a", "young")
	d.run(0, "audit list").out("approval", "flag=--unsafe-over-limit")
}

func TestFailureOutranksALimit(t *testing.T) {
	d := newWorkdir(t)
	d.policy("down: path: nowhere", "a: path: a, limits: {max_items: 1}", "b: path: b")
	d.run(1, "plan").err("down failed")
	d.run(1, "apply --yes --json").json(`"status":"failed"`, `"status":"limited"`, `"saved_plan":`).err("down failed", "--unsafe-over-limit")
	d.wantFiles("b", "young")
}

func TestAcknowledgedButKeptExitsWith1(t *testing.T) {
	d := newWorkdir(t)
	folderFault = func(step storetest.Step) error {
		if step.Call == storetest.Act {
			return storetest.ErrPretend
		}
		return nil
	}
	d.run(1, "apply --yes").out("store a failed; nothing was done; 4 items failed").err("still as they were")
}

func TestHoldCommands(t *testing.T) {
	d := newWorkdir(t)
	d.policy("a: path: a", "b: path: b")
	d.run(0, "hold list --json").json("[]")
	d.run(0, "hold add case --store a --from 2029-01-02 --to 2029-01-03 --reason dispute --json").json(`"owner":"ann"`, `"reason":"dispute"`, `"matched":{`)
	d.run(0, "hold add case --store b --match x* --reason dispute --owner legal").err("warning: Hold case matches nothing")
	d.run(0, "hold list").out("2029-01-03T23:59:59Z", "legal")
	d.run(0, "apply --yes")
	d.wantFiles("a", "2 3 young")

	d.policy("b: path: b")
	d.run(1, "apply --yes").err(`legal hold "case"`)
	d.policy("renamed: path: a", "b: path: b")
	d.run(0, "hold release case --reason settled").out("on a (*, from 2029-01-02T00:00:00Z, to 2029-01-03T23:59:59Z) is released", "on b (x*) is released")
	d.run(0, "hold list").err("There are no holds.")
	d.run(0, "hold list --all --json").json(`"released_by":"ann","release_reason":"settled"`)
	d.run(0, "apply --yes")
	d.wantFiles("a", "young")

	t.Chdir("a") // an empty list here would pass for "no holds"
	d.run(2, "hold list")
	d.run(2, "audit verify")
}

func TestAuditCommands(t *testing.T) {
	d := newWorkdir(t)
	d.run(0, "apply --yes")
	d.must(os.CopyFS("backup", os.DirFS(".keeptil")))
	d.run(0, "hold add case --store a --reason dispute")
	d.run(0, "audit list --store a").out("a/old: delete 3 items", "a/old: 3 done", "case on a (*): dispute")
	d.run(0, "audit list --json").json(`[{"seq":0,"type":"run","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"`)
	d.run(0, "audit list --to -1d --json").json("[]")
	d.run(0, "audit key --json").json(`{"public_key":"keeptil-audit+`)
	d.write("audit.pub", d.run(0, "audit key").stdout)
	d.write("monday", d.run(0, "audit export --checkpoint-only").json().stdout)
	d.run(0, "audit export --out log --json").json(`{"file":"log"}`)
	d.run(0, "audit verify --checkpoint monday --json").json(`"ok":true,"records":8`, `"earlier_checkpoints":1`)
	d.run(0, "audit verify --export log --key audit.pub").out("verifies: 8 records")

	d.write("log", strings.Replace(d.read("log"), "dispute", "whim", 1))
	d.run(4, "audit verify --export log --key audit.pub --json").json(`"ok":false`)
	d.must(errors.Join(os.RemoveAll(".keeptil"), os.Rename("backup", ".keeptil")))
	d.run(0, "audit verify")
	d.run(4, "audit verify --checkpoint monday").err("truncated")
}

func TestUsersTextCannotSteerATerminal(t *testing.T) {
	const text = "x\x1b[2J\r\u009b\u202ey"
	d := newWorkdir(t)
	t.Setenv("KEEPTIL_ACTOR", text)
	d.must(folder.Put("a", text, fixedClock().AddDate(-1, 0, 0), ""))
	for _, form := range []string{"--json=false", "--json"} {
		for _, s := range []printed{
			d.run(0, "hold add --store a", form, text, "--match", "x*y", "--reason", text), d.run(0, "hold list", form),
			d.run(0, "plan --list", form), d.run(0, "apply --yes", form), d.run(0, "audit list", form),
			d.run(2, "plan", form, text), d.run(2, "plan", form, "--"+text), d.run(0, "hold release --reason r", form, text),
		} {
			all := s.stdout + s.stderr
			if strings.ContainsAny(all, "\x1b\r\u009b\u202e") || !regexp.MustCompile(`\\u009b\\u202ey`).MatchString(all) {
				t.Errorf("got %q", all)
			}
		}
	}
}

func TestSecretsAndPayloadsStayOut(t *testing.T) {
	d := newWorkdir(t)
	t.Setenv("KEEPTIL_TEST_PASSWORD", "hunter2")
	d.policy("a: path: a, password: '${KEEPTIL_TEST_PASSWORD}'")
	all := []printed{d.run(0, "validate --json"), d.run(0, "plan --list --out .keeptil/saved")}
	folderFault = func(step storetest.Step) error {
		if step.Call == storetest.Act || step.Call == storetest.Describe && len(all) > 2 {
			return errors.New("login with hunter2 failed")
		}
		return nil
	}
	all = append(all, d.run(1, "apply --yes --json").err("login with [hidden] failed"))
	all = append(all, d.run(1, "hold add h --store a --reason r --json").err("[hidden]"), d.run(1, "plan --out .keeptil/failed"), d.run(0, "audit export"))
	files, err := filepath.Glob(".keeptil/*")
	d.must(err)
	for _, file := range files {
		all = append(all, printed{stdout: d.read(file), stderr: file})
	}
	for _, s := range all {
		text := s.stdout + s.stderr
		if strings.Contains(text, "hunter2") || strings.Contains(text, "payload") {
			t.Errorf("a secret got out: %.300q %s", s.stdout, s.stderr)
		}
	}
}

func TestOutputThatIsLostIsAFailure(t *testing.T) {
	d := newWorkdir(t)
	closed, err := os.Create("closed")
	d.must(errors.Join(err, closed.Close()))
	var stderr strings.Builder
	code := Run(t.Context(), Process{Args: []string{"audit", "key"}, Stdout: closed, Stderr: &stderr, Clock: fixedClock})
	if code != 1 {
		t.Errorf("exit code %d: %s", code, &stderr)
	}
}
