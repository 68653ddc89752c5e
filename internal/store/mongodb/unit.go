package mongodb

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// unit is what goes or stays as one: a document, with its children if the rule has any.
type unit struct {
	// Item has no Status; see reader.decide.
	retention.Item
	own member
	// children has the members from each of the rule's child collections, and keys the value by which those name
	// this document. A key that cannot be read is the zero value.
	children [][]member
	keys     []value
	// digest is the sum of the members' digests, which no order of reading changes.
	digest uint64
	// untimed is set if the time of any member cannot be read.
	untimed bool
	// parent is the key by which a would-be orphan names its parent; zero if it cannot be read.
	parent value
	// hasParent is set for a would-be orphan that is none, and that its rule therefore passes over.
	hasParent bool
	// newestSibling is the time of the newest orphan that had the same parent. Only Inspect reads it.
	newestSibling time.Time
	// hold names a hold on any member.
	hold  string
	doubt string
	// keepers are the obligations and restores that keep the unit beyond its rule's window.
	keepers []retention.Keeper
}

// member is all that a delete needs of a document.
type member struct {
	id, time value
	digest   uint64
}

func (u *unit) childCount() int { return len(slices.Concat(u.children...)) }

func ownMembers(units []*unit) []member {
	return storekit.Map(units, func(u *unit) member { return u.own })
}

func memberIDs(members []member) []value {
	return storekit.Map(members, func(m member) value { return m.id })
}

// childrenOf returns the members from one of the rule's child collections.
func childrenOf(units []*unit, child int) []member {
	return slices.Concat(storekit.Map(units, func(u *unit) []member { return u.children[child] })...)
}

// parentKeys returns the values by which one of the rule's child collections names the units.
func parentKeys(units []*unit, child int) []value {
	return storekit.Map(units, func(u *unit) value { return u.keys[child] })
}
