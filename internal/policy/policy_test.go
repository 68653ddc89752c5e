package policy_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
)

// picker is a kind with selectors.
var picker = config.Kind{Name: "picker", Parse: func(s *config.Section) retention.Config {
	var keys struct {
		Match  retention.Globs  `json:"match"`
		Prefix retention.Prefix `json:"prefix"`
	}
	config.Decode(s, &keys)
	return noRules{}
}}

type noRules struct{ retention.Config }

func (noRules) RuleNames() []string { return nil }

var environment = map[string]string{"AGE": "30d", "BLANK": "", "PASSWORD": "hunter2: {a} #b"}

func parse(text string) (*policy.Policy, error) {
	return policy.Parse(config.Source{File: "p.yaml", Dir: "/etc/k", LookupEnv: func(name string) (string, bool) {
		value, set := environment[name]
		return value, set
	}}, []byte(text), []config.Kind{folder.Kind, picker})
}

func mustParse(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

const clean = `version: 1
stores:
  a:
    kind: folder
    path: data
    older_than: 30d
    limits: {max_items: 10000000}
`

const bad = `version: 1
shedule: 1h
stores:
  a:
    kind: folder
    path: [x]
    older_then: 30d
    limits: {max_items: many, max_percent: 140}
  a: {kind: folder}
  b:
    kind: picker
    match:
    prefix: ${BLANK}
  c: {kind: foldr}
  d:
    kind: folder
    path: ${NOWHERE}
    older_than: 6m
obligations:
  - {name: o, covers: [a/olde, c/any], gone_within: 1y}
  - {name: o, covers: [a]}
`

func TestEveryProblemAtOnce(t *testing.T) {
	want := []string{
		`p.yaml:2:1: shedule: unknown key "shedule"; did you mean "schedule"?`,
		`p.yaml:4:3: stores.a.older_than: is required`,
		`p.yaml:6:11: stores.a.path: wrong type: expected a single value, found a list`,
		`p.yaml:7:5: stores.a.older_then: unknown key "older_then"; did you mean "older_than"?`,
		`p.yaml:8:25: stores.a.limits.max_items: wrong type: expected a whole number from 0 up, such as 10 or 10_000, found "many"`,
		`p.yaml:8:44: stores.a.limits.max_percent: "140" is not a number from 0 to 100`,
		`p.yaml:9:3: duplicate name "a"; the first is on line 4`,
		`p.yaml:12:5: stores.b.match: is empty; everything must be spelled "*"`,
		`p.yaml:13:13: stores.b.prefix: is empty (from ${BLANK}); everything must be spelled "*"`,
		`p.yaml:14:13: stores.c.kind: unknown kind "foldr"; did you mean "folder"? The kinds are folder, picker`,
		`p.yaml:17:11: stores.d.path: ${NOWHERE} is not set`,
		`p.yaml:18:17: stores.d.older_than: "6m" is ambiguous: say 6min for minutes or 6mo for months; write it like 30d, 90 days, 1 week, 6mo, 3y 1mo, 1h30m or P30D`,
		`p.yaml:20:24: obligations.0.covers.0: no store or rule is named "a/olde"; did you mean "a/old"?`,
		`p.yaml:21:5: obligations.1: needs gone_within or keep_at_least`,
		`p.yaml:21:12: obligations.1.name: duplicate name "o"`,
	}
	for _, text := range []string{bad, "\ufeff" + strings.ReplaceAll(bad, "\n", "\r\n")} {
		_, err := parse(text)
		diff := cmp.Diff(want, strings.Split(fmt.Sprint(err), "\n"))
		if diff != "" {
			t.Error(diff)
		}
	}
}

func with(old, replacement string) string { return strings.Replace(clean, old, replacement, 1) }

func TestOrdinaryFilesReadAlike(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{"kind": "folder", "path": "data", "older_than": "30d", "limits.max_items": "10000000"}
	for name, text := range map[string]string{
		"clean":          clean,
		"CRLF":           strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":            "\ufeff" + clean,
		"UTF-16":         utf16,
		"document marks": "---\n" + clean + "---\n",
		"quoted numbers": strings.NewReplacer("10000000", `"10000000"`, "version: 1", "version: '1'").Replace(clean),
		"underscores":    with("10000000", "10_000_000"),
		"letter case":    strings.NewReplacer("30d", "30 DAYS", "folder", "Folder").Replace(clean),
		"variable":       with("30d", "${AGE}"),
		"anchor":         "x-age: &age P30D\n" + with("30d", "*age"),
		"merge":          "x-base: &base {path: data, older_than: 1d}\n" + with("path: data", "<<: *base"),
		"JSON":           `{"version": 1, "stores": {"a": {"kind": "folder", "path": "data", "older_than": "30d", "limits": {"max_items": 10000000}}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			diff := cmp.Diff(want, mustParse(t, text).Stores[0].Settings)
			if diff != "" {
				t.Error(diff)
			}
		})
	}
}

func aliasBomb() string {
	text := "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 30 {
		text += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	return text + clean
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"empty":               {"# nothing\n", "1:1: the policy is empty"},
		"over 1 MiB":          {clean + "#" + strings.Repeat("x", policy.MaxBytes-len(clean)), "over 1 MiB"},
		"alias explosion":     {aliasBomb(), "with its aliases expanded"},
		"alias of itself":     {"x-a: &a [*a]\n" + clean, "with its aliases expanded"},
		"two documents":       {clean + "---\n" + clean, "9:1: a second YAML document"},
		"tab":                 {with("    path", "\tpath"), "indent with spaces"},
		"no-break space":      {with("version: 1", "version:\u00a01"), "line 1 has a no-break space"},
		"code fence":          {"```yaml\n" + clean + "```\n", "remove the ``` lines"},
		"bare star":           {with("data", "*"), `in quotes, like "*"`},
		"variable in braces":  {with("10000000", "${AGE}"), `write "${NAME}" in quotes`},
		"variable's default":  {with("data", "${AGE:-1d}"), "5:11: a variable is written ${NAME}, with no default"},
		"tag":                 {with("data", "!env hunter2"), "5:11: a value that starts with ! is a YAML tag"},
		"no space":            {with("max_items: 10000000", "password:hunter2"), "needs a space after its colon"},
		"misplaced secret":    {with("30d", "${PASSWORD}"), "the value of ${PASSWORD} is not a duration"},
		"negative":            {with("10000000", "-1"), "from 0 up"},
		"newer version":       {with("version: 1", "version: 2"), "reads version 1, not 2"},
		"no stores":           {"version: 1\nstores: {}", "at least one store"},
		"store as a list":     {"version: 1\nstores: {a: [x]}", "expected keys and values, found a list"},
		"store's name":        {with("  a:", "  a/b:"), `name "a/b" must be`},
		"empty selector list": {"version: 1\nstores: {a: {kind: picker, match: []}}", `spelled "*"`},
		"glob as a prefix":    {"version: 1\nstores: {a: {kind: picker, prefix: a*}}", "is not a prefix"},
		"home folder":         {clean + "state: ~/state.db", "8:8: state: ~ is not expanded"},
		"S3's key for GCS":    {clean + "archives: {cold: {url: 'gs://b', access_key_id: a, secret_access_key: hunter2}}", "which only S3 takes"},
		"versions on a disk":  {clean + "archives: {cold: {url: x, versions: {older_than: 1d}}}", "remove versions"},
		"R2 with no endpoint": {clean + "archives: {cold: {url: 'r2://b'}}", "needs s3_endpoint"},
		"zero schedule":       {clean + "schedule: 0s", "no time at all"},
		"30 February":         {clean + "schedule: 0 0 30 2 *", "never comes round"},
		"cron with a zone":    {clean + "schedule: TZ=*", "in UTC"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parse(c.text)
			problems, _ := errors.AsType[config.Problems](err)
			if len(problems) != 1 || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v, not the one problem %q", err, c.want)
			}
		})
	}
	mustParse(t, clean+"#"+strings.Repeat("x", policy.MaxBytes-len(clean)-1))
}

