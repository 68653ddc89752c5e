package erasure

import (
	"cmp"
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// pass is one search for the persons of some requests, which all share it.
type pass struct {
	people.Search
	// requests are as the pass has left them, in the order of its Persons.
	requests []state.Request
	// runaways says, by name, why a request has stopped learning.
	runaways map[string]string
}

func newPass(e *session.Env, requests []state.Request) *pass {
	p := &pass{requests: requests, runaways: map[string]string{}}
	p.Search = people.Search{Env: e, Persons: storekit.Map(requests, state.Request.Person)}
	places := map[string]int{}
	for i, request := range requests {
		places[request.Name] = i
	}
	p.Accepts = func(person retention.Person, learnt []retention.Who) bool {
		request := &p.requests[places[person.ID]]
		p.runaways[person.ID] = cmp.Or(p.runaways[person.ID], runaway(e.Policy.Erasure, *request, learnt))
		if p.runaways[person.ID] == "" {
			addValues(request, learnt)
		}
		return p.runaways[person.ID] == ""
	}
	return p
}

// addValues makes the request's searches outdated, since they did not know these values.
func addValues(request *state.Request, learnt []retention.Who) {
	known := map[retention.Who]bool{}
	for _, who := range request.Person().Values {
		known[who] = true
	}
	for _, who := range learnt {
		if known[who] {
			continue
		}
		request.Values = append(request.Values, state.Value{Identifier: who.Identifier, Text: retention.ID(who.Value)})
		for i := range request.Searches {
			request.Searches[i].IsOutdated = true
		}
	}
}

// conclude enters the results in a request, and holds it to the limits.
func (p *pass) conclude(request *state.Request) {
	takeResults(request, &p.Search)
	// Only a search of every store shows that the reason to wait is over, as after a limit was raised.
	if len(p.Results) < len(request.Searches) || slices.ContainsFunc(request.Searches, hasFailed) {
		request.Waiting = cmp.Or(p.runaways[request.Name], tooLarge(p.Policy.Erasure, *request), request.Waiting)
		return
	}
	request.Waiting = cmp.Or(p.runaways[request.Name], tooLarge(p.Policy.Erasure, *request))
}

func hasFailed(search state.Search) bool { return search.Error != "" }

// look searches all the stores, and saves nothing.
func (p *pass) look(ctx context.Context) error {
	if err := p.Run(ctx, people.Everywhere); err != nil {
		return err
	}
	for i := range p.requests {
		p.conclude(&p.requests[i])
	}
	return nil
}

// lookAndSave searches the chosen stores. Each value is saved as soon as it is learnt, so that no kill loses one.
func (p *pass) lookAndSave(ctx context.Context, chosen func(policy.Store) bool) error {
	p.OnLearnt = func(ctx context.Context, learnt map[string][]retention.Who) error {
		return p.update(ctx, func(stored *state.Request, _ state.Request) { addValues(stored, learnt[stored.Name]) })
	}
	if err := p.Run(ctx, chosen); err != nil {
		return err
	}
	return p.update(ctx, func(stored *state.Request, searched state.Request) {
		// Another run may have learnt more meanwhile, of which these results know nothing. An approval changes what counts as too much.
		if len(stored.Values) == len(searched.Values) && len(stored.Records) == len(searched.Records) {
			p.conclude(stored)
		}
	})
}

// update changes those of the pass's requests that are still open, as the state has them now.
func (p *pass) update(ctx context.Context, change func(stored *state.Request, searched state.Request)) error {
	return p.State.Write(ctx, func(tx state.Tx) error {
		for _, searched := range p.requests {
			stored, err := tx.Request(ctx, searched.Name)
			if err != nil {
				return err
			}
			if stored == nil || len(stored.Values) == 0 {
				continue
			}
			wasWaiting := stored.Waiting != ""
			change(stored, searched)
			if !wasWaiting && stored.Waiting != "" {
				if err := tx.Withdraw(ctx); err != nil {
					return err
				}
			}
			if err := tx.SaveRequest(ctx, *stored); err != nil {
				return err
			}
		}
		return nil
	})
}
