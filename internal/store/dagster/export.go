package dagster

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// archived is Record.Data: one row of event_logs, with its rows of asset_event_tags.
type archived struct {
	File string        `json:"file,omitempty"`
	Row  sqlrows.Row   `json:"row"`
	Tags []sqlrows.Row `json:"tags,omitempty"`
	// PersonalTags are the run's tags that `personal` names. They say whose the row is after Dagster has deleted the run.
	PersonalTags runTags `json:"personal_tags,omitempty"`
}

// recordID has the time in it because SQLite gives the id of a deleted row to a new one.
func recordID(file string, r row) retention.ID {
	return retention.ID(strings.TrimPrefix(fmt.Sprintf("%s/%d@%d", file, r.id, r.stamp.UnixMicro()), "/"))
}

func isTime(column string) bool { return strings.HasSuffix(column, "timestamp") }

// eachRecord visits rows of some runs as an archive has them, in id order.
func (s *store) eachRecord(ctx context.Context, l eventLog, runs []string, ids sqlrows.IDs, visit func(row, retention.Record) error) error {
	personalTags, err := s.personalTagsOf(ctx, runs)
	if err != nil {
		return err
	}
	tags := map[int64][]sqlrows.Row{}
	err = l.tags().EachRow(ctx, "event_id", ids, isTime, func(event int64, tag sqlrows.Row) error {
		tags[event] = append(tags[event], tag)
		return nil
	})
	if err != nil {
		return err
	}
	return l.EachRow(ctx, "id", ids, isTime, func(id int64, whole sqlrows.Row) error {
		text := whole.Text("event")
		r := row{id: id, run: whole.Text("run_id"), stamp: parseStamp(whole.Text("timestamp")), bytes: int64(len(text))}
		r.kind = eventType(whole.Text("dagster_event_type"))
		r.at = readEntry([]byte(text)).trueTime(r.stamp)
		data := json.RawMessage(encode(archived{File: l.file, Row: whole, Tags: tags[id], PersonalTags: personalTags[r.run]}))
		return visit(r, retention.Record{ID: recordID(l.file, r), Name: retention.ID(r.name()), Time: r.at, Seq: uint64(max(id, 0)), Data: data})
	})
}

func (a *applier) export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	return a.eachLog(ctx, batch, func(log eventLog, plan plannedItems) (items []retention.Item, err error) {
		owners := map[int64]*plannedItem{}
		for i, p := range plan {
			for _, id := range p.IDs {
				owners[id] = &plan[i]
			}
		}
		var added []row
		err = a.eachRecord(ctx, log, plan.runs(), plan.ids(), func(r row, record retention.Record) error {
			owner := owners[r.id]
			if !owner.owns(r) || r.stamp.IsZero() {
				a.spared.Store(true)
				return nil
			}
			added = append(added, r)
			record.Item = owner.item.ID
			return foreign(to.Add(record))
		})
		for _, p := range plan {
			rows := p.pick(added)
			if len(rows) > 0 {
				items = append(items, itemOf(p.File, rows))
			}
		}
		return items, err
	}, a.block)
}
