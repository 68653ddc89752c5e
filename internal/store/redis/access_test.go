package redis_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// The permissions that docs/permissions.md gives.
const (
	planACL    = "~run_* ~thread_* ~keeptil:holds +@read +@connection +info +time +cluster|slots -keys"
	applyACL   = planACL + " +pexpire +pexpireat +persist +hset +hdel +eval +unlink"
	restoreACL = applyACL + " +set +rpush +sadd +zadd +xadd +restore +watch +unwatch +multi +exec"
)

func (s site) user(permissions string) string {
	words := []any{"acl", "setuser", "keeptil", "reset", "on", ">p@ss/word"}
	for word := range strings.FieldsSeq(permissions) {
		words = append(words, word)
	}
	for _, node := range s.nodes {
		node.Must(words...)
	}
	return "redis://keeptil:p%40ss%2Fword@" + s.nodes[0].Address()
}

func TestACLUser(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) { leastPermissions(siteOf(t, testserver.Redis(t, program))) })
}

func leastPermissions(s site) {
	t := s.t
	s.put("run_1", none, 0)
	s.put("thread_1", none, 40*day)
	s.put("thread_2", none, day)
	s.put("not_ours", none, 0)
	s.do("hset", "run_hash", "f", "v")
	b := bench(t, policy(s.user(planACL), bothRules))
	b.SavedPlan()
	wantFailure(t, b, "NOPERM")

	s.user(applyACL)
	b.Hold("dispute", "*_hash")
	wantDone(t, b.MustApply(), map[string]int64{"runs": 1, "threads": 1, "threads.idle": 1})
	b.Release("dispute")
	s.wantTTL("run_hash", 30*day)
}

func TestMissingPermissionsAreNamed(t *testing.T) {
	t.Parallel()
	s, b := start(t, "redis-server", bothRules)
	for permissions, want := range map[string]string{
		"~run_* +@all":              "allow ~keeptil:holds",
		"~* +@all -client|no-touch": "allow +client|no-touch",
		"~* +@all -info":            "INFO",
	} {
		wantFailure(t, b.Load(policy(s.user(permissions), bothRules)), want)
	}
	s.put("run_1", none, 0)
	b.Load(policy(s.user("~* +@read"), fixedRule)).SavedPlan()
	wantNote(t, b.Load(policy(s.user("~* +@read +info +time"), bothRules)).SavedPlan().Report(), "touching_user", "`apply` will refuse")
	wantNote(t, b.Load(policy(s.user("~* +@all -@dangerous"), fixedRule)).MustApply(), "eviction_unknown", "INFO")
	s.wantTTL("run_1", 30*day)

	address := "valkey://" + s.nodes[0].Address()
	b.Load(with(policy(address, fixedRule), "username: keeptil", `password: "p@ss/word"`)).MustApply()
	wantFailure(t, b.Load(with(policy(address, fixedRule), "password: not-the-password")), "password")
	wantFailure(t, b.Load(policy(address, fixedRule)), "password")
	output := b.Output.String()
	if strings.Contains(output, "p@ss") || strings.Contains(output, "p%40ss") || strings.Contains(output, "not-the-password") {
		t.Errorf("a password got out: %s", output)
	}
}

func TestTLS(t *testing.T) {
	eachProgram(t, func(t *testing.T, program string) {
		cert, key := testserver.Certificate(t)
		port := testserver.FreePort(t)
		s, b := start(t, program, fixedRule, "tls-port "+port, "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert)
		load := func(host, tls string) {
			b.Load(with(policy(fmt.Sprintf("rediss://:%s@%s:%s", testserver.Password, host, port), fixedRule), "tls: {"+tls+"}"))
		}
		files := fmt.Sprintf("ca_file: %s, cert_file: %[1]s, key_file: %s", cert, key)
		s.put("run_1", none, 0)
		load("localhost", "")
		wantFailure(t, b, "unknown authority")
		load("127.0.0.1", files)
		wantFailure(t, b, "certificate for 127.0.0.1")
		load("localhost", "ca_file: "+key)
		wantFailure(t, b, "no PEM certificate")
		s.wantTTL("run_1", none)

		load("localhost", files)
		b.MustApply()
		s.wantTTL("run_1", 30*day)
		load("127.0.0.1", files+", server_name: localhost")
		b.MustApply()
	})
}
