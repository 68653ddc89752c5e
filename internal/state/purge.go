package state

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// A row that was deleted still has its bytes in PostgreSQL's free pages, or in SQLite's write-ahead log.
// Purging those is too dear for every run, so the state notes by when it must be done.

const purgeName = "purge"

type pendingPurge struct {
	Deadline time.Time `json:"deadline"`
	// Token changes with every deletion, so that a purge cannot clear the note of one that came after it.
	Token string `json:"token"`
}

func (t Tx) pendingPurge(ctx context.Context) (purge pendingPurge, err error) {
	var value []byte
	err = t.q.QueryRowContext(ctx, `SELECT value FROM memos WHERE identity = $1 AND name = $2`, auditIdentity, []byte(purgeName)).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		return purge, nil
	}
	if err != nil {
		return purge, err
	}
	return purge, json.Unmarshal(value, &purge)
}

func (t Tx) forgetPurge(ctx context.Context) error {
	return t.exec(ctx, `DELETE FROM memos WHERE identity = $1 AND name = $2`, auditIdentity, []byte(purgeName))
}

// PurgeDeadline is when the bytes of deleted lists and plans must be gone. It is zero when there are none.
func (t Tx) PurgeDeadline(ctx context.Context) (time.Time, error) {
	purge, err := t.pendingPurge(ctx)
	return purge.Deadline, err
}

// PurgeBy notes that the bytes of what this transaction deletes must be gone by a deadline.
func (t Tx) PurgeBy(ctx context.Context, deadline time.Time) error {
	earlier, err := t.PurgeDeadline(ctx)
	if err != nil {
		return err
	}
	if !earlier.IsZero() && earlier.Before(deadline) {
		deadline = earlier
	}
	value, err := json.Marshal(pendingPurge{Deadline: deadline.UTC(), Token: rand.Text()})
	if err != nil {
		return err
	}
	if err := t.forgetPurge(ctx); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO memos VALUES ($1, $2, $3)`, auditIdentity, []byte(purgeName), value)
}

// Purge takes the bytes of deleted lists and plans out of the database's files, if their deadline is not after the given time.
// A reader that began before the deletion prevents that. The deadline then stays, for the next run and for prove.
func (d *DB) Purge(ctx context.Context, dueBy time.Time) error {
	_, err := d.PurgeNow(ctx, dueBy)
	return err
}

// PurgeNow is Purge, and reports whether all is gone that had such a deadline when it began.
func (d *DB) PurgeNow(ctx context.Context, dueBy time.Time) (bool, error) {
	var pending pendingPurge
	err := d.Read(ctx, func(t Tx) (err error) {
		pending, err = t.pendingPurge(ctx)
		return err
	})
	if err != nil || pending.Deadline.IsZero() || pending.Deadline.After(dueBy) {
		return err == nil, err
	}
	purged, err := d.backend.purge(ctx, d.db)
	if err != nil {
		return false, fmt.Errorf("purge the state's free pages: %w", err)
	}
	if !purged {
		return false, nil
	}
	return true, d.Write(ctx, func(t Tx) error {
		latest, err := t.pendingPurge(ctx)
		if err != nil || latest.Token != pending.Token {
			return err
		}
		return t.forgetPurge(ctx)
	})
}

// purge builds the file anew, and then empties the write-ahead log. secure_delete is not enough: when SQLite
// moves rows between pages, it leaves copies in the unused middle of a page, and no later delete zeroes those.
func (sqlite) purge(ctx context.Context, db *sqldb.DB) (bool, error) {
	if _, err := db.ExecContext(ctx, `VACUUM`); err != nil {
		return false, err
	}
	var busy bool
	var frames, moved int
	err := db.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &frames, &moved)
	return err == nil && !busy, err
}

func (p postgres) purge(ctx context.Context, _ *sqldb.DB) (bool, error) {
	for _, table := range []string{"item_lists", "plan_parts", "holds", "memos", "segments"} {
		rewritten, err := p.rewrite(ctx, table)
		if err != nil || !rewritten {
			return false, err
		}
	}
	return true, nil
}

// rewrite checks the work of VACUUM FULL, which has two ways to leave the bytes and report no error. It skips a table that is
// not ours or that someone has locked; the table then has the same file. And it copies the deleted rows that an older transaction
// can still see; its horizon, which it leaves in relfrozenxid, is then no later than the transaction that noted the deadline.
func (p postgres) rewrite(ctx context.Context, table string) (bool, error) {
	schema := sqldb.Postgres.Quote(p.schema)
	table = schema + "." + table
	var oldFile int64
	err := p.db.QueryRowContext(ctx, `SELECT pg_relation_filenode($1::text::regclass)::bigint`, table).Scan(&oldFile)
	if err != nil {
		return false, err
	}
	if _, err := p.db.ExecContext(ctx, `VACUUM (FULL, SKIP_LOCKED) `+table); err != nil {
		return false, err
	}
	var rewritten bool
	err = p.db.QueryRowContext(ctx, `SELECT relfilenode::bigint <> $2 AND NOT EXISTS (
			SELECT FROM `+schema+`.memos m WHERE m.identity = $3 AND m.name = $4 AND age(m.xmin) <= age(relfrozenxid))
		FROM pg_class WHERE oid = $1::text::regclass`, table, oldFile, auditIdentity, []byte(purgeName)).Scan(&rewritten)
	return rewritten, err
}
