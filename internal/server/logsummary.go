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
	"github.com/keeptil/keeptil/internal/session"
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
	storeFact   = "store"
)

// history is what the schedule needs of a store's runs, whoever started them.
type history struct {
	// slot is when the last run that ended was due, or began.
	slot, ended time.Time
	status      engine.Status
	// failures counts the latest runs that failed in a row.
	failures  int
	succeeded time.Time
	// successSeq is the size of the audit log just after the last success that has records of its own.
	successSeq int64
	// run is the id of that last run, totals are what it did in this store, and policyHash is its policy's.
	run        string
	totals     engine.Totals
	policyHash string
	// The rest are sizes of the audit log too: just after that run, after the last batch that changed
	// the store, and after the last run or loss that can have changed a verdict.
	endSeq, changedSeq, ranSeq int64
	// repeats counts the runs that have had no records of their own, and so have moved none of those sizes.
	repeats int64
}

// ranSince reports whether a run has ended since the audit log had a size, and the store had had some repeats.
func (h history) ranSince(size, repeats int64) bool { return h.endSeq > size || h.repeats != repeats }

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
	// verdicts are the last that were recorded, by obligation.
	verdicts map[string]string
	// holdSeq is the size of the audit log just after the holds last changed, and provedSeq after `keeptil prove` last changed a verdict.
	holdSeq, provedSeq int64
	erasures           erasureHistory
	// copying is the id of the last run that only archives. Most records are of such runs, and need not be looked for in runs.
	copying string
}

func newLogSummary() *logSummary {
	return &logSummary{stores: map[string]history{}, rules: map[ruleKey]ruleTotals{}, statuses: map[statusKey]int64{}, freed: map[time.Time]int64{}}
}

// with returns a summary that has taken more records.
func (l logSummary) with(records []audit.Record) *logSummary {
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
	return &l
}

// summaryCache keeps a logSummary up to date, reading each record once.
type summaryCache struct {
	sync.Mutex
	latest *logSummary
	// savedSize is the size of the summary that was loaded, or saved last.
	savedSize int64
}

// read also counts the repeats that the log does not have yet.
func (c *summaryCache) read(ctx context.Context, e *session.Env) (_ *logSummary, err error) {
	c.Lock()
	defer c.Unlock()
	if c.latest == nil {
		c.latest, err = loadSummary(ctx, e)
		if err != nil {
			return nil, err
		}
		c.savedSize = c.latest.size
	}
	// Both come from one moment, since the repeats can go into the log at any time.
	var size int64
	var waiting []audit.Record
	err = e.State.Read(ctx, func(tx state.Tx) (err error) {
		size, err = tx.AuditSize(ctx)
		if err == nil {
			waiting, err = audit.AllWaiting(ctx, tx, "")
		}
		return err
	})
	for err == nil && c.latest.size < size {
		end := min(c.latest.size+auditPage, size)
		var records []audit.Record
		records, err = readRecords(ctx, e.State, c.latest.size, end)
		if err != nil || len(records) == 0 {
			break
		}
		c.latest = c.latest.with(records)
		c.latest.size = end // a record that is missing is for `audit verify` to find
	}
	if err != nil || len(waiting) == 0 {
		return c.latest, err
	}
	return c.latest.with(waiting), nil
}

func readRecords(ctx context.Context, db *state.DB, first, end int64) (records []audit.Record, err error) {
	err = db.Read(ctx, func(tx state.Tx) error {
		records, err = audit.Range(ctx, tx, first, end)
		return err
	})
	return records, err
}

func (l *logSummary) findRun(id string) *run {
	if id == "" || id == l.copying {
		return nil
	}
	for i := range slices.Backward(l.runs) {
		if l.runs[i].ID == id {
			return &l.runs[i]
		}
	}
	return nil
}

