package ducklake

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// heldSnapshots says which snapshots the holds keep. It works on stretches of them, so that no hold is compared with every snapshot.
type heldSnapshots struct {
	holds
	snapshots []catalog.Snapshot
	// current has when each snapshot was current. Without holds it is empty.
	current []period
	// stretches are all that the holds keep, by where they begin. Those of different holds can overlap.
	stretches []stretch
	// kept has one hold for each held snapshot, and named one for each that a pattern itself names. Neither overlaps itself.
	kept, named []stretch
}

// stretch is snapshots that follow each other, by their indexes, from begin up to but without end.
type stretch struct {
	begin, end int
	hold       *retention.Hold
	// table is the held table that is in them, since snapshots span the lake. It is 0 where the pattern names the snapshots.
	table int64
}

func (hs holds) onSnapshots(snapshots []catalog.Snapshot) heldSnapshots {
	h := heldSnapshots{holds: hs, snapshots: snapshots}
	if hs.all.Len() == 0 {
		return h
	}
	h.current = whenCurrent(snapshots)
	byPattern := h.namedByPatterns()
	all := hs.all.All()
	for i := range all {
		for _, named := range byPattern[all[i].Match.String()] {
			h.add(named, &all[i], 0)
		}
	}
	h.named = withoutOverlaps(h.stretches)
	for _, table := range hs.tables {
		for i := range table.holds {
			h.add(h.stretchOf(table.life), &table.holds[i], table.id)
		}
	}
	h.stretches = onceForEachHold(h.stretches)
	h.kept = withoutOverlaps(h.stretches)
	return h
}

// onceForEachHold leaves a hold one reason for each of its snapshots, however many tables it matches.
func onceForEachHold(stretches []stretch) (parts []stretch) {
	type key struct {
		id, pattern string
		from, to    time.Time
	}
	keyOf := func(s stretch) key { return key{s.hold.ID, s.hold.Match.String(), s.hold.From, s.hold.To} }
	byHold := storekit.GroupBy(stretches, keyOf)
	for _, s := range stretches {
		parts = append(parts, withoutOverlaps(byHold[keyOf(s)])...)
		delete(byHold, keyOf(s))
	}
	return parts
}

// maxTablesNamed bounds the names of one snapshot, since the engine compares each with each hold.
const maxTablesNamed = 100

// hasTooManyTables reports whether the snapshots are held by more tables than they can be given the names of.
func (h heldSnapshots) hasTooManyTables() bool {
	byTable := storekit.GroupBy(h.stretches, func(s stretch) int64 { return s.table })
	delete(byTable, 0)
	return len(byTable) > maxTablesNamed
}

// whenCurrent gives each snapshot the time up to the next one that is left. Where those in between have expired,
// it is what a query for their time reads, and the nearest that the lake has to the data as it stood.
//
// The times are the writers' clocks, and can go backwards. The periods are then widened until they are in order.
func whenCurrent(snapshots []catalog.Snapshot) []period {
	periods := make([]period, len(snapshots))
	var until time.Time
	for i, s := range snapshots {
		next := retention.StillCurrent
		if i+1 < len(snapshots) {
			next = snapshots[i+1].Time
		}
		until = retention.Latest(until, retention.Latest(next, s.Time.Add(time.Nanosecond)))
		periods[i] = period{from: s.Time, until: until}
	}
	for i := len(periods) - 2; i >= 0; i-- {
		if periods[i+1].from.Before(periods[i].from) {
			periods[i].from = periods[i+1].from
		}
	}
	return periods
}

// namedByPatterns has the snapshots that each pattern matches, whatever the periods of the holds that have it.
func (h heldSnapshots) namedByPatterns() map[string][]stretch {
	named := map[string][]stretch{}
	patterns := h.all.Where(func(hold retention.Hold) bool {
		_, seen := named[hold.Match.String()]
		named[hold.Match.String()] = nil
		return !seen && hold.Match.MayMatchUnder(snapshotPrefix)
	})
	for i := 0; patterns.Len() > 0 && i < len(h.snapshots); i++ {
		for _, hold := range patterns.Matching(h.name(i)) {
			pattern := hold.Match.String()
			last := len(named[pattern]) - 1
			if last >= 0 && named[pattern][last].end == i {
				named[pattern][last].end++
			} else {
				named[pattern] = append(named[pattern], stretch{begin: i, end: i + 1})
			}
		}
	}
	return named
}

