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
// no index, so without it each batch of a long expiry would read whole tables, and its time would be quadratic.
//
// It holds for rows that writers have finished with: the statistics of a committed file, and a file that has ended.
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

var endsOfFiles = mappedColumn{"data_file", "end_snapshot"}

// MapPages prepares for an expiry of many batches. It reads a zone at a time, so that no transaction is long.
func (c *Catalog) MapPages(ctx context.Context) error {
	if c.Address.Dialect != sqldb.Postgres || c.pages != nil {
		return nil
	}
	var snapshot, file int64
	var rangeScans bool
	err := c.db.QueryRowContext(ctx, fmt.Sprintf(
		"SELECT (SELECT max(snapshot_id) FROM %s), (SELECT coalesce(max(data_file_id), -1) FROM %s), current_setting('server_version_num')::int >= 140000",
		c.table("snapshot"), c.table("data_file"))).Scan(&snapshot, &file, &rangeScans)
	if err != nil || !rangeScans {
		return err
	}
	upTo := map[mappedColumn]int64{endsOfFiles: snapshot}
	for _, table := range perDataFile {
		if table != "data_file" && c.has(table, "data_file_id") {
			upTo[mappedColumn{table, "data_file_id"}] = file
		}
	}
	pages := map[mappedColumn]pageMap{}
	for at := range upTo {
		m := pageMap{upTo: upTo[at]}
		var size int64
		// A partitioned table or a view has no file, and a table with heirs has rows in others.
		err := c.db.QueryRowContext(ctx, `SELECT coalesce(pg_relation_filenode(oid), 0),
			CASE WHEN relhassubclass THEN 0 ELSE pg_relation_size(oid) / current_setting('block_size')::int END FROM pg_class WHERE oid = $1::regclass`,
			c.table(at.table)).Scan(&m.file, &size)
		for i := 0; err == nil && int64(i)*zonePages < size; i++ {
			var z zone
			err = c.db.QueryRowContext(ctx, fmt.Sprintf("SELECT coalesce(min(%s), %d), coalesce(max(%[1]s), -1) FROM %[3]s WHERE %s",
				at.column, int64(math.MaxInt64), c.table(at.table), inZones(i, i))).Scan(&z.least, &z.greatest)
			m.zones = append(m.zones, z)
		}
		if err != nil {
			return fmt.Errorf("map the pages of %s%s: %w", tablePrefix, at.table, err)
		}
		if len(m.zones) > 1 {
			pages[at] = m
		}
	}
	c.pages = pages
	return nil
}

func inZones(first, last int) string {
	return fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", int64(first)*zonePages, int64(last+1)*zonePages)
}

// onPages returns a condition, with its AND, that every row meets whose value lies from least to greatest. It may be empty.
func (t Tx) onPages(ctx context.Context, at mappedColumn, least, greatest int64) (string, error) {
	m, mapped := t.pages[at]
	if !mapped || greatest > m.upTo {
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
