package server

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// shownParts is how many parts a row of the list of holds has. A hold's own screen has them all.
const shownParts = 3

// holdParts are some parts that share a name.
type holdParts struct {
	Name  string
	Parts []holdPart
}

// holdPart is one part of a hold, or all the parts of one that is on a person. The page never has a person's patterns.
type holdPart struct {
	legalhold.Status
	// PersonIn has the stores of a hold on a person.
	PersonIn []string
}

// Covers says in words what the part keeps.
func (p holdPart) Covers() string {
	var text string
	switch {
	case p.PersonIn != nil:
		text = "A person, in " + strings.Join(p.PersonIn, ", ")
	case p.Match.String() != retention.WholeStore().String():
		text = "Items in " + p.Store + " that match " + p.Match.String()
	case p.HasPeriod():
		text = "Items in " + p.Store
	default:
		text = "Everything in " + p.Store
	}
	if p.HasPeriod() {
		text += ", " + describePeriod(p.Hold.Hold)
	}
	return retention.Printable(text)
}

// Alone is the part by itself, to be released.
func (p holdPart) Alone() holdParts { return holdParts{p.Name, []holdPart{p}} }

// IDs name the parts for a release. A hold on a person has none, since it ends only as a whole.
func (h holdParts) IDs() []string {
	if h.Parts[0].PersonIn != nil {
		return nil
	}
	return storekit.Map(h.Parts, func(p holdPart) string { return p.ID })
}

// Lines describe the parts to someone who is about to release them.
func (h holdParts) Lines() []string {
	return storekit.Map(h.Parts, func(p holdPart) string { return p.Covers() + ". Reason: " + retention.Printable(p.Reason) })
}

// First and Unlisted split the parts for a list.
func (h holdParts) First() []holdPart { return h.Parts[:min(len(h.Parts), shownParts)] }
func (h holdParts) Unlisted() int     { return len(h.Parts) - len(h.First()) }

// groupParts gathers the parts that have one name and are in force, or that one release ended.
func groupParts(parts []legalhold.Status, isOnPerson map[string]bool) (groups []holdParts) {
	type key struct {
		name, releaseReason string
		released            time.Time
	}
	places := map[key]int{}
	for _, part := range parts {
		k := key{part.Name, part.ReleaseReason, part.ReleasedAt.Truncate(time.Minute)}
		i, isListed := places[k]
		if !isListed {
			i = len(groups)
			places[k] = i
			groups = append(groups, holdParts{Name: part.Name})
		}
		if !isListed || !isOnPerson[part.Name] {
			groups[i].Parts = append(groups[i].Parts, holdPart{Status: part})
		}
		if isOnPerson[part.Name] {
			whole := &groups[i].Parts[0]
			whole.PersonIn = slices.Sorted(slices.Values(storekit.Union(whole.PersonIn, part.Store)))
		}
	}
	return groups
}

type holdGroups struct {
	InForce, Released []holdParts
	Stores            []string
}

func groupHolds(parts []legalhold.Status, isOnPerson map[string]bool) holdGroups {
	groups := groupParts(parts, isOnPerson)
	holds := holdGroups{
		InForce:  storekit.Filter(groups, func(h holdParts) bool { return h.Parts[0].Active() }),
		Released: storekit.Filter(groups, func(h holdParts) bool { return !h.Parts[0].Active() }),
	}
	slices.SortStableFunc(holds.Released, func(a, b holdParts) int { return b.Parts[0].ReleasedAt.Compare(a.Parts[0].ReleasedAt) })
	return holds
}

func (s *Server) holdsScreen(ctx context.Context, _ *noInput) (holdGroups, error) {
	e := s.engine()
	all, err := e.Holds(ctx)
	holds := groupHolds(legalhold.Uncounted(all), holdsOnPeople(all))
	holds.Stores = storeNames(e.Policy)
	return holds, err
}

type holdDetails struct {
	holdGroups
	Name string
	// Counted is zero unless the stores were asked what the hold keeps.
	Counted time.Time
	Notes   retention.Notes
}

func (s *Server) holdScreen(ctx context.Context, query *holdQuery) (holdDetails, error) {
	all, err := s.engine().Holds(ctx)
	if err != nil {
		return holdDetails{}, err
	}
	if !slices.ContainsFunc(all, func(h state.Hold) bool { return h.Name == query.Name }) {
		return holdDetails{}, refuse(http.StatusNotFound, "there is no hold named %q", query.Name)
	}
	details := holdDetails{Name: query.Name}
	if query.Counts {
		details.Counted = s.now()
	}
	query.All = true
	list, err := s.listHolds(ctx, query)
	details.holdGroups = groupHolds(list.Holds, holdsOnPeople(all))
	details.Notes = list.Notes
	return details, err
}
