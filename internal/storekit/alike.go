package storekit

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// AddKeepers lists each keeper once, with the latest time to which it keeps anything.
func AddKeepers(list []retention.Keeper, more ...retention.Keeper) []retention.Keeper {
	for _, keeper := range more {
		i := slices.IndexFunc(list, func(k retention.Keeper) bool { return k.Kind == keeper.Kind && k.Name == keeper.Name })
		switch {
		case i < 0:
			list = append(list, keeper)
		case !list[i].Until.IsZero() && keeper.Keeps(list[i].Until):
			list[i] = keeper
		}
	}
	return list
}

// AddPiece is for an item that is made of pieces, such as a conversation's messages. It adds a piece's
// finding to the part that has the same keepers and holds, or else starts a new part. A part counts as one thing.
func AddPiece(parts []retention.Finding, piece retention.Finding, holds retention.Holds) []retention.Finding {
	held := holds.Keepers(piece.Names)
	for i := range parts {
		part := &parts[i]
		if !slices.Equal(part.Keepers, piece.Keepers) || !slices.Equal(holds.Keepers(part.Names), held) {
			continue
		}
		if piece.Times.Created.Before(part.Times.Created) {
			part.Times.Created = piece.Times.Created
		}
		if piece.Expires.IsZero() || !part.Expires.IsZero() && piece.Expires.After(part.Expires) {
			part.Expires = piece.Expires
		}
		return parts
	}
	return append(parts, piece)
}

// KeepBySoonest is for an item that has one finding for each of several rules, since each rule has its own clocks.
// Whichever rule lets go first takes the item, so they all get the standing and the keepers of that one.
func KeepBySoonest(findings []retention.Finding, now time.Time) {
	soonest := findings[0]
	for _, f := range findings[1:] {
		free, freeSoFar := retention.FreeAt(f.Keepers, now), retention.FreeAt(soonest.Keepers, now)
		if !free.IsZero() && (freeSoFar.IsZero() || free.Before(freeSoFar)) {
			soonest = f
		}
	}
	for i := range findings {
		findings[i].Standing = soonest.Standing
		findings[i].Keepers = soonest.Keepers
	}
}
