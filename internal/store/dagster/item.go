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

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// itemData is Item.Data. An item is some rows of one run in one log, and its Version is their latest timestamp.
type itemData struct {
	File string      `json:"file,omitempty"`
	IDs  sqlrows.IDs `json:"ids"`
}

// itemOf takes at least one row, all of one run and in id order.
func itemOf(file string, rows []row) retention.Item {
	item := retention.Item{ID: retention.ID(rows[0].name()), Count: int64(len(rows)), Bytes: new(int64)}
	var latest time.Time
	for _, r := range rows {
		*item.Bytes += r.bytes
		latest = retention.Latest(latest, r.stamp)
		item.Time = retention.Latest(item.Time, r.at)
	}
	item.Version = latest.Format(time.RFC3339Nano)
	item.Data = json.RawMessage(encode(itemData{File: file, IDs: idsOf(rows)}))
	return item
}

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
	item.Data = json.RawMessage(encode(itemData{File: p.File, IDs: left}))
	if item.Bytes != nil {
		item.Bytes = new(max(*item.Bytes-*itemOf(p.File, rows).Bytes, 0))
	}
	return []retention.Item{item}
}

// plannedItems are a batch's items in one log.
type plannedItems []plannedItem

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

// inHalves gives a large read on a server two connections, since the server gives each only one core.
func inHalves(read logWork) logWork {
	return func(log eventLog, plan plannedItems) ([]retention.Item, error) {
		rows := 0
		for _, p := range plan {
			rows += len(p.IDs)
		}
		if log.file != "" || len(plan) < 2 || rows < sqlrows.RangeSize/10 {
			return read(log, plan)
		}
		halves := [...]plannedItems{plan[:len(plan)/2], plan[len(plan)/2:]}
		var items [len(halves)][]retention.Item
		err := overlap.Each(len(halves), len(halves), func(i int) (err error) {
			items[i], err = read(log, halves[i])
			return err
		})
		return slices.Concat(items[:]...), err
	}
}

// eachLog gives work the items of one log after another, and returns the batch with the items that it gave back.
func (s *store) eachLog(ctx context.Context, batch retention.Batch, work logWork, failure onFailure) (retention.Batch, error) {
	var files []string
	byFile := map[string]plannedItems{}
	for _, item := range batch.Items {
		p := plannedItem{item: item, run: strings.TrimPrefix(string(item.ID), runPrefix)}
		var err error
		p.latest, err = time.Parse(time.RFC3339Nano, item.Version)
		if err == nil {
			err = json.Unmarshal(item.Data, &p.itemData)
		}
		if err != nil || int64(len(p.IDs)) != item.Things() {
			return batch, fmt.Errorf("the plan's entry for %s is damaged", item.ID)
		}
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
