package ducklake_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMappedPagesMissNoRow(t *testing.T) {
	ctx, db := t.Context(), testserver.Postgres(t)
	must(t, (&sample.Lake{DB: db.DB}).Create(ctx, t.TempDir(), time.Now()))
	exec := func(statement string) {
		t.Helper()
		_, err := db.ExecContext(ctx, statement)
		must(t, err)
	}
	// File i is only in snapshot i. The wide rows fill several zones.
	write := func(first, last int) {
		ids := fmt.Sprintf(" FROM generate_series(%d, %d) i", first, last)
		exec("INSERT INTO ducklake_snapshot SELECT i, now()" + ids)
		exec("INSERT INTO ducklake_data_file (data_file_id, table_id, begin_snapshot, end_snapshot, path, path_is_relative) SELECT i, 1, i, i + 1, lpad(i::text, 900), false" + ids)
		exec("INSERT INTO ducklake_file_column_stats (data_file_id, min_value) SELECT i, lpad('', 900)" + ids)
	}
	write(1, 3000)
	var address sqldb.Address
	must(t, address.UnmarshalText([]byte(db.URL())))
	c, err := catalog.Open(ctx, address, "", true)
	must(t, err)
	defer c.Close()
	must(t, c.MapPages(ctx))

	var after int64
	expire := func(what string, last int64) {
		t.Helper()
		expiry := catalog.Expiry{After: after, Now: time.Now()}
		for after < last {
			after++
			expiry.Snapshots = append(expiry.Snapshots, after)
		}
		must(t, c.Write(ctx, func(tx catalog.Tx) error { return tx.Expire(ctx, expiry) }))
		for _, table := range []string{"data_file", "file_column_stats"} {
			var first int64
			must(t, db.QueryRowContext(ctx, "SELECT min(data_file_id) FROM ducklake_"+table).Scan(&first))
			equal(t, what+": the first row of "+table, last+1, first)
		}
	}
	expire("at the start", 700)
	expire("across zones", 1900)
	exec("VACUUM FULL ducklake_file_column_stats")
	expire("after a rewrite", 2500)
	exec("VACUUM ducklake_data_file")
	write(3001, 3400)
	expire("with newer rows in freed pages", 3300)

	must(t, c.MapQueue(ctx))
	for _, ids := range [][]int64{{1}, {2, 700, 1900}, {3299, 3300}} {
		queued := func() (found []int64) {
			must(t, c.Read(ctx, func(tx catalog.Tx) error {
				return tx.EachQueuedOf(ctx, ids, func(q catalog.Queued) error {
					found = append(found, q.FileID)
					return nil
				})
			}))
			return slices.Sorted(slices.Values(found))
		}
		equal(t, "the queue's rows", ids, queued())
		must(t, c.Write(ctx, func(tx catalog.Tx) error { return tx.Unqueue(ctx, ids) }))
		equal(t, "what is left of them", nil, queued())
	}
}
