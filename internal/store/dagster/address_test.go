package dagster

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestAddressesFromDagsterYAML(t *testing.T) {
	const password = "p@ss w/rd+#"
	t.Setenv("PASTED_PASSWORD", password)
	t.Setenv("PASTED_URL", "postgresql+psycopg2://me:hunter2@db/dagster")
	b := storetest.NewBench(t, Kind)
	for keys, want := range map[string]string{
		"postgres_url: {env: PASTED_URL}":                                          "postgresql://me:hunter2@db/dagster",
		"mysql_url: mysql+pymysql://me:hunter2@db/dagster":                         "mysql://me:hunter2@db/dagster",
		"mysql_db: {username: me, password: hunter2, hostname: '::1', db_name: d}": "mysql://me:hunter2@[::1]:3306/d",
		"postgres_db: {username: me, password: {env: PASTED_PASSWORD}, hostname: db, db_name: d, port: 6432, scheme: postgresql+psycopg, params: {options: -c search_path=etl}}": "postgresql://me:p%40ss%20w%2Frd%2B%23@db:6432/d?options=-c%20search_path%3Detl",
	} {
		b.Load(storetest.Policy("dagster", keys))
		requireSame(t, want, b.Policy.Stores[0].Config.(*Config).URL.Reveal())
		stored, err := json.Marshal([]any{b.Policy.Snapshot(), b.Policy.Stores[0].Settings})
		if err != nil || strings.Contains(string(stored), "hunter2") || strings.Contains(string(stored), "p@ss") || strings.Contains(string(stored), "p%40ss") {
			t.Errorf("a password is in %s (%v)", stored, err)
		}
		earlier, err := b.Policy.Earlier(b.Policy.Snapshot(), "", "")
		if err != nil || earlier.Stores[0].Config.(*Config).URL.Reveal() != want {
			t.Errorf("the snapshot of %s gives another address (%v)", keys, err)
		}
	}
	requireIn(t, fmt.Sprint(b.Load(storetest.Policy("dagster", "postgres_url: {env: PASTED_NOTHING}")).Policy.Stores[0].Unset), "PASTED_NOTHING")
	for keys, want := range map[string]string{
		"postgres_db: {username: me, host: db, db_name: d}":                  `unknown key "host"`,
		"postgres_db: {username: me, hostname: db}":                          "db_name: is required",
		"postgres_db: {username: me, hostname: db, db_name: d, params: [a]}": "must be keys and values",
		"postgres_db: postgres://me:hunter2@db/d":                            "must have the keys",
		"postgres_url: {variable: A}":                                        "or {env: NAME}",
		"postgres_url: postgres://db/d\nmysql_url: mysql://me:hunter2@db/d":  "give only one",
		"postgres_url: postgres://me:hunter2@db/d\nurl: postgres://db/d":     "give only one",
	} {
		_, err := b.Parse(storetest.Policy("dagster", keys))
		requireIn(t, fmt.Sprint(err), want)
		requireSame(t, false, strings.Contains(fmt.Sprint(err), "hunter2"))
	}
}

// moveToSchema makes the instance that of the schema etl, and puts another with the same old run in its place.
func (f *fixture) moveToSchema() {
	f.exec("", "ALTER SCHEMA public RENAME TO etl")
	f.exec("", "CREATE SCHEMA public")
	f.must(f.Create(f.t.Context()))
	f.addOld(sample.Run{ID: "old", Events: []sample.Event{f.log("debug", 10, 100)}})
	f.addNewest()
}

