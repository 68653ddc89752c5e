package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Copy is a segment that has the item.
type Copy struct {
	Archive string `json:"archive"`
	Segment string `json:"segment"`
	Records int64  `json:"records"`
	// Until is when the last of those records is past its keep; zero if never, and for a HoldCopy.
	Until time.Time `json:"until,omitzero"`
	// HoldCopy is set where a hold made the copy, which goes when no hold covers it.
	HoldCopy bool `json:"hold_copy,omitempty"`
	// OldVersion is set where the segment is deleted, and its bucket keeps it. Until is then when that can end.
	OldVersion bool `json:"old_version,omitempty"`
	// Held counts the records that stay past Until, for as long as the Holds do.
	Held  int64    `json:"held,omitempty"`
	Holds []string `json:"holds,omitempty"`
}

// maxTraced bounds the records of one item that are kept for Features.Trace.
const maxTraced = 10_000

// traceCopies adds the segments that have the item to its story, and returns its records in them.
func (in inspection) traceCopies(ctx context.Context, story *Story) (records []retention.Record, err error) {
	name := string(story.Item)
	focus := session.FromIndex(name)
	focus.Stored, err = in.storedNames(ctx, name)
	if err != nil {
		return nil, err
	}
	segments, err := in.SegmentsFor(ctx, focus)
	if err != nil {
		return nil, err
	}
	old, err := in.oldSegments()
	if err != nil {
		story.Details = append(story.Details, in.ErrorText(err))
	}
	if len(segments)+len(old) == 0 {
		return nil, nil
	}
	if focus.Stored != nil {
		segments = mayHave(segments, name)
	}
	// A kind gives a record the names that holds ask about, so the item is asked about as a hold would.
	asked := in.Run.Holds
	if itself, err := retention.ParseGlob(retention.EscapeGlob(name)); err == nil {
		asked = asked.With(retention.NewHolds(retention.Hold{Match: retention.Pattern{Glob: itself}}))
	}
	holding, err := in.Holding(ctx, asked, func() (archive.Catalog, error) { return segments, nil })
	if err != nil {
		return nil, err
	}
	// The index has only the names that records are stored with.
	if holding.Namer == nil {
		segments = mayHave(segments, name)
	}
	unread, err := segments.OfKind(in.Config.Kind).Each(ctx, func(segment archive.Listed, record retention.Record) {
		names := holding.Names(record)
		if !names.Has(name) {
			return
		}
		c := story.copyIn(segment)
		c.count(in.Run.Holds.Keepers(names))
		if segment.Archive.Keep != nil && !c.HoldCopy {
			c.Until = segment.Archive.Keep.After(record.ArchivedAt)
		}
		record.Data = nil
		if len(records) < maxTraced {
			records = append(records, record)
		}
	})
	if unread > 0 {
		story.Details = append(story.Details, fmt.Sprintf("%d archive segments are damaged, or encrypted to a key that is not here, and may have it", unread))
	}
	return records, errors.Join(err, in.traceOldCopies(ctx, story, holding))
}

func mayHave(segments archive.Catalog, name string) archive.Catalog {
	return storekit.Filter(segments, func(segment archive.Listed) bool { return segment.Lacks != name })
}

// storedNames returns nil unless the kind can tell under which names an item's records are stored.
func (in inspection) storedNames(ctx context.Context, name string) (retention.StoredNames, error) {
	if in.Features.StoredNames == nil {
		return nil, nil
	}
	return in.Features.StoredNames(ctx, in.Run, name, func(ctx context.Context, visit func(retention.Record)) error {
		segments, err := in.SegmentsFor(ctx, session.FromIndex(name))
		if err != nil {
			return err
		}
		_, err = mayHave(segments, name).OfKind(in.Config.Kind).Each(ctx, func(_ archive.Listed, record retention.Record) { visit(record) })
		return err
	})
}

// copyIn returns the story's entry for the segment that is being read.
func (s *Story) copyIn(segment archive.Listed) *Copy {
	last := len(s.Archived) - 1
	if last >= 0 && s.Archived[last].Segment == segment.File && s.Archived[last].Archive == segment.Archive.Name {
		return &s.Archived[last]
	}
	c := Copy{Archive: segment.Archive.Name, Segment: segment.File, HoldCopy: archive.IsHoldCopy(segment.Segment)}
	s.Archived = append(s.Archived, c)
	return &s.Archived[last+1]
}

func (c *Copy) count(holds []retention.Keeper) {
	c.Records++
	if len(holds) > 0 {
		c.Held++
	}
	for _, hold := range holds {
		if !slices.Contains(c.Holds, hold.Name) {
			c.Holds = append(c.Holds, hold.Name)
		}
	}
}