func TestTheStateIsTakenInEachClientsForm(t *testing.T) {
	for address, want := range map[string]string{
		"s.db": "/etc/k/s.db", "sqlite:s.db": "/etc/k/s.db", "sqlite:////srv/s.db": "/srv/s.db", "a/token=1/s.db": "/etc/k/a/token=1/s.db",
		"postgresql://u:hunter2@h/d": "postgresql://h/d", "postgresql+psycopg://u:hunter2@h/d": "postgresql://h/d", "host=h dbname=d password=hunter2": "postgres://h/d",
	} {
		p := mustParse(t, clean+"state: "+address)
		if p.StateName() != want || strings.Contains(p.Secrets.Scrub(address), "hunter2") {
			t.Errorf("%s is the state %s, with the secrets %q", address, p.StateName(), p.Secrets)
		}
	}
}

func TestVariablesAreNeededOnlyForChosenStores(t *testing.T) {
	p := mustParse(t, clean+"    password: ${PASSWORD}\n  b: {kind: folder, path: '${NOWHERE}/$${x}', older_than: 1d}\n")
	if stores, err := p.Select("a"); err != nil || len(stores) != 1 {
		t.Errorf("selecting a gives %v (%v)", stores, err)
	}
	if _, err := p.Select(); fmt.Sprint(err) != "p.yaml:9:27: stores.b.path: ${NOWHERE} is not set" {
		t.Errorf("selecting all gives %v", err)
	}
	got := p.Secrets.Scrub(environment["PASSWORD"])
	if got != "[hidden]" || p.Stores[0].Settings["password"] != "[hidden]" {
		t.Errorf("the password is %q, and the settings are %v", got, p.Stores[0].Settings)
	}
}

