package ducklake_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// peopleHistory has each person in partitions, lists, structs, inlined rows, updates, compactions and a renamed column.
const peopleHistory = `CALL lake.set_option('parquet_compression', 'uncompressed');
CREATE TABLE t (v BIGINT, mail VARCHAR, secret VARCHAR);
ALTER TABLE t SET PARTITIONED BY (mail);
CREATE TABLE shared (v BIGINT, members STRUCT(mail VARCHAR, role INT)[], secret VARCHAR, tags VARCHAR[]);
CREATE MACRO mail(i) AS 'P' || i % 3 || '@example.com';
CREATE MACRO rows_of(a, b) AS TABLE SELECT i, mail(i), 'secret-' || i % 3 || '-' FROM range(a, b) r(i);
CREATE MACRO shared_of(a, b) AS TABLE SELECT i, [{mail: 'it''s, x', role: 0}, {mail: mail(i), role: 1}], 'secret-' || i % 3 || '-',
	CASE WHEN i % 4 > 0 THEN ['secret-' || i % 3 || '-', NULL] END FROM range(a, b) r(i);
INSERT INTO t FROM rows_of(0, 60); INSERT INTO shared FROM shared_of(0, 60);
INSERT INTO t FROM rows_of(60, 120); INSERT INTO shared FROM shared_of(60, 120);
CALL ducklake_merge_adjacent_files('lake');
DELETE FROM t WHERE v < 50; DELETE FROM shared WHERE v < 30;
CALL ducklake_rewrite_data_files('lake', 'shared', delete_threshold => 0);
UPDATE shared SET v = v + 1000 WHERE v BETWEEN 40 AND 43;
INSERT INTO t FROM rows_of(120, 124); DELETE FROM t WHERE v = 121;
ALTER TABLE t RENAME COLUMN secret TO note; ALTER TABLE shared RENAME COLUMN members TO people;
INSERT INTO shared FROM shared_of(124, 128)`

func TestTheExtensionReadsEverySnapshotAfterAnErasure(t *testing.T) {
	for _, c := range []struct {
		dialect sqldb.Dialect
		bucket  func(testing.TB) testserver.Bucket
		options string
	}{{sqldb.DuckDB, nil, ""}, {sqldb.Postgres, testserver.S3, ", ENCRYPTED"}} {
		t.Run(string(c.dialect), func(t *testing.T) {
			l := newRealLake(t, 0, c.dialect, c.bucket, c.options)
			l.sql(strings.ReplaceAll(peopleHistory, "CREATE MACRO", "CREATE TEMP MACRO"))
			snapshots := l.snapshots()[4:]
			read := func(ofT, ofShared string) []string {
				var queries []string
				for _, id := range snapshots {
					queries = append(queries,
						fmt.Sprintf("SELECT '>%d t ' || rowid || ' ' || x::VARCHAR FROM t x AT (VERSION => %[1]d) WHERE %s", id, ofT),
						fmt.Sprintf("SELECT '>%d s ' || rowid || ' ' || v || ' ' || (%s)::VARCHAR FROM shared AT (VERSION => %[1]d)", id, ofShared))
				}
				return slices.Sorted(slices.Values(l.sql(queries...)))
			}
			want := read("v % 3 <> 1", "CASE WHEN v % 1000 % 3 = 1 THEN (NULL, NULL) ELSE (secret, tags) END")
			b := l.bench(l.storage + "personal:\n  - {table: t, find: {email: mail}}\n  - {table: shared, find: {email: people.mail}, clear: [people, secret, tags]}\n")
			b.Erase("ticket", "email=p1@example.com")
			b.MustApply()
			b.RequireStatus("ticket", erasure.Done)
			equal(t, "the history", want, read("true", "(secret, tags)"))
			equal(t, "the cleared rows, by a filter", l.sql("SELECT '>' || count(*) FROM shared WHERE v % 1000 % 3 = 1"), l.sql("SELECT '>' || count(*) FROM shared WHERE secret IS NULL"))
			if c.bucket == nil {
				l.hasNoTraceOf(b, "secret-1-", "P1@example.com", "P1%40example.com")
				equal(t, "the folders", false, strings.Contains(fmt.Sprint(l.stored()), "P1"))
			}
			l.sql("INSERT INTO t VALUES (1, 'P1@example.com', 'back')", "DELETE FROM shared WHERE v = 100", "CALL ducklake_flush_inlined_data('lake')", "CALL ducklake_merge_adjacent_files('lake')")
			equal(t, "the history after more work", want, read("true", "(secret, tags)"))
		})
	}
}
