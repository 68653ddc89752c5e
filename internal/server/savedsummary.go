package server

import (
	"context"
	"errors"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

const (
	// summaryName is that of the sealed memo from which a server starts. Its number changes with what a logSummary has.
	summaryName = "serve summary 1"
	// summaryEvery is how many records are worth saving it again.
	summaryEvery = 2000
)

// savedSummary is a logSummary as JSON can have it.
type savedSummary struct {
	Size, HoldSeq, ProvedSeq int64
	Runs                     []savedRun
	Stores                   map[string]savedHistory
	Rules                    []savedRule
	Statuses                 []savedStatus
	Freed                    map[time.Time]int64
	Verdicts                 map[string]string
	Erasures                 savedErasures
}

type savedRun struct {
	Run     run
	Slot    time.Time
	Touched []string
}

type savedHistory struct {
	Slot, Ended, Succeeded                          time.Time
	Status                                          engine.Status
	Failures                                        int
	Run, PolicyHash                                 string
	Totals                                          engine.Totals
	SuccessSeq, EndSeq, ChangedSeq, RanSeq, Repeats int64
}

type savedRule struct {
	Store, Rule               string
	Action                    retention.Action
	Done, Failed, Bytes, Gaps int64
}

type savedStatus struct {
	Store  string
	Status engine.Status
	Runs   int64
}

type savedErasures struct {
	Added, Cancelled int
	Done             []audit.Record
	ChangeSeq        int64
}

func (l *logSummary) saved() savedSummary {
	saved := savedSummary{
		Size: l.size, HoldSeq: l.holdSeq, ProvedSeq: l.provedSeq, Stores: map[string]savedHistory{}, Freed: l.freed, Verdicts: l.verdicts,
		Erasures: savedErasures{Added: l.erasures.added, Cancelled: l.erasures.cancelled, Done: l.erasures.done, ChangeSeq: l.erasures.changeSeq},
	}
	for _, r := range l.runs {
		saved.Runs = append(saved.Runs, savedRun{Run: r, Slot: r.slot, Touched: r.touched})
	}
	for store, h := range l.stores {
		saved.Stores[store] = savedHistory{
			Slot: h.slot, Ended: h.ended, Succeeded: h.succeeded, Status: h.status, Failures: h.failures, Run: h.run, PolicyHash: h.policyHash, Totals: h.totals,
			SuccessSeq: h.successSeq, EndSeq: h.endSeq, ChangedSeq: h.changedSeq, RanSeq: h.ranSeq, Repeats: h.repeats,
		}
	}
	for key, totals := range l.rules {
		saved.Rules = append(saved.Rules, savedRule{key.store, key.rule, key.action, totals.done, totals.failed, totals.bytes, totals.gaps})
	}
	for key, runs := range l.statuses {
		saved.Statuses = append(saved.Statuses, savedStatus{key.store, key.status, runs})
	}
	return saved
}

func (s savedSummary) restored() *logSummary {
	l := newLogSummary()
	l.size = s.Size
	l.holdSeq = s.HoldSeq
	l.provedSeq = s.ProvedSeq
	l.freed = s.Freed
	l.verdicts = s.Verdicts
	l.erasures = erasureHistory{added: s.Erasures.Added, cancelled: s.Erasures.Cancelled, done: s.Erasures.Done, changeSeq: s.Erasures.ChangeSeq}
	for _, r := range s.Runs {
		r.Run.slot = r.Slot
		r.Run.touched = r.Touched
		l.runs = append(l.runs, r.Run)
	}
	for store, h := range s.Stores {
		l.stores[store] = history{
			slot: h.Slot, ended: h.Ended, succeeded: h.Succeeded, status: h.Status, failures: h.Failures, run: h.Run, policyHash: h.PolicyHash, totals: h.Totals,
			successSeq: h.SuccessSeq, endSeq: h.EndSeq, changedSeq: h.ChangedSeq, ranSeq: h.RanSeq, repeats: h.Repeats,
		}
	}
	for _, r := range s.Rules {
		l.rules[ruleKey{r.Store, r.Rule, r.Action}] = ruleTotals{r.Done, r.Failed, r.Bytes, r.Gaps}
	}
	for _, one := range s.Statuses {
		l.statuses[statusKey{one.Store, one.Status}] = one.Runs
	}
	return l
}

// loadSummary gives the summary of no records unless one of this log was saved.
func loadSummary(ctx context.Context, e *session.Env) (*logSummary, error) {
	var saved *savedSummary
	err := e.State.Read(ctx, func(tx state.Tx) error {
		publicKey, err := e.Log().KeyInForce(ctx, tx)
		if err == nil {
			saved, err = audit.Unseal[savedSummary](ctx, tx, publicKey, summaryName)
		}
		return err
	})
	// The page must answer even so, to show that the checks fail.
	if _, isDamaged := errors.AsType[audit.VerifyError](err); isDamaged || err == nil && saved == nil {
		return newLogSummary(), nil
	}
	if err != nil {
		return nil, err
	}
	return saved.restored(), nil
}

// save spares the next server most of the log. It does nothing until enough records have been read since it was last tried.
func (c *summaryCache) save(ctx context.Context, e *session.Env) error {
	c.Lock()
	latest := c.latest
	isDue := latest != nil && latest.size-c.savedSize >= summaryEvery
	if isDue {
		c.savedSize = latest.size
	}
	c.Unlock()
	if !isDue {
		return nil
	}
	return e.State.Write(ctx, func(tx state.Tx) error { return audit.Seal(ctx, tx, e.Log(), summaryName, latest.saved()) })
}