func TestPathsStartAtThePolicyFile(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "p.yaml")
	if _, err := policy.Load(file, nil, os.LookupEnv); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	if err := os.WriteFile(file, []byte(clean+"audit: {signing_key: k.pem}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Load(file, []config.Kind{folder.Kind}, os.LookupEnv)
	if err != nil {
		t.Fatal(err)
	}
	got := []string{p.State, p.Audit.SigningKey.Reveal(), p.Stores[0].Config.Location(), p.Audit.KeepItems.String()}
	diff := cmp.Diff([]string{dir + "/.keeptil/state.db", dir + "/k.pem", dir + "/data", "90d"}, got)
	if diff != "" {
		t.Error(diff)
	}
}

func TestLongestInterval(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"1h": time.Hour, "1mo": 31 * retention.Day, "1 day 2 hours 3 min": 26*time.Hour + 3*time.Minute,
		"* * * * *": time.Minute, "@daily": retention.Day, "0 1,20 * * *": 19 * time.Hour, "*/30 9-17 * * 1-5": 63*time.Hour + 30*time.Minute,
		"0 0 31 * *": 61 * retention.Day, "0 0 29 2 *": 1461 * retention.Day,
	} {
		got := mustParse(t, fmt.Sprintf("%sschedule: %q", clean, text)).Schedule.LongestInterval()
		if got != want {
			t.Errorf("%q leaves at most %v, not %v", text, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		clean, bad, "x-a: &a {<<: *a}", clean + "schedule: '@daily'\narchives: {cold: {url: x, keep: 1y}}", "? [a]\n: b",
		clean + "serve: {listen: '127.0.0.1:1', tokens: [{name: a, access: read, token: b}]}\nengine: {temporal: 'localhost:1', plans: p, tls: {}}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parse(text)
		problems, _ := errors.AsType[config.Problems](err)
		if (p == nil) != (len(problems) > 0) {
			t.Fatalf("the policy is %v, with the error %v", p, err)
		}
		for _, problem := range problems {
			if problem.Line < 1 || problem.Column < 1 {
				t.Errorf("no position: %v", problem)
			}
		}
	})
}