// add takes the part of a stretch that was current in a hold's period.
func (h *heldSnapshots) add(s stretch, hold *retention.Hold, table int64) {
	first := sort.Search(len(h.current), func(i int) bool { return h.current[i].until.After(hold.From) })
	end := sort.Search(len(h.current), func(i int) bool { return !hold.To.IsZero() && h.current[i].from.After(hold.To) })
	s = stretch{begin: max(s.begin, first), end: min(s.end, end), hold: hold, table: table}
	if s.begin < s.end {
		h.stretches = append(h.stretches, s)
	}
}

// withoutOverlaps sorts the stretches, and returns parts of them that have each of their snapshots once.
func withoutOverlaps(stretches []stretch) (parts []stretch) {
	slices.SortStableFunc(stretches, func(a, b stretch) int { return cmp.Compare(a.begin, b.begin) })
	reached := 0
	for _, s := range stretches {
		s.begin = max(s.begin, reached)
		if s.begin < s.end {
			parts = append(parts, s)
			reached = s.end
		}
	}
	return parts
}

// stretchOf gives the snapshots that are left of a span.
func (h heldSnapshots) stretchOf(span catalog.Span) stretch {
	begin, _ := slices.BinarySearchFunc(h.snapshots, span.Begin, byID)
	end, _ := slices.BinarySearchFunc(h.snapshots, span.End, byID)
	return stretch{begin: begin, end: end}
}

// within returns the last few parts of kept or named that lie in a span.
func (h heldSnapshots) within(stretches []stretch, span catalog.Span, few int) []stretch {
	if len(stretches) == 0 {
		return nil
	}
	bounds := h.stretchOf(span)
	if bounds.begin >= bounds.end {
		return nil
	}
	first := sort.Search(len(stretches), func(i int) bool { return stretches[i].end > bounds.begin })
	end := sort.Search(len(stretches), func(i int) bool { return stretches[i].begin >= bounds.end })
	return storekit.Map(stretches[max(first, end-few):end], func(s stretch) stretch {
		s.begin = max(s.begin, bounds.begin)
		s.end = min(s.end, bounds.end)
		return s
	})
}

// keeping says why a snapshot is held.
func (h heldSnapshots) keeping(id int64) (_ stretch, held bool) {
	found := h.within(h.kept, catalog.Span{Begin: id, End: id + 1}, 1)
	if len(found) == 0 {
		return stretch{}, false
	}
	return found[0], true
}

// name is the own name of the snapshot at an index.
func (h heldSnapshots) name(i int) retention.Name {
	name := retention.Name{Text: snapshotName(h.snapshots[i].ID), Time: h.snapshots[i].Time}
	if h.current != nil {
		name.Time = h.current[i].from
		name.Until = h.current[i].until
	}
	return name
}

// periodOf is when the snapshots that are left of a span were current. It is empty if there are none, or no holds to compare it with.
func (h heldSnapshots) periodOf(span catalog.Span) period {
	if h.current == nil {
		return period{}
	}
	s := h.stretchOf(span)
	if s.begin >= s.end {
		return period{}
	}
	return period{from: h.current[s.begin].from, until: h.current[s.end-1].until}
}

// namesAt gives the snapshot at an index the names of the tables by which it is held.
func (h heldSnapshots) namesAt(i int, by []stretch) retention.Names {
	names := retention.Names{h.name(i)}
	seen := map[int64]bool{}
	for _, s := range by {
		if len(seen) == maxTablesNamed {
			break
		}
		if s.table != 0 && !seen[s.table] {
			seen[s.table] = true
			names = append(names, h.names[s.table]...)
		}
	}
	for at := 1; at < len(names); at++ {
		names[at].Time = h.current[i].from
		names[at].Until = h.current[i].until
	}
	return names
}

// eachAlike cuts the snapshots into stretches that have the same holds, and visits each with the stretches that keep it.
func (h heldSnapshots) eachAlike(visit func(begin, end int, by []stretch)) {
	cuts := []int{0, len(h.snapshots)}
	for _, s := range h.stretches {
		cuts = append(cuts, s.begin, s.end)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	var open []stretch
	waiting := h.stretches
	for i, begin := range cuts[:len(cuts)-1] {
		open = slices.DeleteFunc(open, func(s stretch) bool { return s.end <= begin })
		for len(waiting) > 0 && waiting[0].begin == begin {
			open = append(open, waiting[0])
			waiting = waiting[1:]
		}
		visit(begin, cuts[i+1], open)
	}
}
