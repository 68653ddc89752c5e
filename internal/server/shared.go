package server

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
)

// Copies of the server tell each other things through entries in the state. Those have what the audit log cannot:
// names of items, and error texts. They are memos, under erasure.ServeIdentity. An erasure drops the results that name its person.
const sharedPrefix = "board/"

// topic is one sort of shared entry. Most topics have one entry for each store.
type topic[T any] string

const (
	firstSeen       topic[time.Time]      = "first_seen"
	running         topic[request]        = "running"
	lastRuns        topic[outcome]        = "run"
	archivePasses   topic[archiveOutcome] = "copy"
	plans           topic[pendingPlan]    = "plan"
	approvals       topic[request]        = "approval"
	requests        topic[request]        = "request"
	forecasts       topic[forecast]       = "forecast"
	tableLists      topic[tableSizes]     = "tables"
	probes          topic[probe]          = "probe"
	checks          topic[check]          = "proof/store"
	verdictWatches  topic[verdictWatch]   = "proof"
	answered        topic[request]        = "answered"
	outbox          topic[message]        = "outbox"
	deadlineWatches topic[deadlineWatch]  = "deadlines"
)

// change is a write to the shared entries.
type change func(memos map[string]string) error

func (t topic[T]) key(name string) string { return sharedPrefix + string(t) + "/" + name }

func (t topic[T]) set(name string, value T) change {
	return func(memos map[string]string) error {
		text, err := json.Marshal(value)
		memos[t.key(name)] = string(text)
		return err
	}
}

func (t topic[T]) remove(name string) change {
	return func(memos map[string]string) error {
		memos[t.key(name)] = ""
		return nil
	}
}

// get treats an entry that cannot be read as missing, so that it is made again. A missing entry never causes a deletion.
func (t topic[T]) get(v *view, name string) (T, bool) {
	var value, none T
	if json.Unmarshal([]byte(v.entries[t.key(name)]), &value) != nil {
		return none, false
	}
	return value, true
}

// find is get for an optional field.
func (t topic[T]) find(v *view, name string) *T {
	if value, found := t.get(v, name); found {
		return &value
	}
	return nil
}

func (t topic[T]) all(v *view) map[string]T {
	entries := map[string]T{}
	for key := range v.entries {
		if name, ours := strings.CutPrefix(key, t.key("")); ours {
			if value, found := t.get(v, name); found {
				entries[name] = value
			}
		}
	}
	return entries
}

func (s *Server) memos() state.Memos { return s.Engine.State.Memos(erasure.ServeIdentity) }

// save makes all the changes or none, also while the server is stopping. A nil one is skipped.
func (s *Server) save(ctx context.Context, changes ...change) error {
	memos := map[string]string{}
	for _, apply := range changes {
		if apply == nil {
			continue
		}
		if err := apply(memos); err != nil {
			return err
		}
	}
	return s.memos().Save(context.WithoutCancel(ctx), memos)
}

// view is the shared state at one moment.
type view struct {
	*logSummary
	policy  *loadedPolicy
	entries map[string]string
	// unresolved are the holds that their stores have not been told of, by store.
	unresolved map[string][]state.Hold
	// leases has the holder of each lease in force.
	leases       map[string]string
	readersBlock func(policy.Store) bool
	now          time.Time
}

func (s *Server) readView(ctx context.Context) (v *view, err error) {
	v = &view{policy: s.current.Load(), readersBlock: s.ReadersBlock}
	v.entries, err = s.memos().Load(ctx, sharedPrefix)
	if err != nil {
		return nil, err
	}
	v.unresolved, err = s.engineFor(v).UnresolvedHolds(ctx)
	if err != nil {
		return nil, err
	}
	err = s.Engine.State.Read(ctx, func(tx state.Tx) (err error) {
		v.leases, err = tx.LeasesInForce(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	v.logSummary, err = s.summaries.read(ctx, &s.Engine.Env)
	v.now = s.now()
	return v, err
}
