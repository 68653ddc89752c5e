package erasure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// Draft is a request as someone files it.
type Draft struct {
	Name string
	Who  []retention.Who
	// Received is when the person asked. Zero means now.
	Received time.Time
}

// MaxDrafts is how many requests can be added at once.
const MaxDrafts = 10_000

const maxNameBytes = 200

// Adding says which requests to add.
type Adding struct {
	Drafts []Draft
	// Confirm, if set, sees what was found before anything is recorded. Its error ends the adding.
	Confirm func([]Report) error
	// SkipsSearch records the requests at once. The next run searches before it erases, as it always does.
	SkipsSearch bool
}

// Add records all the requests or none. One that is open already, for the same values, is left as it is.
func Add(ctx context.Context, e *session.Env, adding Adding) ([]Report, error) {
	requests, err := newRequests(e, adding.Drafts)
	if err != nil {
		return nil, err
	}
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	// A name that is taken is refused before the search, which can take long.
	err = e.State.Read(ctx, func(tx state.Tx) error {
		return eachNew(ctx, tx, requests, func(*state.Request) error { return nil })
	})
	if err != nil {
		return nil, err
	}
	if !adding.SkipsSearch {
		if err := newPass(e, requests).look(ctx); err != nil {
			return nil, err
		}
	}
	if adding.Confirm != nil {
		reports, err := reportOn(ctx, e, requests...)
		if err != nil {
			return nil, err
		}
		if err := adding.Confirm(reports); err != nil {
			return nil, err
		}
	}
	err = e.State.Write(ctx, func(tx state.Tx) error {
		return eachNew(ctx, tx, requests, func(request *state.Request) error { return record(ctx, e, tx, request, audit.Record{}, eventAdded) })
	})
	if err != nil {
		return nil, err
	}
	return reportOn(ctx, e, requests...)
}

// eachNew visits the requests that the state does not have, and puts the state's own in the place of the others.
func eachNew(ctx context.Context, tx state.Tx, requests []state.Request, visit func(*state.Request) error) error {
	for i := range requests {
		existing, err := tx.Request(ctx, requests[i].Name)
		switch {
		case err != nil:
		case existing == nil:
			err = visit(&requests[i])
		case len(existing.Values) == 0:
			err = retention.Usagef("request %s has ended; a new request needs a new name", existing.Name)
		case !slices.Equal(givenIn(*existing), givenIn(requests[i])):
			err = retention.Usagef("request %s is open, for other values; a new request needs a new name", existing.Name)
		default:
			requests[i] = *existing
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func givenIn(request state.Request) (given []string) {
	for _, value := range request.Values {
		if value.IsGiven {
			given = append(given, value.Identifier+"="+string(value.Text))
		}
	}
	slices.Sort(given)
	return given
}

func newRequests(e *session.Env, drafts []Draft) (requests []state.Request, err error) {
	if len(drafts) == 0 || len(drafts) > MaxDrafts {
		return nil, retention.Usagef("from 1 to %d requests can be added at once, not %d", MaxDrafts, len(drafts))
	}
	taken := map[string]bool{}
	for i, draft := range drafts {
		request, err := newRequest(e, draft)
		if err == nil && taken[request.Name] {
			err = errors.New("an earlier one has the same name")
		}
		if err != nil && len(drafts) > 1 {
			err = fmt.Errorf("request number %d: %w", i+1, err)
		}
		if err != nil {
			return nil, retention.UsageError{Err: err}
		}
		taken[request.Name] = true
		requests = append(requests, request)
	}
	return requests, nil
}

func newRequest(e *session.Env, draft Draft) (state.Request, error) {
	now := e.Clock().UTC()
	request := state.Request{Name: strings.TrimSpace(draft.Name), Received: draft.Received.UTC()}
	if draft.Received.IsZero() {
		request.Received = now
	}
	request.Deadline = e.Policy.Erasure.Within.After(request.Received)
	folding := retention.NewPeople(e.Policy.Erasure.IgnoreCase)
	for _, who := range draft.Who {
		who, err := people.CheckWho(e.Policy, who)
		if err != nil {
			return request, err
		}
		value := state.Value{Identifier: who.Identifier, Text: retention.ID(folding.Fold(who).Value), IsGiven: true}
		if !slices.Contains(request.Values, value) {
			request.Values = append(request.Values, value)
		}
	}
	switch {
	case request.Name == "" || len(request.Name) > maxNameBytes || !utf8.ValidString(request.Name) || strings.ContainsFunc(request.Name, unicode.IsControl):
		return request, fmt.Errorf("a request's name is one line of 1 to %d bytes, such as its ticket's number", maxNameBytes)
	case len(request.Values) == 0:
		return request, errors.New("a request needs at least one identifier of its person")
	case slices.ContainsFunc(request.Values, func(value state.Value) bool { return isInName(value, request.Name) }):
		return request, errors.New("a request's name stays in the audit log for ever, so it must not have the person's identifier in it; use its ticket's number")
	// A date alone is midnight UTC, which can be ahead of now for someone east of it.
	case request.Received.After(now.Add(retention.Day)):
		return request, errors.New("it cannot have been received in the future")
	}
	return request, nil
}

// isInName lets a short number pass, since ticket-7 for user 7 is chance.
func isInName(value state.Value, name string) bool {
	const shortNumber = 4
	text := strings.ToLower(string(value.Text))
	if len(text) <= shortNumber && strings.Trim(text, "0123456789") == "" {
		return false
	}
	person := retention.Person{Values: []retention.Who{{Identifier: value.Identifier, Value: text}}}
	return retention.NewPeople(nil, person).MentionedIn(strings.ToLower(name))
}