func (l *logSummary) add(r audit.Record) {
	of := l.findRun(r.Run)
	if of != nil {
		of.add(r)
	}
	switch r.Type {
	case audit.Run:
		if r.Facts["command"] == engine.CopyCommand { // runs that only archive are so many that they would crowd out all others
			l.copying = r.Run
		} else {
			l.runs = append(l.runs, runBegunBy(r))
		}
	case audit.Repeat:
		if r.Repeats != nil && r.Facts["command"] == audit.ApplyCommand {
			l.addRepeats(of, r)
		}
	case audit.Result:
		if of != nil {
			l.addResult(of, r)
		}
	case audit.Outcome:
		l.addOutcome(r)
	case audit.Segment:
		l.addSegment(r)
	case audit.Erasure:
		l.erasures.add(r)
	case audit.Hold, audit.Release, audit.Resolution, audit.Repair:
		l.holdSeq = r.Seq + 1
	case audit.Proof:
		l.verdicts = r.Facts
		if r.Reason != checkedByServe {
			l.provedSeq = r.Seq + 1
		}
	case audit.Approval, audit.Intent:
	}
}

func (l *logSummary) addSegment(r audit.Record) {
	key := ruleKey{r.Store, r.Rule, retention.Archive}
	totals := l.rules[key]
	totals.gaps += int64(len(r.Gaps))
	if r.Items != nil {
		totals.done += r.Items.Items
	}
	l.rules[key] = totals
	if len(r.Gaps) > 0 {
		h := l.stores[r.Store]
		h.ranSeq = r.Seq + 1
		l.stores[r.Store] = h
	}
}

func (l *logSummary) addResult(ended *run, r audit.Record) {
	for store, word := range ended.Stores {
		h, status := l.stores[store], engine.Status(word)
		isVerb := ended.Command != audit.ApplyCommand
		if isVerb { // a restore changes a store, and records no batch
			h.changedSeq = r.Seq + 1
		} else {
			l.statuses[statusKey{store, status}]++
		}
		if h.changedSeq > h.ranSeq || status != h.status {
			h.ranSeq = r.Seq + 1
		}
		// A run whose copy was paused can end after a later one.
		if !isVerb && !ended.slot.Before(h.slot) {
			h.end(ended, store, r.PolicyHash, 1)
			h.endSeq = r.Seq + 1
			if status == engine.OK {
				h.successSeq = h.endSeq
			}
		}
		l.stores[store] = h
	}
}

// addRepeats lists the last of them, which stands for all. It is listed already if it ran on another store too.
func (l *logSummary) addRepeats(listed *run, r audit.Record) {
	last := runBegunBy(r)
	last.add(r)
	if listed == nil {
		at := len(l.runs)
		for at > 0 && l.runs[at-1].Started.After(last.Started) {
			at--
		}
		l.runs = slices.Insert(l.runs, at, last)
	}
	h := l.stores[r.Store]
	status := engine.Status(r.Repeats.Status)
	runs := len(r.Repeats.Intervals)
	l.statuses[statusKey{r.Store, status}] += int64(runs)
	h.repeats += int64(runs)
	if !last.slot.Before(h.slot) {
		h.end(&last, r.Store, r.PolicyHash, runs)
	}
	l.stores[r.Store] = h
}

// end makes a run the store's last. It stands for some runs that ended alike.
func (h *history) end(last *run, store, policyHash string, runs int) {
	h.run, h.slot, h.ended = last.ID, last.slot, last.Ended
	h.status, h.totals = engine.Status(last.Stores[store]), last.totalsIn(store)
	h.policyHash = policyHash
	h.failures += runs
	if h.status != engine.Failed {
		h.failures = 0
	}
	if h.status == engine.OK {
		h.succeeded = h.ended
	}
}

func (l *logSummary) addOutcome(r audit.Record) {
	if r.Done == nil || r.Failed == nil || r.Action == retention.Archive { // what was archived is counted from the records of its segments
		return
	}
	freed := freedBy(r)
	key := ruleKey{r.Store, r.Rule, r.Action}
	totals := l.rules[key]
	l.rules[key] = ruleTotals{done: totals.done + r.Done.Items, failed: totals.failed + r.Failed.Items, bytes: totals.bytes + freed}
	l.freed[r.Time.UTC().Truncate(retention.Day)] += freed
	if r.Done.Items > 0 {
		h := l.stores[r.Store]
		h.changedSeq = r.Seq + 1
		l.stores[r.Store] = h
	}
}

func freedBy(outcome audit.Record) int64 {
	if outcome.Action != retention.Delete {
		return 0
	}
	return outcome.Done.Bytes
}
