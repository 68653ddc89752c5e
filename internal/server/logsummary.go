package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

const (
	// auditPage is how many records are read at a time.
	auditPage = 1000
	keptRuns  = 1000
)

// The facts that the scheduler adds to a run's record.
const (
	slotFact    = "slot"
	triggerFact = "trigger"
)

// run is one run, as the audit log tells of it.
type run struct {
	ID      string    `json:"id"`
	Command string    `json:"command"`
	Trigger string    `json:"trigger,omitempty"`
	Actor   string    `json:"actor"`
	Plan    string    `json:"plan"`
	Started time.Time `json:"started"`
	// Ended is zero for a run that is going on, or that died.
	Ended  time.Time         `json:"ended,omitzero"`
	Stores map[string]string `json:"stores,omitempty"`
	Done   int64             `json:"done_items"`
	Failed int64             `json:"failed_items"`
	Freed  int64             `json:"freed_bytes"`

	slot time.Time
}

// history is what the schedule needs of a store's runs, whoever started them.
type history struct {
	// slot is when the last run that ended was due, or began.
	slot, ended time.Time
	status      engine.Status
	// failures counts the latest runs that failed in a row.
	failures  int
	succeeded time.Time
	// successSeq is the size of the audit log just after that success was recorded.
	successSeq int64
}

type ruleKey struct {
	store, rule string
	action      retention.Action
}

type ruleTotals struct{ done, failed, bytes, gaps int64 }

type statusKey struct {
	store  string
	status engine.Status
}

// logSummary sums up the audit log. One that has been handed out never changes.
type logSummary struct {
	// size is the number of records read.
	size     int64
	runs     []run
	stores   map[string]history
	rules    map[ruleKey]ruleTotals
	statuses map[statusKey]int64
	// freed has the bytes by the start of their day.
	freed map[time.Time]int64
	// changeSeq is the size of the audit log just after the last hold, release or approved run.
	changeSeq int64
	erasures  erasureHistory
}

// summaryCache keeps a logSummary up to date, reading each record once.
type summaryCache struct {
	sync.Mutex
	latest *logSummary
}

func (c *summaryCache) read(ctx context.Context, db *state.DB) (*logSummary, error) {
	c.Lock()
	defer c.Unlock()
	if c.latest == nil {
		c.latest = &logSummary{stores: map[string]history{}, rules: map[ruleKey]ruleTotals{}, statuses: map[statusKey]int64{}, freed: map[time.Time]int64{}}
	}
	for {
		records, err := readRecords(ctx, db, c.latest.size, c.latest.size+auditPage)
		if err != nil || len(records) == 0 {
			return c.latest, err
		}
		l := *c.latest
		// Drop the oldest runs, but not those that have yet to end: their results may still come.
		old := max(len(l.runs)-keptRuns, 0)
		l.runs = append(slices.DeleteFunc(slices.Clone(l.runs[:old]), func(r run) bool { return !r.Ended.IsZero() }), l.runs[old:]...)
		l.stores = maps.Clone(l.stores)
		l.rules = maps.Clone(l.rules)
		l.statuses = maps.Clone(l.statuses)
		l.freed = maps.Clone(l.freed)
		for _, record := range records {
			l.add(record)
		}
		// A record whose own number is wrong is for `audit verify` to find. It must not stall the reading.
		l.size += int64(len(records))
		c.latest = &l
	}
}

func readRecords(ctx context.Context, db *state.DB, first, end int64) (records []audit.Record, err error) {
	err = db.Read(ctx, func(tx state.Tx) error {
		records, err = audit.Range(ctx, tx, first, end)
		return err
	})
	return records, err
}

func (l *logSummary) findRun(id string) *run {
	for i := range slices.Backward(l.runs) {
		if l.runs[i].ID == id {
			return &l.runs[i]
		}
	}
	return nil
}

func (l *logSummary) add(r audit.Record) {
	switch r.Type {
	case audit.Run:
		began := run{ID: r.Run, Command: r.Facts["command"], Trigger: r.Facts[triggerFact], Actor: r.Actor, Plan: r.Facts["plan"], Started: r.Time, slot: r.Time}
		if slot, err := retention.ParseTime(r.Facts[slotFact]); err == nil {
			began.slot = slot
		}
		if began.Command != engine.CopyCommand { // runs that only archive are so many that they would crowd out all others
			l.runs = append(l.runs, began)
		}
	case audit.Result:
		ended := l.findRun(r.Run)
		if ended != nil {
			l.addResult(ended, r)
		}
	case audit.Outcome:
		l.addOutcome(r)
	case audit.Segment:
		key := ruleKey{r.Store, r.Rule, retention.Archive}
		totals := l.rules[key]
		totals.gaps += int64(len(r.Gaps))
		if r.Items != nil {
			totals.done += r.Items.Items
		}
		l.rules[key] = totals
	case audit.Erasure:
		l.erasures.add(r)
	case audit.Hold, audit.Release:
		l.changeSeq = r.Seq + 1
	case audit.Approval, audit.Intent, audit.Proof:
	}
}

func (l *logSummary) addResult(ended *run, r audit.Record) {
	ended.Ended, ended.Stores = r.Time, r.Facts
	if ended.Command != audit.ApplyCommand {
		return
	}
	if ended.Trigger == byApproval {
		l.changeSeq = r.Seq + 1
	}
	for store, word := range r.Facts {
		h, status := l.stores[store], engine.Status(word)
		l.statuses[statusKey{store, status}]++
		if ended.slot.Before(h.slot) {
			continue // its copy was paused, and another has made a later run since
		}
		failures := h.failures + 1
		h.slot, h.ended, h.status, h.failures = ended.slot, r.Time, status, 0
		switch status {
		case engine.OK:
			h.succeeded, h.successSeq = r.Time, r.Seq+1
		case engine.Failed:
			h.failures = failures
		case engine.Limited:
		}
		l.stores[store] = h
	}
}

func (l *logSummary) addOutcome(r audit.Record) {
	if r.Done == nil || r.Failed == nil || r.Action == retention.Archive { // what was archived is counted from the records of its segments
		return
	}
	var freed int64
	if r.Action == retention.Delete {
		freed = r.Done.Bytes
	}
	key := ruleKey{r.Store, r.Rule, r.Action}
	totals := l.rules[key]
	l.rules[key] = ruleTotals{done: totals.done + r.Done.Items, failed: totals.failed + r.Failed.Items, bytes: totals.bytes + freed}
	l.freed[r.Time.UTC().Truncate(retention.Day)] += freed
	of := l.findRun(r.Run)
	if of != nil {
		of.Done += r.Done.Items
		of.Failed += r.Failed.Items
		of.Freed += freed
	}
}
