package erasure

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// ErrNoRequest is in the error for a name that no request has.
var ErrNoRequest = errors.New("there is no request of that name; `keeptil erase list` has them all")

func named(ctx context.Context, tx state.Tx, name string) (*state.Request, error) {
	request, err := tx.Request(ctx, strings.TrimSpace(name))
	if err == nil && request == nil {
		return nil, retention.UsageError{Err: ErrNoRequest}
	}
	return request, err
}

func load(ctx context.Context, e *session.Env, name string) (request *state.Request, err error) {
	err = e.State.Read(ctx, func(tx state.Tx) error {
		request, err = named(ctx, tx, name)
		return err
	})
	return request, err
}

// The events in a request's audit records.
const (
	eventAdded     = "added"
	eventApproved  = "approved"
	eventCancelled = "cancelled"
	eventDone      = "done"
)

// record saves a request together with the audit record of what has happened to it.
func record(ctx context.Context, e *session.Env, tx state.Tx, request *state.Request, details audit.Record, event string) error {
	details.Type = audit.Erasure
	details.Facts = map[string]string{
		"request": request.Name, "event": event,
		"received": retention.FormatTime(request.Received), "deadline": retention.FormatTime(request.Deadline),
	}
	seq, err := e.Append(ctx, tx, details, nil)
	if err != nil {
		return err
	}
	request.Records = append(request.Records, seq)
	return tx.SaveRequest(ctx, *request)
}

func reportOn(ctx context.Context, e *session.Env, requests ...state.Request) ([]Report, error) {
	r, err := newReporter(ctx, e)
	if err != nil {
		return nil, err
	}
	return storekit.Map(requests, r.report), nil
}

func reportOnOne(ctx context.Context, e *session.Env, request state.Request) (*Report, error) {
	reports, err := reportOn(ctx, e, request)
	if err != nil {
		return nil, err
	}
	return &reports[0], nil
}

// List reports on the open requests, and if asked on the others too, by their last searches. The nearest deadline comes first.
func List(ctx context.Context, e *session.Env, withEnded bool) ([]Report, error) {
	var open, ended []state.Request
	err := e.State.Read(ctx, func(tx state.Tx) (err error) {
		open, err = tx.OpenRequests(ctx)
		if err == nil && withEnded {
			ended, err = tx.EndedRequests(ctx)
		}
		return err
	})
	if err != nil || len(open)+len(ended) == 0 {
		return []Report{}, err
	}
	slices.SortStableFunc(open, func(a, b state.Request) int { return a.Deadline.Compare(b.Deadline) })
	slices.SortStableFunc(ended, func(a, b state.Request) int { return b.Received.Compare(a.Received) })
	return reportOn(ctx, e, slices.Concat(open, ended)...)
}

// Get reports on a request by its last searches.
func Get(ctx context.Context, e *session.Env, name string) (*Report, error) {
	request, err := load(ctx, e, name)
	if err != nil {
		return nil, err
	}
	return reportOnOne(ctx, e, *request)
}

// Show is Get after a fresh search, if the request is open. It changes nothing.
func Show(ctx context.Context, e *session.Env, name string) (*Report, error) {
	request, err := load(ctx, e, name)
	if err != nil {
		return nil, err
	}
	p := newPass(e, []state.Request{*request})
	if len(request.Values) > 0 {
		if err := p.look(ctx); err != nil {
			return nil, err
		}
	}
	return reportOnOne(ctx, e, p.requests[0])
}

// Identifiers returns the values that an open request has, given or learnt. Nothing else gives them out.
func Identifiers(ctx context.Context, e *session.Env, name string) (map[string][]string, error) {
	request, err := load(ctx, e, name)
	if err != nil {
		return nil, err
	}
	values := map[string][]string{}
	for _, value := range request.Values {
		if !strings.HasPrefix(value.Identifier, retention.OwnIdentifier) {
			values[value.Identifier] = append(values[value.Identifier], value.Text.Text())
		}
	}
	return values, nil
}

func loadOpen(ctx context.Context, tx state.Tx, name string) (*state.Request, error) {
	request, err := named(ctx, tx, name)
	if err == nil && (request.HasEnded() || request.IsPurging) {
		return nil, retention.Usagef("request %s has ended, and erases nothing more", request.Name)
	}
	return request, err
}

// Cancel stops what a request has not done, and drops its identifiers. A batch that has begun is finished.
func Cancel(ctx context.Context, e *session.Env, name, reason string) (*Report, error) {
	if strings.TrimSpace(reason) == "" {
		return nil, retention.Usagef("a request is cancelled with a reason, which goes into the audit log")
	}
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	var request *state.Request
	err := e.State.Write(ctx, func(tx state.Tx) (err error) {
		request, err = loadOpen(ctx, tx, name)
		if err != nil {
			return err
		}
		request.CancelReason = peopleOf(e, []state.Request{*request}).Redact(reason)
		request.CancelledAt = e.Clock().UTC()
		request.Values = nil
		request.Waiting = ""
		if err := errors.Join(tx.Withdraw(ctx), tx.PurgeBy(ctx, request.CancelledAt)); err != nil {
			return err
		}
		return record(ctx, e, tx, request, audit.Record{Reason: request.CancelReason}, eventCancelled)
	})
	if err != nil {
		return nil, err
	}
	report, err := reportOnOne(ctx, e, *request)
	return report, errors.Join(err, e.State.Purge(ctx, e.Clock()))
}

// Approve lets a request past erasure.limits. It first learns all that there is, so that confirm, if set, sees what is approved.
// Whatever is found beyond that counts against the limits again.
func Approve(ctx context.Context, e *session.Env, name string, confirm func(Report) error) (*Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	request, err := load(ctx, e, name)
	if err != nil {
		return nil, err
	}
	reason := request.Waiting
	if reason == "" {
		return nil, retention.Usagef("request %s does not wait for approval", request.Name)
	}
	p := newPass(e, []state.Request{*request})
	p.Accepts = func(_ retention.Person, learnt []retention.Who) bool {
		addValues(&p.requests[0], learnt)
		return true
	}
	if err := p.look(ctx); err != nil {
		return nil, err
	}
	seen := p.requests[0]
	seen.Waiting = reason
	report, err := reportOnOne(ctx, e, seen)
	if err == nil && confirm != nil {
		err = confirm(*report)
	}
	if err != nil {
		return nil, err
	}
	err = e.State.Write(ctx, func(tx state.Tx) (err error) {
		request, err = loadOpen(ctx, tx, name)
		if err != nil {
			return err
		}
		addValues(request, seen.Person().Values)
		for i := range request.Values {
			request.Values[i].IsApproved = true
		}
		takeResults(request, &p.Search)
		request.Waiting = ""
		request.ApprovedItems = itemsOf(seen)
		return record(ctx, e, tx, request, audit.Record{Reason: reason, Items: &retention.Tally{Items: request.ApprovedItems, Unsized: true}}, eventApproved)
	})
	if err != nil {
		return nil, err
	}
	return reportOnOne(ctx, e, *request)
}
