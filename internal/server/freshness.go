package server

import (
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// A result is what serve once learnt by reading a store: a check of its obligations, a forecast, or the sizes of its tables.
// This file alone decides whether a result still holds. The page, the API, the metrics and the scheduler all ask here.

// Stamp says when a result was made, and what it rests on.
// It is exported because huma describes only the exported types that a reply embeds.
type Stamp struct {
	At         time.Time `json:"at,omitzero"`
	PolicyHash string    `json:"policy_hash,omitempty"`
	// Settings tells two policies apart that have one file and different variables.
	Settings  string `json:"settings_digest,omitempty"`
	AuditSize int64  `json:"audit_size"`
	// Switches is that of the store's probe.
	Switches int           `json:"probe_switches,omitempty"`
	Took     time.Duration `json:"took_ns,omitempty"`
}

func (v *view) stamp() Stamp {
	return Stamp{At: v.now, PolicyHash: v.policy.Hash, Settings: v.policy.settings, AuditSize: v.size}
}

// stampOn is for a result that was begun in this view, and is finished now.
func (s *Server) stampOn(v *view, store string) Stamp {
	last, _ := probes.get(v, store)
	stamp := v.stamp()
	stamp.Switches = last.Switches
	stamp.Took = s.now().Sub(v.now)
	return stamp
}

// cause is a sort of event after which a result no longer holds.
type cause string

const (
	neverMade     cause = "not_made"
	policyChanged cause = "policy"
	holdChanged   cause = "hold"
	storeRan      cause = "run"
	storeDown     cause = "outage"
	storeBack     cause = "repair"
	runsLate      cause = "late"
	provedByHand  cause = "verdict"
	tooOld        cause = "age"
)

var causeWords = map[cause]string{
	neverMade:     "the store has not been read yet",
	policyChanged: "the policy has changed since",
	holdChanged:   "a hold has been placed or released since",
	storeRan:      "the store has had a run since",
	storeDown:     "the store cannot be reached",
	storeBack:     "the store has had an outage since",
	runsLate:      "the store's runs have become late since",
	provedByHand:  "a full proof has changed some verdict since",
	tooOld:        "a newer one is overdue",
}

// staleness marks a result that may no longer be true.
type staleness struct {
	Store string    `json:"store"`
	Made  time.Time `json:"made,omitzero"`
	Cause cause     `json:"cause"`
	Why   string    `json:"why"`
}

func staleBy(why cause, store string, made Stamp) *staleness {
	return &staleness{Store: store, Made: made.At, Cause: why, Why: causeWords[why]}
}

// staleness is nil for a result that still holds. runSeq is the size of the audit log after the last run that bears on it.
func (v *view) staleness(store string, made Stamp, every retention.Duration, runSeq int64) *staleness {
	last, _ := probes.get(v, store)
	switched := made.Switches != last.Switches
	var why cause
	switch {
	case switched && last.Error != "":
		why = storeDown
	case made.At.IsZero():
		why = neverMade
	case !v.policy.made(made):
		why = policyChanged
	case switched:
		why = storeBack
	case v.holdSeq > made.AuditSize:
		why = holdChanged
	case runSeq > made.AuditSize:
		why = storeRan
	case v.now.After(every.After(every.After(made.At))):
		why = tooOld
	default:
		return nil
	}
	return staleBy(why, store, made)
}

// restAfterFailure is a rest that is long enough for a fault that never ends.
const restAfterFailure = 20

// renewal is all that decides when a result is made again.
type renewal struct {
	made   Stamp
	stale  *staleness
	every  retention.Duration
	failed bool
	// rest bounds the load on a store that changes all the time. After a run,
	// the next result waits for this many times as long as the last one took.
	rest int
	// spoiltByBatches is set for a result that each batch of a run makes stale, and not only the run's end.
	spoiltByBatches bool
}

func (r renewal) is(why cause) bool { return r.stale != nil && r.stale.Cause == why }

// isDue looks at no other store than the result's own.
func (s *Server) isDue(v *view, store policy.Store, r renewal) bool {
	expired := !v.now.Before(r.every.After(r.made.At))
	rested := !v.now.Before(r.made.At.Add(r.made.Took * time.Duration(1+r.rest)))
	mayRetry := v.now.Sub(r.made.At) >= max(pauseAfterError, r.made.Took*(1+restAfterFailure))
	outage := v.outage(store.Name)
	switch {
	case outage != nil: // a short outage should not become a verdict in the audit log
		return v.now.Sub(outage.Since) >= pauseAfterError && (r.is(storeDown) || expired)
	case s.isAboutToRun(v, store):
		return false
	case r.is(policyChanged) && !v.policy.outdates(r.made): // another copy made it, and may have the newer policy
		return expired || mayRetry
	case r.stale == nil:
		return (expired || r.failed && mayRetry) && v.runningOn(store) == nil
	case r.is(neverMade):
		return v.runningOn(store) == nil || v.now.After(r.every.After(s.started))
	case r.is(storeRan):
		return expired || rested && (!r.spoiltByBatches || v.runningOn(store) == nil)
	}
	return true
}

// isAboutToRun is false once a run that is due has failed to begin for some time.
func (s *Server) isAboutToRun(v *view, store policy.Store) bool {
	due := v.nextRun(store)
	if due.IsZero() || v.now.Before(due) || v.runningOn(store) != nil {
		return false
	}
	return s.jobs.active(storeJob(store.Name)) || v.now.Sub(retention.Latest(due, s.started)) < pauseAfterError
}
