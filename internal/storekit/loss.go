package storekit

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Forever is longer than any item stays, and within what a time.Duration holds.
const Forever = 200 * 365 * retention.Day

// RequiredAge is how long an item must stay for a minimum. Counted from its deletion, no stay is long enough.
func RequiredAge(m retention.Minimum) time.Duration {
	if m.From == retention.FromDeleted {
		return Forever
	}
	return Longest(m.Length)
}

// Loss bounds when the newest item was made that a server has dropped by itself, with no copy in an archive.
// A keep_at_least is breached while After is in its window, and in doubt while only Before is.
type Loss struct {
	After  time.Time `json:"after,omitzero"`
	Before time.Time `json:"before,omitzero"`
}

// And is the bound for two losses together.
func (l Loss) And(other Loss) Loss {
	return Loss{After: retention.Latest(l.After, other.After), Before: retention.Latest(l.Before, other.Before)}
}

// Chains has a life as long as the lost item's age, for a lifetime's shortest. That is too short for a minimum
// until the item is past its window. what starts a sentence, such as `stream "A" has lost messages`.
func (l Loss) Chains(q retention.Question, minimums retention.Minimums, what string, now time.Time) (chains []retention.Chain) {
	matters := func(made time.Time) bool {
		return slices.ContainsFunc(minimums, func(m retention.Minimum) bool { return now.Sub(made) < RequiredAge(m) })
	}
	age := func(made time.Time) retention.Duration { return retention.Span(now.Sub(made).Round(time.Second)) }
	if matters(l.After) {
		sure := what + " from " + retention.FormatTime(l.After) + " or later, and no archive has them"
		chains = append(chains, retention.ChainOf(q.Wait(sure, "", age(l.After))))
	}
	if matters(l.Before) {
		unsure := what + ", which may be from as late as " + retention.FormatTime(l.Before)
		chains = append(chains, retention.ChainOf(q.Wait("the least age of what was lost", "", age(l.Before)), q.Unknown(unsure, "")))
	}
	return chains
}
