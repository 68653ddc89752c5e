package state

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// MovedError is what a SQLite state gives once it has been moved.
type MovedError struct{ To string }

func (e MovedError) Error() string {
	return "it was moved to " + e.To + " and must not be used again; give that as `state` in the policy"
}

// Moved says what a move carried over.
type Moved struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Rows counts by table.
	Rows  map[string]int64 `json:"rows"`
	Plans int              `json:"plans"`
	// Key is set when the signing key went along.
	Key bool `json:"signing_key"`
}

// Begun reports whether anything has been recorded in the state.
func (t Tx) Begun(ctx context.Context) (bool, error) {
	checkpoint, err := t.Checkpoint(ctx)
	return checkpoint != nil, err
}

// MoveFrom moves the SQLite state at path into this PostgreSQL one, in which nothing may have been recorded.
// verify checks the copy. Unless it passes, neither state changes.
//
// The file is retired before the copy commits, so a crash between the two leaves no state in use rather
// than two. The same move then finishes the job.
func (d *DB) MoveFrom(ctx context.Context, path string, withKey bool, verify func(Tx) error) (*Moved, error) {
	if !Exists(path) {
		return nil, retention.Usagef("there is no state at %s", path)
	}
	old, err := openSQLite(ctx, path, true)
	if err != nil {
		return nil, err
	}
	defer old.Close()
	m := move{Moved: Moved{From: path, To: d.name, Rows: map[string]int64{}}}
	err = d.Write(ctx, func(to Tx) error {
		return old.inTx(ctx, nil, func(from Tx) error {
			m.from = from
			m.to = to
			if err := m.check(ctx); err != nil {
				return err
			}
			if err := m.copy(ctx, withKey); err != nil {
				return err
			}
			if err := verify(to); err != nil {
				return err
			}
			return sqlite(path).markMoved(ctx, from, d.name)
		})
	})
	if err != nil {
		return nil, err
	}
	if err := old.eraseItemLists(ctx); err != nil {
		return nil, fmt.Errorf("the state is moved, but %s still names items, so delete it: %w", path, err)
	}
	return &m.Moved, nil
}

// eraseItemLists takes the item lists and the stopped plans out of a retired file, where nothing would expire them.
func (d *DB) eraseItemLists(ctx context.Context) error {
	err := d.inTx(ctx, nil, func(t Tx) error {
		plans, err := t.backend.plans(ctx, t)
		for _, id := range plans {
			err = errors.Join(err, t.backend.dropPlan(ctx, t, id))
		}
		return errors.Join(err, t.ExpireItemLists(ctx, time.UnixMicro(math.MaxInt64)))
	})
	if err != nil {
		return err
	}
	_, err = d.backend.purge(ctx, d.db)
	return err
}

type move struct {
	Moved
	from, to Tx
}

func (m *move) check(ctx context.Context) error {
	begun, err := m.to.Begun(ctx)
	if err != nil {
		return err
	}
	err = m.from.backend.begin(ctx, m.from, true)
	earlier, moved := errors.AsType[MovedError](err)
	switch {
	case moved && (begun || earlier.To != m.To):
		return retention.Usagef("%s has already been moved to %s", m.From, earlier.To)
	case !moved && err != nil:
		return err
	case begun:
		return retention.Usagef("%s already has an audit log, and two logs cannot be joined; name an empty schema with search_path in the URL", m.To)
	}
	for _, t := range []Tx{m.from, m.to} {
		leases, err := t.leases(ctx, `name IN (SELECT min(name) FROM leases GROUP BY holder)`)
		for i := 0; err == nil && i < len(leases); i++ {
			err = t.reclaim(ctx, leases[i])
		}
		if taken, inUse := errors.AsType[LeaseError](err); inUse {
			return fmt.Errorf("the state is in use by %s; stop that, or let it finish", taken.Who)
		} else if err != nil {
			return err
		}
	}
	return m.to.exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0; DELETE FROM signing_key; DELETE FROM plan_parts`)
}

func (m *move) copy(ctx context.Context, withKey bool) error {
	tables, err := sqldb.Column[string](ctx, m.from.q,
		`SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('leases', 'moved') AND name NOT GLOB 'sqlite_*' ORDER BY rowid`)
	if err != nil {
		return err
	}
	for _, table := range tables {
		m.Rows[table], err = copyTable(ctx, m.from, m.to, table)
		if err != nil {
			return fmt.Errorf("table %s: %w", table, err)
		}
	}
	plans, err := m.from.backend.plans(ctx, m.from)
	if err != nil {
		return err
	}
	for _, id := range plans {
		if err := m.copyPlan(ctx, id); err != nil {
			return fmt.Errorf("plan %s: %w", id, err)
		}
		m.Plans++
	}
	if !withKey {
		return nil
	}
	if _, err := m.from.StagedKey(); err == nil {
		return retention.Usagef("a rotation of the key of %s was cut short; run `keeptil audit key` with that file as the policy's state first", m.From)
	}
	key, err := m.from.Key(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // verify knows whether the log needs one
	}
	if err != nil {
		return err
	}
	m.Key = true
	return m.to.SaveKey(ctx, key)
}

func (m *move) copyPlan(ctx context.Context, id string) error {
	sent := sha256.New()
	arrived := sha256.New()
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(m.from.backend.readPlan(ctx, m.from, id, writer)) }()
	if _, err := m.to.backend.savePlan(ctx, m.to, id, io.TeeReader(reader, sent)); err != nil {
		return err
	}
	err := m.to.backend.readPlan(ctx, m.to, id, arrived)
	if err == nil && string(sent.Sum(nil)) != string(arrived.Sum(nil)) {
		err = errDiffers
	}
	return err
}
