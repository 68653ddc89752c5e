package engine

import (
	"hash/maphash"

	"github.com/keeptil/keeptil/internal/retention"
)

// removal is what a plan does to one item, as far as two policies are compared by it. It leaves out
// what does not change the item's fate, so that renaming a rule or moving an item to another is no difference.
type removal struct {
	action retention.Action
	scope  string
	id     retention.ID
	// rule is set for an item that stands for many things, since two rules may each take others of them.
	rule string
	// setting says what the server is told, for a rule that only configures it.
	setting    string
	unarchived bool
}

// removals has, by the hash of each removal, how much it takes. A large plan would not fit in memory with its names.
type removals map[uint64]retention.Tally

var removalSeed = maphash.MakeSeed()

// asPlanned gives the removal that an entry of today's plan makes.
func asPlanned(e Entry, rule retention.Rule) []removal {
	r := removal{action: rule.Action, scope: e.Scope, id: e.ID, unarchived: rule.Archive == ""}
	if rule.Action == retention.Configure {
		r.setting = rule.Summary
	}
	if e.Things() > 1 {
		r.rule = rule.Name
	}
	return []removal{r}
}

// asAllowed gives the removals that an entry of an earlier policy's plan permits: its own,
// with or without its rule's name, and also the same with an archive where it has none.
func asAllowed(e Entry, rule retention.Rule) []removal {
	r := asPlanned(e, rule)[0]
	var allowed []removal
	for _, name := range []string{"", rule.Name} {
		r.rule = name
		allowed = append(allowed, r)
		if r.unarchived {
			archived := r
			archived.unarchived = false
			allowed = append(allowed, archived)
		}
	}
	return allowed
}

func (p *Plan) removals(store *StorePlan, as func(Entry, retention.Rule) []removal) (removals, error) {
	all := removals{}
	err := p.eachOf(store, func(e Entry) error {
		rule := store.declared[e.Rule.Rule]
		if e.Status != retention.Due || !removes(rule) {
			return nil
		}
		for _, r := range as(e, rule) {
			key := maphash.Comparable(removalSeed, r)
			tally := all[key]
			tally.Count(e.Item)
			all[key] = tally
		}
		return nil
	})
	return all, err
}

// excess counts, by removal, the things that a store's plan takes beyond what is allowed.
func (p *Plan) excess(store *StorePlan, allowed removals) (map[uint64]int64, error) {
	planned, err := p.removals(store, asPlanned)
	excess := map[uint64]int64{}
	for key, takes := range planned {
		may := allowed[key]
		if takes.Items > may.Items {
			excess[key] = takes.Items - may.Items
		} else if takes.Bytes > may.Bytes && !may.Unsized { // the same item, with more that belongs to it
			excess[key] = 1
		}
	}
	return excess, err
}

// rulesByName has the rules under their own names, which do not change with the store's.
func (p *StorePlan) rulesByName() map[string]retention.Rule {
	rules := map[string]retention.Rule{}
	for _, rule := range p.declared {
		rules[rule.Name] = rule
	}
	return rules
}
