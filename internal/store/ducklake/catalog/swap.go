package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// ErrTouched says that a swap was not made, since its files may lack what another transaction has committed.
var ErrTouched = errors.New("another transaction changed the table meanwhile")

// Head is the newest snapshot, with the counters that the next one starts from.
type Head struct {
	Snapshot
	SchemaVersion, NextCatalogID, NextFileID int64
}

// Head reads it.
func (t Tx) Head(ctx context.Context) (h Head, err error) {
	query := fmt.Sprintf("SELECT snapshot_id, snapshot_time, schema_version, next_catalog_id, next_file_id FROM %s ORDER BY 1 DESC LIMIT 1", t.table("snapshot"))
	err = t.q.QueryRowContext(ctx, query).Scan(&h.ID, sqldb.Instant{Into: &h.Time}, &h.SchemaVersion, &h.NextCatalogID, &h.NextFileID)
	return h, err
}

// Swap is a snapshot that moves rows of one table to other files.
type Swap struct {
	Table int64
	// Base is the snapshot at which the rows were read.
	Base int64
	// Merge is set if the snapshot is to be listed as a merge, and not as a rewrite.
	Merge bool
	// NewFiles is how many file ids it needs.
	NewFiles int64
	Now      time.Time
}

// Slot is what a swap has been given in the lake's history.
type Slot struct {
	Snapshot
	FirstFileID int64
	// Inserted is set if rows have been added to the table since the swap's base.
	Inserted bool
}

// Swap commits a snapshot with the changes that edit makes, or fails with ErrTouched.
//
// A delete names a row by its file and position, so it is lost if the row moves at the same time. There are two races:
//   - The delete commits after the rows were read, and before the swap. The swap finds it in the history, and gives up.
//   - The delete is made before the swap, and commits after it. DuckLake refuses that commit if the history has the
//     right changes. So the swap declares them, in the transaction that moves the rows.
//
// An insert is in neither race. It does not stop the swap, and the swap does not stop it.
func (c *Catalog) Swap(ctx context.Context, swap Swap, edit func(Tx, Slot) error) error {
	return c.Write(ctx, func(t Tx) error {
		slot, err := t.claimSnapshot(ctx, swap)
		if err != nil {
			return err
		}
		slot.Inserted, err = t.checkHistory(ctx, swap, slot.ID)
		if err != nil {
			return err
		}
		err = t.insert(ctx, "snapshot_changes", []string{"snapshot_id", "changes_made"}, [][]any{{slot.ID, t.declaration(swap)}})
		if err != nil {
			return err
		}
		return edit(t, slot)
	})
}

// maxClaims bounds the race for a snapshot's id. Each round that is lost is another writer's commit.
const maxClaims = 100

// claimSnapshot inserts the next snapshot. Every writer inserts its own first, so from here on the others wait for us.
func (t Tx) claimSnapshot(ctx context.Context, swap Swap) (Slot, error) {
	for range maxClaims {
		head, err := t.Head(ctx)
		if err != nil {
			return Slot{}, err
		}
		next := head
		next.ID++
		// Time travel by date needs times that do not run backwards.
		next.Time = slices.MaxFunc([]time.Time{swap.Now, head.Time}, time.Time.Compare)
		// DuckDB keeps a table's statistics cached until the next file id changes.
		next.NextFileID += max(swap.NewFiles, 1)
		won, err := t.insertSnapshot(ctx, next)
		if err != nil || won {
			return Slot{Snapshot: next.Snapshot, FirstFileID: head.NextFileID}, err
		}
	}
	return Slot{}, ErrTouched
}

// insertSnapshot reports false if another writer has taken the id.
func (t Tx) insertSnapshot(ctx context.Context, h Head) (bool, error) {
	args := t.args()
	row := fmt.Sprintf("%s (snapshot_id, snapshot_time, schema_version, next_catalog_id, next_file_id) VALUES (%d, %s, %d, %d, %d)",
		t.table("snapshot"), h.ID, args.Add(TimeValue(t.Address.Dialect, h.Time)), h.SchemaVersion, h.NextCatalogID, h.NextFileID)
	statement := "INSERT INTO " + row + " ON CONFLICT DO NOTHING"
	if t.Address.Dialect == sqldb.MySQL {
		statement = "INSERT IGNORE INTO " + row
	}
	result, err := t.q.ExecContext(ctx, statement, args.Values...)
	if err != nil {
		return false, err
	}
	inserted, err := result.RowsAffected()
	return inserted == 1, err
}

// checkHistory fails unless all that has happened to the table between the swap's base and its snapshot is inserts.
func (t Tx) checkHistory(ctx context.Context, swap Swap, snapshot int64) (inserted bool, err error) {
	newest, err := t.Newest(ctx)
	if err != nil {
		return false, err
	}
	lines, err := sqldb.Column[string](ctx, t.q,
		fmt.Sprintf("SELECT coalesce(changes_made, '') FROM %s WHERE snapshot_id > %d", t.table("snapshot_changes"), swap.Base))
	if err != nil {
		return false, err
	}
	// An expiry has taken a snapshot since the base, and nothing tells what that one did.
	if newest != snapshot || int64(len(lines)) != snapshot-swap.Base-1 {
		return false, ErrTouched
	}
	table := strconv.FormatInt(swap.Table, 10)
	for _, match := range change.FindAllStringSubmatch(strings.Join(lines, ","), -1) {
		kind, subject := strings.ToLower(match[1]), match[2]
		switch {
		case subject != table:
		case kind == "inserted_into_table" || kind == "inlined_insert":
			inserted = true
		default:
			return false, ErrTouched
		}
	}
	return inserted, nil
}

// declaration is the swap's changes_made. DuckLake refuses a delete that writes a delete file after a compaction,
// and a small one, which it keeps in the catalog, only after a flush. So every swap says that it is both.
func (c *Catalog) declaration(swap Swap) string {
	kinds := "rewrite_delete:%d,inline_flush:%[1]d"
	if c.Format != "0.4" && c.Format != "1.0" {
		kinds = "compacted_table:%d,flushed_inlined:%[1]d"
	} else if swap.Merge {
		kinds = "merge_adjacent:%d,inline_flush:%[1]d"
	}
	return fmt.Sprintf(kinds, swap.Table)
}
