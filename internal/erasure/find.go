package erasure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// Finding says whom to find.
type Finding struct {
	Who []retention.Who
	// Export, if set, gets each of the person's records.
	Export func(Exported) error
	// Everywhere adds a search of all text, in all the stores.
	Everywhere bool
}

// Exported is one record of a person.
type Exported struct {
	Store string          `json:"store"`
	Place string          `json:"place"`
	Name  retention.ID    `json:"name,omitempty"`
	Data  json.RawMessage `json:"data,omitempty"`
}

// Found is where a person is.
type Found struct {
	Places []FoundPlace `json:"places"`
	// Identifiers counts the values that were given or learnt of each.
	Identifiers map[string]int `json:"identifiers"`
	// Runaway says why the learning was stopped, if it was. The places then lack what the further values would find.
	Runaway     string    `json:"runaway,omitempty"`
	Failures    []Failure `json:"failures,omitempty"`
	NotSearched []string  `json:"not_searched,omitempty"`
	NotObserved []string  `json:"not_observed,omitempty"`
	// Mentions are the places whose text has one of the values, whether or not `personal` names them.
	Mentions []FoundPlace `json:"mentions,omitempty"`
}

// FoundPlace counts a person's items in one place. Held is the part of them that an erasure would leave.
type FoundPlace struct {
	Store string `json:"store"`
	Place string `json:"place"`
	Items int64  `json:"items"`
	Held  int64  `json:"held,omitempty"`
}

// Find searches as a request would, and records nothing.
func Find(ctx context.Context, e *session.Env, finding Finding) (*Found, error) {
	request, err := newRequest(e, Draft{Name: "?", Who: finding.Who})
	if err != nil {
		return nil, retention.UsageError{Err: err}
	}
	p := newPass(e, []state.Request{request})
	if err := p.look(ctx); err != nil {
		return nil, err
	}
	report, err := reportOnOne(ctx, e, p.requests[0])
	if err != nil {
		return nil, err
	}
	found := &Found{Places: []FoundPlace{}, Identifiers: report.Identifiers, Runaway: p.runaways[request.Name], Failures: report.Failures, NotSearched: report.NotSearched}
	for _, search := range p.requests[0].Searches {
		for _, place := range search.Places {
			found.Places = append(found.Places, FoundPlace{Store: search.Store, Place: place.Place, Items: place.Held + place.Remaining, Held: place.Held})
		}
		for _, text := range search.NotObserved {
			found.NotObserved = append(found.NotObserved, search.Store+": "+text)
		}
	}
	if finding.Everywhere {
		p.findText(ctx, found)
	}
	if finding.Export == nil {
		return found, session.Interrupted(ctx)
	}
	// An export is handed to the person, so it must be all theirs, and all of theirs.
	if found.Runaway != "" {
		return found, errors.New("nothing is exported, since " + found.Runaway)
	}
	if len(found.Failures) > 0 {
		return found, errors.New("nothing is exported, since store " + found.Failures[0].Store + " could not be searched")
	}
	return found, p.export(ctx, finding.Export)
}

func (p *pass) export(ctx context.Context, to func(Exported) error) error {
	stores, err := p.Stores(ctx)
	if err != nil {
		return err
	}
	for _, store := range stores {
		err := p.In(ctx, store, func(s *session.Session) error {
			_, err := s.Find(ctx, p.Persons, true, func(hit retention.Hit) error {
				if hit.Standing == retention.Gone && hit.Data == nil {
					return nil
				}
				return to(Exported{Store: store.Name, Place: hit.Place, Name: retention.ID(hit.Names.Own().Text), Data: hit.Data})
			})
			return err
		})
		if err != nil {
			return fmt.Errorf("store %s: %w", store.Name, err)
		}
	}
	return nil
}

// findText leaves out the kinds' own identifiers, which are ids of items and no part of the person.
func (p *pass) findText(ctx context.Context, found *Found) {
	people := p.PeopleIn("", p.Persons)
	for _, store := range p.Policy.Stores {
		counts := map[string]int64{}
		err := p.In(ctx, store, func(s *session.Session) error {
			method, err := s.FindText(ctx, people, func(m retention.Mention) { counts[m.Place] += m.Items })
			for _, text := range method.NotObserved {
				if !slices.Contains(found.NotObserved, store.Name+": "+text) {
					found.NotObserved = append(found.NotObserved, store.Name+": "+text)
				}
			}
			return err
		})
		if err != nil {
			found.Failures = append(found.Failures, Failure{Store: store.Name, Error: people.Redact(p.ErrorText(err))})
		}
		for _, place := range slices.Sorted(maps.Keys(counts)) {
			found.Mentions = append(found.Mentions, FoundPlace{Store: store.Name, Place: place, Items: counts[place]})
		}
	}
}