func TestAnInstanceInAnotherSchema(t *testing.T) {
	t.Setenv("PASTED_PASSWORD", testserver.Password)
	for name, keysFor := range map[string]func(server *url.URL) string{
		"option": func(server *url.URL) string { return "url: " + server.String() + "&options=-csearch_path=etl" },
		"keywords": func(server *url.URL) string {
			return fmt.Sprintf("url: host=%s port=%s user=%s password=%s dbname=%s options='-c search_path=etl'",
				server.Hostname(), server.Port(), server.User.Username(), testserver.Password, server.Path[1:])
		},
		"postgres_url": func(server *url.URL) string {
			server.Scheme = "postgresql+psycopg2"
			return "postgres_url: " + server.String() + "&options=-c%20search_path%3Detl"
		},
		"postgres_db": func(server *url.URL) string {
			return fmt.Sprintf("postgres_db: {username: %s, password: {env: PASTED_PASSWORD}, hostname: %s, port: %s, db_name: %s, params: {sslmode: disable, options: -csearch_path=etl}}",
				server.User.Username(), server.Hostname(), server.Port(), server.Path[1:])
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, sqldb.Postgres)
			f.addOld(sample.Run{ID: "held"}, sample.Run{ID: "old", Events: []sample.Event{f.log("debug", 10, 100)}})
			f.addNewest()
			f.addTicks("s", "SKIPPED", 99, 1)
			f.moveToSchema()
			server, err := url.Parse(f.server.URL())
			f.must(err)
			keys := keysFor(server)
			b := storetest.NewBench(t, Kind)
			b.Load(storetest.Policy("dagster", keys+"\nruns: {older_than: 90d}\nticks: {older_than: 30d}\nreclaim: vacuum\narchive: {to: cold}") + storetest.Archives(t))
			b.Hold("case", "run/held")
			report := storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: b.SavedPlan()}))
			requireSame(t, "", noteOn(report, "rights"))
			counts := func() []int64 {
				return []int64{f.count("", "etl.event_logs"), f.count("", "etl.runs"), f.count("", "etl.job_ticks"), f.count("", "etl.kvs")}
			}
			requireSame(t, []int64{2, 2, 1, 1}, counts())
			b.MustRestore(archive.Query{})
			requireSame(t, []int64{4, 3, 2, 1}, counts())
			f.requireLeft("old", "debug", "newest")
			requireSame(t, false, strings.Contains(b.Output.String(), testserver.Password))

			if strings.HasPrefix(keys, "url:") {
				return
			}
			home := t.TempDir()
			f.must(os.WriteFile(filepath.Join(home, settingsFile), []byte("storage:\n  postgres:\n    "+keys), 0o600))
			drafts, err := Kind.Discover(t.Context(), home, config.Environment{Source: config.Source{LookupEnv: os.LookupEnv}, Clock: time.Now})
			f.must(err)
			requireSame(t, false, strings.Contains(drafts[0].Text, testserver.Password))
			b.Env = map[string]string{"DAGSTER_DB_URL": strings.TrimPrefix(keys, "postgres_url: ")}
			drafted := b.Load(storetest.Policy("dagster", drafts[0].Text)).SavedPlan().Report()
			requireSame(t, report.Stores[0].Identity, drafted.Stores[0].Identity)
		})
	}
}

func TestInitFollowsDagsterYAML(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.MySQL)
	lite := newFixture(t, sqldb.SQLite)
	server, err := url.Parse(f.server.URL())
	f.must(err)
	at := config.Environment{Source: config.Source{LookupEnv: func(name string) (string, bool) { return server.Hostname(), name == "HOST" }}}
	database := fmt.Sprintf("{username: %s, password: %q, hostname: {env: HOST}, port: %s, db_name: %s}", server.User.Username(), testserver.Password, server.Port(), server.Path[1:])
	for settings, want := range map[string]string{
		"db: &db " + database + "\nevent_log_storage: {config: {mysql_db: {<<: *db}}}": `"password": "${DAGSTER_DB_PASSWORD}", "hostname": {"env": "HOST"}`,
		fmt.Sprintf("storage: {sqlite: {base_dir: %q}}", lite.Home):                    lite.Home,
		"storage: {postgres: {postgres_url: {env: NOWHERE}}}":                          "to be set: NOWHERE",
		"storage: {password: hunter2":                                                  "is not valid YAML",
	} {
		file := filepath.Join(t.TempDir(), settingsFile)
		f.must(os.WriteFile(file, []byte(settings), 0o600))
		drafts, err := Kind.Discover(t.Context(), file, at)
		requireIn(t, fmt.Sprint(drafts, err), want)
	}
}
