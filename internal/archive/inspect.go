package archive

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Inspect reports a segment as a store would: as one finding, or as one for each hold that names some of its records and one for the rest.
// It asks for the holds, and reads the records, only where a segment is past the deadline's cutoff.
func (l Listed) Inspect(ctx context.Context, now time.Time, holds func() (Holding, error), deadline retention.Deadline, found func(retention.Finding)) error {
	return l.inspect(ctx, holds, deadline, func(f retention.Finding) {
		if l.Archive.PastKeep(l.FirstArchivedAt(), now) {
			f.Keepers = append(f.Keepers, l.Locks(ctx)...)
		}
		found(f)
	})
}

func (l Listed) inspect(ctx context.Context, holds func() (Holding, error), deadline retention.Deadline, found func(retention.Finding)) error {
	whole := l.finding(l.Manifest)
	if !whole.Times.Start(deadline.From).Before(deadline.Cutoff) {
		found(whole)
		return nil
	}
	holding, err := holds()
	if err != nil {
		return err
	}
	if holding.KeepsCopy(l) {
		for _, hold := range holding.Holds.All() {
			keeper := retention.Keeper{Kind: retention.ByHold, Name: hold.Name}
			if slices.Contains(l.Manifest.Holds, hold.ID) && !slices.Contains(whole.Keepers, keeper) {
				whole.Keepers = append(whole.Keepers, keeper)
			}
		}
		found(whole)
		return nil
	}
	split, err := holding.Split(ctx, l)
	if err != nil {
		return err
	}
	if split.Held > 0 && l.Damage == nil {
		return l.inspectRecords(ctx, holding, split, found)
	}
	if split.Obstacle != "" {
		whole.Keepers = append(whole.Keepers, retention.Doubt(split.Obstacle))
	}
	found(whole)
	return nil
}

// finding stands for the records that a manifest counts. Where those do not tell, no clock started later than the archiving.
func (l Listed) finding(records *Manifest) retention.Finding {
	f := retention.Finding{
		Names:    retention.Named("archive "+l.Archive.Name+", segment "+l.Segment, time.Time{}),
		Standing: retention.Expired,
	}
	switch {
	case records != nil:
		archivedAt := l.ArchivedAt
		if records.Merged != nil {
			archivedAt = records.Merged.FirstArchivedAt
		}
		f.Count = records.Records
		f.Times = retention.Times{
			Created:      cmp.Or(records.From, archivedAt),
			LastActivity: cmp.Or(records.OldestItem, records.From, archivedAt),
			Deleted:      archivedAt,
		}
		// The oldest part may have only records without a time.
		if records.Merged != nil && records.Untimed > 0 && archivedAt.Before(f.Times.Created) {
			f.Times.Created = archivedAt
		}
	case l.Damage == nil:
		f.Times = retention.Times{Created: l.ArchivedAt, LastActivity: l.ArchivedAt, Deleted: l.ArchivedAt}
	}
	if l.Archive.Keep == nil && !IsHoldCopy(l.Segment) {
		f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: "archive " + l.Archive.Name + ", which has no keep"}}
	}
	return f
}

// inspectRecords tells the held records from the others, which are their neighbours only where the segment cannot be rewritten.
func (l Listed) inspectRecords(ctx context.Context, holding Holding, split Split, found func(retention.Finding)) error {
	var origin Origin
	if l.Manifest != nil {
		origin = l.Manifest.Origin
	}
	byHold := map[string]*Manifest{}
	err := l.eachStored(ctx, func(record storedRecord) error {
		hold, _ := holding.Covering(record.Record)
		if byHold[hold.Name] == nil {
			byHold[hold.Name] = &Manifest{Origin: origin}
		}
		byHold[hold.Name].count(record)
		return nil
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(byHold)) {
		f := l.finding(byHold[name])
		if name != "" {
			f.Keepers = slices.Insert(f.Keepers, 0, retention.Keeper{Kind: retention.ByHold, Name: name})
		} else if split.Obstacle != "" {
			f.Keepers = slices.Insert(f.Keepers, 0, retention.Neighbour(split.Hold, "segment"))
		}
		found(f)
	}
	return nil
}
