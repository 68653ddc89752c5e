package cli

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// sql changes the state behind keeptil's back.
func (d workdir) sql(script string) {
	d.Helper()
	path, err := filepath.Abs(".keeptil/state.db")
	d.must(err)
	db, err := sqldb.OpenSQLite(d.Context(), path, true)
	d.must(err)
	_, err = db.ExecContext(d.Context(), script)
	d.must(errors.Join(err, db.Close()))
}

// withHolds has the hold "case" on file 1, and the released "over" on file 2. Its obligation would be met.
func withHolds(t *testing.T) workdir {
	d := newWorkdir(t)
	d.promise(", saves: true", within("10y"))
	d.run(0, "hold add case --store a --match 1 --from 2020-01-01 --reason dispute")
	d.run(0, "hold add over --store a --match 2 --reason dispute")
	d.run(0, "hold release over --reason settled")
	return d
}

func inCase(change string) string { return "UPDATE holds SET " + change + " WHERE name = 'case'" }

func inBody(path, value string) string {
	return inCase("body = json_set(body, '$." + path + "', " + value + ")")
}

const forgedHold = `INSERT INTO holds (id, name, store, kind, identity, body, placed_at)
	VALUES ('x', 'forged', 'a', 'folder', 'folder:a', '{"id":"x","name":"forged","match":"*"}', 1)`

func TestARowThatDisagreesStopsDeletionUntilItIsRepaired(t *testing.T) {
	for name, c := range map[string]struct{ script, says, needs string }{
		"pattern":        {inBody("match", "'7'"), "its pattern", "--match 7 --match 1"},
		"its digest":     {inBody("match", "(SELECT body ->> '$.hold.match' FROM audit_records WHERE seq = 0)"), "its pattern", "--match 1"},
		"period":         {inBody("to", "'2021-01-01T00:00:00Z'"), "its period", ""},
		"name":           {inBody("name", "'over'"), "its name", ""},
		"name column":    {inCase("name = 'over'"), "its name", ""},
		"pins":           {inBody("pins", `json('["7"]')`), "its pins", ""},
		"unresolved":     {inBody("unresolved", `json('{"address":"elsewhere"}')`), "its unresolved", ""},
		"place":          {inCase("identity = 'folder:b', store = 'b', kind = 'redis'"), "its identity, kind and store", ""},
		"released":       {inCase("released_at = 1"), "its released_at", ""},
		"not a time":     {inCase("released_at = datetime()"), "cannot be read", ""},
		"not JSON":       {inCase("body = '{'"), "cannot be read", "--match 1"},
		"release undone": {"UPDATE holds SET released_at = NULL", "its released_at", ""},
		"deleted":        {"DELETE FROM holds", "has no row", "--match 1"},
		"inserted":       {forgedHold, "no record", "--drop-unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			d := withHolds(t)
			d.sql(c.script)
			d.wantStopped(c.says, "keeptil state repair")
			d.run(4, "prove --json").json(`"verdict":"unknown"`, c.says)
			d.run(0, "hold list").err(c.says)
			if c.needs != "" {
				d.run(4, "state repair").out("Not repaired", c.says)
			}
			d.run(0, "state repair "+c.needs).out("Repaired", c.says)
			d.run(0, "audit verify")
			d.run(0, "apply --yes")
			d.wantFiles("a", "1 young")
		})
	}
}

// wantStopped checks that nothing is deleted, that saving goes on, and that the commands say why.
func (d workdir) wantStopped(parts ...string) {
	d.Helper()
	for _, line := range []string{"plan", "apply --yes"} {
		got := d.run(1, line)
		d.wantIn(got.stdout+got.stderr, parts...)
	}
	d.wantFiles("a", startingFiles)
	for _, rule := range []string{"extended", "copied"} {
		if saved, err := folder.Read("a", rule); len(saved) != 5 {
			d.Errorf("%d files were %s (%v)", len(saved), rule, err)
		}
	}
	d.run(4, "audit verify").err(parts[0])
}

