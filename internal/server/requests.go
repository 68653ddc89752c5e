package server

import (
	"context"
	"net/http"
	"time"
)

// request is someone's wish for a run. Whichever copy sees it first carries it out.
type request struct {
	ID    string    `json:"id,omitempty"`
	Store string    `json:"store"`
	Plan  string    `json:"plan,omitempty"`
	By    string    `json:"by"`
	At    time.Time `json:"at"`
}

// requested is nil unless a run of the store has been asked for, and has not ended. A run notes which request it has
// answered, and removes none, so one that comes while it is going on is never lost.
func (v *view) requested(store string) *request {
	asked := requests.find(v, store)
	done := answered.find(v, store)
	if asked != nil && done != nil && asked.ID == done.ID && asked.At.Equal(done.At) {
		return nil
	}
	return asked
}

// queue saves a request for the scheduler.
func (s *Server) queue(ctx context.Context, in topic[request], asked request) (request, error) {
	defer s.wakeScheduler()
	asked.ID, asked.By, asked.At = s.Engine.NewID(), actorOf(ctx), s.now()
	s.Log.Info("a run is asked for", "store", asked.Store, "plan", asked.Plan, "by", asked.By)
	return asked, s.save(ctx, in.set(asked.Store, asked))
}

type planList struct {
	Plans []planSummary `json:"plans"`
}

func (s *Server) listPlans(ctx context.Context, _ *noInput) (planList, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return planList{}, err
	}
	return planList{shownTo(ctx, v.waiting())}, nil
}

func (s *Server) getPlan(ctx context.Context, in *byID) (planSummary, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return planSummary{}, err
	}
	for _, plan := range shownTo(ctx, v.waiting()) {
		if plan.ID == in.ID {
			return plan, nil
		}
	}
	return planSummary{}, refuse(http.StatusNotFound, "plan %q does not wait for approval; it may have been applied, replaced by a newer one, or withdrawn because its store's settings changed", in.ID)
}

func (s *Server) approvePlan(ctx context.Context, in *byID) (request, error) {
	plan, err := s.getPlan(ctx, in)
	if err != nil {
		return request{}, err
	}
	if plan.Approval != nil {
		return *plan.Approval, nil
	}
	return s.queue(ctx, approvals, request{Store: plan.Store, Plan: plan.ID})
}

type runRequest struct {
	_     struct{} `additionalProperties:"false"`
	Store string   `json:"store"`
}

func (s *Server) requestRun(ctx context.Context, in *body[runRequest]) (request, error) {
	if _, err := s.current.Load().Select(in.Body.Store); err != nil {
		return request{}, err
	}
	return s.queue(ctx, requests, request{Store: in.Body.Store})
}
