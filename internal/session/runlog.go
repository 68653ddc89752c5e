package session

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
)

// RunLog writes a run's first and last records. The first goes into the transaction of the second,
// so that a run which turns out to have nothing to record can be counted as a repeat; see audit.Repeats.
type RunLog struct {
	// Since is the size of the audit log before the run's first record.
	Since int64

	env    Env
	first  audit.Record
	stores []policy.Store

	mu sync.Mutex
	// The first record was last written in writtenIn, as number seq. That transaction may have been undone.
	writtenIn   state.Tx
	seq         int64
	isCommitted bool
}

// BeginRun makes first come before any record that the Env adds from now on. So the Env must be the run's own copy.
// It fails if the log would take no record. stores are those whose runs can be repeats.
func (e *Env) BeginRun(ctx context.Context, first audit.Record, stores []policy.Store) (*RunLog, error) {
	r := &RunLog{env: *e, first: first, stores: stores}
	err := e.State.Read(ctx, func(tx state.Tx) (err error) {
		r.Since, err = e.log.Size(ctx, tx)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("record the run: %w", err)
	}
	e.run = r
	return r, nil
}

// Open writes the first record now, and so keeps the run from being a repeat.
func (r *RunLog) Open(ctx context.Context) error {
	return r.env.State.Write(ctx, func(tx state.Tx) error { return r.open(ctx, tx) })
}

func (r *RunLog) open(ctx context.Context, tx state.Tx) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	isOpen, err := r.isOpen(ctx, tx)
	if err != nil || isOpen {
		return err
	}
	if err := r.endRepeats(ctx, tx); err != nil {
		return err
	}
	r.seq, err = r.env.Append(ctx, tx, r.first, nil)
	if err == nil {
		r.writtenIn = tx
	}
	return err
}

// isOpen needs a transaction that writes. Those take turns, so all that it sees of another is committed.
func (r *RunLog) isOpen(ctx context.Context, tx state.Tx) (bool, error) {
	if r.isCommitted || r.writtenIn == tx {
		return true, nil
	}
	if r.writtenIn == (state.Tx{}) {
		return false, nil
	}
	records, err := audit.Range(ctx, tx, r.seq, r.seq+1)
	r.isCommitted = len(records) == 1 && records[0].Type == audit.Run && records[0].Run == r.first.Run
	return r.isCommitted, err
}

func (r *RunLog) command() string { return r.first.Facts["command"] }

// endRepeats keeps each store's runs in their order in the log.
func (r *RunLog) endRepeats(ctx context.Context, tx state.Tx) error {
	for _, store := range r.stores {
		if err := r.env.log.EndWaiting(ctx, tx, r.command(), store.Name, r.env.Clock().UTC()); err != nil {
			return fmt.Errorf("record the run: %w", err)
		}
	}
	return nil
}

// End records how the run ended in each store. Nothing else of the run may be going on.
func (r *RunLog) End(ctx context.Context, statuses map[string]string) error {
	return r.env.State.Write(ctx, func(tx state.Tx) error {
		now := r.env.Clock().UTC()
		waiting, err := r.repeated(ctx, tx, statuses, now)
		if err != nil {
			return err
		}
		if waiting == nil {
			return r.recordResult(ctx, tx, statuses)
		}
		for _, before := range waiting {
			if err := r.addRepeat(ctx, tx, before, now); err != nil {
				return err
			}
		}
		return nil
	})
}

// repeated returns each store's waiting record, or none unless the run is a repeat in all of them.
// A run that comes late is news, and so is one under another policy.
func (r *RunLog) repeated(ctx context.Context, tx state.Tx, statuses map[string]string, now time.Time) (waiting []audit.Record, err error) {
	isOpen, err := r.isOpen(ctx, tx)
	if err != nil || isOpen {
		return nil, err
	}
	for _, store := range r.stores {
		before, err := r.env.log.Waiting(ctx, tx, r.command(), store.Name)
		if err != nil || before == nil {
			return nil, err
		}
		interval := now.Sub(before.Repeats.Last)
		isInTime := interval >= 0 && !obligation.IsLate(interval, store.Schedule.LongestInterval())
		if !isInTime || before.Repeats.Status != statuses[store.Name] || before.PolicyHash != r.env.Policy.Hash {
			return nil, nil
		}
		waiting = append(waiting, *before)
	}
	return waiting, nil
}

func (r *RunLog) addRepeat(ctx context.Context, tx state.Tx, before audit.Record, now time.Time) (err error) {
	before.Repeats.Add(now)
	record := r.gathering(before.Store, before.Seq, *before.Repeats)
	if record.Repeats.IsFull() {
		record.Seq, err = r.env.Append(ctx, tx, record, nil)
		if err != nil {
			return err
		}
		record.Repeats = &audit.Repeats{Status: before.Repeats.Status, Since: now, Last: now}
	}
	return r.env.log.SaveWaiting(ctx, tx, record)
}

func (r *RunLog) recordResult(ctx context.Context, tx state.Tx, statuses map[string]string) error {
	// Other runs may have failed meanwhile, again and again, for want of the lease.
	if err := r.endRepeats(ctx, tx); err != nil {
		return err
	}
	if err := r.open(ctx, tx); err != nil {
		return err
	}
	now := r.env.Clock().UTC()
	seq, err := r.env.appendAt(ctx, tx, audit.Record{Type: audit.Result, Time: now, Run: r.first.Run, Facts: statuses}, nil)
	for i := 0; err == nil && i < len(r.stores); i++ {
		name := r.stores[i].Name
		err = r.env.log.SaveWaiting(ctx, tx, r.gathering(name, seq, audit.Repeats{Status: statuses[name], Since: now, Last: now}))
	}
	return err
}

// gathering is a store's waiting record, with this run as its last.
func (r *RunLog) gathering(store string, after int64, repeats audit.Repeats) audit.Record {
	return audit.Record{
		Seq: after, Type: audit.Repeat, Time: repeats.Last, Actor: r.env.Actor, PolicyHash: r.env.Policy.Hash,
		Run: r.first.Run, Store: store, Facts: r.first.Facts, Repeats: &repeats,
	}
}
