package server

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/storekit"
)

type status struct {
	Time   time.Time     `json:"time"`
	Policy policyStatus  `json:"policy"`
	Stores []storeStatus `json:"stores"`
}

type policyStatus struct {
	Hash   string    `json:"hash"`
	Loaded time.Time `json:"loaded"`
	// Rejected says why the file, as it is now, is not in force.
	Rejected string `json:"rejected,omitempty"`
}

// health is how a store stands now.
type health string

const (
	unreachable health = "unreachable"
	failing     health = "failed"
	limited     health = "limited"
	late        health = "late"
	neverRun    health = "no_run"
	unprobed    health = "unknown"
	healthy     health = "ok"
)

var healths = []health{unreachable, failing, limited, late, neverRun, unprobed, healthy}

type storeStatus struct {
	Name     string        `json:"name"`
	Kind     string        `json:"kind"`
	Location string        `json:"location"`
	Schedule string        `json:"schedule,omitempty"`
	Health   health        `json:"health" doc:"The first that applies of unreachable, failed, limited, late, no_run, unknown and ok"`
	Status   engine.Status `json:"status,omitempty" doc:"That of the last run, or failed while the store cannot be reached"`
	Error    string        `json:"error,omitempty"`
	// Probed is when the store was last asked whether it answers.
	Probed    time.Time `json:"probed,omitzero"`
	DownSince time.Time `json:"unreachable_since,omitzero"`
	// These are of the last run, whoever started it. Error and Report are only known of the scheduler's.
	Ended     time.Time      `json:"last_run,omitzero"`
	RunID     string         `json:"last_run_id,omitempty"`
	RunStatus engine.Status  `json:"last_run_status,omitempty"`
	RunTotals engine.Totals  `json:"last_run_totals"`
	Report    *engine.Report `json:"report,omitempty"`

	LastSuccess time.Time       `json:"last_success,omitzero"`
	NextRun     time.Time       `json:"next_run,omitzero"`
	Running     *request        `json:"running,omitempty"`
	Requested   *request        `json:"requested,omitempty"`
	Archiving   *archiveOutcome `json:"archiving,omitempty"`
}

// endedRun is what the audit log and the scheduler together know of a store's last run.
type endedRun struct {
	history
	failure string
}

func (v *view) lastRun(store string) endedRun {
	ended := endedRun{history: v.stores[store]}
	last, _ := lastRuns.get(v, store)
	switch {
	case last.Status != engine.Failed:
	case last.Report == nil && !ended.ranSince(last.AuditSize, last.Repeats): // it could not begin, so the audit log has nothing of it
		return endedRun{history{status: engine.Failed, ended: last.At}, last.Error}
	case last.Report != nil && last.Report.Run == ended.run && ended.status == engine.Failed:
		ended.failure = last.Error
	}
	return ended
}

// isLate draws the line where prove does.
func (v *view) isLate(store policy.Store, succeeded, at time.Time) bool {
	return obligation.IsLate(at.Sub(succeeded), v.policy.intervals[store.Name])
}

// runningOn is nil unless a run is going on in the store, here, in another copy or by hand.
func (v *view) runningOn(store policy.Store) *request {
	scheduled := running.find(v, store.Name)
	if v.leases[storeJob(store.Name)] != "" && scheduled != nil && !scheduled.At.Before(v.stores[store.Name].slot) {
		return scheduled
	}
	holder := v.leases[session.LocationLease(store)]
	if holder == "" {
		return nil
	}
	for _, r := range v.runs {
		if r.Ended.IsZero() && strings.Contains(holder, r.ID) {
			return &request{Store: store.Name, By: r.Actor, At: r.Started}
		}
	}
	return nil
}

func (v *view) statusOf(store policy.Store) storeStatus {
	last := v.lastRun(store.Name)
	scheduled, _ := lastRuns.get(v, store.Name)
	probed, _ := probes.get(v, store.Name)
	one := storeStatus{
		Name: store.Name, Kind: store.Kind, Location: store.Config.Location(), Schedule: store.Schedule.String(),
		Status: last.status, Error: last.failure, Probed: probed.At,
		Ended: last.ended, RunID: last.run, RunStatus: last.status, RunTotals: last.totals, Report: scheduled.Report,
		LastSuccess: v.stores[store.Name].succeeded, NextRun: v.nextRun(store),
		Running: v.runningOn(store), Requested: v.requested(store.Name), Archiving: archivePasses.find(v, store.Name),
	}
	if one.Archiving != nil && (one.Archiving.Needless || len(store.Archives) == 0) {
		one.Archiving = nil
	}
	outage := v.outage(store.Name)
	if outage != nil {
		one.Status, one.Error, one.DownSince = engine.Failed, outage.Error, outage.Since
	}
	one.Health = v.healthOf(store, one)
	return one
}

func (v *view) healthOf(store policy.Store, one storeStatus) health {
	seen, _ := firstSeen.get(v, store.Name)
	switch {
	case !one.DownSince.IsZero():
		return unreachable
	case one.Status == engine.Failed:
		return failing
	case one.Status == engine.Limited:
		return limited
	case v.isLate(store, cmp.Or(one.LastSuccess, seen, v.now), v.now):
		return late
	case one.Status == "":
		return neverRun
	case !v.isProbed(store):
		return unprobed
	}
	return healthy
}

func (v *view) status() status {
	return status{
		Time:   v.now,
		Policy: policyStatus{Hash: v.policy.Hash, Loaded: v.policy.at.UTC(), Rejected: v.policy.rejected},
		Stores: storekit.Map(v.policy.Stores, v.statusOf),
	}
}

func (s *Server) getStatus(ctx context.Context, _ *noInput) (status, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return status{}, err
	}
	return v.status(), nil
}
