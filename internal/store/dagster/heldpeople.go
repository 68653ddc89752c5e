package dagster

import (
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/retention"
)

// A hold on a person keeps what holds on each of their runs would. In that form it says which rows to read.

// onRun gives a hold for the run that has an id.
func onRun(hold retention.Hold, id string) retention.Hold {
	only, err := retention.ParseGlob(retention.EscapeGlob(runPrefix + id))
	if err != nil { // an id that no pattern can spell must still be kept
		only = retention.Everything()
	}
	hold.Match = retention.Pattern{Glob: only}
	return hold
}

// learntRunsAsHolds turns each part that names one of a person's runs into a hold on that run.
func learntRunsAsHolds(holds retention.Holds) retention.Holds {
	var all []retention.Hold
	for _, hold := range holds.All() {
		who, isPerson := hold.Who()
		if isPerson && who.Identifier == runIdentifier {
			hold = onRun(hold, who.Value)
		}
		all = append(all, hold)
	}
	return retention.NewHolds(all...)
}

// heldRuns has the values by which each run is a held person's.
type heldRuns map[string][]retention.PersonValue

// findHeldRuns also reads the tags, since a hold learns a person's new runs only when an apply starts.
func (s *store) findHeldRuns(ctx context.Context, people retention.People) (heldRuns, error) {
	held := heldRuns{}
	for _, run := range people.Values(runIdentifier) {
		held[run] = people.Having(runIdentifier, run)
	}
	if !s.Personal.mayFind(people) {
		return held, nil
	}
	runs, err := s.runsOfPeople(ctx, people)
	if err != nil {
		return nil, fmt.Errorf("find the runs that a legal hold on a person keeps: %w", err)
	}
	for run, whose := range runs {
		held[run] = whose.By
	}
	return held, nil
}

// namesOf adds to a row's name those of the held people whose run it is in.
func (h heldRuns) namesOf(r row) retention.Names {
	return append(r.names(), retention.PersonNames(h[r.run], r.at)...)
}

// with adds to some holds one for each run of a person whom they name.
func (h heldRuns) with(holds retention.Holds) retention.Holds {
	if len(h) == 0 {
		return holds
	}
	all := holds.All()
	for run := range h {
		for _, hold := range holds.Matching(h.namesOf(row{run: run})[1:]...) {
			if _, isPerson := hold.Who(); isPerson {
				all = append(all, onRun(hold, run))
			}
		}
	}
	return retention.NewHolds(all...)
}
