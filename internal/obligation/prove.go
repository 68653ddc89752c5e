package obligation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// Subject is what one obligation covers in one store.
type Subject struct {
	Obligation policy.Obligation
	Store      policy.Store
	Question   retention.Question
	// Lifetimes are what the store itself told; nil when it was not asked, or could not be read.
	Lifetimes []retention.Lifetime
	// Observations are by rule. Error is set for a store that could not be read.
	Observations map[string]*Observation
	Error        string
	// Identity is the store's, and Damage is what its archives lack, by rule.
	Identity string
	Damage   map[string][]Damage

	unset    config.Problems
	archives []policy.Archive
	// former are the rules that it has covered, and that have left the policy.
	former []CoveredRule
}

// Subjects lists all that the policy's obligations cover.
func Subjects(p *policy.Policy) (subjects []*Subject) {
	keep := map[string]*retention.Duration{}
	for _, archive := range p.Archives {
		keep[archive.Name] = archive.Keep
	}
	for _, o := range p.Obligations {
		for _, store := range p.Stores {
			if slices.ContainsFunc(o.Covers, func(name string) bool { return name == store.Name || strings.HasPrefix(name, store.Name+"/") }) {
				subjects = append(subjects, &Subject{Obligation: o, Store: store, unset: p.Unset(), archives: p.Archives, Observations: map[string]*Observation{}, Damage: map[string][]Damage{}, Question: retention.Question{
					Store: store.Name, From: o.From, Interval: store.Schedule.LongestInterval(), Schedule: store.ScheduleKey, Keep: keep,
				}})
			}
		}
	}
	return subjects
}

// SubjectsIn lists those of one store.
func SubjectsIn(p *policy.Policy, store policy.Store) []*Subject {
	return slices.DeleteFunc(Subjects(p), func(s *Subject) bool { return s.Store.Name != store.Name })
}

func (s *Subject) name(rule string) string { return strings.TrimSuffix(s.Store.Name+"/"+rule, "/") }

func (s *Subject) coversWholeStore() bool { return slices.Contains(s.Obligation.Covers, s.Store.Name) }

// Covered picks the lifetimes that the obligation covers. A rule that it names and the kind leaves out is unknown.
func (s *Subject) Covered(all []retention.Lifetime) (covered []retention.Lifetime) {
	for _, life := range all {
		if s.coversWholeStore() || slices.Contains(s.Obligation.Covers, s.name(life.Rule)) {
			covered = append(covered, life)
		}
	}
	for _, name := range s.Obligation.Covers {
		rule, ours := strings.CutPrefix(name, s.Store.Name+"/")
		if name == s.Store.Name && len(all) == 0 {
			rule = ""
			ours = true
		}
		if ours && !slices.ContainsFunc(covered, func(l retention.Lifetime) bool { return l.Rule == rule }) {
			open := []retention.Chain{retention.ChainOf(s.Question.Unknown("nothing is known of how long its data lives", ""))}
			covered = append(covered, retention.Lifetime{Rule: rule, Longest: open, Shortest: open})
		}
	}
	return covered
}

func (s *Subject) promises() (promises []promise) {
	if s.Obligation.GoneWithin != nil {
		promises = append(promises, promise{window: *s.Obligation.GoneWithin})
	}
	if s.Obligation.KeepAtLeast != nil {
		promises = append(promises, promise{window: *s.Obligation.KeepAtLeast, keep: true})
	}
	return promises
}

// forecast gives the lifetimes by the policy alone.
func (s *Subject) forecast() []retention.Lifetime {
	lifetimes := s.Store.Config.Lifetimes(s.Question)
	for _, a := range s.archives {
		AddAfterExpiry(lifetimes, s.Question, a, sweep.PolicyTerms(s.Question, a.Options), nil)
	}
	s.doubtUnset(lifetimes)
	return lifetimes
}

// lifetimes are the store's own where it was asked, and else the forecast.
func (s *Subject) lifetimes() []retention.Lifetime {
	if s.Lifetimes == nil {
		return s.forecast()
	}
	return s.Lifetimes
}

// constraints lists every chain that the subject's promises rest on.
func (s *Subject) constraints() (all []constraint) {
	for _, life := range s.Covered(s.lifetimes()) {
		for _, p := range s.promises() {
			chains := life.Longest
			if p.keep {
				chains = life.Shortest
			}
			for _, chain := range chains {
				all = append(all, constraint{obligation: s.Obligation.Name, promise: p, chain: chain})
			}
		}
	}
	return all
}

