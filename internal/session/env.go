// Package session opens a store together with all that the state knows of it: its holds, obligations,
// archives and restored data. The write side and the read side both start from here, and so see the same.
package session

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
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
	// LargestRecord is the most bytes that an archived record may have. Searches and restores sort records in SQLite, which takes no row over 1 GB.
	LargestRecord int
}

// CheckSize refuses a record that could be written to an archive, and never read back.
func (m Margins) CheckSize(record retention.Record) error {
	if record.Size() <= m.LargestRecord {
		return nil
	}
	return fmt.Errorf("the record of %.200q has %s, and an archive takes at most %s", record.Name, humanize.IBytes(uint64(record.Size())), humanize.IBytes(uint64(m.LargestRecord)))
}

// DefaultMargins are what the program runs with.
func DefaultMargins() Margins {
	return Margins{
		MaxSkew: 5 * time.Minute, Lease: time.Minute, HoldWait: 30 * time.Second,
		Tries: 6, FirstRetry: 200 * time.Millisecond, FailedBatches: 3, LargestRecord: 768 << 20,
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

// Env is what every command works with.
type Env struct {
	Policy  *policy.Policy
	State   *state.DB
	Clock   retention.Clock
	Actor   string
	Margins Margins
	// OnProgress may be nil. It is never called twice at once.
	OnProgress func(Progress)
	// WrapArchive, if set, stands in front of every archive's bucket. Tests inject faults with it.
	WrapArchive func(blob.Bucket) blob.Bucket

	log *audit.Log
	// run is set in the copy that a run works with.
	run *RunLog
}

var callbacks sync.Mutex

// Callback calls the command's own code. Stores run side by side, and that code need not expect two calls at once.
func Callback(call func()) {
	callbacks.Lock()
	defer callbacks.Unlock()
	call()
}

// ShowProgress tells OnProgress, if there is one.
func (e *Env) ShowProgress(p Progress) {
	if e.OnProgress != nil {
		Callback(func() { e.OnProgress(p) })
	}
}

// Log is nil until OpenLog has succeeded. Copies of the Env made after that share it.
func (e *Env) Log() *audit.Log { return e.log }

// idTimeLayout is the start of every id.
const idTimeLayout = "20060102-150405-"

// TimeOfID is when NewID made an id. It is zero for any other text.
func TimeOfID(id string) time.Time {
	made, _ := time.Parse(idTimeLayout, id[:min(len(id), len(idTimeLayout))])
	return made
}

// NewID sorts by time, and is safe in a file or branch name.
func (e *Env) NewID() string {
	return e.Clock().UTC().Format(idTimeLayout) + strings.ToLower(rand.Text()[:8])
}

// ErrorText is an error's message without the policy's secrets.
func (e *Env) ErrorText(err error) string { return e.Policy.Secrets.Scrub(err.Error()) }

// OpenLog must come before the first record. A plan writes none, and so needs no key.
func (e *Env) OpenLog(ctx context.Context) error {
	if e.log != nil {
		return nil
	}
	log, err := audit.Open(ctx, e.State, e.Policy.Audit.SigningKey)
	if err != nil {
		return err
	}
	if err := log.Reindex(ctx, e.State); err != nil {
		return err
	}
	e.log = log
	if err := e.signOlderHolds(ctx); err != nil {
		e.log = nil
		return err
	}
	return nil
}

// RotateKey hands the log over to the given key, or else to a new one of the state's own.
func (e *Env) RotateKey(ctx context.Context, newKey config.Secret) (*audit.Handover, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	return e.log.Rotate(ctx, e.State, newKey, audit.Record{Time: e.Clock().UTC(), Actor: e.Actor, PolicyHash: e.Policy.Hash})
}

// Append stamps a record and adds it to the audit log.
func (e *Env) Append(ctx context.Context, tx state.Tx, record audit.Record, items *retention.Batch) (int64, error) {
	if e.run != nil {
		if err := e.run.open(ctx, tx); err != nil {
			return 0, err
		}
	}
	record.Time = e.Clock().UTC()
	return e.appendAt(ctx, tx, record, items)
}

// appendAt is Append for a record that has its time.
func (e *Env) appendAt(ctx context.Context, tx state.Tx, record audit.Record, items *retention.Batch) (int64, error) {
	record.Actor = e.Actor
	record.PolicyHash = e.Policy.Hash
	seq, err := e.log.Append(ctx, tx, record, items)
	if err != nil {
		return 0, fmt.Errorf("record the %s: %w", record.Type, err)
	}
	if IsDoneBatch(record) {
		return seq, tx.AddDoneBatch(ctx, record.Identity, seq)
	}
	return seq, nil
}

// Record adds a record that goes with no other change to the state.
func (e *Env) Record(ctx context.Context, record audit.Record) error {
	return e.State.Write(ctx, func(tx state.Tx) error {
		_, err := e.Append(ctx, tx, record, nil)
		return err
	})
}

// ErrInterrupted means that the run was asked to stop.
var ErrInterrupted = errors.New("interrupted")

// Interrupted returns ErrInterrupted once ctx has ended.
func Interrupted(ctx context.Context) error {
	if ctx.Err() != nil {
		return ErrInterrupted
	}
	return nil
}

// EndsSaving reports whether an error leaves no point in trying the next scope or stage. After a stall, each would stall again.
func EndsSaving(err error) bool {
	return errors.Is(err, ErrInterrupted) || errors.Is(err, state.ErrLeaseLost) || errors.Is(err, stall.Err)
}
