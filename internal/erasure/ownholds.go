package erasure

import (
	"context"
	"fmt"
	"regexp"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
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

// unliftedHolds keep a request open until their patterns can go.
func (r *reporter) unliftedHolds(request state.Request) (failures []Failure) {
	if len(r.unlifted) == 0 {
		return nil
	}
	person := peopleOf(r.Env, []state.Request{request})
	for _, h := range r.unlifted {
		if person.MentionedIn(textOf(h)) {
			failures = append(failures, Failure{Store: h.Store, Error: "the released hold " + h.Name + " names the person until an apply of this store lifts it"})
		}
	}
	return failures
}

// holdsNaming returns the holds whose patterns mention some people, released ones too.
func holdsNaming(ctx context.Context, e *session.Env, tx state.Tx, people retention.People) ([]state.Hold, error) {
	if people.Len() == 0 {
		return nil, nil
	}
	holds, err := e.HoldsIn(ctx, tx)
	return storekit.Filter(holds, func(h state.Hold) bool { return people.MentionedIn(textOf(h)) }), err
}

// namesInForce has, by request, the names of the holds in force whose patterns mention its person.
func namesInForce(holds []state.Hold, people retention.People) map[string][]string {
	names := map[string][]string{}
	for _, h := range storekit.Filter(holds, state.Hold.Active) {
		for _, one := range people.Mentioned(textOf(h)) {
			names[one.Person] = storekit.Union(names[one.Person], h.Name)
		}
	}
	return names
}

func staysInHold(name string) string {
	return fmt.Sprintf("%s: The pattern of hold %s, which was in force, has one of the identifiers until that hold is released.", ownStore, name)
}
