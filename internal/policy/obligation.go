package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// Obligation is a promise about how long some data lives.
type Obligation struct {
	Name        string              `json:"name" policy:"required"`
	Covers      []string            `json:"covers" policy:"required"`
	From        retention.Start     `json:"from"`
	GoneWithin  *retention.Duration `json:"gone_within"`
	KeepAtLeast *retention.Duration `json:"keep_at_least"`
}

func checkObligations(s *config.Section, obligations []Obligation, stores []Store) {
	var coverable, unread []string
	for _, store := range stores {
		if store.Config == nil {
			unread = append(unread, store.Name) // its rules are unknown, and it already has a problem
			continue
		}
		coverable = append(coverable, store.Name)
		for _, rule := range store.Config.RuleNames() {
			coverable = append(coverable, store.Name+"/"+rule)
		}
	}
	names := config.Names{Section: s}
	for i, o := range obligations {
		path := fmt.Sprintf("obligations.%d", i)
		names.Claim(path, o.Name)
		obligations[i].From = cmp.Or(o.From, retention.FromCreated)
		if o.GoneWithin == nil && o.KeepAtLeast == nil {
			s.Failf(path, "needs gone_within or keep_at_least")
		}
		for j, covered := range o.Covers {
			if store, _, _ := strings.Cut(covered, "/"); !slices.Contains(coverable, covered) && !slices.Contains(unread, store) {
				s.Failf(fmt.Sprintf("%s.covers.%d", path, j), "no store or rule is named %q%s", covered, retention.Suggest(covered, coverable))
			}
		}
	}
}
