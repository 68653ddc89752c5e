package erasure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

const scratchPlace = "files in engine.plans"

// eraseScratch deletes the workers' files that may name the requests' persons. It says, by request, why some may stay.
// It reads none of them: a plan that was made after a request's last search, which found nothing, cannot have the person's items.
func eraseScratch(ctx context.Context, e *session.Env, requests []state.Request) (obstacles map[string]string, failures error) {
	obstacles = map[string]string{}
	bySearch := map[time.Time]string{}
	for _, request := range requests {
		var searched time.Time
		for _, search := range request.Searches {
			searched = retention.Latest(searched, search.At.UTC())
		}
		obstacle, isKnown := bySearch[searched]
		if !isKnown {
			var err error
			obstacle, err = e.EraseScratch(ctx, searched)
			if err != nil {
				obstacle = e.ErrorText(err)
				failures = errors.Join(failures, fmt.Errorf("delete the %s: %w", scratchPlace, err))
			}
			bySearch[searched] = obstacle
		}
		obstacles[request.Name] = obstacle
	}
	return obstacles, failures
}

// noteScratch keeps the obstacle in the request for as long as there is one, so that its report can say why it is open.
func noteScratch(request *state.Request, obstacle string) {
	request.Searches = slices.DeleteFunc(request.Searches, func(search state.Search) bool { return search.Store == ownStore })
	if obstacle != "" {
		place := state.Place{Place: scratchPlace, BlockedBy: []string{obstacle}}
		request.Searches = append(request.Searches, state.Search{Store: ownStore, Places: []state.Place{place}})
	}
}
