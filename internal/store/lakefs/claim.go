package lakefs

import (
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// claim is why, and until when, a file is kept. The zero claim is a file that nothing names.
type claim struct {
	// until is the Unix second at which it is free, once this plan's earlier stages are applied.
	until int64
	flags flags
	// hold is one more than the index of a hold on it, with surelyHeld unless that is in doubt.
	hold int
	// minimum is one more than the index of a keep_at_least obligation that still covers it.
	minimum int
	pin     pin
}

// surelyHeld is the highest bit of a claim's hold, so that of two claims the sure one wins.
const surelyHeld = 1 << 19

type flags uint8

const (
	// live is what decides: the file is in use now.
	live flags = 1 << iota
	// committed is known of every file only under a hold or a short grace, when all expired commits are read too.
	committed
	// referenced is set when another repository has it.
	referenced
	// This plan starts its clock, by removing it from a branch or by deleting a branch that has it.
	afterCleanup
	afterDeletion
)

func (c claim) is(f flags) bool { return c.flags&f != 0 }

// keeps reports whether the file must stay.
func (c claim) keeps() bool { return c.is(live|referenced) || c.hold > 0 || c.minimum > 0 }

// pin says which refs keep a file with no end. From firstPin on, it is those at one commit.
type pin int

const (
	unpinned pin = iota
	pinnedByDefaultBranch
	pinnedBySeveral
	firstPin
)

func (c claim) and(other claim) claim {
	both := claim{until: max(c.until, other.until), flags: c.flags | other.flags, hold: max(c.hold, other.hold), minimum: max(c.minimum, other.minimum)}
	switch {
	case c.pin == other.pin || c.pin == unpinned || other.pin == unpinned:
		both.pin = max(c.pin, other.pin)
	case c.pin == pinnedByDefaultBranch || other.pin == pinnedByDefaultBranch:
		both.pin = pinnedByDefaultBranch
	default:
		both.pin = pinnedBySeveral
	}
	return both
}

func (c claim) pack() spill.Value {
	return spill.Value{c.until, int64(c.pin)<<40 | int64(c.minimum)<<28 | int64(c.hold)<<8 | int64(c.flags)}
}

func unpack(v spill.Value) claim {
	return claim{until: v[0], flags: flags(v[1] & 0xff), hold: int(v[1] >> 8 & 0xfffff), minimum: int(v[1] >> 28 & 0xfff), pin: pin(v[1] >> 40)}
}

func combineClaims(a, b spill.Value) spill.Value { return unpack(a).and(unpack(b)).pack() }

// reach is all that leads to a commit, and so to its metarange and ranges.
type reach struct {
	// claim holds for every entry.
	claim claim
	// cleaned are the branches whose head it is and from which this plan removes objects. Their claims vary by entry.
	cleaned []string
	// tenure and stays are set only under a hold. The stays are those on the branches and tags that are held.
	tenure   tenure
	stays    stays
	minimums minimumEnds
}

func (r reach) and(other reach) reach {
	return reach{
		claim: r.claim.and(other.claim), cleaned: storekit.Union(r.cleaned, other.cleaned...),
		tenure: r.tenure.and(other.tenure), stays: r.stays.and(other.stays), minimums: r.minimums.and(other.minimums),
	}
}

// covers reports whether reading a file again, as reached the other way, could keep nothing more.
func (r reach) covers(other reach) bool {
	return r.claim.is(live) || !other.claim.is(live) && r.tenure.and(other.tenure) == r.tenure && r.stays.covers(other.stays) && r.minimums.covers(other.minimums)
}
