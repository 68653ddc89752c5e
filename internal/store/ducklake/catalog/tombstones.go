package catalog

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// A writer that began at snapshot N commits by inserting N+1, and looks for conflicts only if that id is taken. It then
// reads the changes of all later snapshots. So if N+1 has expired meanwhile, the writer commits over it unseen, and
// its own delete or the other's can be lost.
//
// Expiry therefore leaves a recent snapshot's row in snapshot_changes behind, as a tombstone. The row keeps the id
// taken, and is all that the writer reads. Nothing lists it, since readers start from the table of snapshots.

// TombstoneAge is longer than any transaction should be. It is both how recent a snapshot must be to get a tombstone, and how long that stays.
const TombstoneAge = 24 * time.Hour

// tombstoneMessage marks a tombstone. Its commit_extra_info is the time of the expiry, in a form that sorts as text.
const tombstoneMessage = "expired by keeptil"

// GuardsWriters reports whether a writer's open transaction is safe from an expiry of any age.
// No writer can be in a DuckDB file while we are. Formats before 0.3 have no room to mark a tombstone.
func (c *Catalog) GuardsWriters() bool {
	return c.Address.Dialect == sqldb.DuckDB || c.needsTombstones()
}

func (c *Catalog) needsTombstones() bool {
	return c.Address.Dialect != sqldb.DuckDB && c.has("snapshot_changes", "author", "commit_message", "commit_extra_info")
}

// removeSnapshots removes the expiry's snapshots, and tombstones that have done their work.
func (t Tx) removeSnapshots(ctx context.Context, e Expiry) error {
	if err := t.deleteBy(ctx, "snapshot_id", e.Snapshots, "snapshot"); err != nil {
		return err
	}
	if !t.needsTombstones() {
		return t.deleteBy(ctx, "snapshot_id", e.Snapshots, "snapshot_changes")
	}
	stamp := func(at time.Time) string { return at.UTC().Format(time.RFC3339) }
	old := sqlrows.IDs(e.Snapshots).Without(e.Recent)
	if err := t.deleteBy(ctx, "snapshot_id", old, "snapshot_changes"); err != nil {
		return err
	}
	changes := t.table("snapshot_changes")
	var statements []string
	for chunk := range slices.Chunk(e.Recent, idsAtOnce) {
		statements = append(statements, fmt.Sprintf("UPDATE %s SET author = NULL, commit_message = '%s', commit_extra_info = '%s' WHERE %s",
			changes, tombstoneMessage, stamp(e.Now), t.Address.Dialect.InRangeOf("snapshot_id", chunk)))
	}
	if e.After == 0 { // once in a run, since it reads the whole table
		statements = append(statements, fmt.Sprintf(
			"DELETE FROM %s WHERE commit_message = '%s' AND commit_extra_info < '%s' AND NOT EXISTS (SELECT 1 FROM %s s WHERE s.snapshot_id = %[1]s.snapshot_id)",
			changes, tombstoneMessage, stamp(e.Now.Add(-TombstoneAge)), t.table("snapshot")))
	}
	return sqldb.ExecAll(ctx, t.q, statements...)
}
