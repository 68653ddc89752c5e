package state

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Holder is a process that takes leases.
//
// It keeps a lock that ends with the process, so a killed holder's leases are free at once. Those of
// one that hangs lapse with time, by the database's clock: the holders' clocks need not agree.
// Behind a connection pooler it can keep no lock, so there a killed holder's leases lapse with time too.
type Holder struct {
	db   *DB
	id   string
	who  string
	lock livenessLock
}

// livenessLock shows that a holder's process is alive.
type livenessLock interface {
	keep(ctx context.Context) error
	end(leasesGone bool) error
}

// unlockedPrefix starts the id of a holder that keeps no lock, so that others do not take it for dead.
const unlockedPrefix = "unlocked-"

type noLock struct{}

func (noLock) keep(context.Context) error { return nil }
func (noLock) end(bool) error             { return nil }

// isDead reports whether a holder is known to have ended.
func (t Tx) isDead(ctx context.Context, holder string) (bool, error) {
	if strings.HasPrefix(holder, unlockedPrefix) {
		return false, nil
	}
	return t.backend.dead(ctx, t, holder)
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

// NewHolder registers this process under a description for others to see.
func (d *DB) NewHolder(ctx context.Context, who string) (h *Holder, err error) {
	h = &Holder{db: d, id: rand.Text(), who: who}
	h.lock, err = d.backend.takeLivenessLock(ctx, h.id)
	err = failed(d.name, err)
	if errors.Is(err, errPooled) {
		h.id = unlockedPrefix + h.id
		h.lock = noLock{}
		return h, nil
	}
	return h, err
}

type lease struct {
	LeaseError
	holder string
	lapsed bool
}

func (t Tx) leases(ctx context.Context, where string, args ...any) ([]lease, error) {
	return sqldb.All(ctx, t.q, func(l *lease) []any { return []any{&l.holder, &l.Who, micros{&l.Since}, &l.lapsed} },
		`SELECT holder, who, since, expires_at <= `+t.backend.now()+` FROM leases WHERE `+where, args...)
}

// reclaim fails with a LeaseError while a lease is in force.
func (t Tx) reclaim(ctx context.Context, l lease) error {
	dead, err := t.isDead(ctx, l.holder)
	if err != nil {
		return err
	}
	if !dead && !l.lapsed {
		return l.LeaseError
	}
	// All of the old holder's leases go, so that none is left to renew or to trust.
	return t.exec(ctx, `DELETE FROM leases WHERE holder = $1`, l.holder)
}

// Under names a lease for part of the work that another lease covers.
func Under(lease, part string) string { return lease + "\n" + part }

// Acquire takes the named lease for a term. It fails with a LeaseError while another has it, or one Under it.
func (h *Holder) Acquire(ctx context.Context, name string, term time.Duration) error {
	return h.db.Write(ctx, func(t Tx) error {
		others, err := t.leases(ctx, `holder <> $1 AND (name = $2 OR substr(name, 1, length(CAST($3 AS TEXT))) = $3)`, h.id, name, Under(name, ""))
		for i := 0; err == nil && i < len(others); i++ {
			err = t.reclaim(ctx, others[i])
		}
		if err != nil {
			return err
		}
		return t.exec(ctx, `INSERT INTO leases VALUES ($1, $2, $3, `+t.backend.now()+`, `+t.backend.now()+` + $4)
			ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at`, name, h.id, h.who, term.Microseconds())
	})
}

// Renew gives a new term to all the leases that the holder still has.
func (h *Holder) Renew(ctx context.Context, term time.Duration) error {
	err := h.db.Write(ctx, func(t Tx) error {
		return t.exec(ctx, `UPDATE leases SET expires_at = `+t.backend.now()+` + $1 WHERE holder = $2`, term.Microseconds(), h.id)
	})
	if err != nil {
		return err
	}
	return h.lock.keep(ctx)
}

// Claim says that a holder has a lease. Other processes that work for the holder can check it.
type Claim struct {
	Name   string `json:"name"`
	Holder string `json:"holder"`
	// Alive ends the claim as soon as the holder is dead or its lease has lapsed. Otherwise it lasts until another takes the lease.
	Alive bool `json:"-"`
}

// Claim names one of the holder's leases.
func (h *Holder) Claim(name string) Claim { return Claim{Name: name, Holder: h.id} }

// Verify fails with ErrLeaseLost unless the claims hold as t commits.
func (t Tx) Verify(ctx context.Context, claims ...Claim) error {
	for _, claim := range claims {
		held, err := t.leases(ctx, `name = $1 AND holder = $2`, claim.Name, claim.Holder)
		lost := len(held) == 0 || claim.Alive && held[0].lapsed
		if err == nil && !lost && claim.Alive {
			lost, err = t.isDead(ctx, claim.Holder)
		}
		if err != nil {
			return err
		}
		if lost {
			return ErrLeaseLost
		}
	}
	return nil
}

// Revoke ends one lease.
func (d *DB) Revoke(ctx context.Context, claim Claim) error {
	return d.Write(ctx, func(t Tx) error {
		return t.exec(ctx, `DELETE FROM leases WHERE name = $1 AND holder = $2`, claim.Name, claim.Holder)
	})
}

// Close gives up all the holder's leases.
func (h *Holder) Close(ctx context.Context) error {
	err := h.db.Write(ctx, func(t Tx) error { return t.exec(ctx, `DELETE FROM leases WHERE holder = $1`, h.id) })
	return errors.Join(err, h.lock.end(err == nil))
}
