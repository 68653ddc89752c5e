package server

import (
	"context"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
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

type storeStatus struct {
	Name     string `json:"name"`
	Kind     string `json:"kind"`
	Location string `json:"location"`
	Schedule string `json:"schedule,omitempty"`
	// Status and Ended are of the last run, whoever started it. Error and Report are only known of the scheduler's.
	Status      engine.Status   `json:"status,omitempty"`
	Error       string          `json:"error,omitempty"`
	Ended       time.Time       `json:"last_run,omitzero"`
	Report      *engine.Report  `json:"report,omitempty"`
	LastSuccess time.Time       `json:"last_success,omitzero"`
	NextRun     time.Time       `json:"next_run,omitzero"`
	Running     *request        `json:"running,omitempty"`
	Requested   *request        `json:"requested,omitempty"`
	Archiving   *archiveOutcome `json:"archiving,omitempty"`
}

func (v *view) status() status {
	result := status{Time: v.now, Policy: policyStatus{Hash: v.policy.Hash, Loaded: v.policy.at.UTC(), Rejected: v.policy.rejected}}
	for _, store := range v.policy.Stores {
		h := v.stores[store.Name]
		last, _ := lastRuns.get(v, store.Name)
		one := storeStatus{
			Name: store.Name, Kind: store.Kind, Location: store.Config.Location(), Schedule: store.Schedule.String(),
			Status: h.status, Ended: h.ended, Report: last.Report, LastSuccess: h.succeeded, NextRun: v.nextRun(store),
			Running: running.find(v, store.Name), Requested: requests.find(v, store.Name), Archiving: archivePasses.find(v, store.Name),
		}
		// A run that could not begin left nothing in the audit log, so only the shared entry tells of it.
		neverBegan := last.Report == nil && h.successSeq <= last.AuditSize
		if last.Status == engine.Failed && (h.status == engine.Failed || neverBegan) {
			one.Status, one.Error = engine.Failed, last.Error
		}
		if one.Running != nil && one.Running.At.Before(h.slot) { // a later run has ended, so the copy that made this one died
			one.Running = nil
		}
		if one.Archiving != nil && (one.Archiving.Needless || len(store.Archives) == 0) {
			one.Archiving = nil
		}
		result.Stores = append(result.Stores, one)
	}
	return result
}

func (s *Server) getStatus(ctx context.Context, _ *noInput) (status, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return status{}, err
	}
	return v.status(), nil
}
