package dagster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sort"
	"strings"
	"time"

	quickjson "github.com/segmentio/encoding/json"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// itemData is Item.Data. An item is some rows of one run in one log, and its Version is their latest timestamp.
type itemData struct {
	File string      `json:"file,omitempty"`
	IDs  sqlrows.IDs `json:"ids"`
	// Outputs is set if a STEP_OUTPUT is among them, and Planned are the planned materializations. A protection can come to keep those.
	Outputs bool        `json:"outputs,omitempty"`
	Planned sqlrows.IDs `json:"planned,omitempty"`
}

// itemBuilder makes an item of rows that come in id order, all of one run, without keeping them.
type itemBuilder struct {
	itemData
	name         string
	bytes        int64
	latest, time time.Time
}

func (b *itemBuilder) add(r *row) {
	if len(b.IDs) == 0 {
		b.name = r.name()
	}
	b.IDs = append(b.IDs, r.id)
	b.Outputs = b.Outputs || r.kind == stepOutput
	if r.kind == planned {
		b.Planned = append(b.Planned, r.id)
	}
	b.bytes += r.bytes
	b.latest = retention.Latest(b.latest, r.stamp)
	b.time = retention.Latest(b.time, r.at)
}

func (b *itemBuilder) item() retention.Item {
	return retention.Item{
		ID: retention.ID(b.name), Version: b.latest.Format(time.RFC3339Nano), Time: b.time,
		Count: int64(len(b.IDs)), Bytes: new(b.bytes), Data: json.RawMessage(encode(b.itemData)),
	}
}

// itemOf takes at least one row, all of one run and in id order.
func itemOf(file string, rows []row) retention.Item {
	b := itemBuilder{itemData: itemData{File: file}}
	for i := range rows {
		b.add(&rows[i])
	}
	return b.item()
}

func runOf(item retention.Item) string { return strings.TrimPrefix(string(item.ID), runPrefix) }

func idsOf(rows []row) sqlrows.IDs {
	ids := make(sqlrows.IDs, len(rows))
	for i, r := range rows {
		ids[i] = r.id
	}
	return ids
}

// encode is for our own types, which have nothing that JSON refuses.
func encode[T itemData | summary | idSpan | archived | archivedRun | watermark](value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// plannedItem is an item of a plan, with its Data and Version decoded.
type plannedItem struct {
	itemData
	item   retention.Item
	run    string
	latest time.Time
}

// owns is false for a row that has one of the item's ids and is not the row that was planned. SQLite reuses ids.
func (p plannedItem) owns(r row) bool { return r.run == p.run && !r.stamp.After(p.latest) }

// positionsIn yields the positions of the item's ids in rows that are in id order.
func (p plannedItem) positionsIn(rows []row) iter.Seq[int] {
	return func(yield func(int) bool) {
		at := 0
		for _, id := range p.IDs {
			if at < len(rows) && rows[at].id != id { // a run's rows mostly follow each other
				at += sort.Search(len(rows)-at, func(i int) bool { return rows[at+i].id >= id })
			}
			if at < len(rows) && rows[at].id == id {
				if !yield(at) {
					return
				}
				at++
			}
		}
	}
}

// pick returns the rows that have the item's ids, from rows in id order.
func (p plannedItem) pick(rows []row) (picked []row) {
	for i := range p.positionsIn(rows) {
		picked = append(picked, rows[i])
	}
	return picked
}

// without returns the item less some of its rows, if any are left.
func (p plannedItem) without(rows []row) []retention.Item {
	item := p.item
	if len(rows) == 0 {
		return []retention.Item{item}
	}
	left := p.IDs.Without(idsOf(rows))
	if len(left) == 0 {
		return nil
	}
	item.Count = int64(len(left))
	item.Data = json.RawMessage(encode(itemData{File: p.File, IDs: left, Outputs: p.Outputs, Planned: p.Planned.Without(idsOf(rows))}))
	if item.Bytes != nil {
		item.Bytes = new(max(*item.Bytes-*itemOf(p.File, rows).Bytes, 0))
	}
	return []retention.Item{item}
}

// plannedItems are a batch's items in one log.
type plannedItems []plannedItem

func decodeItems(batch retention.Batch) (plan plannedItems, err error) {
	for _, item := range batch.Items {
		p := plannedItem{item: item, run: runOf(item)}
		p.latest, err = time.Parse(time.RFC3339Nano, item.Version)
		if err == nil {
			err = quickjson.Unmarshal(item.Data, &p.itemData)
		}
		if err != nil || int64(len(p.IDs)) != item.Things() {
			return nil, fmt.Errorf("the plan's entry for %s is damaged", item.ID)
		}
		plan = append(plan, p)
	}
	return plan, nil
}

func (plan plannedItems) ids() sqlrows.IDs {
	var ids sqlrows.IDs
	for _, p := range plan {
		ids = append(ids, p.IDs...)
	}
	slices.Sort(ids)
	return ids
}

func (plan plannedItems) items() []retention.Item {
	return storekit.Map(plan, func(p plannedItem) retention.Item { return p.item })
}

func (plan plannedItems) runs() []string {
	runs := make([]string, len(plan))
	for i, p := range plan {
		runs[i] = p.run
	}
	return runs
}

// logWork is work on a batch's items in one log.
type logWork func(eventLog, plannedItems) ([]retention.Item, error)

// eachLog gives work the items of one log after another, and returns the batch with the items that it gave back.
func (s *store) eachLog(ctx context.Context, batch retention.Batch, work logWork, failure onFailure) (retention.Batch, error) {
	plan, err := decodeItems(batch)
	if err != nil {
		return batch, err
	}
	var files []string
	byFile := map[string]plannedItems{}
	for _, p := range plan {
		if byFile[p.File] == nil {
			files = append(files, p.File)
		}
		byFile[p.File] = append(byFile[p.File], p)
	}
	var items []retention.Item
	for _, file := range files {
		var more []retention.Item
		err := s.withLog(ctx, file, func(log eventLog) (err error) {
			more, err = work(log, byFile[file])
			return err
		})
		failed, isOfFile := errors.AsType[fileError](err)
		if isOfFile {
			more = failure(failed, byFile[file], more)
		} else if err != nil {
			return batch, err
		}
		items = append(items, more...)
	}
	return batch.With(items), nil
}
