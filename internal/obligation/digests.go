package obligation

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
)

// WithDigests returns the report with a digest in place of each item's name, for those who may not know the names.
// It takes the names out of what the stores said and judges again, so that no sentence can be made from one.
// The report must come from Evaluate, and not from JSON.
func (r *Report) WithDigests(salt audit.Salt) *Report {
	var subjects []*Subject
	for _, s := range r.evaluated.subjects {
		subjects = append(subjects, s.withDigests(salt))
	}
	return Evaluate(r.evaluated.policy, subjects, r.evaluated.history, r.evaluated.now)
}

func (s Subject) withDigests(salt audit.Salt) *Subject {
	d := digester{salt}
	s.Error = d.failure(s.Error)
	s.Lifetimes = each(s.Lifetimes, d.lifetime)
	observations := map[string]*Observation{}
	for rule, seen := range s.Observations {
		observations[rule] = d.observation(*seen)
	}
	s.Observations = observations
	return &s
}

// each returns a changed copy of a list. One that is nil stays so.
func each[T any](list []T, change func(T) T) []T {
	list = slices.Clone(list)
	for i := range list {
		list[i] = change(list[i])
	}
	return list
}

type digester struct{ salt audit.Salt }

func (d digester) lifetime(life retention.Lifetime) retention.Lifetime {
	life.Longest = each(life.Longest, d.chain)
	life.Shortest = each(life.Shortest, d.chain)
	life.Assumptions = each(life.Assumptions, d.sentence)
	return life
}

func (d digester) chain(chain retention.Chain) retention.Chain {
	chain.Terms = each(chain.Terms, func(term retention.Term) retention.Term {
		term.What = d.sentence(term.What)
		return term
	})
	return chain
}

func (d digester) observation(o Observation) *Observation {
	o.Error = d.failure(o.Error)
	o.How = d.sentence(o.How)
	o.NotObserved = each(o.NotObserved, d.sentence)
	o.Overdue = each(o.Overdue, d.example)
	o.Pinned = each(o.Pinned, d.example)
	o.Exceptions = each(o.Exceptions, d.example)
	if o.Oldest != nil {
		o.Oldest = new(d.example(*o.Oldest))
	}
	if o.Unreadable != nil {
		o.Unreadable = new(d.example(*o.Unreadable))
	}
	return &o
}

func (d digester) example(s Example) Example {
	s.Item = d.salt.Digest(s.Item)
	keeper := s.Keeper
	if keeper.IsReference() && keeper.Name != "" {
		keeper.Name = d.salt.Digest(keeper.Name)
	} else {
		keeper.Name = d.sentence(keeper.Name)
	}
	return s.keptBy(keeper)
}

func (digester) failure(text string) string {
	if text == "" {
		return ""
	}
	return audit.Cause(text)
}

var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// sentence digests what is in quotes, which is how a kind must write an item's name in a term, an assumption or a method.
func (d digester) sentence(text string) string {
	return quoted.ReplaceAllStringFunc(text, func(literal string) string {
		name, err := strconv.Unquote(literal)
		if err != nil {
			name = literal
		}
		return d.salt.Digest(name)
	})
}
