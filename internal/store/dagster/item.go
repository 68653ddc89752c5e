package dagster

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// itemData is Item.Data. An item is some rows of one run in one log, and its Version is their latest timestamp.
type itemData struct {
	File string `json:"file,omitempty"`
	IDs  idSet  `json:"ids"`
}

// itemOf takes at least one row, all of one run and in id order.
func itemOf(file string, rows []row) retention.Item {
	item := retention.Item{ID: retention.ID(rows[0].name()), Count: int64(len(rows)), Bytes: new(int64)}
	var latest time.Time
	for _, r := range rows {
		*item.Bytes += r.bytes
		latest, item.Time = later(latest, r.stamp), later(item.Time, r.at)
	}
	item.Version = latest.Format(time.RFC3339Nano)
	item.Data = json.RawMessage(encode(itemData{File: file, IDs: idsOf(rows)}))
	return item
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// encode is for our own types, which have nothing that JSON refuses.
func encode[T itemData | summary | finding | space | archived](value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// part is an item, read back.
type part struct {
	itemData
	item   retention.Item
	run    string
	latest time.Time
}

// owns is false for a row that has one of the item's ids and is not the row that was planned. SQLite reuses ids.
func (p part) owns(r row) bool { return r.run == p.run && !r.stamp.After(p.latest) }

// among yields the places of the item's ids in rows that are in id order.
func (p part) among(rows []row) iter.Seq[int] {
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
func (p part) pick(rows []row) (picked []row) {
	for i := range p.among(rows) {
		picked = append(picked, rows[i])
	}
	return picked
}

// without returns the item less some of its rows, if any are left.
func (p part) without(rows []row) []retention.Item {
	item, out := p.item, idsOf(rows)
	if len(rows) == 0 {
		return []retention.Item{item}
	}
	left := slices.DeleteFunc(slices.Clone(p.IDs), out.has)
	if len(left) == 0 {
		return nil
	}
	item.Count, item.Data = int64(len(left)), json.RawMessage(encode(itemData{File: p.File, IDs: left}))
	if item.Bytes != nil {
		item.Bytes = new(max(*item.Bytes-*itemOf(p.File, rows).Bytes, 0))
	}
	return []retention.Item{item}
}

// parts are a batch's items in one log.
type parts []part

func (ps parts) ids() idSet {
	var ids idSet
	for _, p := range ps {
		ids = append(ids, p.IDs...)
	}
	slices.Sort(ids)
	return ids
}

func (ps parts) runs() []string {
	runs := make([]string, len(ps))
	for i, p := range ps {
		runs[i] = p.run
	}
	return runs
}

// logWork is work on a batch's items in one log.
type logWork func(*database, parts) ([]retention.Item, error)

// inHalves gives a large read on a server two connections, since the server gives each only one core.
func inHalves(read logWork) logWork {
	return func(log *database, ps parts) ([]retention.Item, error) {
		rows := 0
		for _, p := range ps {
			rows += len(p.IDs)
		}
		if log.file != "" || len(ps) < 2 || rows < rangeSize/10 {
			return read(log, ps)
		}
		halves, items := [...]parts{ps[:len(ps)/2], ps[len(ps)/2:]}, [2][]retention.Item{}
		err := overlap.Each(len(halves), len(halves), func(i int) (err error) {
			items[i], err = read(log, halves[i])
			return err
		})
		return slices.Concat(items[:]...), err
	}
}

// eachLog gives work the items of one log after another, and returns the batch with the items that it gave back.
func (s *store) eachLog(ctx context.Context, batch retention.Batch, work logWork) (retention.Batch, error) {
	var files []string
	byFile := map[string]parts{}
	for _, item := range batch.Items {
		p := part{item: item, run: strings.TrimPrefix(string(item.ID), runPrefix)}
		var err error
		if p.latest, err = time.Parse(time.RFC3339Nano, item.Version); err == nil {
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
		err := s.withLog(ctx, file, func(log *database) error {
			more, err := work(log, byFile[file])
			items = append(items, more...)
			return err
		})
		if err != nil {
			return batch, err
		}
	}
	return batch.With(items), nil
}
