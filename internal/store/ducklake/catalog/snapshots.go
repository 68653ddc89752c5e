package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Snapshot is what retention needs to know of one.
type Snapshot struct {
	ID   int64
	Time time.Time
}

// Snapshots returns all of them, by id. There is at least one.
func (t Tx) Snapshots(ctx context.Context) ([]Snapshot, error) {
	count, err := t.CountSnapshots(ctx, Span{End: Current})
	if err != nil {
		return nil, err
	}
	all := make([]Snapshot, 0, count+count/100) // growing would take several times as much
	for from := int64(0); ; from = all[len(all)-1].ID + 1 {
		before := len(all)
		all, err = t.appendSnapshots(ctx, all, fmt.Sprintf("snapshot_id >= %d ORDER BY 1 LIMIT %d", from, RowsAtOnce))
		if err == nil && len(all) == 0 {
			err = errors.New("the catalog has no snapshot at all")
		}
		if err != nil || len(all)-before < RowsAtOnce {
			return all, err
		}
	}
}

// SnapshotsInTurn is Snapshots in many short transactions. It can return some that another program has expired meanwhile.
func (c *Catalog) SnapshotsInTurn(ctx context.Context) (all []Snapshot, err error) {
	err = c.readInTurn(ctx, func(t Tx) error {
		all, err = t.Snapshots(ctx)
		return err
	})
	return all, err
}

// SnapshotsIn returns those in a span, by id.
func (t Tx) SnapshotsIn(ctx context.Context, span Span) ([]Snapshot, error) {
	return t.appendSnapshots(ctx, nil, snapshotsOf(span)+" ORDER BY 1")
}

// CountSnapshots counts those in a span.
func (t Tx) CountSnapshots(ctx context.Context, span Span) (count int64, err error) {
	err = t.q.QueryRowContext(ctx, "SELECT count(*) FROM "+t.table("snapshot")+" WHERE "+snapshotsOf(span)).Scan(&count)
	return count, err
}

func snapshotsOf(span Span) string {
	return fmt.Sprintf("snapshot_id >= %d AND snapshot_id < %d", span.Begin, span.End)
}

func (t Tx) appendSnapshots(ctx context.Context, all []Snapshot, where string) ([]Snapshot, error) {
	var s Snapshot
	query := "SELECT snapshot_id, snapshot_time FROM " + t.table("snapshot") + " WHERE " + where
	err := t.eachRow(ctx, query, "snapshot %d", []any{&s.ID, timeField(&s.Time)}, func() error {
		all = append(all, s)
		return nil
	})
	return all, err
}

// Newest returns the id of the newest snapshot.
func (t Tx) Newest(ctx context.Context) (id int64, err error) {
	err = t.q.QueryRowContext(ctx, "SELECT max(snapshot_id) FROM "+t.table("snapshot")).Scan(&id)
	return id, err
}

// Commit is a snapshot with all that its writer said of it.
type Commit struct {
	ID            int64     `json:"snapshot_id"`
	Time          time.Time `json:"snapshot_time"`
	SchemaVersion int64     `json:"schema_version"`
	Changes       Changes   `json:"changes"`
	Author        *string   `json:"author"`
	Message       *string   `json:"commit_message"`
	ExtraInfo     *string   `json:"commit_extra_info"`
}

// EachCommit visits the snapshots in a span, by id.
func (t Tx) EachCommit(ctx context.Context, span Span, visit func(Commit)) error {
	query := fmt.Sprintf(`SELECT s.snapshot_id, snapshot_time, schema_version, coalesce(changes_made, ''), %s, %s, %s
		FROM %s s LEFT JOIN %s c ON c.snapshot_id = s.snapshot_id WHERE s.snapshot_id >= %d AND s.snapshot_id < %d ORDER BY 1`,
		t.columnOr("snapshot_changes", "author", "NULL"), t.columnOr("snapshot_changes", "commit_message", "NULL"),
		t.columnOr("snapshot_changes", "commit_extra_info", "NULL"), t.table("snapshot"), t.table("snapshot_changes"), span.Begin, span.End)
	return sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var c Commit
		var changes string
		if err := rows.Scan(&c.ID, sqldb.Instant{Into: &c.Time}, &c.SchemaVersion, &changes, &c.Author, &c.Message, &c.ExtraInfo); err != nil {
			return fmt.Errorf("snapshot %d: %w", c.ID, errors.Unwrap(err))
		}
		c.Changes = ParseChanges(changes)
		visit(c)
		return nil
	}, query)
}
