package server

import (
	"context"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

const (
	probeWhileDown = 10 * time.Second
	probeTimeout   = 30 * time.Second
	// probeLife is how long an answer is believed once the next probe is due, and has not ended.
	probeLife = 150 * time.Second
)

// probe is the last attempt to open a store, which reads none of its data.
type probe struct {
	// Stamp.Switches counts the times that the store has stopped or begun to answer.
	Stamp
	Error string `json:"error,omitempty"`
	// Since is the time of the last switch, and SinceSeq is the size of the audit log then.
	Since    time.Time `json:"since,omitzero"`
	SinceSeq int64     `json:"since_seq,omitempty"`
	// Repeats and SinceRepeats are the store's history.repeats at this probe, and at that switch.
	Repeats      int64 `json:"repeats,omitempty"`
	SinceRepeats int64 `json:"since_repeats,omitempty"`
}

// outage is nil unless the store's last probe failed, and no run has succeeded since.
func (v *view) outage(store string) *probe {
	last, _ := probes.get(v, store)
	h := v.stores[store]
	if last.Error == "" || h.successSeq > last.AuditSize || h.status == engine.OK && h.ranSince(last.AuditSize, last.Repeats) {
		return nil
	}
	return &last
}

// isProbed reports whether the store's last probe still says something.
func (v *view) isProbed(store policy.Store) bool {
	last, _ := probes.get(v, store.Name)
	return v.policy.made(last.Stamp) && (v.readersBlock(store) || v.now.Sub(v.nextProbe(last)) <= probeLife)
}

func (s *Server) probeJob(store policy.Store) job {
	return job{name: "serve probe " + store.Name, reads: s.lockOn(store), next: func(v *view) work {
		store, inPolicy := v.policy.Store(store.Name)
		last, _ := probes.get(v, store.Name)
		if !inPolicy || !v.needsProbe(store, last) {
			return nil
		}
		return func(ctx context.Context) error { return s.probe(ctx, v, store, last) }
	}}
}

func (v *view) needsProbe(store policy.Store, last probe) bool {
	h := v.stores[store.Name]
	runDisagrees := h.ranSince(last.AuditSize, last.Repeats) && (h.status == engine.Failed) == (last.Error == "")
	switch {
	case v.policy.outdates(last.Stamp) || runDisagrees:
		return true
	case last.Error != "":
		return v.now.Sub(last.At) >= probeWhileDown
	case v.readersBlock(store): // each probe would lock the store's own application out
		return !v.policy.made(last.Stamp) && v.now.Sub(last.At) >= probeLife
	}
	return !v.now.Before(v.nextProbe(last))
}

func (v *view) nextProbe(last probe) time.Time { return v.policy.Serve.ProbeEvery.After(last.At) }

func (s *Server) probe(ctx context.Context, v *view, store policy.Store, last probe) error {
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := s.engineFor(v).WithSession(bounded, store, session.ReadOnly, &retention.Notes{}, func(*session.Session) error { return nil })
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil && bounded.Err() != nil {
		err = fmt.Errorf("it gave no answer within %s", probeTimeout)
	}
	result := probe{Stamp: v.stamp(), Since: last.Since, SinceSeq: last.SinceSeq, Repeats: v.stores[store.Name].repeats, SinceRepeats: last.SinceRepeats}
	result.Switches = last.Switches
	if err != nil {
		result.Error = s.scrub(err)
	}
	if (result.Error == "") != (last.Error == "") {
		result.Switches++
		result.Since = v.now
		result.SinceSeq = v.size
		result.SinceRepeats = result.Repeats
		s.logSwitch(store.Name, result)
	}
	return s.save(ctx, probes.set(store.Name, result))
}

func (s *Server) logSwitch(store string, result probe) {
	if result.Error == "" {
		s.Log.Info("the store answers again", "store", store)
		return
	}
	s.Log.Error("the store cannot be reached", "store", store, "error", result.Error)
}
