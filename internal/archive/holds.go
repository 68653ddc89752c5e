package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// Holding compares a store's holds with its archived records.
type Holding struct {
	Holds retention.Holds
	// Namer is nil where a record has no more names than Record.Names gives.
	Namer retention.RecordNamer
	// Partial is set if the Namer rests on the other records, and some segments could not be read.
	Partial bool
}

// Names gives all the names by which a hold can reach a record.
func (h Holding) Names(record retention.Record) retention.Names {
	if h.Namer == nil {
		return record.Names()
	}
	return h.Namer(record)
}

// Covering returns the first hold that covers a record.
func (h Holding) Covering(record retention.Record) (retention.Hold, bool) {
	return h.Holds.Covering(h.Names(record)...)
}

// Concerned returns a hold that may cover some of a segment's records, as far as its manifest tells.
func (h Holding) Concerned(l Listed) (retention.Hold, bool) {
	m := l.Manifest
	for _, hold := range h.Holds.All() {
		// A record may be held for the time of another, such as an earlier message in its conversation.
		if m == nil || m.Records > 0 && h.Namer != nil || m.MayHave(hold.From, hold.To) {
			return hold, true
		}
	}
	return retention.Hold{}, false
}

// KeepsCopy reports whether a segment has hold copies, and all the holds that it was written for are in force.
// Its records are then held, which takes no reading and no key.
func (h Holding) KeepsCopy(l Listed) bool {
	if l.Manifest == nil || len(l.Manifest.Holds) == 0 {
		return false
	}
	return !slices.ContainsFunc(l.Manifest.Holds, func(id string) bool { return !h.Holds.Has(id) })
}

// Split is how the holds divide a segment.
type Split struct {
	// Held counts the records that a hold covers, and Free the others. Both are 0 where no hold concerns the segment.
	Held, Free int64
	// Hold is the name of one of those holds.
	Hold string
	// Obstacle, if set, says why the segment can neither be deleted nor be rewritten with only its held records.
	Obstacle string
}

// Split reads a segment if a hold may cover some of its records.
func (h Holding) Split(ctx context.Context, l Listed) (Split, error) {
	concerned, found := h.Concerned(l)
	if !found || l.File == "" {
		return Split{}, nil
	}
	each := l.eachStored
	if l.Damage != nil {
		each = l.eachUnchecked // only its manifest may be damaged
	}
	var split Split
	err := each(ctx, func(record storedRecord) error {
		names := h.Names(record.Record)
		hold, held := h.Holds.Covering(names...)
		if !held {
			split.Free++
			split.Obstacle = cmp.Or(split.Obstacle, h.DoubtOn(names))
			return nil
		}
		split.Held++
		split.Hold = hold.Name
		return nil
	})
	switch {
	case errors.Is(err, ErrNoKey):
		return Split{Obstacle: "it is encrypted and there is no key, so hold " + concerned.Name + " may cover it"}, nil
	case Unreadable(err):
		return Split{Obstacle: "it cannot be read, so hold " + concerned.Name + " may cover it"}, nil
	case split.Held > 0 && split.Free > 0:
		split.Obstacle = cmp.Or(split.Obstacle, l.RewriteObstacle())
	}
	return split, err
}

// DoubtOn is for a record that no hold covers. One that is only outside a hold's period may be held through a record that could not be read.
func (h Holding) DoubtOn(names retention.Names) string {
	if !h.Partial {
		return ""
	}
	matching := h.Holds.Matching(names...)
	if len(matching) == 0 {
		return ""
	}
	return "another segment cannot be read, and through that one hold " + matching[0].Name + " may cover it"
}