func TestAHoldWhoseRowIsLostCanBeReleased(t *testing.T) {
	for name, script := range map[string]string{
		"deleted":  "DELETE FROM holds WHERE name = 'case'",
		"pattern":  inBody("match", "'7'"),
		"released": inCase("released_at = 1"),
		"salt":     "UPDATE memos SET value = x'00' WHERE identity = 'audit log'",
		"no salt":  "DELETE FROM memos WHERE identity = 'audit log'",
	} {
		t.Run(name, func(t *testing.T) {
			d := withHolds(t)
			d.sql(script)
			d.wantStopped(`"case"`)
			d.run(1, "hold add anew --store a --match 3 --reason dispute").err("is recorded")
			d.run(0, "hold release case --reason replaced")
			d.run(0, "audit verify")
			d.run(0, "apply --yes")
			d.wantFiles("a", "3 young")
		})
	}
}

func TestAForgedNameReleasesNothingElse(t *testing.T) {
	d := withHolds(t)
	d.run(0, "hold add other --store a --match 3 --reason dispute")
	d.sql(inCase("name = 'other', body = json_set(body, '$.name', 'other')"))
	d.run(0, "hold release other --reason settled")
	d.run(0, "state repair")
	d.run(0, "apply --yes")
	d.wantFiles("a", "1 young")
}

func TestAHoldsRecordThatIsChangedStopsDeletion(t *testing.T) {
	for says, script := range map[string]string{
		"record 0 was edited":  `UPDATE audit_records SET body = replace(body, '2020-', '2040-') WHERE seq = 0;` + inBody("from", "'2040-01-01T00:00:00Z'"),
		"record 0 was dropped": "DELETE FROM audit_records WHERE seq = 0; DELETE FROM holds WHERE name = 'case'",
	} {
		t.Run(says, func(t *testing.T) {
			d := withHolds(t)
			d.sql(script)
			d.wantStopped("audit log does not verify", says)
			d.run(4, "prove")
			d.run(4, "state repair").err(says)
		})
	}
}

func TestARowThatChangesDuringARunStopsIt(t *testing.T) {
	d := withHolds(t)
	d.policy("a: path: a, batch_size: 1")
	folderFault = func(step storetest.Step) error {
		if step.Call == storetest.Acted {
			d.sql(inBody("match", "'7'"))
		}
		return nil
	}
	d.run(1, "apply --yes").err(`"case"`)
	d.wantFiles("a", "1 3 4 young")
}

func TestPlanComparesTheRowsWithoutTheKey(t *testing.T) {
	d := withHolds(t)
	d.must(os.Remove(".keeptil/audit.key"))
	d.run(0, "plan")
	d.sql(inCase("released_at = 1"))
	d.run(1, "plan --json").json("hold_disagrees", "released_at")
}

func TestARenamedStoreAndARemovedMarkerLeaveTheHoldsInAgreement(t *testing.T) {
	d := withHolds(t)
	d.must(os.CopyFS("copy", os.DirFS("a")))
	d.write("copy/identity", "copy")
	d.policy("renamed: path: a", "copy: path: copy")
	d.run(0, "hold release case --reason copied --unsafe-marker-in copy")
	d.run(0, "apply --yes")
	d.wantFiles("a", "1 young")
	d.run(0, "audit list").out("amendment", "on renamed")
	d.run(0, "audit verify")
}

func TestARowThatDisagreesInPostgres(t *testing.T) {
	server := testserver.Postgres(t)
	d := newWorkdir(t)
	t.Setenv("STATE", server.URL())
	d.promise(", saves: true", "state: ${STATE}\n")
	d.run(0, "hold add case --store a --match 1 --reason dispute")
	db, err := sql.Open("pgx", server.URL())
	d.must(err)
	_, err = db.ExecContext(t.Context(), `UPDATE keeptil.holds SET released_at = 1, body = replace(body, '"match":"1"', '"match":"7"')`)
	d.must(errors.Join(err, db.Close()))
	d.wantStopped("its pattern and released_at")
	d.run(0, "state repair --match 1")
	d.run(0, "apply --yes")
	d.wantFiles("a", "1 young")
}
