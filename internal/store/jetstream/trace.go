package jetstream

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Trace finds a subject's messages in batches, whose items are whole streams or ranges of sequences.
// Only the archive can tell the sequence of a message that is gone.
func (s *store) Trace(ctx context.Context, _ retention.Run, name string, messages []retention.Record) (retention.Selector, error) {
	streamName, subject, _ := strings.Cut(name, "/")
	found, err := s.stream(ctx, streamName)
	if err != nil {
		return nil, err
	}
	if found != nil {
		// A limit takes the oldest messages, so a plan that has any of the subject has this one.
		oldest, err := s.nextOn(ctx, streamName, subject, 0)
		if err != nil {
			return nil, err
		}
		if oldest != nil && !found.outlivesMaxAge(*oldest) {
			messages = append(messages, retention.Record{Seq: oldest.seq, Time: oldest.time})
		}
	}
	return func(_ string, batch retention.Batch) retention.Batch {
		var items []retention.Item
		for _, item := range batch.Items {
			if string(item.ID) != streamName {
				item.Count = countIn(batch, item, streamName, messages)
			}
			if string(item.ID) == streamName || item.Count > 0 {
				items = append(items, item)
			}
		}
		return batch.With(items)
	}, nil
}

// countIn counts the messages of a stream that are in an item's range, or of which the item is a restored copy.
func countIn(batch retention.Batch, item retention.Item, stream string, messages []retention.Record) int64 {
	var first, last uint64
	_, rangeErr := fmt.Sscanf(strings.TrimPrefix(string(item.ID), batch.Scope), "/#%d-%d", &first, &last)
	created, timeErr := time.Parse(time.RFC3339Nano, item.Version)
	if rangeErr != nil || timeErr != nil {
		return 0
	}
	seqs := map[uint64]bool{}
	for _, m := range messages {
		isCopy := batch.Rule == restoredRule && m.Time.Equal(item.Time)
		// The times tell this stream's sequences from those of another that had its name.
		inRange := batch.Scope == stream && first <= m.Seq && m.Seq <= last && !m.Time.Before(created) && !m.Time.After(item.Time)
		if isCopy || inRange {
			seqs[m.Seq] = true
		}
	}
	return int64(len(seqs))
}
