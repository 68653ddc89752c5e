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
