package retention

import (
	"slices"
	"strings"
	"time"
)

// KeeperKind says what sort of thing keeps an item.
// Any other word than those below is a reference in the store's own terms, such as tag, branch, snapshot or run.
type KeeperKind string

// The keepers that every kind shares.
const (
	// ByRule is a rule's window, count or grace.
	ByRule KeeperKind = "rule"
	// ByHold is a legal hold that names the item. It is the only lawful exception to a deadline.
	ByHold KeeperKind = "hold"
	// ByNeighbour is held data that shares the item's file, segment or snapshot.
	ByNeighbour  KeeperKind = "neighbour"
	ByObligation KeeperKind = "obligation"
	ByRestore    KeeperKind = "restore"
	ByLimit      KeeperKind = "limit"
	// ByProtection is a safeguard that the policy can turn off, such as the one for unfinished runs.
	ByProtection KeeperKind = "protection"
	// ByDoubt is something that keeptil cannot tell or cannot do, and so deletes nothing.
	ByDoubt KeeperKind = "doubt"
)

// Keeper is one thing that keeps an item.
type Keeper struct {
	Kind KeeperKind `json:"kind"`
	// Name is the name of a reference, hold or obligation. For the other kinds it is a phrase.
	// Write an item's name in a phrase with %q: evidence digests what is in quotes.
	Name string `json:"name"`
	// Until is when it lets go by itself; zero if it does not.
	Until time.Time `json:"until,omitzero"`
}

// Doubt is the keeper of what stays because keeptil cannot tell something, or cannot do it.
func Doubt(why string) Keeper { return Keeper{Kind: ByDoubt, Name: why} }

// Till returns the keeper with a time at which it lets go.
func (k Keeper) Till(until time.Time) Keeper {
	k.Until = until
	return k
}

// Neighbour is the keeper of data that no hold names, and that shares a place, such as "file", with some that is held.
func Neighbour(hold, place string) Keeper {
	return Keeper{Kind: ByNeighbour, Name: "held data in the same " + place + " (hold " + hold + ")"}
}

// IsReference reports whether the keeper is something in the store, whose name is the user's data.
func (k Keeper) IsReference() bool {
	return !slices.Contains([]KeeperKind{ByRule, ByHold, ByNeighbour, ByObligation, ByRestore, ByLimit, ByProtection, ByDoubt}, k.Kind)
}

// String is what follows "kept by" in a sentence.
func (k Keeper) String() string {
	if k.IsReference() || k.Kind == ByHold || k.Kind == ByObligation {
		return strings.TrimSpace(string(k.Kind) + " " + k.Name)
	}
	return k.Name
}

// Keeps reports whether the keeper still has the item at a time.
func (k Keeper) Keeps(at time.Time) bool { return k.Until.IsZero() || k.Until.After(at) }

// FreeAt is when the last of the keepers lets go, and no sooner than now. It is zero if one never does.
func FreeAt(keepers []Keeper, now time.Time) time.Time {
	free := now
	for _, keeper := range keepers {
		if keeper.Until.IsZero() {
			return time.Time{}
		}
		free = Latest(free, keeper.Until)
	}
	return free
}
