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
	Name string `json:"name" policy:"required"`
	// Covers are stores and their rules. Written is the list as the policy has it, which can also name a part of a store, such as a table.
	Covers      []string            `json:"covers" policy:"required"`
	Written     []string            `json:"-"`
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
		obligations[i].Written = o.Covers
		obligations[i].Covers = nil
		for j, covered := range o.Covers {
			rules := rulesOfPart(stores, covered)
			if len(rules) > 0 {
				obligations[i].Covers = append(obligations[i].Covers, rules...)
				continue
			}
			obligations[i].Covers = append(obligations[i].Covers, covered)
			store, _, _ := strings.Cut(covered, "/")
			if !slices.Contains(coverable, covered) && !slices.Contains(unread, store) {
				s.Failf(fmt.Sprintf("%s.covers.%d", path, j), "no store or rule is named %q%s", covered, retention.Suggest(covered, coverable))
			}
		}
	}
}

// rulesOfPart returns none unless the name is that of a part of a store which is no rule.
func rulesOfPart(stores []Store, covered string) (rules []string) {
	name, part, _ := strings.Cut(covered, "/")
	for _, store := range stores {
		if store.Name != name || store.cover == nil {
			continue
		}
		for _, rule := range store.cover(store.Config, part) {
			rules = append(rules, retention.RuleName(name, rule))
		}
	}
	return rules
}
