package server

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// person has the values of each identifier. It comes only in the body of a change.
type person map[string]oneOrMore

func (p person) values() (values []retention.Who) {
	for _, identifier := range slices.Sorted(maps.Keys(p)) {
		for _, value := range p[identifier] {
			values = append(values, retention.Who{Identifier: identifier, Value: value})
		}
	}
	return values
}

// oneOrMore is a text, or a list of them. A number is refused, since JavaScript rounds a long one to somebody else's.
type oneOrMore []string

// UnmarshalJSON implements json.Unmarshaler. Its error does not quote the value.
func (o *oneOrMore) UnmarshalJSON(text []byte) error {
	var one string
	if json.Unmarshal(text, &one) == nil {
		*o = oneOrMore{one}
		return nil
	}
	if json.Unmarshal(text, (*[]string)(o)) != nil || len(*o) == 0 {
		return errors.New("an identifier's value must be a string, or a list of them")
	}
	return nil
}

// Schema implements huma.SchemaProvider.
func (oneOrMore) Schema(huma.Registry) *huma.Schema {
	text := &huma.Schema{Type: huma.TypeString}
	return &huma.Schema{OneOf: []*huma.Schema{text, {Type: huma.TypeArray, Items: text}}}
}

// loadNamed reads the people whom an open request or a hold names, so that scrub can keep them out of the log.
func (s *Server) loadNamed(ctx context.Context) (named retention.People, err error) {
	e := s.engine()
	var open []state.Request
	err = e.State.Read(ctx, func(tx state.Tx) (err error) {
		open, err = tx.OpenRequests(ctx)
		return err
	})
	if err != nil {
		return named, err
	}
	holds, err := e.Holds(ctx)
	if err != nil {
		return named, err
	}
	persons := storekit.Map(open, state.Request.Person)
	for _, hold := range storekit.Filter(holds, state.Hold.Active) {
		who, isPerson := hold.Who()
		if isPerson {
			persons = append(persons, retention.Person{ID: hold.ID, Values: []retention.Who{who}})
		}
	}
	named = e.PeopleIn("", persons)
	s.named.Store(&named)
	return named, nil
}

// redact takes the people that were last loaded out of a text.
func (s *Server) redact(text string) string {
	named := s.named.Load()
	if named == nil {
		return text
	}
	return named.Redact(text)
}

// redactReport takes people out of the parts of a run's report that can name an item. The state keeps it, and any reader sees it.
func redactReport(report *engine.Report, named retention.People) {
	if report == nil || named.Len() == 0 {
		return
	}
	for _, store := range report.Stores {
		store.Error = named.Redact(store.Error)
		for i, note := range store.Notes {
			store.Notes[i].Text = named.Redact(note.Text)
			if store.Notes[i].Text != note.Text && personal.MentionedInJSON(named, note.Data) {
				store.Notes[i].Data = nil
			}
		}
	}
	for _, rule := range report.Rules {
		for _, reason := range slices.Collect(maps.Keys(rule.Reasons)) {
			items := rule.Reasons[reason]
			delete(rule.Reasons, reason)
			rule.Reasons[named.Redact(reason)] += items
		}
	}
}

// holdsOnPeople has the names of the holds that are on a person. All the parts of such a hold have the person's values in their patterns.
func holdsOnPeople(all []state.Hold) map[string]bool {
	names := map[string]bool{}
	for _, hold := range all {
		_, isPerson := hold.Who()
		names[hold.Name] = names[hold.Name] || isPerson
	}
	return names
}

// hiddenPattern is what a reader sees in place of the pattern of a hold on a person.
var hiddenPattern, _ = retention.ParsePattern("@person") // it is a plain name

// shownTo leaves the items of an erasure out of the plans' samples, unless the caller has a write token.
func shownTo(ctx context.Context, waiting []planSummary) []planSummary {
	if canWrite(ctx) {
		return waiting
	}
	for i, plan := range waiting {
		waiting[i].Sample = slices.DeleteFunc(plan.Sample, func(item plannedItem) bool {
			return retention.IsLineOf(item.Rule, plan.Store+"/"+retention.ErasureRule)
		})
	}
	return waiting
}
