package catalog

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// scrubKey is that of a row in the metadata table. There it changes in the same transaction as what is erased, and every state sees it.
const scrubKey = "keeptil_scrub"

// ScrubRecord tells whether anything has been erased from the catalog since it was last scrubbed.
type ScrubRecord struct {
	// Erasures counts keeptil's own, and Scrubbed those of them that came before the last scrub.
	Erasures int64 `json:"erasures"`
	Scrubbed int64 `json:"scrubbed"`
	// Scrubs counts the scrubs that were finished.
	Scrubs int64 `json:"scrubs"`
	Extent
	// Left names the first few of the tables that the last scrub could not rewrite, by the reason.
	Left map[string]string `json:"left,omitempty"`
}

// Extent shows what other programs have erased: their expiries raise Expired, and their cleanups lower Queued.
type Extent struct {
	Expired int64 `json:"expired"`
	Queued  int64 `json:"queued"`
}

// ScrubRecord is the zero value for a lake that has none.
func (t Tx) ScrubRecord(ctx context.Context) (record ScrubRecord, err error) {
	args := t.args()
	texts, err := sqldb.Column[string](ctx, t.q, "SELECT value FROM "+t.table("metadata")+" WHERE "+t.quote("key")+" = "+args.Add(scrubKey), args.Values...)
	if err != nil || len(texts) == 0 {
		return record, err
	}
	if err := json.Unmarshal([]byte(texts[0]), &record); err != nil {
		return record, fmt.Errorf("the catalog's row %s: %w", scrubKey, err)
	}
	return record, nil
}

func (t Tx) changeScrubRecord(ctx context.Context, change func(*ScrubRecord)) error {
	record, err := t.ScrubRecord(ctx)
	if err != nil {
		return err
	}
	change(&record)
	return t.SetMetadata(ctx, map[string]string{scrubKey: string(storekit.Encode(record))})
}

// NoteErasure is for a transaction that takes values out of the catalog: inlined rows, statistics, partition values or paths.
func (t Tx) NoteErasure(ctx context.Context) error {
	return t.changeScrubRecord(ctx, func(record *ScrubRecord) { record.Erasures++ })
}

// NoteEmptyExpiry is for a transaction that expires snapshots and erases nothing with them.
func (t Tx) NoteEmptyExpiry(ctx context.Context, snapshots int) error {
	return t.changeScrubRecord(ctx, func(record *ScrubRecord) { record.Expired += int64(snapshots) })
}

// ErasesWithout reports whether an expiry that leaves only some snapshots, which are in order, takes a file, a table or an inlined row.
func (t Tx) ErasesWithout(ctx context.Context, remaining []int64) (bool, error) {
	inlined, err := t.inlinedTables(ctx)
	if err != nil {
		return false, err
	}
	tables := append([]string{string(DataFile), "table"}, storekit.Map(inlined, func(i inlinedTable) string { return i.name })...)
	for _, table := range tables {
		ended := fmt.Sprint("end_snapshot <= ", remaining[len(remaining)-1])
		if table == "table" { // a rename ends a row too
			ended += " AND table_id NOT IN (SELECT table_id FROM " + t.table(table) + " WHERE end_snapshot IS NULL)"
		}
		err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
			var span Span
			if err := rows.Scan(&span.Begin, &span.End); err != nil || span.HasAny(remaining) {
				return err
			}
			return retention.ErrEnough
		}, "SELECT "+spanColumns+" FROM "+t.table(table)+" WHERE "+ended)
		found, err := storekit.EndedEarly(err)
		if found || err != nil {
			return found, err
		}
	}
	return false, nil
}

func (t Tx) extent(ctx context.Context) (e Extent, err error) {
	query := fmt.Sprintf("SELECT max(snapshot_id) + 1 - count(*), (SELECT count(*) FROM %s) FROM %s", t.table(queueTable), t.table("snapshot"))
	err = t.q.QueryRowContext(ctx, query).Scan(&e.Expired, &e.Queued)
	return e, err
}

// NeedsScrub reports whether the database may still have the bytes of something that was erased from the catalog.
func (t Tx) NeedsScrub(ctx context.Context) (bool, error) {
	record, err := t.ScrubRecord(ctx)
	if err != nil || record.Erasures != record.Scrubbed {
		return err == nil, err
	}
	now, err := t.extent(ctx)
	return now.Expired != record.Expired || now.Queued < record.Queued, err
}

// Scrub rewrites the catalog without the bytes of its deleted rows. If other sessions are in the way, retry.IsBusy is true of its error.
func (c *Catalog) Scrub(ctx context.Context) error {
	// What is erased from here on may or may not be scrubbed, and so stays to be done.
	var before ScrubRecord
	err := c.Read(ctx, func(tx Tx) (err error) {
		before, err = tx.ScrubRecord(ctx)
		if err == nil {
			before.Extent, err = tx.extent(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	var left map[string][]string
	switch c.Address.Dialect {
	case sqldb.SQLite:
		err = c.db.ScrubSQLite(ctx)
	case sqldb.DuckDB:
		err = c.db.ScrubDuckDB(ctx, c.Address.File)
		err = errors.Join(err, c.connect(ctx))
	case sqldb.Postgres, sqldb.MySQL:
		left, err = c.scrubTables(ctx)
	}
	if err != nil {
		return err
	}
	return c.Write(ctx, func(tx Tx) error {
		return tx.changeScrubRecord(ctx, func(record *ScrubRecord) {
			record.Scrubbed = before.Erasures
			record.Extent = before.Extent
			record.Left = map[string]string{}
			for reason, tables := range left {
				record.Left[reason] = storekit.FirstFew(tables)
			}
			record.Scrubs++
		})
	})
}

// withValues are the tables that can have a row's values, apart from the inlined ones. A path has those of its partition.
var withValues = append([]string{"table_column_stats", string(DeleteFile), queueTable}, perDataFile...)

func (c *Catalog) scrubTables(ctx context.Context) (left map[string][]string, err error) {
	if err := c.readColumns(ctx); err != nil {
		return nil, err
	}
	clear(c.pages) // the rows move
	left = map[string][]string{}
	for _, table := range slices.Sorted(maps.Keys(c.columns)) {
		isInlined := strings.HasPrefix(table, inlinedRows) && table != "inlined_data_tables"
		if !isInlined && !slices.Contains(withValues, table) {
			continue
		}
		err := c.db.ScrubTable(ctx, c.table(table))
		if errors.Is(err, sqldb.ErrNotAllowed) || errors.Is(err, sqldb.ErrTooLarge) {
			left[err.Error()] = append(left[err.Error()], tablePrefix+table)
		} else if err != nil {
			return nil, err
		}
	}
	return left, nil
}
