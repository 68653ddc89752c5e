package catalog

import (
	"context"
	"fmt"
	"math"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// zonePages is how many of PostgreSQL's pages a zone has: 512 KiB of them.
const zonePages = 64

// pageMap knows which pages of a PostgreSQL table have which values of a column. DuckLake makes
// no index, so without it each batch of a long expiry or cleanup would read whole tables, and its time would be quadratic.
//
// It holds for rows that writers have finished with: the statistics of a committed file, and a file that has ended or is queued.
type pageMap struct {
	// file changes when the table is rewritten, which moves every row.
	file int64
	// upTo is the highest value whose rows were all committed before the map was begun.
	upTo  int64
	zones []zone
}

// zone has the least and the greatest value in some pages.
type zone struct{ least, greatest int64 }

type mappedColumn struct{ table, column string }

var (
	endsOfFiles = mappedColumn{"data_file", "end_snapshot"}
	queuedIDs   = mappedColumn{queueTable, "data_file_id"}
)

// MapPages prepares for an expiry of many batches.
func (c *Catalog) MapPages(ctx context.Context) error {
	err := c.mapColumn(ctx, endsOfFiles, mappedColumn{"snapshot", "snapshot_id"})
	for _, table := range perDataFile {
		if err == nil && table != "data_file" && c.has(table, "data_file_id") {
			err = c.mapColumn(ctx, mappedColumn{table, "data_file_id"}, mappedColumn{"data_file", "data_file_id"})
		}
	}
	return err
}

// MapQueue prepares for a cleanup of many batches. EachQueuedOf may miss a file that is queued later, which then waits for the next run.
func (c *Catalog) MapQueue(ctx context.Context) error { return c.mapColumn(ctx, queuedIDs, queuedIDs) }

// mapColumn maps a column once, up to the highest value that another has now. It reads a zone at a time, so that no transaction is long.
func (c *Catalog) mapColumn(ctx context.Context, at, upTo mappedColumn) error {
	if _, done := c.pages[at]; done || c.Address.Dialect != sqldb.Postgres {
		return nil
	}
	var m pageMap
	var size int64
	// A partitioned table or a view has no file, a table with heirs has rows in others, and before 14 no scan takes a range of pages.
	err := c.db.QueryRowContext(ctx, fmt.Sprintf(`SELECT (SELECT coalesce(max(%s), -1) FROM %s), coalesce(pg_relation_filenode(oid), 0),
		CASE WHEN relhassubclass OR current_setting('server_version_num')::int < 140000 THEN 0
		ELSE pg_relation_size(oid) / current_setting('block_size')::int END FROM pg_class WHERE oid = $1::regclass`, upTo.column, c.table(upTo.table)),
		c.table(at.table)).Scan(&m.upTo, &m.file, &size)
	for i := 0; err == nil && int64(i)*zonePages < size; i++ {
		var z zone
		err = c.db.QueryRowContext(ctx, fmt.Sprintf("SELECT coalesce(min(%s), %d), coalesce(max(%[1]s), -1) FROM %[3]s WHERE %s",
			at.column, int64(math.MaxInt64), c.table(at.table), inZones(i, i))).Scan(&z.least, &z.greatest)
		m.zones = append(m.zones, z)
	}
	if err != nil {
		return fmt.Errorf("map the pages of %s%s: %w", tablePrefix, at.table, err)
	}
	if c.pages == nil {
		c.pages = map[mappedColumn]pageMap{}
	}
	c.pages[at] = m
	return nil
}

func inZones(first, last int) string {
	return fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", int64(first)*zonePages, int64(last+1)*zonePages)
}

// onPages returns a condition, with its AND, that every row meets whose value lies from least to greatest. It may be empty.
func (t Tx) onPages(ctx context.Context, at mappedColumn, least, greatest int64) (string, error) {
	m := t.pages[at]
	if len(m.zones) < 2 || greatest > m.upTo {
		return "", nil
	}
	// The lock is the one that a delete takes. It keeps out a rewrite from here on.
	var file int64
	err := t.execAll(ctx, "LOCK "+t.table(at.table)+" IN ROW EXCLUSIVE MODE")
	if err == nil {
		err = t.q.QueryRowContext(ctx, "SELECT pg_relation_filenode($1::regclass)", t.table(at.table)).Scan(&file)
	}
	if err != nil || file != m.file {
		return "", err
	}
	first, last := len(m.zones), -1
	for i, z := range m.zones {
		if z.least <= greatest && z.greatest >= least {
			first, last = min(first, i), i
		}
	}
	return " AND " + inZones(first, last), nil
}
