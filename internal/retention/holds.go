package retention

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// Holds are the holds on a store, oldest first. Comparing a name with them costs about the same for 5,000 as for five,
// so ask them, and do not loop over All for each item. They never change, and the zero value has none.
type Holds struct {
	all   []Hold
	index func() *holdIndex
}

// NewHolds keeps the slice.
func NewHolds(holds ...Hold) Holds {
	if len(holds) == 0 {
		return Holds{}
	}
	return Holds{all: holds, index: sync.OnceValue(func() *holdIndex { return newHoldIndex(holds) })}
}

// All lists the holds. The caller must not change the slice.
func (hs Holds) All() []Hold { return slices.Clip(hs.all) }

// Len is the number of holds.
func (hs Holds) Len() int { return len(hs.all) }

// Has reports whether one of the holds has the id.
func (hs Holds) Has(id string) bool { return hs.Len() > 0 && hs.index().ids[id] }

// Where returns the holds for which keep is true.
func (hs Holds) Where(keep func(Hold) bool) Holds {
	kept := slices.DeleteFunc(slices.Clone(hs.all), func(h Hold) bool { return !keep(h) })
	if len(kept) == len(hs.all) {
		return hs
	}
	return NewHolds(kept...)
}

// With returns these holds and the others. One that both have comes once.
func (hs Holds) With(others Holds) Holds {
	if hs.Len() == 0 {
		return others
	}
	if others.Len() == 0 {
		return hs
	}
	added := others.Where(func(h Hold) bool { return h.ID == "" || !hs.Has(h.ID) })
	if added.Len() == 0 {
		return hs
	}
	return NewHolds(slices.Concat(hs.all, added.all)...)
}

// Reach is one pattern that matches all that the holds' patterns do, and perhaps more. It narrows a scan that serves them all.
func (hs Holds) Reach() Glob {
	if hs.Len() == 0 {
		return Glob{}
	}
	if hs.Len() == 1 {
		return hs.all[0].Match.Glob
	}
	shared := hs.all[0].Match.Prefix()
	for _, h := range hs.all {
		for !strings.HasPrefix(h.Match.Prefix(), shared) {
			_, last := utf8.DecodeLastRuneInString(shared)
			shared = shared[:len(shared)-last]
		}
	}
	return StartingWith(shared)
}

// mayMatch lists, in order, the positions of the holds whose pattern or pins could reach one of the names.
func (hs Holds) mayMatch(names []Name) []int {
	if hs.Len() == 0 {
		return nil
	}
	return hs.index().candidates(names)
}

// Covering returns the first hold that covers an item.
func (hs Holds) Covering(names ...Name) (Hold, bool) {
	for _, i := range hs.mayMatch(names) {
		if hs.all[i].Covers(names...) {
			return hs.all[i], true
		}
	}
	return Hold{}, false
}

// Cover reports whether any hold covers an item.
func (hs Holds) Cover(names ...Name) bool {
	_, held := hs.Covering(names...)
	return held
}

// AllCovering lists every hold that covers an item.
func (hs Holds) AllCovering(names ...Name) (covering []Hold) {
	for _, i := range hs.mayMatch(names) {
		if hs.all[i].Covers(names...) {
			covering = append(covering, hs.all[i])
		}
	}
	return covering
}

// Matching lists every hold whose pattern or pins reach one of the names, whatever its period.
func (hs Holds) Matching(names ...Name) (matching []Hold) {
	for _, i := range hs.mayMatch(names) {
		if slices.ContainsFunc(names, hs.all[i].Matches) {
			matching = append(matching, hs.all[i])
		}
	}
	return matching
}

// Keepers lists the holds that cover an item, each name once.
func (hs Holds) Keepers(names Names) []Keeper {
	var keepers []Keeper
	for _, h := range hs.AllCovering(names...) {
		keeper := Keeper{Kind: ByHold, Name: h.Name}
		if !slices.Contains(keepers, keeper) {
			keepers = append(keepers, keeper)
		}
	}
	return keepers
}

// MarshalJSON writes a list.
func (hs Holds) MarshalJSON() ([]byte, error) { return json.Marshal(hs.all) }

// UnmarshalJSON implements json.Unmarshaler.
func (hs *Holds) UnmarshalJSON(text []byte) error {
	var all []Hold
	err := json.Unmarshal(text, &all)
	*hs = NewHolds(all...)
	return err
}
