package state

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/keeptil/keeptil/internal/retention"
)

// Holder is a process that takes leases.
//
// It keeps a file beside the state locked. The kernel drops that lock when the process dies,
// so a killed holder's leases are free at once. Those of one that hangs lapse with time.
type Holder struct {
	db   *DB
	id   string
	who  string
	life *flock.Flock
}

// LeaseError says who has a lease.
type LeaseError struct {
	Who   string
	Since time.Time
}

func (e LeaseError) Error() string {
	return fmt.Sprintf("the lease on this store has been held since %s by %s", retention.FormatTime(e.Since), e.Who)
}

// ErrLeaseLost means that a lease lapsed and another process took it.
var ErrLeaseLost = errors.New("the lease on this store lapsed and was taken by another run")

func (d *DB) lifeFile(holder string) string { return d.path + "." + holder + ".lock" }

// NewHolder registers this process under a description for others to see.
func (d *DB) NewHolder(who string) (*Holder, error) {
	h := &Holder{db: d, id: rand.Text(), who: who}
	h.life = flock.New(d.lifeFile(h.id))
	return h, h.life.Lock()
}

// Acquire takes the named lease until the given time, or fails with a LeaseError.
func (h *Holder) Acquire(ctx context.Context, name string, now, until time.Time) error {
	return h.db.Write(ctx, func(t Tx) error {
		var holder string
		var taken LeaseError
		var expires time.Time
		err := t.q.QueryRowContext(ctx, `SELECT holder, who, since, expires_at FROM leases WHERE name = $1`, name).
			Scan(&holder, &taken.Who, micros{&taken.Since}, micros{&expires})
		switch {
		case errors.Is(err, sql.ErrNoRows):
		case err != nil:
			return err
		case holder != h.id && !h.db.reapIfDead(holder) && now.Before(expires):
			return taken
		default:
			// All of the old holder's leases go, so that none is left to renew or to trust.
			if err := t.exec(ctx, `DELETE FROM leases WHERE name = $1 OR holder = $2 AND holder <> $3`, name, holder, h.id); err != nil {
				return err
			}
		}
		return t.exec(ctx, `INSERT INTO leases VALUES ($1, $2, $3, $4, $5)`, name, h.id, h.who, now.UnixMicro(), until.UnixMicro())
	})
}

func (d *DB) reapIfDead(holder string) bool {
	life := flock.New(d.lifeFile(holder), flock.SetFlag(os.O_RDONLY))
	defer life.Close()
	free, err := life.TryLock()
	return err == nil && free && os.Remove(life.Path()) == nil
}

// Renew extends all the leases that the holder still has.
func (h *Holder) Renew(ctx context.Context, until time.Time) error {
	return h.db.Write(ctx, func(t Tx) error {
		return t.exec(ctx, `UPDATE leases SET expires_at = $1 WHERE holder = $2`, until.UnixMicro(), h.id)
	})
}

// Verify fails with ErrLeaseLost unless the holder has the lease as t commits.
func (h *Holder) Verify(ctx context.Context, t Tx, name string) error {
	var held bool
	err := t.q.QueryRowContext(ctx, `SELECT count(*) > 0 FROM leases WHERE name = $1 AND holder = $2`, name, h.id).Scan(&held)
	if err == nil && !held {
		return ErrLeaseLost
	}
	return err
}

// Close gives up all the holder's leases.
func (h *Holder) Close(ctx context.Context) error {
	err := h.db.Write(ctx, func(t Tx) error { return t.exec(ctx, `DELETE FROM leases WHERE holder = $1`, h.id) })
	if err == nil { // else the unlocked file is what tells the next run that we are gone
		_ = os.Remove(h.life.Path()) // a rival may have reaped it
	}
	return errors.Join(err, h.life.Close())
}
