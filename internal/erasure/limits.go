package erasure

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// accountWords are in the names of identifiers of which one person has only a few.
var accountWords = []string{"user", "account", "customer", "client", "member", "person", "tenant", "mail", "phone"}

// runaway says why some new values look like those of many people. It is empty if they do not.
//
// Through an address such as none@example.com, one account leads to all the others that have it. That cannot be told
// from one person's many conversations by its shape, so it is told by the identifier that grows.
func runaway(settings policy.Erasure, request state.Request, learnt []retention.Who) string {
	counts := map[string]int64{}
	var given []string
	for _, value := range request.Values {
		if value.IsGiven {
			given = append(given, value.Identifier)
		} else if !value.IsApproved {
			counts[value.Identifier]++
		}
	}
	for _, who := range learnt {
		counts[who.Identifier]++
	}
	for _, identifier := range people.IdentifiersOf(learnt) {
		if strings.HasPrefix(identifier, retention.OwnIdentifier) {
			continue // these are the person's items, which max_items counts
		}
		isInName := func(word string) bool { return strings.Contains(strings.ToLower(identifier), word) }
		isAccount := slices.Contains(given, identifier) || slices.ContainsFunc(accountWords, isInName)
		count := counts[identifier]
		if isAccount && count > settings.Limits.MaxAccounts {
			return fmt.Sprintf("it leads to %d values of %s, over erasure.limits.max_accounts %d, so one of its values may be shared by many people",
				count, identifier, settings.Limits.MaxAccounts)
		}
		if count > settings.Limits.MaxValues {
			return fmt.Sprintf("it leads to %d values of %s, over erasure.limits.max_values %d", count, identifier, settings.Limits.MaxValues)
		}
	}
	return ""
}

// itemsOf counts all that a request has found, erased or not.
func itemsOf(request state.Request) (items int64) {
	for _, search := range request.Searches {
		for _, place := range search.Places {
			items += place.Erased + place.Held + place.Remaining
		}
	}
	return items
}

// tooLarge says why a request has found too much. It is empty if it has not.
func tooLarge(settings policy.Erasure, request state.Request) string {
	unapproved := itemsOf(request) - request.ApprovedItems
	if unapproved <= settings.Limits.MaxItems {
		return ""
	}
	return fmt.Sprintf("it has found %d items, over erasure.limits.max_items %d", unapproved, settings.Limits.MaxItems)
}
