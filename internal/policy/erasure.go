package policy

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// Erasure holds the settings of all requests to erase a person.
type Erasure struct {
	// Within is a request's deadline, counted from when it was received.
	Within retention.Duration `json:"within"`
	// IgnoreCase are the identifiers whose values are compared in lower case.
	IgnoreCase []string      `json:"ignore_case"`
	Limits     ErasureLimits `json:"limits"`
}

// ErasureLimits make one request wait for approval.
type ErasureLimits struct {
	MaxItems int64 `json:"max_items"`
	// MaxValues bounds what is learnt of any one identifier.
	MaxValues int64 `json:"max_values"`
	// MaxAccounts bounds what is learnt of an identifier of which a person has few; see docs/erasure.md.
	MaxAccounts int64 `json:"max_accounts"`
}

func defaultErasure() Erasure {
	return Erasure{
		Within: retention.Duration{Months: 1}, IgnoreCase: []string{"email"},
		Limits: ErasureLimits{MaxItems: 1_000_000, MaxValues: 1_000, MaxAccounts: 5},
	}
}

// Identifiers lists those that the stores find people by, or learn. It leaves out the kinds' own.
func (p *Policy) Identifiers() (all []string) {
	for _, store := range p.Stores {
		if store.Personal == nil {
			continue
		}
		for _, entry := range store.Personal.Entries {
			all = slices.Concat(all, entry.Finds, entry.Learns)
		}
	}
	all = slices.DeleteFunc(all, func(identifier string) bool { return strings.HasPrefix(identifier, retention.OwnIdentifier) })
	slices.Sort(all)
	return slices.Compact(all)
}

// checkErasure refuses a misspelt identifier in ignore_case, which would leave a person's records unfound.
func (p *Policy) checkErasure(section *config.Section) {
	if p.Erasure.Within.IsZero() {
		section.Failf("erasure.within", "must be longer than no time at all")
	}
	known := p.Identifiers()
	if p.tree.Child("erasure").Child("ignore_case") == nil || len(known) == 0 {
		return
	}
	for i, identifier := range p.Erasure.IgnoreCase {
		if !slices.Contains(known, identifier) && !slices.Contains(defaultErasure().IgnoreCase, identifier) {
			section.Failf("erasure.ignore_case."+strconv.Itoa(i), "no `personal` entry has an identifier %q%s", identifier, retention.Suggest(identifier, known))
		}
	}
}

// PersonalDigest changes with the store's `personal` key. It is empty where there is none.
func (s Store) PersonalDigest() string {
	if s.Personal == nil {
		return ""
	}
	settings := maps.Clone(s.Settings)
	maps.DeleteFunc(settings, func(key, _ string) bool { return key != "kind" && !strings.HasPrefix(key, "personal.") })
	return Terms{Settings: settings}.Digest()
}
