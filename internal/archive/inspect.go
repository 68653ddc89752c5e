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
// It reads the records only of a segment that is past the deadline's cutoff.
func (l Listed) Inspect(ctx context.Context, holds retention.Holds, deadline retention.Deadline, found func(retention.Finding)) error {
	whole := l.finding(l.Manifest)
	if !whole.Times.Start(deadline.From).Before(deadline.Cutoff) {
		found(whole)
		return nil
	}
	pinned, err := l.CheckHolds(ctx, retention.Item{}, holds)
	if err != nil {
		return err
	}
	if pinned.Status == retention.Held && l.Manifest != nil {
		return l.inspectRecords(ctx, holds, found)
	}
	if pinned.Status != retention.Due {
		whole.Keepers = append(whole.Keepers, retention.Keeper{Kind: retention.ByDoubt, Name: pinned.Reason})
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
		f.Count = records.Records
		f.Times = retention.Times{
			Created:      cmp.Or(records.From, l.ArchivedAt),
			LastActivity: cmp.Or(records.OldestItem, records.From, l.ArchivedAt),
			Deleted:      l.ArchivedAt,
		}
	case l.Damage == nil:
		f.Times = retention.Times{Created: l.ArchivedAt, LastActivity: l.ArchivedAt, Deleted: l.ArchivedAt}
	}
	if l.Archive.Keep == nil {
		f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: "archive " + l.Archive.Name + ", which has no keep"}}
	}
	return f
}

// inspectRecords tells the held records from those that only share their segment, which are no lawful exception.
func (l Listed) inspectRecords(ctx context.Context, holds retention.Holds, found func(retention.Finding)) error {
	byHold := map[string]*Manifest{}
	err := l.Archive.Read(ctx, *l.Manifest, func(record retention.Record) error {
		hold, _ := holds.Covering(record.Names()...)
		if byHold[hold.Name] == nil {
			byHold[hold.Name] = &Manifest{Origin: l.Manifest.Origin}
		}
		byHold[hold.Name].count(record)
		return nil
	})
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(byHold))
	for _, name := range names {
		f := l.finding(byHold[name])
		keeper := retention.Keeper{Kind: retention.ByHold, Name: name}
		if name == "" {
			keeper = retention.Neighbour(names[len(names)-1], "segment")
		}
		f.Keepers = slices.Insert(f.Keepers, 0, keeper)
		found(f)
	}
	return nil
}
