package obligation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// Contradiction is a pair of promises on the same data that no policy can keep. They may be of one obligation.
type Contradiction struct {
	Keep   string `json:"keep_at_least"`
	Gone   string `json:"gone_within"`
	Covers string `json:"covers"`
	Reason string `json:"reason"`
}

// startOrder has the clocks in the order in which they start for any item.
var startOrder = []retention.Start{retention.FromCreated, retention.FromLastActivity, retention.FromDeleted}

// Contradictions finds the data that must both stay and be gone.
func Contradictions(p *policy.Policy) []Contradiction {
	var found []Contradiction
	for _, keep := range p.Obligations {
		for _, gone := range p.Obligations {
			covers, overlap := shared(keep.Covers, gone.Covers)
			if keep.KeepAtLeast == nil || gone.GoneWithin == nil || !overlap {
				continue
			}
			// A keep_at_least whose clock starts earlier can be over before the deadline's clock has begun.
			startsEarlier := slices.Index(startOrder, keep.From) < slices.Index(startOrder, gone.From)
			tooLong := promise{window: *gone.GoneWithin}.excess([]retention.Term{{Length: *keep.KeepAtLeast}}) > 0
			if tooLong && !startsEarlier {
				found = append(found, Contradiction{Keep: keep.Name, Gone: gone.Name, Covers: covers, Reason: fmt.Sprintf(
					"obligation %s keeps %s for at least %s from %s, and obligation %s has it gone within %s from %s",
					keep.Name, covers, keep.KeepAtLeast, keep.From, gone.Name, gone.GoneWithin, gone.From)})
			}
		}
	}
	return found
}

// shared returns a store or a rule that is in both lists. A store includes its rules.
func shared(these, those []string) (string, bool) {
	for _, a := range these {
		for _, b := range those {
			if a == b || strings.HasPrefix(a, b+"/") {
				return a, true
			}
			if strings.HasPrefix(b, a+"/") {
				return b, true
			}
		}
	}
	return "", false
}
