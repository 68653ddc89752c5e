package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

func (in inspection) traceCopies(ctx context.Context, story *Story) (records []retention.Record, err error) {
	segments, err := in.segments()
	if err != nil {
		return nil, err
	}
	name, err := retention.ParseGlob(retention.EscapeGlob(string(story.Item)))
	if err != nil {
		return nil, retention.UsageError{Err: err}
	}
	unread := 0
	for _, segment := range slices.DeleteFunc(slices.Clone(segments), func(l archive.Listed) bool { return l.Manifest == nil && l.Damage == nil }) {
		var found int64
		err := segment.Each(ctx, name, func(record retention.Record) {
			found, record.Data = found+1, nil
			if len(records) < maxTraced {
				records = append(records, record)
			}
		})
		if _, damaged := errors.AsType[archive.DamageError](err); damaged || errors.Is(err, archive.ErrNoKey) {
			unread++
		} else if err != nil {
			return nil, err
		} else if found > 0 {
			held := Copy{Archive: segment.Archive.Name, Segment: segment.Manifest.File(), Records: found}
			keep := segment.Archive.Keep
			if keep != nil {
				held.Until = keep.After(segment.ArchivedAt)
			}
			story.Archived = append(story.Archived, held)
		}
	}
	if unread > 0 {
		story.Details = append(story.Details, fmt.Sprintf("%d archive segments are damaged, or encrypted to a key that is not here, and may have it", unread))
	}
	return records, nil
}
