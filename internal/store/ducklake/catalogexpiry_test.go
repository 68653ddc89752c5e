package ducklake_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// bareCatalog is a catalog on PostgreSQL with the snapshots 0 to 9, whose other rows a test writes by hand.
type bareCatalog struct {
	*catalog.Catalog
	t  *testing.T
	db *sqldb.DB
}

func newBareCatalog(t *testing.T) bareCatalog {
	db := testserver.Postgres(t)
	must(t, (&sample.Lake{DB: db.DB}).Create(t.Context(), t.TempDir(), time.Now()))
	var address sqldb.Address
	must(t, address.UnmarshalText([]byte(db.URL())))
	opened, err := catalog.Open(t.Context(), address, "", true)
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	c := bareCatalog{opened, t, db.DB}
	c.exec("INSERT INTO ducklake_snapshot SELECT i, now() FROM generate_series(1, 9) i",
		`INSERT INTO ducklake_table (table_id, table_uuid, begin_snapshot, schema_id, table_name, path, path_is_relative)
		VALUES (1, gen_random_uuid(), 0, 0, 'near', 'it''s "{a,b}"/', true), (2, gen_random_uuid(), 0, 0, 'far', '/far/', false)`)
	return c
}

func (c bareCatalog) exec(statements ...string) {
	c.t.Helper()
	must(c.t, sqldb.ExecAll(c.t.Context(), c.db, statements...))
}

func (c bareCatalog) addFiles(rows string) {
	c.t.Helper()
	c.exec("INSERT INTO ducklake_data_file (data_file_id, table_id, begin_snapshot, end_snapshot, path, path_is_relative) VALUES " + rows)
}

func (c bareCatalog) expire(snapshots ...int64) error {
	return c.Write(c.t.Context(), func(tx catalog.Tx) error {
		return tx.Expire(c.t.Context(), catalog.Expiry{Snapshots: snapshots, Now: time.Now()})
	})
}

func (c bareCatalog) column(query string) []string {
	c.t.Helper()
	values, err := sqldb.Column[string](c.t.Context(), c.db, query)
	must(c.t, err)
	return values
}

func TestTheServerQueuesFilesUnderTheirWholePaths(t *testing.T) {
	c := newBareCatalog(t)
	c.addFiles("(1, 1, 1, 2, 'a', true), (2, 1, 1, 2, '/b', false), (3, 2, 1, 2, 'c', true), (4, 7, 1, 2, '/d', false)")
	c.exec("INSERT INTO ducklake_delete_file (delete_file_id, table_id, begin_snapshot, data_file_id, path, path_is_relative) VALUES (5, 2, 1, 3, 'e', true)")
	must(t, c.expire(1))
	var queued []string
	must(t, c.Read(t.Context(), func(tx catalog.Tx) error {
		return tx.EachQueued(t.Context(), func(q catalog.Queued) error {
			queued = append(queued, fmt.Sprint(q.FileID, q.Path))
			return nil
		})
	}))
	equal(t, "the queue", []string{`1 {main/it's "{a,b}"/a true}`, "2 {/b false}", "3 {/far/c false}", "4 {/d false}", "5 {/far/e false}"}, queued)
}

func TestAFileThatCannotBePlacedStopsAnExpiry(t *testing.T) {
	c := newBareCatalog(t)
	for _, row := range []string{"(2, 7, 1, 2, 'b', true)", "(2, 1, 1, 2, NULL, true)", "(2, 1, 1, 2, 'b', NULL)"} {
		c.exec("DELETE FROM ducklake_data_file")
		c.addFiles("(1, 1, 1, 2, 'a', true), " + row)
		err := c.expire(1)
		if err == nil || !strings.Contains(err.Error(), "data_file 2 ") {
			t.Errorf("with the file %s, the expiry gave %v", row, err)
		}
		equal(t, "the snapshots, files and queued files", []string{"10 2 0"}, c.column(`SELECT concat_ws(' ', (SELECT count(*) FROM ducklake_snapshot),
			(SELECT count(*) FROM ducklake_data_file), (SELECT count(*) FROM ducklake_files_scheduled_for_deletion))`))
	}
}

func TestAnExpiryFreesExactlyTheSpansThatHaveNoSnapshot(t *testing.T) {
	c := newBareCatalog(t)
	c.exec(`INSERT INTO ducklake_data_file (data_file_id, table_id, begin_snapshot, end_snapshot, path, path_is_relative)
		SELECT 10 * b + e, 1, b, e, 'a', true FROM generate_series(0, 8) b, generate_series(b + 1, 9) e`)
	must(t, c.expire(1, 2, 4, 6, 7))
	equal(t, "the queued files, whose ids are their spans", []string{"12", "13", "23", "45", "67", "68", "78"},
		c.column("SELECT data_file_id::text FROM ducklake_files_scheduled_for_deletion ORDER BY 1"))
}

func TestAnExpirySeesAnInlinedTableThatIsMadeBetweenItsBatches(t *testing.T) {
	c := newBareCatalog(t)
	must(t, c.expire(1))
	c.exec("CREATE TABLE ducklake_inlined_data_1_1 (row_id bigint, begin_snapshot bigint, end_snapshot bigint)",
		"INSERT INTO ducklake_inlined_data_1_1 VALUES (1, 2, 3), (2, 2, 4)",
		"INSERT INTO ducklake_inlined_data_tables VALUES (1, 'ducklake_inlined_data_1_1', 1)")
	must(t, c.expire(2))
	equal(t, "the inlined rows", []string{"2"}, c.column("SELECT row_id::text FROM ducklake_inlined_data_1_1"))
}

func TestATimeThatCannotBeRightStopsAReadOfSnapshots(t *testing.T) {
	c := newBareCatalog(t)
	for _, value := range []string{"NULL", "'infinity'", "'-infinity'", "'1970-01-01'"} {
		c.exec("UPDATE ducklake_snapshot SET snapshot_time = " + value + " WHERE snapshot_id = 4")
		_, err := c.SnapshotsInTurn(t.Context())
		if err == nil || !strings.HasPrefix(err.Error(), "snapshot 4: unreadable time") {
			t.Errorf("the time %s gave %v", value, err)
		}
	}
}
