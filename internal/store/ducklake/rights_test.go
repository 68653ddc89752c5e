package ducklake_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const expireAndDelete = "snapshots: {older_than: 30d}\nfiles: {older_than: 0s}\n"

// missingRights has the warnings of a plan, which must succeed and have work to do.
func missingRights(t *testing.T, b *storetest.Bench) (warnings string) {
	t.Helper()
	report := storetest.RequireOK(t, b.MakePlan().Report())
	var due int64
	for _, rule := range report.Rules {
		due += rule.Due.Items
	}
	equal(t, "whether something is due", true, due > 0)
	for _, note := range report.Stores[0].Notes {
		if note.Topic == "rights" && note.Level == retention.Warning {
			warnings += note.Text + "\n"
		}
	}
	return warnings
}

func TestAPlanNamesTheGrantsThatApplyNeeds(t *testing.T) {
	for _, dialect := range []sqldb.Dialect{sqldb.Postgres, sqldb.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			w := newWorld(t, dialect)
			w.replace("t", 90, 60, 1)
			user := testserver.Name()
			identified, everything := " PASSWORD '", "ALL TABLES IN SCHEMA public"
			if dialect == sqldb.MySQL {
				identified, everything = " IDENTIFIED BY '", w.server.Name+".*"
			}
			must(t, sqldb.ExecAll(t.Context(), w.server, "CREATE USER "+user+identified+testserver.Password+"'", "GRANT SELECT ON "+everything+" TO "+user))
			as := func(keys string) *storetest.Bench {
				return storetest.NewBench(t, ducklake.Kind).Load(strings.Replace(w.policy(keys), "//keeptil:", "//"+user+":", 1))
			}
			b := as(expireAndDelete)
			mentions(t, missingRights(t, b), "lacks INSERT, DELETE on ducklake_files_scheduled_for_deletion", "lacks DELETE on ducklake_column")
			equal(t, "how apply ends", engine.Failed, b.Try(engine.ApplyRequest{}).Stores[0].Status)

			// What the warnings leave out is not needed.
			statements := []string{"GRANT DELETE ON " + everything + " TO " + user, "GRANT INSERT ON ducklake_files_scheduled_for_deletion TO " + user}
			if dialect == sqldb.Postgres {
				statements = append(statements, "GRANT UPDATE ON ducklake_metadata TO "+user)
			}
			must(t, sqldb.ExecAll(t.Context(), w.server, statements...))
			mentions(t, missingRights(t, as(expireAndDelete+"compact: {erase_deleted: true}")), "lacks INSERT, UPDATE on ducklake_data_file")
			equal(t, "the warnings", "", missingRights(t, b))
			b.MustApply()
		})
	}
}

func TestAPlanNamesAnInlinedTableThatApplyCannotDrop(t *testing.T) {
	w := newWorld(t, sqldb.Postgres)
	w.replace("t", 90)
	w.commit(80, func(c *sample.Commit) { c.Drop("t") })
	w.replace("u", 60, 1)
	user := testserver.Name()
	must(t, sqldb.ExecAll(t.Context(), w.server, "CREATE TABLE ducklake_inlined_data_1_99 (row_id bigint)",
		"INSERT INTO ducklake_inlined_data_tables VALUES (1, 'ducklake_inlined_data_1_99', 99)",
		"CREATE USER "+user+" PASSWORD '"+testserver.Password+"'", "GRANT ALL ON ALL TABLES IN SCHEMA public TO "+user))
	b := storetest.NewBench(t, ducklake.Kind).Load(strings.Replace(w.policy(expireAndDelete), "//keeptil:", "//"+user+":", 1))
	mentions(t, missingRights(t, b), "may not drop ducklake_inlined_data_1_99")
	equal(t, "how apply ends", engine.Failed, b.Try(engine.ApplyRequest{}).Stores[0].Status)
	equal(t, "the owner's warnings", "", missingRights(t, w.bench(expireAndDelete)))
}

func TestAPlanNamesAFolderThatCannotBeWritten(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 90, 60, 1)
	b := w.bench(expireAndDelete)
	equal(t, "the warnings", "", missingRights(t, b))
	folder := w.Data.Key + "main/t/"
	must(t, os.Chmod(folder, 0o555))
	must(t, os.Chmod(w.file, 0o444))
	defer func() { must(t, os.Chmod(folder, 0o755)) }()
	if os.Getuid() == 0 { // access(2) goes by the real user, and root may write anywhere
		const nobody = 65534
		must(t, syscall.Setreuid(nobody, 0))
		defer func() { must(t, syscall.Setreuid(0, 0)) }()
	}
	mentions(t, missingRights(t, b), "delete files in "+folder, "the file "+w.file+" is read-only")
}

func TestAPlanLooksForDuckDBBeforeThereIsAnythingToMerge(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 90)
	report := w.bench("compact: {merge: true}\nduckdb: ./absent").MakePlan().Report()
	mentions(t, noteOn(t, report, "no_duckdb").Text, "absent")
	equal(t, "the forecast", "no file will be due within 90 days", noteOn(t, report, "forecast").Text)
}
