package ducklake_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestABadAddressInAnyFormIsRefusedUnseen(t *testing.T) {
	w := aged(t)
	const secret = "hunter-two"
	unseen := func(got result) {
		t.Helper()
		said := got.stdout + got.stderr
		if strings.Contains(said, secret) || got.code != 2 {
			t.Errorf("exit code %d: %s", got.code, said)
		}
	}
	for _, form := range []string{
		"host= password=%", "user=u password = a %", "sslpassword='%", "ducklake:postgres:dbname=d password=a %=b", "sqlite:password=%",
		"duckdb:postgres://u:%@127.0.0.1/d", "u:%@127.0.0.1/d", "u:a/%@tcp(127.0.0.1)/d", "postgres:/u:%@127.0.0.1/d", "md:d?motherduck_token=%",
		"s3://key:%@bucket/lake", "s3://bucket/lake?s3_secret_access_key=%",
	} {
		address := strings.ReplaceAll(form, "%", secret)
		unseen(run(t, time.Now, "ducklake", "snapshots", "--catalog", address))
		unseen(w.verb("snapshots", "--data-path", address))
		unseen(w.verb("cleanup-old-files", "--all", "--owned-path", address))
		t.Setenv("ADDRESS", address)
		for _, policy := range []string{
			w.policy("data_path: ${ADDRESS}"), w.policy("owned_paths: ['${ADDRESS}']"), strings.Replace(w.policy(""), w.address(), "${ADDRESS}", 1),
		} {
			must(t, os.WriteFile("keeptil.yaml", []byte(policy), 0o600))
			unseen(run(t, time.Now, "plan"))
		}
		must(t, os.Remove("keeptil.yaml"))
	}
}

func TestACatalogIsTakenAsATTACHTakesIt(t *testing.T) {
	for dialect, forms := range map[sqldb.Dialect][]string{
		sqldb.Postgres: {"ducklake:postgres:dbname=NAME host=HOST port=PORT user=keeptil password='SECRET'", "jdbc:postgresql://HOST:PORT/NAME?user=keeptil&password=SECRET"},
		sqldb.MySQL:    {`ducklake:mysql:db=NAME host=HOST port=PORT user=keeptil passwd="SECRET"`, "mysql+mysqlconnector://keeptil:SECRET@HOST:PORT/NAME"},
	} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Chdir(t.TempDir())
			w := newWorld(t, dialect)
			w.replace("t", 90, 60)
			host, port, _ := strings.Cut(w.server.Address, ":")
			fill := strings.NewReplacer("NAME", w.server.Name, "HOST", host, "PORT", port, "SECRET", testserver.Password)
			first, second := fill.Replace(forms[0]), fill.Replace(forms[1])
			var said strings.Builder
			say := func(code int, want string, args ...string) {
				t.Helper()
				got := run(t, time.Now, args...).exits(code, want)
				said.WriteString(got.stdout + got.stderr)
			}
			say(0, "", "ducklake", "snapshots", "--catalog", first)
			say(1, "", "ducklake", "snapshots", "--catalog", strings.Replace(first, w.server.Name, "absent", 1))
			say(0, "DUCKLAKE_CATALOG", "init", first, "-f", "first.yaml")

			// A hold that is placed under one spelling is in force under the other.
			policy := strings.Replace(w.policy("snapshots: {older_than: 1d}"), w.address(), "${ADDRESS}", 1)
			must(t, os.WriteFile("keeptil.yaml", []byte(policy), 0o600))
			t.Setenv("ADDRESS", first)
			say(0, "", "hold", "add", "case", "--store", storetest.StoreName, "--match", "snapshot/*", "--reason", "dispute")
			say(0, "", "plan", "--out", "plan.json")
			t.Setenv("ADDRESS", second)
			before := w.column("snapshot", "SELECT snapshot_id FROM {} ORDER BY 1")
			say(0, "", "apply", "--yes")
			equal(t, "the snapshots", before, w.column("snapshot", "SELECT snapshot_id FROM {} ORDER BY 1"))
			say(0, "", "audit", "list", "--json")
			for _, name := range []string{"first.yaml", "plan.json", ".keeptil/state.db"} {
				content, err := os.ReadFile(name)
				must(t, err)
				said.Write(content)
			}
			equal(t, "whether the password is shown or saved", false, strings.Contains(said.String(), testserver.Password))
		})
	}
}

func TestASecretsNameIsRefusedWithTheCause(t *testing.T) {
	t.Chdir(t.TempDir())
	run(t, time.Now, "ducklake", "snapshots", "--catalog", "ducklake:my_secret").exits(1, "METADATA_PATH")
	run(t, time.Now, "init", "ducklake:my_secret").exits(2, "METADATA_PATH")
}

func TestCredentialsInTheCatalogsOwnPathsAreNotShown(t *testing.T) {
	w := aged(t)
	const secret = "hunter-two"
	w.exec("data_file", "UPDATE {} SET path = 'ftp://u:"+secret+"@files/' || path || '?sig="+secret+"', path_is_relative = 0 WHERE begin_snapshot IN (1, 4)")
	must(t, os.WriteFile("keeptil.yaml", []byte(w.policy(sweepAll)), 0o600))
	said := w.verb("list-files").exits(0, "ftp://files/").stdout + run(t, time.Now, "plan", "--out", "plan.json").exits(0).stdout
	plan, err := os.ReadFile("plan.json")
	must(t, err)
	w.exec("metadata", "UPDATE {} SET value = 's3://key:"+secret+"@bucket/lake/' WHERE key = 'data_path'")
	said += string(plan) + w.verb("options").exits(0, "s3://bucket/lake/").stdout + w.verb("cleanup-old-files", "--all").exits(1).stderr
	equal(t, "whether the secret is shown", false, strings.Contains(said, secret))
}

func TestNothingIsLeftOnAPooledSession(t *testing.T) {
	w := twoFiles(t, sqldb.Postgres)
	w.replace("t", 7, 0, 0)
	w.server = testserver.PgBouncer(t, w.server, "")
	session := func() []string {
		return w.column("", `SELECT name || '=' || setting FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'TimeZone')
			UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()`)
	}
	before := session()
	_, err := w.openCatalog().Extract(t.Context(), 1, t.TempDir())
	must(t, err)
	w.bench("snapshots: {older_than: 0s, min_age: 0s}\nfiles: {older_than: 0s}\norphans: {}").MustApply()
	equal(t, "the files", w.needed([]int64{5}), w.stored())
	equal(t, "what the pool's next client finds", before, session())
}
