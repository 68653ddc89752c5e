package state

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Requests are memos. Those that have ended are kept apart, since every run reads the others.
const (
	openRequests  = "erasure requests"
	endedRequests = "ended erasure requests"
	// withdrawals has one memo, which changes whenever some request must stop erasing.
	withdrawals = "erasure withdrawals"
)

// Request is a request to erase one person.
type Request struct {
	Name     string    `json:"name"`
	Received time.Time `json:"received"`
	Deadline time.Time `json:"deadline"`
	// Records are its records in the audit log.
	Records []int64 `json:"records"`
	// Values are the person's identifiers. They are dropped before the request ends.
	Values []Value `json:"values,omitempty"`
	// Waiting says why it needs approval. It erases nothing meanwhile.
	Waiting string `json:"waiting,omitempty"`
	// ApprovedItems is how many items it had found when it was last approved.
	ApprovedItems int64 `json:"approved_items,omitempty"`
	// Searches has the latest one of each store.
	Searches []Search `json:"searches,omitempty"`
	// NotSearched are the stores with no `personal` key, as they were at the last search.
	NotSearched []string `json:"not_searched,omitempty"`
	// OwnCopies counts the plans and item lists that were dropped for it. AreCopiesGone is set until something more is found to erase.
	OwnCopies     int64 `json:"own_copies,omitempty"`
	AreCopiesGone bool  `json:"copies_gone,omitempty"`
	// NamedByHolds are the holds that were in force when it ended, and have one of its identifiers in their patterns.
	NamedByHolds []string `json:"named_by_holds,omitempty"`
	// IsPurging is set once nothing is left but the state's own free pages.
	IsPurging    bool      `json:"purging,omitempty"`
	DoneAt       time.Time `json:"done_at,omitzero"`
	CancelledAt  time.Time `json:"cancelled_at,omitzero"`
	CancelReason string    `json:"cancel_reason,omitempty"`
}

// Value is one value of an identifier.
type Value struct {
	Identifier string       `json:"identifier"`
	Text       retention.ID `json:"text"`
	// A value that was given, or that someone has approved, does not count against the limits on learning.
	IsGiven    bool `json:"given,omitempty"`
	IsApproved bool `json:"approved,omitempty"`
}

// Search is what one store had of a person. None of its texts has an identifier's value.
type Search struct {
	Store    string    `json:"store"`
	Identity string    `json:"identity,omitempty"`
	At       time.Time `json:"at,omitzero"`
	// Entries is a digest of the store's `personal` key.
	Entries string `json:"entries,omitempty"`
	// Error says why the last search failed. The places then have at least what the one before found.
	Error string `json:"error,omitempty"`
	// IsOutdated is set once more has been learnt of the person than this search knew.
	IsOutdated  bool     `json:"outdated,omitempty"`
	Places      []Place  `json:"places,omitempty"`
	Stays       []string `json:"stays,omitempty"`
	NotObserved []string `json:"not_observed,omitempty"`
}

// Place counts a person's items in one place of a store.
type Place struct {
	Place string `json:"place"`
	// Erased were found by one search, and not by a later one.
	Erased    int64 `json:"erased"`
	Held      int64 `json:"held"`
	Remaining int64 `json:"remaining"`
	// KeptBy are the holds and obligations that keep what is held, and BlockedBy says what stops some of the rest.
	KeptBy    []retention.Keeper `json:"kept_by,omitempty"`
	BlockedBy []string           `json:"blocked_by,omitempty"`
}

// HasEnded reports whether the request is done or cancelled.
func (r Request) HasEnded() bool { return !r.DoneAt.IsZero() || !r.CancelledAt.IsZero() }

// Person has the request's name as its ID.
func (r Request) Person() retention.Person {
	person := retention.Person{ID: r.Name}
	for _, value := range r.Values {
		person.Values = append(person.Values, retention.Who{Identifier: value.Identifier, Value: string(value.Text)})
	}
	return person
}

// OpenRequests returns those that have not ended, by name.
func (t Tx) OpenRequests(ctx context.Context) ([]Request, error) {
	return t.requests(ctx, openRequests)
}

// EndedRequests returns the others, by name.
func (t Tx) EndedRequests(ctx context.Context) ([]Request, error) {
	return t.requests(ctx, endedRequests)
}

// Request returns the request with a name, or nil.
func (t Tx) Request(ctx context.Context, name string) (*Request, error) {
	var text []byte
	err := t.q.QueryRowContext(ctx, `SELECT value FROM memos WHERE identity IN ($1, $2) AND name = $3`, openRequests, endedRequests, []byte(name)).Scan(&text)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	request, err := decodeRequest(name, text)
	return &request, err
}

func decodeRequest(name string, text []byte) (request Request, err error) {
	if err := json.Unmarshal(text, &request); err != nil {
		return request, fmt.Errorf("read erasure request %s: %w", name, err)
	}
	return request, nil
}

func (t Tx) requests(ctx context.Context, identity string) (requests []Request, err error) {
	memos, err := t.loadMemos(ctx, identity, "")
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(memos)) {
		request, err := decodeRequest(name, []byte(memos[name]))
		if err != nil {
			return nil, err
		}
		requests = append(requests, request)
	}
	return requests, nil
}

// SaveRequest stores a request in place of the one with its name.
func (t Tx) SaveRequest(ctx context.Context, request Request) error {
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	if !request.HasEnded() {
		return t.saveMemo(ctx, openRequests, request.Name, string(text))
	}
	return errors.Join(t.saveMemo(ctx, openRequests, request.Name, ""), t.saveMemo(ctx, endedRequests, request.Name, string(text)))
}

// Withdraw tells the runs under way that some request must stop erasing.
func (t Tx) Withdraw(ctx context.Context) error {
	return t.saveMemo(ctx, withdrawals, "last", rand.Text())
}

// LastWithdrawal changes with every call of Withdraw.
func (t Tx) LastWithdrawal(ctx context.Context) (string, error) {
	memos, err := t.loadMemos(ctx, withdrawals, "")
	return memos["last"], err
}
