package erasure

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// A hold's pattern can have a person's identifier in it, and so is one of keeptil's own copies.

// bothCases is how a pattern spells a letter of a value whose case is ignored.
var bothCases = regexp.MustCompile(`\[(\pL)\pL\]|\\(.)`)

// textOf is a hold's pattern, with a person's value as it was given.
func textOf(h state.Hold) string {
	who, isPerson := h.Who()
	if isPerson {
		return who.Value
	}
	return bothCases.ReplaceAllString(h.Match.String(), "$1$2")
}

// awaitsLift reports whether a store of the policy has yet to hear of a hold's release. That takes the hold's pattern.
func awaitsLift(e *session.Env, h state.Hold) bool {
	isItsStore := func(store policy.Store) bool { return store.Name == h.Store }
	return !h.Active() && h.Unresolved == nil && !h.Lifted && slices.ContainsFunc(e.Policy.Stores, isItsStore)
}

// unliftedHolds keep a request open until their patterns can go.
func (r *reporter) unliftedHolds(request state.Request) (failures []Failure) {
	for _, h := range r.unlifted {
		if peopleOf(r.Env, []state.Request{request}).MentionedIn(textOf(h)) {
			failures = append(failures, Failure{Store: h.Store, Error: "the released hold " + h.Name + " names the person until an apply of this store lifts it"})
		}
	}
	return failures
}

// forgetInHolds leaves only a digest of the released holds' patterns that mention some people.
// A hold in force must keep its pattern, so it returns the names of those, by request.
func forgetInHolds(ctx context.Context, e *session.Env, tx state.Tx, people retention.People) (inForce map[string][]string, err error) {
	inForce = map[string][]string{}
	if len(people.All()) == 0 {
		return inForce, nil
	}
	err = e.ForgetPatterns(ctx, tx, func(h state.Hold) bool {
		mentions := people.Mentioned(textOf(h))
		for _, one := range mentions {
			if h.Active() && !slices.Contains(inForce[one.Person], h.Name) {
				inForce[one.Person] = append(inForce[one.Person], h.Name)
			}
		}
		return len(mentions) > 0 && !awaitsLift(e, h)
	})
	return inForce, err
}

func staysInHold(name string) string {
	return fmt.Sprintf("%s: The pattern of hold %s, which was in force, has one of the identifiers.", ownStore, name)
}
