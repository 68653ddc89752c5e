package server

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

const (
	defaultLimit = 50
	maxLimit     = 1000
)

var (
	limitParameter = parameter{"limit", "integer", "The most to return, from 1 to 1000. The default is 50"}
	storeParameter = parameter{"store", "string", "Only those of this store"}
)

func (s *Server) operations() []operation {
	approve := operation{
		id: "approvePlan", method: http.MethodPost, path: "/plans/{id}/approve", summary: "Apply this very plan, past its limits and under its changed policy", status: http.StatusAccepted,
	}
	return []operation{
		get(s, "getStatus", "/status", "The policy in force, and how each store stands", func(_ call, v *view) (status, error) { return v.status(), nil }),
		get(s, "listPlans", "/plans", "The plans that wait for approval", func(_ call, v *view) (planList, error) { return planList{v.waiting()}, nil }),
		get(s, "getPlan", "/plans/{id}", "One plan that waits for approval", getPlan),
		answering(approve, viewing(s, s.approve)),
		get(s, "listRuns", "/runs", "The last runs, newest first", listRuns, storeParameter, limitParameter),
		get(s, "getRun", "/runs/{id}", "One of the last 1000 runs", getRun),
		post("requestRun", "/runs", "Run a store now, within its limits", http.StatusAccepted, s.requestRun),
		get(s, "listHolds", "/holds", "The holds in force", s.listHolds, parameter{"all", "boolean", "Released holds too"}),
		post("addHold", "/holds", "Place a hold, or extend one to another store or pattern", http.StatusCreated, s.addHold),
		post("releaseHold", "/holds/release", "End a hold, on all its stores", http.StatusOK, s.releaseHold),
		get(s, "getObligations", "/obligations", "The last verdicts", func(_ call, v *view) (proof, error) { return v.proof(), nil }),
		get(s, "getStorage", "/storage", "Bytes freed, what falls due, and bytes per table", func(_ call, v *view) (storage, error) { return v.storage(), nil }),
		get(s, "searchAudit", "/audit", "Audit records, newest first", s.searchAudit,
			parameter{"q", "string", "Words that must all be in the record, in any letter case"}, storeParameter,
			parameter{"type", "string", "Only records of this type"}, parameter{"run", "string", "Only those of this run"},
			parameter{"before", "integer", "Only records numbered below this: the `next` of the page before"}, limitParameter),
	}
}

// number reads a query parameter.
func (c call) number(name string, usual, least, most int64) (int64, error) {
	text := c.URL.Query().Get(name)
	if text == "" {
		return usual, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, retention.Usagef("%s must be a whole number from %d to %d", name, least, most)
	}
	return n, nil
}

type status struct {
	Time   time.Time     `json:"time"`
	Policy policyStatus  `json:"policy"`
	Stores []storeStatus `json:"stores"`
}

type policyStatus struct {
	Hash   string    `json:"hash"`
	Loaded time.Time `json:"loaded"`
	// Rejected says why the file, as it is now, is not in force.
	Rejected string `json:"rejected,omitempty"`
}

type storeStatus struct {
	Name     string `json:"name"`
	Kind     string `json:"kind"`
	Location string `json:"location"`
	Schedule string `json:"schedule,omitempty"`
	// Status and Ended are of the last run, whoever started it. Error and Report are only known of the scheduler's.
	Status      engine.Status  `json:"status,omitempty"`
	Error       string         `json:"error,omitempty"`
	Ended       time.Time      `json:"last_run,omitzero"`
	Report      *engine.Report `json:"report,omitempty"`
	LastSuccess time.Time      `json:"last_success,omitzero"`
	NextRun     time.Time      `json:"next_run,omitzero"`
	Running     *request       `json:"running,omitempty"`
	Requested   *request       `json:"requested,omitempty"`
	Archiving   *copyOutcome   `json:"archiving,omitempty"`
}

func (v *view) status() status {
	result := status{Time: v.now, Policy: policyStatus{Hash: v.policy.Hash, Loaded: v.policy.at.UTC(), Rejected: v.policy.rejected}}
	for _, store := range v.policy.Stores {
		h := v.stores[store.Name]
		last, _ := lastRuns.get(v, store.Name)
		one := storeStatus{
			Name: store.Name, Kind: store.Kind, Location: store.Config.Location(), Schedule: store.Schedule.String(),
			Status: h.status, Ended: h.ended, Report: last.Report, LastSuccess: h.succeeded, NextRun: v.nextRun(store),
			Running: running.find(v, store.Name), Requested: requests.find(v, store.Name), Archiving: copies.find(v, store.Name),
		}
		// A run that could not begin is on the board alone.
		if neverBegan := last.Report == nil && h.successSeq <= last.AuditSize; last.Status == engine.Failed && (h.status == engine.Failed || neverBegan) {
			one.Status, one.Error = engine.Failed, last.Error
		}
		if one.Running != nil && one.Running.At.Before(h.slot) { // its copy died
			one.Running = nil
		}
		if one.Archiving != nil && (one.Archiving.Needless || len(store.Archives) == 0) {
			one.Archiving = nil
		}
		result.Stores = append(result.Stores, one)
	}
	return result
}