// findings are from the policy alone where history is nil.
func (s *Subject) findings(history *History, constraints []constraint, now time.Time) (findings []RuleResult) {
	forecast := s.forecast()
	lifetimes := forecast
	basis := ByPolicy
	if s.Lifetimes != nil {
		lifetimes = s.Lifetimes
		basis = Observed
	}
	for _, life := range s.Covered(lifetimes) {
		for _, p := range s.promises() {
			f := p.calculate(life, basis, constraints)
			f.Rule = s.name(life.Rule)
			// What fails by the policy alone is a fault of the policy, whatever else was seen.
			if basis == Observed && f.Verdict == Breached && slices.ContainsFunc(forecast, func(l retention.Lifetime) bool {
				return l.Rule == life.Rule && p.calculate(l, ByPolicy, nil).Verdict == Breached
			}) {
				f.Basis = ByPolicy
			}
			if history != nil {
				f.Runs = history.runsOf(s.Store.Name, now)
				s.addObservation(&f, p, life, now)
			}
			if history != nil && p.keep {
				f.worsen(s.evaluateLosses(p, life, history, now))
			}
			findings = append(findings, f)
		}
	}
	return findings
}

// doubtUnset makes a term unknown if its setting comes from a variable that is not set. The key's default would be a guess.
func (s *Subject) doubtUnset(lifetimes []retention.Lifetime) {
	for _, life := range lifetimes {
		for _, chain := range slices.Concat(life.Longest, life.Shortest) {
			for i, term := range chain.Terms {
				at := slices.IndexFunc(s.unset, func(p config.Problem) bool { return p.Key == term.Setting })
				if at >= 0 {
					chain.Terms[i] = retention.Term{What: s.unset[at].Message, Setting: term.Setting, Open: retention.Unknown}
				}
			}
		}
	}
}

// addObservation worsens the verdict of the arithmetic by what was seen in the store.
func (s *Subject) addObservation(f *RuleResult, p promise, life retention.Lifetime, now time.Time) {
	if s.Error != "" {
		unread := Conclusion{Verdict: Unknown, Basis: Observed, Reason: "the store could not be read: " + s.Error}
		f.worsen(unread)
		if f.Verdict == Unknown {
			f.Conclusion = unread
		}
		return
	}
	if !p.keep {
		f.Observation = s.Observations[life.Rule]
		if f.Observation == nil {
			f.Observation = NewObservation(now, s.Question.From, p.window)
			f.Observation.Error = "it was not looked at"
		}
		f.worsen(f.Observation.evaluate(p.window, f.Runs))
	} else if f.Runs.Late && s.needsRuns(p, life) {
		risk := Conclusion{Verdict: AtRisk, Basis: Observed, Culprit: f.Runs.Setting, Reason: fmt.Sprintf("only runs keep the data that long, and %s", f.Runs)}
		if !f.Runs.Last.IsZero() {
			risk.Date = life.Unattended.After(f.Runs.Last)
		}
		f.worsen(risk)
	}
}

// needsRuns is false where new data lasts for the whole window even if no run comes.
func (s *Subject) needsRuns(p promise, life retention.Lifetime) bool {
	return life.Unattended != nil && (s.Question.From != retention.FromCreated || p.excess([]retention.Term{{Length: *life.Unattended}}) > 0)
}

// Evaluate gives the verdicts. With no history they are offline: from the policy alone.
func Evaluate(p *policy.Policy, subjects []*Subject, history *History, now time.Time) *Report {
	report := &Report{Time: now.UTC(), PolicyHash: p.Hash, Offline: history == nil, Obligations: []Result{}}
	report.evaluated = inputs{p, subjects, history, now}
	var constraints []constraint
	for _, s := range subjects {
		constraints = append(constraints, s.constraints()...)
	}
	for _, o := range p.Obligations {
		result := Result{Name: o.Name, Covers: o.Written, From: o.From, GoneWithin: o.GoneWithin, KeepAtLeast: o.KeepAtLeast}
		for _, s := range subjects {
			if s.Obligation.Name == o.Name {
				result.Findings = append(result.Findings, s.findings(history, constraints, now)...)
			}
		}
		for _, f := range result.Findings {
			f.Reason = f.Rule + ": " + f.Reason
			result.worsen(f.Conclusion)
		}
		if history != nil {
			result.Previous = Verdict(history.Verdicts[o.Name])
			report.Period = &history.Period
		}
		report.Obligations = append(report.Obligations, result)
	}
	return report
}

// Offline does the arithmetic from the policy alone.
func Offline(p *policy.Policy, now time.Time) *Report { return Evaluate(p, Subjects(p), nil, now) }
