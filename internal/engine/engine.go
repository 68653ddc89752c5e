// Package engine plans and applies a policy. It owns limits, holds, leases, retries and
// the audit log for every kind of store, and names none of them.
package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Margins are all the engine's safety margins.
type Margins struct {
	// MaxSkew is how far a store's clock may be from ours.
	MaxSkew time.Duration
	// Lease is how long a holder that hangs keeps a store. It is renewed three times as often.
	Lease time.Duration
	// HoldWait is how long a new hold waits for open intents.
	HoldWait time.Duration
	// Tries and FirstRetry shape the back-off after a transient error.
	Tries      uint
	FirstRetry time.Duration
	// FailedBatches is how many batches in a row may fail outright before an unordered stage gives up.
	FailedBatches int
}

// DefaultMargins are what the program runs with.
func DefaultMargins() Margins {
	return Margins{
		MaxSkew: 5 * time.Minute, Lease: time.Minute, HoldWait: 30 * time.Second,
		Tries: 6, FirstRetry: 200 * time.Millisecond, FailedBatches: 3,
	}
}

// Progress is how far the work on one stage has come.
type Progress struct {
	Store, Stage string
	// Total is 0 while scanning, when it is not yet known.
	Done, Total int64
	// Finished says that nothing is being done to the store any more. Stores run side by side.
	Finished bool
}

// Engine carries out commands under one policy.
type Engine struct {
	Policy  *policy.Policy
	State   *state.DB
	Clock   retention.Clock
	Actor   string
	Margins Margins
	// OnProgress may be nil. It is never called twice at once.
	OnProgress func(Progress)
	// Workers, if set, do the scans and batches of Apply.
	Workers Workers
	// WrapArchive, if set, stands in front of every archive's bucket. Tests inject faults with it.
	WrapArchive func(blob.Bucket) blob.Bucket

	log *audit.Log
}

func (e *Engine) progress(p Progress) {
	if e.OnProgress != nil {
		hooks.Lock()
		defer hooks.Unlock()
		e.OnProgress(p)
	}
}

const idTimeLayout = "20060102-150405-"

// newID sorts by time, and is safe in a file or branch name.
func (e *Engine) newID() string {
	return e.Clock().UTC().Format(idTimeLayout) + strings.ToLower(rand.Text()[:8])
}

func (e *Engine) describe(err error) string { return e.Policy.Secrets.Scrub(err.Error()) }

func (e *Engine) failStore(report *StoreReport, err error) {
	_, report.Busy = errors.AsType[state.LeaseError](err)
	report.fail(e.describe(err))
}

// openLog must come before the first record. A plan writes none, and so needs no key.
func (e *Engine) openLog(ctx context.Context) (err error) {
	if e.log == nil {
		var log *audit.Log
		if log, err = audit.Open(ctx, e.State, e.Policy.Audit.SigningKey); err == nil {
			e.log = log
		}
	}
	return err
}

// append stamps a record and adds it to the audit log.
func (e *Engine) append(ctx context.Context, tx state.Tx, record audit.Record, items *retention.Batch) (int64, error) {
	record.Time, record.Actor, record.PolicyHash = e.Clock().UTC(), e.Actor, e.Policy.Hash
	seq, err := e.log.Append(ctx, tx, record, items)
	if err != nil {
		return 0, fmt.Errorf("record the %s: %w", record.Type, err)
	}
	return seq, nil
}

// record adds a record that goes with no other change to the state.
func (e *Engine) record(ctx context.Context, record audit.Record) error {
	return e.State.Write(ctx, func(tx state.Tx) error {
		_, err := e.append(ctx, tx, record, nil)
		return err
	})
}

// ErrInterrupted means that the run was asked to stop.
var ErrInterrupted = errors.New("interrupted")

func interrupted(ctx context.Context) error {
	if ctx.Err() != nil {
		return ErrInterrupted
	}
	return nil
}
