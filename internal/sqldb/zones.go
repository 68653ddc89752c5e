package sqldb

import (
	"context"
	"fmt"
	"math"
)

// zonePages is how many of PostgreSQL's pages a zone has: 512 KiB of them.
const zonePages = 64

// ZoneMap knows which pages of a PostgreSQL table have which values of a column of ids. It stands in for an index that
// keeptil may not make. Without either, each batch of a long job would read the whole table, and the time would be quadratic.
//
// It holds only for rows that were committed before it was made, and that have not been updated since. The zero map narrows nothing.
type ZoneMap struct {
	table string
	// file changes when the table is rewritten, which moves every row.
	file  int64
	zones []zone
}

// zone has the least and the greatest value in some pages.
type zone struct{ least, greatest int64 }

// MapZones reads a zone at a time, so that no transaction is long. The names must be quoted already.
func (db *DB) MapZones(ctx context.Context, table, column string) (ZoneMap, error) {
	m := ZoneMap{table: table}
	var pages int64
	// A partitioned table or a view has no file, a table with heirs has rows in others, and before 14 no scan takes a range of pages.
	err := db.QueryRowContext(ctx, `SELECT coalesce(pg_relation_filenode(oid), 0),
		CASE WHEN relhassubclass OR current_setting('server_version_num')::int < 140000 THEN 0
		ELSE pg_relation_size(oid) / current_setting('block_size')::int END FROM pg_class WHERE oid = $1::regclass`, table).Scan(&m.file, &pages)
	for i := 0; err == nil && int64(i)*zonePages < pages; i++ {
		var z zone
		err = db.QueryRowContext(ctx, fmt.Sprintf("SELECT coalesce(min(%s), %d), coalesce(max(%[1]s), -1) FROM %[3]s WHERE %s",
			column, int64(math.MaxInt64), table, inZones(i, i))).Scan(&z.least, &z.greatest)
		m.zones = append(m.zones, z)
	}
	return m, err
}

func inZones(first, last int) string {
	return fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", int64(first)*zonePages, int64(last+1)*zonePages)
}

// Narrow returns a condition, with its AND, that every row meets whose value lies from least to greatest.
// It may be empty, and it holds until the end of the transaction.
func (m ZoneMap) Narrow(ctx context.Context, tx Querier, least, greatest int64) (string, error) {
	if len(m.zones) < 2 {
		return "", nil
	}
	// The lock is the one that a delete takes. It keeps out a rewrite from here on.
	var file int64
	err := ExecAll(ctx, tx, "LOCK "+m.table+" IN ROW EXCLUSIVE MODE")
	if err == nil {
		err = tx.QueryRowContext(ctx, "SELECT pg_relation_filenode($1::regclass)", m.table).Scan(&file)
	}
	if err != nil || file != m.file {
		return "", err
	}
	first, last := len(m.zones), -1
	for i, z := range m.zones {
		if z.least <= greatest && z.greatest >= least {
			first = min(first, i)
			last = i
		}
	}
	return " AND " + inZones(first, last), nil
}
