package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// A kind's own identifier, such as @run, means something only in the store that taught it. The state has it as @STORE/run.

// OwnedBy spells a value that a store has taught as the state has it.
func OwnedBy(store string, who retention.Who) retention.Who {
	name, isOwn := strings.CutPrefix(who.Identifier, retention.OwnIdentifier)
	if isOwn {
		who.Identifier = retention.OwnIdentifier + store + "/" + name
	}
	return who
}

// PeopleIn gives some persons as one store sees them: with its own identifiers, and without those of other stores.
func (e *Env) PeopleIn(store string, persons []retention.Person) retention.People {
	seen := make([]retention.Person, len(persons))
	for i, person := range persons {
		seen[i].ID = person.ID
		for _, who := range person.Values {
			name, isOwn := strings.CutPrefix(who.Identifier, retention.OwnIdentifier+store+"/")
			if isOwn {
				who.Identifier = retention.OwnIdentifier + name
			} else if strings.HasPrefix(who.Identifier, retention.OwnIdentifier) {
				continue
			}
			seen[i].Values = append(seen[i].Values, who)
		}
	}
	return retention.NewPeople(e.Policy.Erasure.IgnoreCase, seen...)
}

// loadErasing reads the people of the open requests that need no approval. That is known only
// once the store has been searched with all their values. A request that is added after the first reading waits for the next run.
func (s *Session) loadErasing(ctx context.Context, tx state.Tx) error {
	requests, err := tx.OpenRequests(ctx)
	if err != nil {
		return err
	}
	s.erasing = nil
	s.requested = nil
	for _, request := range requests {
		if len(request.Values) > 0 {
			s.requested = append(s.requested, request.Person())
		}
		isCounted := slices.ContainsFunc(request.Searches, func(search state.Search) bool { return search.Store == s.Config.Name && !search.IsOutdated })
		if isCounted && request.Waiting == "" && len(request.Values) > 0 {
			s.erasing = append(s.erasing, request.Person())
		}
	}
	if s.admitted == nil {
		s.admitted = s.Erasing()
	}
	s.EraseOnlyFor(s.admitted)
	s.lastWithdrawal, err = tx.LastWithdrawal(ctx)
	return err
}

// Erasing names the requests of Run.Erasing.
func (s *Session) Erasing() []string {
	return storekit.Map(s.erasing, func(person retention.Person) string { return person.ID })
}

// EraseOnlyFor keeps the session from erasing for any other request, also once it has read them again.
// A plan only counts the records that leave a file, so another request's could otherwise take the place of a cancelled one's.
func (s *Session) EraseOnlyFor(requests []string) {
	s.admitted = append([]string{}, requests...)
	slices.Sort(s.admitted)
	s.erasing = storekit.Filter(s.erasing, func(person retention.Person) bool {
		_, isAdmitted := slices.BinarySearch(s.admitted, person.ID)
		return isAdmitted
	})
	s.Run.Erasing = s.PeopleIn(s.Config.Name, s.erasing)
}

// guardErasing fails if a request has been cancelled, or has begun to wait, since the session read them.
func (s *Session) guardErasing(ctx context.Context, tx state.Tx) error {
	if len(s.erasing) == 0 {
		return nil
	}
	last, err := tx.LastWithdrawal(ctx)
	if err == nil && last != s.lastWithdrawal {
		return ErrHoldsChanged
	}
	return err
}

// checkHeldPeople fails where a hold is on a person, and nothing says which of the store's records are theirs.
func (s *Session) checkHeldPeople() error {
	if s.Config.Personal != nil || s.Run.HeldPeople.Len() == 0 {
		return nil
	}
	i := slices.IndexFunc(s.Run.Holds.All(), isOnPerson)
	return fmt.Errorf("nothing is deleted, since legal hold %q is on a person, and without its `personal` key this store cannot tell their records", s.Run.Holds.All()[i].Name)
}

func isOnPerson(h retention.Hold) bool {
	_, isPerson := h.Who()
	return isPerson
}

// Find reports the records of some persons in the store and in its archives, with all their keepers.
// What a hit teaches is spelled as the state has it.
func (s *Session) Find(ctx context.Context, persons []retention.Person, withData bool, found func(retention.Hit) error) (searched retention.Searched, err error) {
	if err := doubtOf(s.signed); err != nil {
		return searched, err
	}
	if s.Config.Personal != nil {
		search := retention.Search{People: s.PeopleIn(s.Config.Name, persons), WithData: withData}
		searched, err = s.Features.Find(ctx, s.Run, search, func(hit retention.Hit) error {
			hit.Finding = s.Complete(hit.Finding)
			return found(taughtBy(s.Config.Name, hit))
		})
	}
	// The store comes first, so that a record which is archived meanwhile is seen in one of the two.
	places, archiveErr := s.findArchived(ctx, persons, found)
	searched.Places = append(searched.Places, places...)
	return searched, errors.Join(err, archiveErr, s.checkAllSearched(ctx))
}

func taughtBy(store string, hit retention.Hit) retention.Hit {
	learnt := make([]retention.Who, len(hit.Learnt))
	for i, who := range hit.Learnt {
		learnt[i] = OwnedBy(store, who)
	}
	hit.Learnt = learnt
	return hit
}

// Plans reports whether a stage has a part in a plan.
func (s *Session) Plans(stage retention.StageInfo) bool {
	return len(stage.Rules) > 0 && (!stage.Erases || s.Run.Erasing.Len() > 0)
}

// BeingErased returns a test for the store's archived records of people whose request is open, and that have something to erase.
func (s *Session) BeingErased() func(retention.Record) (bool, error) {
	people := s.PeopleIn(s.Config.Name, s.requested)
	return func(record retention.Record) (bool, error) {
		if people.Len() == 0 || !readsRecords(s.Config) {
			return false, nil
		}
		hit, err := s.Config.Personal.ReadRecord(people, record)
		return len(hit.By) > 0 && !hit.IsClear, err
	}
}

// FindText searches all the text of the store and its archives for the people's values.
func (s *Session) FindText(ctx context.Context, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	if s.Features.FindText == nil {
		return retention.Method{}, fmt.Errorf("the text of a %s store cannot be searched", s.Config.Kind)
	}
	method, err := s.Features.FindText(ctx, s.Run, people, found)
	if err != nil {
		return method, err
	}
	catalog, err := s.Segments(ctx)
	if err != nil {
		return method, err
	}
	old, err := s.OldSegments(ctx)
	if err != nil {
		return method, err
	}
	for _, segment := range old {
		catalog = append(catalog, segment.Copies...)
	}
	unread, err := catalog.Each(ctx, func(segment archive.Listed, record retention.Record) {
		if people.MentionedIn(string(record.Name)) || personal.MentionedInJSON(people, record.Data) {
			found(retention.Mention{Place: "archive " + segment.Archive.Name + ", rule " + record.ArchivedBy, Items: 1})
		}
	})
	if err == nil && unread > 0 {
		err = fmt.Errorf("%d segments are damaged, or encrypted to a key that is not here", unread)
	}
	return method, err
}
