package redis_test

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// rightsIn joins a plan's warnings on rights.
func rightsIn(report *engine.Report) (text string) {
	for _, n := range report.Stores[0].Notes {
		if n.Topic == "rights" {
			text += n.Text + "\n"
		}
	}
	return text
}

func TestAPlanNamesWhatApplyMayNotDo(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		s, b := start(t, program, bothRules)
		s.put("run_1", none, 5*day)
		s.put("thread_1", none, 40*day)
		s.put("lone", none, 5*day)
		changes := func() string {
			return s.InfoMap(t.Context(), "persistence").Item("Persistence", "rdb_changes_since_last_save")
		}
		before := changes()
		const rules = bothRules + "\n  - {name: lone, match: lone, ttl: 30d}"
		const all = "+@all -acl -multi "
		for permissions, want := range map[string]string{
			all + "~*":          "",
			applyACL + " ~lone": "",
			all + "~run_1 ~thread_1 ~lone ~keeptil:*": "",
			all + "~* -eval":                            "may not run EVAL on " + s.nodes[0].Address() + ". Grant that with `ACL SETUSER keeptil +eval`.",
			all + "~* -unlink":                          "may not run UNLINK on",
			planACL + " ~lone":                          "+pexpire +pexpireat +persist +eval +unlink`",
			all + "%R~* ~run_* ~lone":                   "may not change the keys thread_* on",
			all + "%R~* ~run_* ~thread_*":               "may not change the keys lone on",
			all + "%R~run_1 ~thread_1 ~lone ~keeptil:*": "may not change the keys run_* on",
			all + "~* -eval (~run_* +eval)":             "the keys thread_* on",
			all + "~* -eval (~thread_* +eval)":          "",
		} {
			report := b.Load(policy(s.user(permissions), rules)).SavedPlan().Report()
			got := rightsIn(report)
			if !strings.Contains(got, want) || want == "" && got != "" || line(t, report, "threads.idle").Due.Items != 1 {
				t.Errorf("%s gives %q, and should give %q", permissions, got, want)
			}
		}
		s.wantIdle("run_1", 5*day)
		s.wantIdle("lone", 5*day)
		s.wantIdle("thread_1", 40*day)
		if before == "" || changes() != before {
			t.Errorf("the server counts %s changes, and had %s", changes(), before)
		}
	})
}

func TestAPlanChecksOnlyWhatThePolicyNeeds(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", fixedRule)
	url := s.user("~* +@all -eval -hscan -persist")
	got := rightsIn(b.Load(policy(url, fixedRule)).SavedPlan().Report())
	if got != "" {
		t.Error(got)
	}
	b.Load(policy(url, "\n  - {match: 'run_*', ttl: 30d, archive: {to: cold}}") + storetest.Archives(t))
	wantText(t, rightsIn(b.SavedPlan().Report()), "may not run HSCAN on")
	b.Load(policy(url, fixedRule)).Hold("dispute", "run_*")
	wantText(t, rightsIn(b.SavedPlan().Report()), "may not run PERSIST on")
	b.Load(policy(s.user("~* +@all -@dangerous -eval"), fixedRule))
	wantText(t, rightsIn(b.SavedPlan().Report()), "neither INFO nor EVAL")
}

func TestAPlanFindsDisabledCommandsAndAServerThatTakesNoWrites(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules, `rename-command EVAL ""`, "rename-command UNLINK secret")
	wantText(t, rightsIn(b.SavedPlan().Report()), "renamed or disabled EVAL, UNLINK")
	s.do("config", "set", "min-replicas-to-write", 1)
	wantText(t, rightsIn(b.SavedPlan().Report()), "takes no writes while it has too few replicas")
}

func TestAPlanChecksEachNodeOfACluster(t *testing.T) {
	t.Parallel()
	s := siteOf(t, testserver.RedisCluster(t, "redis-server")...)
	b := bench(t, policy(s.user("~* +@all"), bothRules))
	s.nodes[2].Must("acl", "setuser", "keeptil", "-eval")
	got := rightsIn(b.SavedPlan().Report())
	if !strings.Contains(got, "EVAL on "+s.nodes[2].Address()) || strings.Count(got, "\n") != 1 {
		t.Error(got)
	}
}
