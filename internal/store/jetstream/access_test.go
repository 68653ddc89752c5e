package jetstream_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const keepTen = "match: s, max_messages: 10, archive: {to: cold}"

func get[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// saved writes a file as an editor on Windows would.
func saved(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(string(content)+"\n", "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// requireAccess tries keys that must fail with the given words, and then some that work.
func (f *fixture) requireAccess(bad map[string]string, good string, secrets ...string) {
	f.t.Helper()
	f.create(js.StreamConfig{Name: "s"}, 100)
	for keys, words := range bad {
		f.rule(keepTen, keys).applyFails(words)
	}
	f.requireMessages("s", 100)
	f.rule(keepTen, good).MustApply()
	f.requireMessages("s", 10)
	if f.stored() != 100 {
		f.t.Errorf("%d are archived", f.stored())
	}
	for _, secret := range secrets {
		if strings.Contains(f.Output.String(), secret) {
			f.t.Errorf("a secret got out: %s", &f.Output)
		}
	}
}

func TestToken(t *testing.T) {
	f := fixtureOn(t, testserver.NATS(t, fmt.Sprintf("authorization {token: %q}", testserver.Password)), nats.Token(testserver.Password))
	f.requireAccess(map[string]string{"token: not-the-token": "Authorization Violation"}, "token: "+testserver.Password, testserver.Password, "not-the-token")
}

func TestNKey(t *testing.T) {
	user := get(nkeys.CreateUser())
	seed := get(user.Seed())
	f := fixtureOn(t, testserver.NATS(t, fmt.Sprintf("authorization {users: [{nkey: %s}]}", get(user.PublicKey()))), nats.Nkey(get(user.PublicKey()), user.Sign))
	f.requireAccess(map[string]string{
		"nkey_file: " + saved(t, get(get(nkeys.CreateUser()).Seed())): "Authorization Violation",
		"nkey_file: missing": "no such file",
	}, "nkey_file: "+saved(t, seed), string(seed))
}

func TestCredentialsFile(t *testing.T) {
	operator, system, account, user := get(nkeys.CreateOperator()), get(nkeys.CreateAccount()), get(nkeys.CreateAccount()), get(nkeys.CreateUser())
	claims, systemID := jwt.NewAccountClaims(get(account.PublicKey())), get(system.PublicKey())
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: -1, DiskStorage: -1, Streams: -1, Consumer: -1}
	server := testserver.NATS(t, fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {%[2]s: %q, %s: %q}",
		get(jwt.NewOperatorClaims(get(operator.PublicKey())).Encode(operator)),
		systemID, get(jwt.NewAccountClaims(systemID).Encode(operator)), claims.Subject, get(claims.Encode(operator))))
	seed := get(user.Seed())
	file := saved(t, get(jwt.FormatUserConfig(get(jwt.NewUserClaims(get(user.PublicKey())).Encode(account)), seed)))
	fixtureOn(t, server, nats.UserCredentials(file)).requireAccess(
		map[string]string{"": "Authorization Violation", "credentials_file: missing": "no such file"}, "credentials_file: "+file, string(seed))
}

func TestTLS(t *testing.T) {
	cert, key := testserver.Certificate(t)
	server := testserver.NATS(t, fmt.Sprintf("tls {cert_file: %q, ca_file: %[1]q, key_file: %q, verify: true, timeout: 60}", cert, key))
	f := fixtureAt(t, server, strings.Replace(server.ClientURL(), "127.0.0.1", "localhost", 1), nats.RootCAs(cert), nats.ClientCert(cert, key))
	f.requireAccess(map[string]string{"": "unknown authority", "tls: {ca_file: " + cert + "}": "connect to"},
		fmt.Sprintf("tls: {ca_file: %s, cert_file: %[1]s, key_file: %s}", cert, key))
}

func TestDomainBehindALeafNode(t *testing.T) {
	port := testserver.FreePort(t)
	hub := fixtureOn(t, testserver.NATS(t, fmt.Sprintf("server_name: hub\njetstream {domain: hub}\nleafnodes {listen: \"127.0.0.1:%s\"}", port)))
	leaf := fixtureOn(t, testserver.NATS(t, fmt.Sprintf("server_name: leaf\njetstream {domain: leaf}\nleafnodes {remotes: [{url: \"nats://127.0.0.1:%s\"}]}", port)))
	leaf.eventually("the hub answers", func() bool {
		_, err := get(js.NewWithDomain(leaf.js.Conn(), "hub")).AccountInfo(t.Context())
		return err == nil
	})
	_, err := leaf.js.CreateStream(t.Context(), js.StreamConfig{Name: "s", Subjects: []string{"own.>"}})
	leaf.must(err)
	hub.url = leaf.url
	hub.requireAccess(map[string]string{"domain: nowhere": "the domain is wrong"}, "domain: hub")
	hub.Hold("case", "s/*")
	if hub.MustRestore(archive.Query{}).Written != 100 {
		t.Error("the restore is short")
	}
	hub.requireMessages("RESTORED_s", 100)
	limit := leaf.info("s").Config.MaxMsgs
	if limit != -1 {
		t.Errorf("the leaf's own stream got the limit %d", limit)
	}
}

// The lists are those in docs/permissions.md.
func TestLeastPermissions(t *testing.T) {
	const plan = `"$JS.API.INFO", "$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.*", "$JS.API.STREAM.MSG.GET.*"`
	user := func(name, publish string) string {
		return fmt.Sprintf(`{user: %s, password: p, permissions: {publish: [%s], subscribe: "_ours.>"}}`, name, publish)
	}
	f := fixtureOn(t, testserver.NATS(t, fmt.Sprintf("authorization {users: [{user: all, password: p}, %s, %s]}",
		user("plan", plan), user("apply", plan+`, "$JS.API.STREAM.UPDATE.*"`))), nats.UserInfo("all", "p"))
	as := func(name string) string { return "password: p\ninbox_prefix: _ours\nuser: " + name }
	f.requireAccess(map[string]string{as("plan"): "Permissions Violation", "user: apply\npassword: p": "Permissions Violation"}, as("apply"))
	f.rule("match: s, max_messages: 1", as("plan"))
	due := ruleOf(t, f.SavedPlan().Report(), "r").Due.Items
	if due != 9 {
		t.Errorf("a plan counts %d", due)
	}
}

func TestAPlanNamesWhatApplyMayNotPublishTo(t *testing.T) {
	t.Parallel()
	const plan = `"$JS.API.INFO", "$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.*", "$JS.API.STREAM.MSG.GET.*"`
	const update = "$JS.API.STREAM.UPDATE."
	users := map[string]struct{ publish, lacks string }{
		"told":     {`{deny: "$JS.API.STREAM.UPDATE.s2"}`, update + "s2."},
		"untold":   {"[" + plan + `, "$JS.API.STREAM.UPDATE.s1"]`, update + "s2."},
		"reader":   {"[" + plan + `, "$SYS.REQ.USER.INFO"]`, update + "s1, " + update + "s2."},
		"enough":   {"[" + plan + `, "$JS.API.STREAM.UPDATE.*"]`, ""},
		"no_purge": {`{deny: "$JS.API.STREAM.PURGE.*"}`, ""},
	}
	list := "{user: all, password: p}"
	for name, user := range users {
		list += fmt.Sprintf(", {user: %s, password: p, permissions: {publish: %s}}", name, user.publish)
	}
	f := fixtureOn(t, testserver.NATS(t, "authorization {users: ["+list+"]}"), nats.UserInfo("all", "p"))
	f.create(js.StreamConfig{Name: "s1"}, 20)
	f.create(js.StreamConfig{Name: "s2"}, 20)
	for name, user := range users {
		report := f.rule(`match: "s*", max_messages: 5`, "password: p\nuser: "+name).SavedPlan().Report()
		var got string
		for _, note := range report.Stores[0].Notes {
			if note.Topic == "rights" {
				got += note.Text
			}
		}
		if user.lacks == "" && got != "" || user.lacks != "" && !strings.Contains(got, "publish to "+user.lacks) || ruleOf(t, report, "r").Due.Items != 30 {
			t.Errorf("user %s is told %q", name, got)
		}
	}
	f.Load(f.policy("match: s1, max_messages: 5", "password: p\nuser: no_purge") + storetest.Promise("r", "keep_at_least: 1y"))
	got := noteOf(t, f.SavedPlan().Report(), "rights").Text
	if !strings.Contains(got, "$JS.API.STREAM.PURGE.s1") || f.info("s1").Config.MaxMsgs != -1 {
		t.Errorf("a purge is needed, and the plan says %q", got)
	}
	f.requireMessages("s1", 20)
}

func TestAddressesAsTheNATSCommandTakesThem(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, testserver.NATS(t, fmt.Sprintf("authorization {token: %q}", testserver.Password)), nats.Token(testserver.Password))
	f.create(js.StreamConfig{Name: "s"}, 3)
	fill := strings.NewReplacer("UP", f.server.Addr().String(), "DOWN", "127.0.0.1:"+testserver.FreePort(t), "TOKEN", testserver.Password).Replace
	for url, keys := range map[string]string{
		"UP": "token: TOKEN", "DOWN, UP,": "token: TOKEN", "nats://DOWN,UP": "token: TOKEN", "nats://UP/": "token: TOKEN",
		"TOKEN@UP": "", "TOKEN@DOWN,TOKEN@UP": "", "nats://TOKEN@DOWN, nats://TOKEN@UP": "",
	} {
		f.url = fmt.Sprintf("%q", fill(url))
		if ruleOf(t, f.rule("match: s, max_messages: 1", fill(keys)).SavedPlan().Report(), "r").Due.Items != 2 {
			t.Errorf("%s leads elsewhere", url)
		}
	}
	if strings.Contains(f.Output.String(), testserver.Password) {
		t.Errorf("the token got out: %s", &f.Output)
	}
	for url, want := range map[string]string{
		"nats://host?token=hunter2": "the parameter token", "nats://host/orders": "has a path", "ws://a,nats://b": "cannot mix",
		"ann:hunter2": "not a URL", "ann:4222,hunter2@host": "ambiguous", "http://host": "start with nats://",
	} {
		f.url = fmt.Sprintf("%q", url)
		_, err := f.Parse(f.policy("match: s, max_age: 1d"))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", url, err)
		}
	}
}
