package server

import (
	"context"
	"net/http"
	"slices"
	"time"
)

// request is someone's wish for a run. Whichever copy sees it first carries it out.
type request struct {
	Store string    `json:"store"`
	Plan  string    `json:"plan,omitempty"`
	By    string    `json:"by"`
	At    time.Time `json:"at"`
}

// queue saves a request for the scheduler.
func (s *Server) queue(ctx context.Context, in topic[request], asked request) (request, error) {
	defer s.wakeScheduler()
	asked.By, asked.At = actorOf(ctx), s.now()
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

type runQuery struct {
	Store string `query:"store" doc:"Only those of this store"`
	Limit int    `query:"limit" doc:"The most to return" minimum:"1" maximum:"1000" default:"50"`
}

type runList struct {
	Runs []run `json:"runs"`
}

func (s *Server) listRuns(ctx context.Context, query *runQuery) (runList, error) {
	list := runList{Runs: []run{}}
	v, err := s.readView(ctx)
	if err != nil {
		return list, err
	}
	for _, r := range slices.Backward(v.runs) {
		if len(list.Runs) < query.Limit && (query.Store == "" || r.Stores[query.Store] != "") {
			list.Runs = append(list.Runs, r)
		}
	}
	return list, nil
}

func (s *Server) getRun(ctx context.Context, in *byID) (run, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return run{}, err
	}
	found := v.findRun(in.ID)
	if found == nil {
		return run{}, refuse(http.StatusNotFound, "none of the last %d runs is %q; the audit log has all", keptRuns, in.ID)
	}
	return *found, nil
}
