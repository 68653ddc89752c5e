package dagster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	someURL  = "url: postgres://localhost/dagster\n"
	debugVar = "DAGSTER_DEBUG_LOG_RETENTION_DAYS"
)

func parseKeys(t *testing.T, keys string, env map[string]string) (*Config, error) {
	t.Helper()
	source := config.Source{File: "keeptil.yaml", Dir: "/srv", LookupEnv: func(name string) (string, bool) {
		value, set := env[name]
		return value, set
	}}
	text := storetest.Policy("dagster", keys) + "archives: {a: {url: a}, b: {url: b}, c: {url: c}}\n"
	p, err := policy.Parse(source, []byte(text), []config.Kind{Kind})
	if err != nil {
		return nil, err
	}
	c, _ := p.Stores[0].Config.(*Config)
	return c, nil
}

func TestWindowsAndWhereTheyComeFrom(t *testing.T) {
	t.Parallel()
	all := map[string]string{
		debugVar: "0", "DAGSTER_INFO_LOG_RETENTION_DAYS": " 14\r", "BACKUP_DAGSTER_WARNING_LOG_RETENTION_DAYS": "090",
		"DAGSTER_UNIMPORTANT_EVENT_RETENTION_DAYS": "5",
	}
	for _, c := range []struct {
		keys string
		env  map[string]string
		want []string
	}{
		{"", nil, []string{"DEBUG log entries older than 7d (the default)", "INFO log entries older than 60d (the default)", "WARNING log entries older than 60d",
			"ASSET_MATERIALIZATION_PLANNED, ENGINE_EVENT, HANDLED_OUTPUT, LOADED_INPUT, STEP_OUTPUT events older than 30d (the default)"}},
		{"", all, []string{"0s (from " + debugVar, "14d (from DAGSTER_INFO", "90d (from BACKUP_DAGSTER_WARNING", "5d (from DAGSTER_UNIMPORTANT"}},
		{"logs: {debug: 1 week, info: {older_than: 3mo}, warning: never}\nevents: {types: [run_enqueued, PIPELINE_ENQUEUED]}", all,
			[]string{"7d (from the policy)", "3mo (from the policy)", "PIPELINE_ENQUEUED events older than 5d (from DAGSTER_UNIMPORTANT"}},
		{"logs: {debug: &w 2d, info: *w, warning: *w}\nevents: {older_than: *w}", nil, []string{"2d", "2d", "2d", "2d"}},
	} {
		config, err := parseKeys(t, someURL+c.keys, c.env)
		if err != nil || len(config.rules) != len(c.want) {
			t.Fatalf("%s: got %+v, %v", c.keys, config, err)
		}
		for i, r := range config.rules {
			requireIn(t, r.summary(), c.want[i])
		}
	}
}

func TestTheNearestArchiveApplies(t *testing.T) {
	t.Parallel()
	c, err := parseKeys(t, someURL+"archive: {to: a}\nlogs: {archive: {to: b}, info: {archive: {to: c}}}", nil)
	if err != nil {
		t.Fatal(err)
	}
	var got string
	for _, r := range c.rules {
		got += r.archive
	}
	if got != "bcba" {
		t.Errorf("debug, info, warning and events go to %q", got)
	}
}

func TestSQLAlchemyURL(t *testing.T) {
	t.Parallel()
	c, err := parseKeys(t, "url: mysql+mysqlconnector://me:hunter2@db:3306/dagster", nil)
	if err != nil || c.Location() != "mysql://db:3306/dagster" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestBadVariables(t *testing.T) {
	t.Parallel()
	for _, value := range []string{"", "7d", "1.5", "-1", "seven", "1e2", "1_0", "1d 2", "99999999999999999999"} {
		for _, keys := range []string{"", "logs: {debug: 1d}"} {
			_, err := parseKeys(t, someURL+keys, map[string]string{debugVar: value})
			requireIn(t, fmt.Sprint(value, err), debugVar+" must be a whole number of days")
		}
	}
	_, err := parseKeys(t, someURL, map[string]string{debugVar: "7", "BACKUP_" + debugVar: "8"})
	requireIn(t, fmt.Sprint(err), "disagree")
}

func TestBadPolicies(t *testing.T) {
	t.Parallel()
	cases := map[string]string{
		"reclaim: vacuum":                            "url: is required",
		someURL + "home: x":                          "not both",
		"url: sqlite:///x":                           "give home instead",
		"home: x\nreclaim: repack":                   "is for PostgreSQL",
		someURL + "replicas: mysql://r/d":            "only for MySQL",
		"url: mysql://p/d\nreplicas: postgres://r/d": "must start with mysql://",
		someURL + "lock_timeout: 0s":                 "from 1ms to 1h",
		someURL + "logs: {debug: 7}":                 "has no unit",
		someURL + "logs: {debug: }":                  "is empty",
		someURL + "logs: {warn: 7d}":                 `did you mean "warning"`,
		someURL + "logs: {error: 1y}":                "ERROR entries are never pruned",
		someURL + "logs: {critical: 1y}":             "CRITICAL entries are never pruned",
		someURL + "runs: {}":                         "older_than: is required",
		someURL + "default_rules: false\nevents: {types: [ENGINE_EVENT]}": "is required, since default_rules is false",
		someURL + "events: {types: []}":                                   "is empty",
		someURL + "events: {types: [ENGINE_EVNT]}":                        `did you mean "ENGINE_EVENT"`,
		someURL + `events: {types: ["x') OR ('1"]}`:                       "not an event type",
		someURL + "events: {archive: {to: nowhere}}":                      "nowhere",
	}
	for kind := range strings.FieldsSeq("ASSET_MATERIALIZATION ASSET_OBSERVATION STEP_SUCCESS STEP_FAILURE RUN_START RUN_SUCCESS PIPELINE_FAILURE RUN_CANCELED") {
		cases[someURL+"events: {types: [ENGINE_EVENT, "+kind+"]}"] = kind + " is never pruned"
	}
	for keys, want := range cases {
		_, err := parseKeys(t, keys, nil)
		requireIn(t, fmt.Sprint(err), want)
	}
}
