package engine

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Status is how a store's part of a run ended.
type Status string

// The statuses.
const (
	OK     Status = "ok"
	Failed Status = "failed"
	// Limited means that a limit, or a change of policy, stopped the store before its first action. A plan is never Limited.
	Limited Status = "limited"
)

// Report is the result of a plan or an apply.
type Report struct {
	Plan string `json:"plan"`
	Run  string `json:"run,omitempty"`
	// Now is the plan's instant. A store whose clock is behind ours has its own.
	Now    time.Time      `json:"now"`
	AsOf   bool           `json:"as_of"`
	Stores []*StoreReport `json:"stores"`
	Rules  []*RuleReport  `json:"rules"`
	// Totals are what is due in a plan, and what was done in a run.
	Totals Totals `json:"totals"`
	// SavedPlan is where apply put a plan that a limit stopped, as --plan takes it.
	SavedPlan string `json:"saved_plan,omitempty"`
	// Erasures are the requests that were open when an apply began, as it left them.
	Erasures []ErasureReport `json:"erasures,omitempty"`
}

// ErasureReport is where one request to erase a person stands.
type ErasureReport struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	// Why says what keeps it from being done.
	Why string `json:"why,omitempty"`
	// NeedsApproval is set while it is over erasure.limits, and HasFailed if some store could not be searched.
	NeedsApproval bool `json:"needs_approval,omitempty"`
	HasFailed     bool `json:"failed,omitempty"`
}

// StoreReport is one store's part of a report.
type StoreReport struct {
	Name     string    `json:"name"`
	Kind     string    `json:"kind"`
	Location string    `json:"location"`
	Identity string    `json:"identity,omitempty"`
	Now      time.Time `json:"now,omitzero"`
	Status   Status    `json:"status"`
	Error    string    `json:"error,omitempty"`
	// Busy is set when the store failed because another run has its lease.
	Busy bool `json:"busy,omitempty"`
	// OverLimit describes each limit that the plan breaks. In a run that needs approval it has the PolicyChange too.
	OverLimit []string `json:"over_limit,omitempty"`
	// PolicyChange says what a changed policy would delete that the one before it would not.
	PolicyChange string          `json:"policy_change,omitempty"`
	Notes        retention.Notes `json:"notes,omitempty"`
}

// RuleReport is one rule's counts.
type RuleReport struct {
	Store   string           `json:"store"`
	Stage   string           `json:"stage"`
	Rule    string           `json:"rule"`
	Action  retention.Action `json:"action"`
	Summary string           `json:"summary"`
	Covered int64            `json:"covered"`
	Due     retention.Tally  `json:"due"`
	Held    retention.Tally  `json:"held"`
	Blocked retention.Tally  `json:"blocked"`
	// StayingBytes are those of Due that a delete will not free, as in a versioned bucket.
	StayingBytes int64 `json:"staying_bytes,omitempty"`
	// Reasons counts the held and blocked items by why they are kept.
	Reasons map[string]int64 `json:"reasons,omitempty"`
	// Outcome is nil in a plan.
	*retention.Outcome
}

func (r *RuleReport) count(item retention.Item) {
	switch item.Status {
	case retention.Due:
		r.Due.Count(item)
		return
	case retention.Held:
		r.Held.Count(item)
	case retention.Blocked:
		r.Blocked.Count(item)
	}
	r.addReason(item.Reason, item.Things())
}

// Fail adds to the store's error.
func (s *StoreReport) Fail(message string) {
	if s.Error != "" {
		message = s.Error + "; " + message
	}
	s.Status = Failed
	s.Error = message
}

// conclude turns the notes of failures into the store's error, once nothing more depends on its status.
func (s *StoreReport) conclude() {
	for _, note := range s.Notes {
		if note.Level == retention.Failure && !strings.Contains(s.Error, note.Text) {
			s.Fail(note.Text)
		}
	}
}

// Any reports whether some store has the status.
func (r *Report) Any(status Status) bool {
	return slices.ContainsFunc(r.Stores, func(s *StoreReport) bool { return s.Status == status })
}

// RulesOf returns one store's rules.
func (r *Report) RulesOf(store string) []*RuleReport {
	return slices.DeleteFunc(slices.Clone(r.Rules), func(rule *RuleReport) bool { return rule.Store != store })
}

// Add takes one task's counts: those of a scan, or what applying changed.
func (r *RuleReport) Add(part *RuleReport) {
	r.Held.Add(part.Held)
	r.Blocked.Add(part.Blocked)
	for _, reason := range slices.Sorted(maps.Keys(part.Reasons)) {
		r.addReason(reason, part.Reasons[reason])
	}
	if part.Outcome == nil {
		r.Covered += part.Covered
		r.Due.Add(part.Due)
		r.StayingBytes += part.StayingBytes
		return
	}
	r.Due = r.Due.Without(part.Held).Without(part.Blocked)
	r.Done.Add(part.Done)
	r.Failed.Add(part.Failed)
	r.Skipped.Add(part.Skipped)
}
