package ducklake_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func discover(t *testing.T, address string) []config.Draft {
	t.Helper()
	drafts, err := ducklake.Kind.Discover(t.Context(), address, config.Environment{Clock: time.Now})
	must(t, err)
	return drafts
}

func TestDiscover(t *testing.T) {
	for _, dialect := range []sqldb.Dialect{sqldb.SQLite, sqldb.DuckDB, sqldb.Postgres, sqldb.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			w := newWorld(t, dialect)
			w.replace("t", 100, 50, 1)
			address := w.address()
			if w.server.DB == nil {
				address = filepath.Join(w.dir, "a ${b}: #c")
				must(t, os.Rename(w.file, address))
				w.file = address
			}
			b := storetest.NewBench(t, ducklake.Kind)
			b.Env = map[string]string{"DUCKLAKE_CATALOG": address}
			due := func(keys string) (snapshots int64) {
				for _, rule := range b.Load(storetest.Policy("ducklake", keys)).SavedPlan().Report().Rules {
					if rule.Stage == ducklake.StageSnapshots {
						snapshots = rule.Due.Items
					}
				}
				return snapshots
			}
			draft := discover(t, address)[0]
			mentions(t, draft.Text, "Tables: 1. Snapshots: 4")
			if strings.Contains(draft.Text, testserver.Password) || (len(draft.Variables) == 1) != (w.server.DB != nil) {
				t.Errorf("got %+v", draft)
			}
			equal(t, "what is due as drafted", 0, due(draft.Text))
			equal(t, "what is due with the guesses", 2, due(strings.ReplaceAll(draft.Text, config.Guess, "")))

			w.exec("metadata", "INSERT INTO {} VALUES ('expire_older_than', '1 month', NULL, NULL)")
			draft = discover(t, address)[0]
			mentions(t, draft.Text, "\nsnapshots: {older_than: 1mo}")
			equal(t, "what is due by the lake's option", 3, due(draft.Text))
		})
	}
}

func TestDiscoverGoesAgainstNoOption(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 100, 50)
	w.exec("metadata", "INSERT INTO {} VALUES ('expire_older_than', '', NULL, NULL), ('auto_compact', 'false', NULL, NULL)")
	draft := discover(t, w.address())[0].Text
	mentions(t, draft, "expire_older_than off", "auto_compact option is off")
	equal(t, "whether either is guessed", false, strings.Contains(draft, "snapshots: {") || strings.Contains(draft, "compact: {"))
}

func TestDiscoverLeavesOtherThingsAlone(t *testing.T) {
	dir := t.TempDir()
	other := newDatabase(t, sqldb.SQLite, dir)
	other.use(func(db *sqldb.DB) {
		_, err := db.ExecContext(t.Context(), "CREATE TABLE t (a)")
		must(t, err)
	})
	text := filepath.Join(dir, "notes.txt")
	must(t, os.WriteFile(text, []byte("this is not a database at all"), 0o600))
	for _, address := range []string{dir, text, other.file, filepath.Join(dir, "absent"), "redis://cache.invalid", testserver.Postgres(t).URL()} {
		equal(t, "the drafts for "+address, nil, discover(t, address))
	}
	equal(t, "the files", []string{other.file, text}, filesUnder(t, dir))
}
