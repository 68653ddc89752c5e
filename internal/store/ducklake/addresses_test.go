package ducklake_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestAnAddressInAnyFormIsRefusedUnseen(t *testing.T) {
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
		"host=127.0.0.1 password=%", "user=u password = %", "sslpassword=%", "ducklake:postgres:dbname=d password='%'", "sqlite:password=%",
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
