package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// erasureStatus is a request to erase a person. It has no identifier's value, so any reader may see it.
type erasureStatus struct {
	erasure.Report
	DaysLeft *int   `json:"days_left,omitempty" doc:"Negative after the deadline, and absent once the request has ended"`
	Cause    string `json:"why,omitempty" doc:"What keeps it from being done"`
}

func (s *Server) statusOfErasure(report erasure.Report) erasureStatus {
	status := erasureStatus{Report: report, Cause: report.Why()}
	if report.Status != erasure.Done && report.Status != erasure.Cancelled {
		status.DaysLeft = new(report.DaysLeft(s.now()))
	}
	return status
}

type erasureQuery struct {
	All bool `query:"all" doc:"Done and cancelled requests too"`
}

type erasureList struct {
	Requests []erasureStatus `json:"requests"`
}

func (s *Server) listErasures(ctx context.Context, query *erasureQuery) (erasureList, error) {
	reports, err := erasure.List(ctx, &s.engine().Env, query.All)
	return erasureList{storekit.Map(reports, s.statusOfErasure)}, err
}

// orNotFound gives the error for an unknown request its status.
func orNotFound(err error) error {
	if errors.Is(err, erasure.ErrNoRequest) {
		return refuse(http.StatusNotFound, "there is no request of that name")
	}
	return err
}

func (s *Server) getErasure(ctx context.Context, in *byID) (erasureStatus, error) {
	report, err := erasure.Get(ctx, &s.engine().Env, in.ID)
	if err != nil {
		return erasureStatus{}, orNotFound(err)
	}
	return s.statusOfErasure(*report), nil
}

// engineOf is an engine that acts in the name of a request's caller.
func (s *Server) engineOf(ctx context.Context) *engine.Engine {
	e := s.engine()
	if callerOf(ctx) != "" {
		e.Actor = actorOf(ctx)
	}
	return e
}

// newErasure has the flags of `keeptil erase add`.
type newErasure struct {
	_        struct{} `additionalProperties:"false"`
	Name     string   `json:"name"`
	Who      person   `json:"who"`
	Received string   `json:"received,omitempty"`
}

// errOnlyLooking ends a change at the point where the command line would ask.
var errOnlyLooking = errors.New("nothing is recorded")

func (s *Server) addWith(ctx context.Context, in newErasure, adding erasure.Adding) ([]erasure.Report, error) {
	draft := erasure.Draft{Name: in.Name, Who: in.Who.values()}
	if in.Received != "" {
		received, err := parseTime(in.Received)
		if err != nil {
			return nil, retention.UsageError{Err: err}
		}
		draft.Received = received
	}
	adding.Drafts = []erasure.Draft{draft}
	return erasure.Add(ctx, &s.engineOf(ctx).Env, adding)
}

func (s *Server) previewErasure(ctx context.Context, in *body[newErasure]) (found erasureStatus, err error) {
	_, err = s.addWith(ctx, in.Body, erasure.Adding{Confirm: func(reports []erasure.Report) error {
		found = s.statusOfErasure(reports[0])
		return errOnlyLooking
	}})
	if errors.Is(err, errOnlyLooking) {
		return found, nil
	}
	return found, err
}

// addErasure records the request at once, so that no slow or failing store can lose it. The scheduled runs search before they erase.
func (s *Server) addErasure(ctx context.Context, in *body[newErasure]) (erasureStatus, error) {
	reports, err := s.addWith(ctx, in.Body, erasure.Adding{SkipsSearch: true})
	if err != nil {
		return erasureStatus{}, err
	}
	s.wakeScheduler()
	return s.statusOfErasure(reports[0]), nil
}

// namedErasure has the name in the body, like every change of a request.
type namedErasure struct {
	_    struct{} `additionalProperties:"false"`
	Name string   `json:"name"`
}

type identifierList struct {
	Who map[string][]string `json:"who"`
}

// getIdentifiers is a POST, which takes a write token.
func (s *Server) getIdentifiers(ctx context.Context, in *body[namedErasure]) (identifierList, error) {
	values, err := erasure.Identifiers(ctx, &s.engine().Env, in.Body.Name)
	return identifierList{values}, orNotFound(err)
}

type cancellation struct {
	_      struct{} `additionalProperties:"false"`
	Name   string   `json:"name"`
	Reason string   `json:"reason"`
}

func (s *Server) cancelErasure(ctx context.Context, in *body[cancellation]) (erasureStatus, error) {
	defer s.wakeScheduler()
	report, err := erasure.Cancel(ctx, &s.engineOf(ctx).Env, in.Body.Name, in.Body.Reason)
	if err != nil {
		return erasureStatus{}, orNotFound(err)
	}
	return s.statusOfErasure(*report), nil
}

func (s *Server) previewApproval(ctx context.Context, in *body[namedErasure]) (found erasureStatus, err error) {
	_, err = erasure.Approve(ctx, &s.engineOf(ctx).Env, in.Body.Name, func(report erasure.Report) error {
		found = s.statusOfErasure(report)
		return errOnlyLooking
	})
	if errors.Is(err, errOnlyLooking) {
		return found, nil
	}
	return found, orNotFound(err)
}

type erasureApproval struct {
	_        struct{} `additionalProperties:"false"`
	Name     string   `json:"name"`
	MaxItems *int64   `json:"max_items,omitempty" doc:"Refuse if more than this is held or remaining, such as more than the preview had"`
}

func (s *Server) approveErasure(ctx context.Context, in *body[erasureApproval]) (erasureStatus, error) {
	report, err := erasure.Approve(ctx, &s.engineOf(ctx).Env, in.Body.Name, func(report erasure.Report) error {
		items := report.Total().Held + report.Total().Remaining
		if in.Body.MaxItems != nil && items > *in.Body.MaxItems {
			return refuse(http.StatusConflict, "the request now finds %d items, which is more than %d; look at it again", items, *in.Body.MaxItems)
		}
		return nil
	})
	if err != nil {
		return erasureStatus{}, orNotFound(err)
	}
	return s.statusOfErasure(*report), nil
}

type receiptQuery struct {
	ID     string `path:"id"`
	Format string `query:"format" enum:"html,json" default:"html" doc:"A page, or a bundle. Both are signed"`
}

// download is a huma output that a browser saves, and does not show.
type download struct {
	ContentType string `header:"Content-Type"`
	Disposition string `header:"Content-Disposition"`
	Body        []byte
}

// newDownload has no body yet. The format is html or json.
func newDownload(name, format string) *download {
	file := &download{ContentType: jsonType, Disposition: "attachment; filename=" + name + "." + format}
	if format == "html" {
		file.ContentType = htmlType
	}
	return file
}

func (s *Server) getReceipt(ctx context.Context, in *receiptQuery) (*download, error) {
	env := &s.engineOf(ctx).Env
	report, err := erasure.Get(ctx, env, in.ID)
	if err != nil {
		return nil, s.replyFor(orNotFound(err))
	}
	receipt := newDownload("receipt", in.Format)
	receipt.Body, err = erasure.Receipt(ctx, env, *report, in.Format == "html")
	if err != nil {
		return nil, s.replyFor(err)
	}
	return receipt, nil
}
