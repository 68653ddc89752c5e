package server

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/state"
)

// The board is what the copies tell each other and the audit log cannot hold: whatever names items or has error texts.
// It is kept as memos, under an identity that no store can have, since theirs have a colon.
const (
	boardIdentity = "serve"
	boardPrefix   = "board/"
)

// topic is one sort of entry on the board. Most have one for each store.
type topic[T any] string

const (
	firstSeen topic[time.Time]   = "first_seen"
	running   topic[request]     = "running"
	lastRuns  topic[outcome]     = "run"
	copies    topic[copyOutcome] = "copy"
	plans     topic[pendingPlan] = "plan"
	approvals topic[request]     = "approval"
	requests  topic[request]     = "request"
	forecasts topic[forecast]    = "forecast"
	measures  topic[measure]     = "tables"
	proofs    topic[proof]       = "proof"
	outbox    topic[message]     = "outbox"
)

// stamp says when something was made, under which policy, and how long the audit log then was.
type stamp struct {
	At         time.Time `json:"at,omitzero"`
	PolicyHash string    `json:"policy_hash,omitempty"`
	AuditSize  int64     `json:"audit_size"`
}

// change is a write to the board.
type change func(memos map[string]string) error

func (t topic[T]) key(name string) string { return boardPrefix + string(t) + "/" + name }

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

// get takes an entry that cannot be read for none, so that it is made again. Nothing is deleted for want of one.
func (t topic[T]) get(v *view, name string) (T, bool) {
	var value, none T
	if json.Unmarshal([]byte(v.board[t.key(name)]), &value) != nil {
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
	for key := range v.board {
		if name, ours := strings.CutPrefix(key, t.key("")); ours {
			if value, found := t.get(v, name); found {
				entries[name] = value
			}
		}
	}
	return entries
}

func (s *Server) memos() state.Memos { return s.Engine.State.Memos(boardIdentity) }

// post makes all the changes or none, also while the server is stopping. A nil one is skipped.
func (s *Server) post(ctx context.Context, changes ...change) error {
	memos := map[string]string{}
	for _, apply := range changes {
		if apply == nil {
			continue
		} else if err := apply(memos); err != nil {
			return err
		}
	}
	return s.memos().Save(context.WithoutCancel(ctx), memos)
}

// view is the shared state at one moment.
type view struct {
	*ledger
	policy *loaded
	board  map[string]string
	// unresolved are the holds that their stores have not been told of, by store.
	unresolved map[string][]state.Hold
	now        time.Time
}

func (s *Server) look(ctx context.Context) (v *view, err error) {
	v = &view{policy: s.current.Load()}
	if v.board, err = s.memos().Load(ctx, boardPrefix); err != nil {
		return nil, err
	}
	if v.unresolved, err = s.engineFor(v).UnresolvedHolds(ctx); err != nil {
		return nil, err
	}
	v.ledger, err = s.books.read(ctx, s.Engine.State)
	v.now = s.now()
	return v, err
}

func (v *view) stamp() stamp { return stamp{At: v.now, PolicyHash: v.policy.Hash, AuditSize: v.size} }
