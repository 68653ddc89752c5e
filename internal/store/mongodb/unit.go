package mongodb

import (
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// unit is what goes or stays as one: a document, with its children if the rule has any.
type unit struct {
	// Item has no Status; see verdict.
	retention.Item
	own member
	// children has the members from each of the rule's child collections, and keys the value by which those name
	// this document. A key that cannot be read is the zero value.
	children [][]member
	keys     []value
	// digest is the sum of the members' digests, which no order of reading changes.
	digest uint64
	// parent is the key by which a would-be orphan names its parent; zero if it cannot be read.
	parent value
	// spared is set for a would-be orphan that has a parent.
	spared bool
	hold   string
	doubt  string
	delays []delay
}

// member is all that a delete needs of a document.
type member struct {
	id, time value
	digest   uint64
}

// delay keeps a unit beyond its rule's window: an obligation, or a restore.
type delay struct {
	retention.Keeper
	reason string
}

// delay keeps the latest end of each keeper. One that is not known counts as the latest.
func (u *unit) delay(keeper retention.Keeper, reason string) {
	i := slices.IndexFunc(u.delays, func(d delay) bool { return d.Kind == keeper.Kind && d.Name == keeper.Name })
	switch {
	case i < 0:
		u.delays = append(u.delays, delay{keeper, reason})
	case u.delays[i].Until.IsZero():
	case keeper.Until.IsZero() || keeper.Until.After(u.delays[i].Until):
		u.delays[i] = delay{keeper, reason}
	}
}

func (m member) timed() bool { return m.time != value{} }

// timed reports whether each of the unit's documents has a time that can be read.
func (u *unit) timed() bool {
	return u.own.timed() && !slices.ContainsFunc(slices.Concat(u.children...), func(m member) bool { return !m.timed() })
}

func ownMembers(units []*unit) []member {
	members := make([]member, len(units))
	for i, u := range units {
		members[i] = u.own
	}
	return members
}

// childrenOf returns the members from one of the rule's child collections.
func childrenOf(units []*unit, child int) []member {
	var members []member
	for _, u := range units {
		members = append(members, u.children[child]...)
	}
	return members
}

// parentKeys returns the values by which one of the rule's child collections names the units.
func parentKeys(units []*unit, child int) []value {
	keys := make([]value, len(units))
	for i, u := range units {
		keys[i] = u.keys[child]
	}
	return keys
}

func itemsOf(units []*unit) []retention.Item {
	items := make([]retention.Item, len(units))
	for i, u := range units {
		items[i] = u.Item
	}
	return items
}
