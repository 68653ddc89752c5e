package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
)

// Copy is a segment that has the item.
type Copy struct {
	Archive string `json:"archive"`
	Segment string `json:"segment"`
	Records int64  `json:"records"`
	// Until is when the segment is past its keep; zero if never.
	Until time.Time `json:"until,omitzero"`
}

// maxTraced bounds the records of one item that are kept for Features.Trace.
const maxTraced = 10_000

// traceCopies adds the segments that have the item to its story, and returns its records in them.
func (in inspection) traceCopies(ctx context.Context, story *Story) (records []retention.Record, err error) {
	segments, err := in.segments()
	if err != nil {
		return nil, err
	}
	unread := 0
	for _, segment := range segments {
		isUnfinished := segment.Manifest == nil && segment.Damage == nil
		if isUnfinished {
			continue
		}
		var found int64
		err := segment.Each(ctx, func(record retention.Record) {
			if !record.Names().Has(string(story.Item)) {
				return
			}
			found++
			record.Data = nil
			if len(records) < maxTraced {
				records = append(records, record)
			}
		})
		_, damaged := errors.AsType[archive.DamageError](err)
		switch {
		case damaged || errors.Is(err, archive.ErrNoKey):
			unread++
		case err != nil:
			return nil, err
		case found > 0:
			story.Archived = append(story.Archived, copyIn(segment, found))
		}
	}
	if unread > 0 {
		story.Details = append(story.Details, fmt.Sprintf("%d archive segments are damaged, or encrypted to a key that is not here, and may have it", unread))
	}
	return records, nil
}

func copyIn(segment archive.Listed, records int64) Copy {
	c := Copy{Archive: segment.Archive.Name, Segment: segment.Manifest.File(), Records: records}
	if segment.Archive.Keep != nil {
		c.Until = segment.Archive.Keep.After(segment.ArchivedAt)
	}
	return c
}