type planList struct {
	Plans []planSummary `json:"plans"`
}

func getPlan(c call, v *view) (planSummary, error) {
	for _, plan := range v.waiting() {
		if plan.ID == c.PathValue("id") {
			return plan, nil
		}
	}
	return planSummary{}, refuse(http.StatusNotFound, "plan %q does not wait for approval; it may have been applied, replaced by a newer one, or withdrawn because its store's settings changed", c.PathValue("id"))
}

func (s *Server) approve(c call, v *view) (request, error) {
	plan, err := getPlan(c, v)
	if err != nil {
		return request{}, err
	} else if plan.Approval != nil {
		return *plan.Approval, nil
	}
	return s.ask(c, approvals, request{Store: plan.Store, Plan: plan.ID})
}

func (s *Server) ask(c call, on topic[request], asked request) (request, error) {
	defer s.nudge()
	asked.By, asked.At = c.actor(), s.now()
	s.Log.Info("a run is asked for", "store", asked.Store, "plan", asked.Plan, "by", asked.By)
	return asked, s.post(c.Context(), on.set(asked.Store, asked))
}

type runRequest struct {
	Store string `json:"store"`
}

func (s *Server) requestRun(c call, in runRequest) (request, error) {
	if _, err := s.current.Load().Select(in.Store); err != nil {
		return request{}, err
	}
	return s.ask(c, requests, request{Store: in.Store})
}

type runList struct {
	Runs []run `json:"runs"`
}

func listRuns(c call, v *view) (runList, error) {
	limit, err := c.number("limit", defaultLimit, 1, maxLimit)
	list, store := runList{Runs: []run{}}, c.URL.Query().Get("store")
	for _, r := range slices.Backward(v.runs) {
		if int64(len(list.Runs)) < limit && (store == "" || r.Stores[store] != "") {
			list.Runs = append(list.Runs, r)
		}
	}
	return list, err
}

func getRun(c call, v *view) (run, error) {
	if found := v.find(c.PathValue("id")); found != nil {
		return *found, nil
	}
	return run{}, refuse(http.StatusNotFound, "none of the last %d runs is %q; the audit log has all", keptRuns, c.PathValue("id"))
}

type holdList struct {
	Holds []state.Hold `json:"holds"`
}

func (s *Server) listHolds(c call, _ *view) (holdList, error) {
	all, err := strconv.ParseBool(cmp.Or(c.URL.Query().Get("all"), "false"))
	if err != nil {
		return holdList{}, retention.Usagef("all must be true or false")
	}
	holds, err := s.engine().Holds(c.Context())
	return holdList{slices.DeleteFunc(append([]state.Hold{}, holds...), func(h state.Hold) bool { return !all && !h.Active() })}, err
}

// freedDays is how far back the days are listed.
const freedDays = 90

type storage struct {
	// FreedBytes is of all time. It leaves out items whose size was not known.
	FreedBytes int64      `json:"freed_bytes"`
	Freed      []freedDay `json:"freed"`
	Forecasts  []forecast `json:"forecasts"`
	Tables     []measure  `json:"tables"`
}

type freedDay struct {
	Day   time.Time `json:"day"`
	Bytes int64     `json:"bytes"`
}

func (v *view) storage() storage {
	result := storage{Forecasts: []forecast{}, Tables: []measure{}}
	for _, bytes := range v.freed {
		result.FreedBytes += bytes
	}
	for ago := freedDays - 1; ago >= 0; ago-- {
		day := v.now.Truncate(retention.Day).AddDate(0, 0, -ago)
		result.Freed = append(result.Freed, freedDay{day, v.freed[day]})
	}
	for _, store := range v.policy.Stores {
		if f, found := forecasts.get(v, store.Name); found {
			result.Forecasts = append(result.Forecasts, f)
		}
		if m, found := measures.get(v, store.Name); found {
			result.Tables = append(result.Tables, m)
		}
	}
	return result
}
