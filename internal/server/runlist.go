package server

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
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
	Ended   time.Time         `json:"ended,omitzero"`
	GoingOn bool              `json:"going_on,omitempty" doc:"Set while it holds its leases. A run that has neither this nor an end has died"`
	Stores  map[string]string `json:"stores,omitempty"`
	Done    int64             `json:"done_items"`
	Failed  int64             `json:"failed_items"`
	Freed   int64             `json:"freed_bytes"`
	Totals  engine.Totals     `json:"totals"`
	Rules   []ruleOutcome     `json:"rules,omitempty"`
	Repeats int               `json:"repeats,omitempty" doc:"Set for the last of some runs that had nothing to record, and ended as the one before them. It counts them"`

	slot time.Time
	// touched are the stores that it is known to work on. Stores has them only once it has ended.
	touched []string
}

// ruleOutcome is what a run did under one rule.
type ruleOutcome struct {
	Store  string           `json:"store"`
	Rule   string           `json:"rule"`
	Action retention.Action `json:"action"`
	Done   retention.Tally  `json:"done"`
	Failed int64            `json:"failed_items"`
}

func runBegunBy(r audit.Record) run {
	began := run{ID: r.Run, Command: r.Facts["command"], Trigger: r.Facts[triggerFact], Actor: r.Actor, Plan: r.Facts["plan"], Started: r.Time}
	if r.Repeats != nil {
		began.Started = r.Repeats.Last
	}
	began.slot = began.Started
	if slot, err := retention.ParseTime(r.Facts[slotFact]); err == nil {
		began.slot = slot
	}
	began.touch(r.Store)
	began.touch(r.Facts[storeFact])
	return began
}

func (r *run) touch(store string) {
	if store != "" {
		r.touched = storekit.Union(r.touched, store)
	}
}

// add takes one of the run's later records. It changes no list or map in place, since an earlier summary may share them.
func (r *run) add(record audit.Record) {
	r.touch(record.Store)
	switch {
	case record.Repeats != nil:
		r.Ended = record.Repeats.Last
		r.Repeats = max(r.Repeats, len(record.Repeats.Intervals))
		stores := map[string]string{record.Store: record.Repeats.Status}
		maps.Copy(stores, r.Stores)
		r.Stores = stores
	case record.Type == audit.Result:
		r.Ended = record.Time
		r.Stores = map[string]string{}
		for _, store := range slices.Sorted(maps.Keys(record.Facts)) {
			if slices.Contains(runStatuses, engine.Status(record.Facts[store])) {
				r.Stores[store] = record.Facts[store]
				r.touch(store)
			}
		}
	case record.Type == audit.Outcome && record.Done != nil && record.Failed != nil:
		r.addOutcome(record)
	}
}

var runStatuses = []engine.Status{engine.OK, engine.Failed, engine.Limited}

func (r *run) addOutcome(record audit.Record) {
	r.Rules = slices.Clone(r.Rules)
	i := slices.IndexFunc(r.Rules, func(rule ruleOutcome) bool { return rule.Rule == record.Rule && rule.Action == record.Action })
	if i < 0 {
		i = len(r.Rules)
		r.Rules = append(r.Rules, ruleOutcome{Store: record.Store, Rule: record.Rule, Action: record.Action})
	}
	r.Rules[i].Done.Add(*record.Done)
	r.Rules[i].Failed += record.Failed.Items
	r.Totals.Add(record.Action, *record.Done)
	r.Totals.Failed += record.Failed.Items
	if record.Action != retention.Archive {
		r.Done += record.Done.Items
		r.Failed += record.Failed.Items
		r.Freed += freedBy(record)
	}
}

func (r *run) totalsIn(store string) (totals engine.Totals) {
	for _, rule := range r.Rules {
		if rule.Store == store {
			totals.Add(rule.Action, rule.Done)
			totals.Failed += rule.Failed
		}
	}
	return totals
}

// asOfNow adds what the audit log cannot tell. The holder of a lease names its run.
func (v *view) asOfNow(r run) run {
	for _, holder := range v.leases {
		r.GoingOn = r.GoingOn || r.Ended.IsZero() && strings.Contains(holder, r.ID)
	}
	return r
}

type runQuery struct {
	Store string `query:"store" doc:"Only those of this store"`
	Limit int    `query:"limit" doc:"The most to return" minimum:"1" maximum:"1000" default:"50"`
}

type runList struct {
	Runs []run `json:"runs"`
}

func (v *view) lastRuns(query runQuery) []run {
	runs := []run{}
	for _, r := range slices.Backward(v.runs) {
		if len(runs) < query.Limit && (query.Store == "" || slices.Contains(r.touched, query.Store)) {
			runs = append(runs, v.asOfNow(r))
		}
	}
	return runs
}

func (s *Server) listRuns(ctx context.Context, query *runQuery) (runList, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return runList{}, err
	}
	return runList{v.lastRuns(*query)}, nil
}

func (s *Server) getRun(ctx context.Context, in *byID) (run, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return run{}, err
	}
	return s.runWithID(ctx, v, in.ID)
}

func (s *Server) runWithID(ctx context.Context, v *view, id string) (run, error) {
	found := v.findRun(id)
	if found == nil && !session.TimeOfID(id).IsZero() {
		err := s.Engine.State.Read(ctx, func(tx state.Tx) (err error) {
			found, err = readOldRun(ctx, tx, id, v.size)
			return err
		})
		if err != nil {
			return run{}, err
		}
	}
	if found == nil {
		return run{}, refuse(http.StatusNotFound, "the audit log has no run %q", id)
	}
	return v.asOfNow(*found), nil
}

// readOldRun finds a run that the summary has dropped. An id starts with a time, and records are in the order of theirs.
func readOldRun(ctx context.Context, tx state.Tx, id string, size int64) (found *run, err error) {
	earliest := session.TimeOfID(id).Add(-session.DefaultMargins().MaxSkew)
	first := int64(sort.Search(int(size), func(seq int) bool {
		record, getErr := audit.Get(ctx, tx, int64(seq))
		return getErr != nil || !record.Time.Before(earliest) // the reading below meets the error again
	}))
	end := min(first+maxSearched, size)
	for ; first < end && (found == nil || found.Ended.IsZero()); first += auditPage {
		records, err := audit.Range(ctx, tx, first, first+auditPage)
		if err != nil {
			return nil, err
		}
		for _, record := range storekit.Filter(records, func(r audit.Record) bool { return r.Run == id }) {
			end = min(record.Seq+maxSearched, size)
			if record.Type == audit.Run || record.Type == audit.Repeat && found == nil {
				found = new(runBegunBy(record))
			}
			if found != nil {
				found.add(record)
			}
		}
	}
	return found, nil
}
