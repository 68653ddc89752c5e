package catalog

import (
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// pageMap spares each batch of a long expiry or cleanup from reading whole tables, since DuckLake makes no index.
// It holds for rows that writers have finished with: the statistics of a committed file, and a file that has ended or is queued.
type pageMap struct {
	sqldb.ZoneMap
	// upTo is the highest value whose rows were all committed before the map was begun.
	upTo int64
}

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

// mapColumn maps a column once, up to the highest value that another has now.
func (c *Catalog) mapColumn(ctx context.Context, at, upTo mappedColumn) error {
	if _, done := c.pages[at]; done || c.Address.Dialect != sqldb.Postgres {
		return nil
	}
	var m pageMap
	err := c.db.QueryRowContext(ctx, fmt.Sprintf("SELECT coalesce(max(%s), -1) FROM %s", upTo.column, c.table(upTo.table))).Scan(&m.upTo)
	if err == nil {
		m.ZoneMap, err = c.db.MapZones(ctx, c.table(at.table), at.column)
	}
	if err != nil {
		return fmt.Errorf("map the pages of %s%s: %w", tablePrefix, at.table, err)
	}
	c.pages[at] = m
	return nil
}

// onPages returns a condition, with its AND, that every row meets whose value lies from least to greatest. It may be empty.
func (t Tx) onPages(ctx context.Context, at mappedColumn, least, greatest int64) (string, error) {
	if greatest > t.pages[at].upTo {
		return "", nil
	}
	return t.pages[at].Narrow(ctx, t.q, least, greatest)
}
