// Package engine plans and applies a policy. It owns limits, approval and the
// order of check, intent, act and look for every kind of store, and names none of them.
package engine

import (
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// Engine plans and applies one policy.
type Engine struct {
	session.Env
	// Workers, if set, do the scans and batches of Apply.
	Workers Workers
}

// Workers do a run's scans and batches in other processes. The run keeps its leases, limits and report.
type Workers interface {
	// Scan is ScanStage for each of a store's stages, with the same plan as its result.
	Scan(ctx context.Context, s *StoreRun, leases *session.Leases, plan *StorePlan, to *Spool, blockAll string) error
	// Apply is ApplyStage.
	Apply(ctx context.Context, s *StoreRun, leases *session.Leases, work StageWork) error
}

// StageWork is one stage of a plan, to be applied.
type StageWork struct {
	Plan    *StorePlan
	Info    retention.StageInfo
	Batches iter.Seq2[retention.Batch, error]
	// Since is the run's first audit record.
	Since int64
	// OnDone is ApplyRequest.OnDone. Work that has one is not given to Workers.
	OnDone func(stage string, done retention.Batch)
}

// StoreRun is an open store that is being planned or applied.
type StoreRun struct {
	*session.Session
	// Facts are added to the records of its batches. They tell a worker's from the run's own.
	Facts map[string]string
	pacer pacer
}

// WithStore runs work on an open store, whose notes go to the report.
func (e *Engine) WithStore(ctx context.Context, store policy.Store, mode session.Mode, report *StoreReport, work func(*StoreRun) error) error {
	return e.WithSession(ctx, store, mode, &report.Notes, func(s *session.Session) error {
		return work(&StoreRun{Session: s, pacer: pacer{rate: store.Rate}})
	})
}

// withFacts adds the run's Facts to a record's own.
func (s *StoreRun) withFacts(facts map[string]string) map[string]string {
	if s.Facts == nil {
		return facts
	}
	all := maps.Clone(s.Facts)
	maps.Copy(all, facts)
	return all
}

func (e *Engine) failStore(report *StoreReport, err error) {
	_, report.Busy = errors.AsType[state.LeaseError](err)
	report.Fail(e.ErrorText(err))
}
