package people

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Search looks for some persons in one pass over each store, and again wherever it has learnt more of them.
type Search struct {
	*session.Env
	// Persons grow by what is learnt.
	Persons []retention.Person
	// Accepts, if set, may refuse the values that one store has just taught of a person.
	Accepts func(person retention.Person, learnt []retention.Who) bool
	// OnLearnt, if set, gets the accepted values, by person, before the search goes on. Its error ends the search.
	OnLearnt func(ctx context.Context, learnt map[string][]retention.Who) error
	// OnlyTeachers leaves out the stores that can teach nothing.
	OnlyTeachers bool
	// Results has the latest search of each store, by its name.
	Results map[string]*Result

	departed []session.Departed
	people   *retention.People
}

// People are the Persons as they stand.
func (s *Search) People() retention.People {
	if s.people == nil {
		s.people = new(retention.NewPeople(s.Policy.Erasure.IgnoreCase, slices.Clone(s.Persons)...))
	}
	return *s.people
}

// Stores lists those that can have people: the ones with a `personal` key, and the heirs of those that had one and have left.
func (s *Search) Stores(ctx context.Context) (stores []policy.Store, err error) {
	s.departed, err = s.DepartedStores(ctx)
	return storekit.Filter(s.Policy.Stores, func(store policy.Store) bool { return store.Personal != nil || s.isHeir(store) }), err
}

func (s *Search) isHeir(store policy.Store) bool {
	return slices.ContainsFunc(s.departed, func(d session.Departed) bool { return d.Personal != nil && slices.Contains(d.Heirs, store.Name) })
}

// NotSearched names the stores that have no `personal` key, those that have left the policy and still have segments too. It follows Stores or Run.
func (s *Search) NotSearched() (names []string) {
	for _, store := range s.Policy.Stores {
		if store.Personal == nil {
			names = append(names, store.Name)
		}
	}
	for _, store := range s.departed {
		if store.Personal == nil {
			names = append(names, store.Name+" (it has left the policy, and still has archives)")
		}
	}
	return names
}

// Run searches the chosen stores, and all the others once something is learnt, until nothing is new.
// A store that fails has that in its Result, and does not stop the others.
func (s *Search) Run(ctx context.Context, chosen func(policy.Store) bool) error {
	stores, err := s.Stores(ctx)
	if err != nil {
		return err
	}
	// The teachers come first, so that most stores are read only once.
	teaches := func(store policy.Store) bool { return Teaches(store) || s.isHeir(store) }
	others := storekit.Filter(stores, func(store policy.Store) bool { return !teaches(store) && !s.OnlyTeachers })
	stores = slices.Concat(storekit.Filter(stores, teaches), others)
	if s.Results == nil {
		s.Results = map[string]*Result{}
	}
	pending := map[string]bool{}
	for _, store := range stores {
		pending[store.Name] = chosen(store)
	}
	for {
		next := slices.IndexFunc(stores, func(store policy.Store) bool { return pending[store.Name] })
		if next < 0 {
			return nil
		}
		pending[stores[next].Name] = false
		identifiers, err := s.searchAndLearn(ctx, stores[next])
		if err != nil {
			return err
		}
		for _, store := range stores {
			if len(identifiers) > 0 && (s.Results[store.Name] == nil || s.isAffected(store, identifiers)) {
				pending[store.Name] = true
			}
		}
	}
}

// isAffected reports whether new values of some identifiers can find more in a store.
func (s *Search) isAffected(store policy.Store, identifiers []string) bool {
	isOwn := func(identifier string) bool {
		return strings.HasPrefix(identifier, retention.OwnIdentifier+store.Name+"/")
	}
	return FindsBy(store, identifiers) || s.isHeir(store) || slices.ContainsFunc(identifiers, isOwn)
}

// searchAndLearn returns the identifiers of which it has learnt new values.
func (s *Search) searchAndLearn(ctx context.Context, store policy.Store) (identifiers []string, err error) {
	known := s.People()
	result := &Result{Store: store.Name, At: s.Clock().UTC(), counts: map[personAt]*state.Place{}}
	taught := map[string]map[retention.Who]bool{}
	result.Err = s.In(ctx, store, func(open *session.Session) (err error) {
		result.Identity = open.Identity
		result.Searched, err = open.Find(ctx, s.Persons, false, func(hit retention.Hit) error {
			for _, one := range PersonsOf(hit) {
				result.count(one.Person, hit)
				noteUnknown(taught, known, one, hit.Learnt)
			}
			return nil
		})
		return err
	})
	if err := session.Interrupted(ctx); err != nil {
		return nil, err
	}
	result.listAllPlaces()
	s.Results[store.Name] = result

	accepted := map[string][]retention.Who{}
	for i, person := range s.Persons {
		learnt := slices.SortedFunc(maps.Keys(taught[person.ID]), compareWho)
		if len(learnt) == 0 || s.Accepts != nil && !s.Accepts(person, learnt) {
			continue
		}
		accepted[person.ID] = learnt
		s.people = nil
		s.Persons[i].Values = slices.Concat(person.Values, learnt)
		identifiers = append(identifiers, IdentifiersOf(learnt)...)
	}
	if len(accepted) > 0 && s.OnLearnt != nil {
		err = s.OnLearnt(ctx, accepted)
	}
	slices.Sort(identifiers)
	return slices.Compact(identifiers), err
}

// In opens a store only to read it. A part of it that was left out is an error.
func (s *Search) In(ctx context.Context, store policy.Store, read func(*session.Session) error) error {
	var notes retention.Notes
	err := s.WithSession(ctx, store, session.ReadOnly, &notes, func(open *session.Session) error {
		open.DropMemoWrites()
		return read(open)
	})
	return errors.Join(err, notes.Err())
}

func noteUnknown(taught map[string]map[retention.Who]bool, known retention.People, whose retention.PersonValue, learnt []retention.Who) {
	for _, who := range learnt {
		if known.Know([]retention.PersonValue{whose}, []retention.Who{who}) {
			continue
		}
		if taught[whose.Person] == nil {
			taught[whose.Person] = map[retention.Who]bool{}
		}
		taught[whose.Person][known.Fold(who)] = true
	}
}

// PersonsOf has one of a hit's values for each of its persons.
func PersonsOf(hit retention.Hit) []retention.PersonValue {
	by := slices.SortedFunc(slices.Values(hit.By), func(a, b retention.PersonValue) int { return strings.Compare(a.Person, b.Person) })
	return slices.CompactFunc(by, func(a, b retention.PersonValue) bool { return a.Person == b.Person })
}

// IdentifiersOf lists those that some values are of, each once.
func IdentifiersOf(values []retention.Who) []string {
	identifiers := storekit.Map(values, func(who retention.Who) string { return who.Identifier })
	slices.Sort(identifiers)
	return slices.Compact(identifiers)
}

func compareWho(a, b retention.Who) int {
	return cmp.Or(strings.Compare(a.Identifier, b.Identifier), strings.Compare(a.Value, b.Value))
}

// Everywhere chooses all the stores.
func Everywhere(policy.Store) bool { return true }
