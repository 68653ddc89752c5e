package ducklake

import (
	"context"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// history is a lake's snapshots and tables in one view, with what keeps each.
type history struct {
	snapshots []catalog.Snapshot
	tables    catalog.Tables
	// latest has each table's last row, which ends when the table does.
	latest map[int64]catalog.Table
	holds  holds
	spared map[int64]string
}

func (l *Lake) readHistory(ctx context.Context, tx catalog.Tx, run retention.Run) (h history, err error) {
	if h.snapshots, err = tx.Snapshots(ctx); err != nil {
		return h, err
	}
	h.tables, err = tx.Tables(ctx)
	h.latest, h.holds, h.spared = map[int64]catalog.Table{}, resolveHolds(run.Holds, h.tables), l.job.Expire.Keep.spared(h.snapshots, run.Now)
	for _, table := range h.tables {
		h.latest[table.ID] = table
	}
	return h, err
}

// timeOf gives a snapshot's time. For one that has expired it gives that of the next, which is the latest that it can be.
func (h history) timeOf(id int64) (at time.Time, exact bool) {
	i, exact := slices.BinarySearchFunc(h.snapshots, id, byID)
	return h.snapshots[min(i, len(h.snapshots)-1)].Time, exact
}

// within cuts a span off where its table was dropped.
func (h history) within(table int64, span catalog.Span) catalog.Span {
	if last, known := h.latest[table]; known {
		span.End = min(span.End, last.End)
	}
	return span
}

// sparedForGood names the keep rule that spares a snapshot until newer ones push it out.
func (h history) sparedForGood(id int64) string {
	if rule := h.spared[id]; rule != "" && rule != "time_travel" {
		return "snapshots." + rule
	}
	return ""
}

// marks are names on some snapshots, by id.
type marks struct {
	ids   []int64
	names []string
}

func (h history) mark(name func(catalog.Snapshot) string) (m marks) {
	for _, s := range h.snapshots {
		if text := name(s); text != "" {
			m.ids, m.names = append(m.ids, s.ID), append(m.names, text)
		}
	}
	return m
}

// in gives the first name in a span.
func (m marks) in(span catalog.Span) string {
	if i, _ := slices.BinarySearch(m.ids, span.Begin); i < len(m.ids) && m.ids[i] < span.End {
		return m.names[i]
	}
	return ""
}
