package retention

import (
	"encoding/json"
	"maps"
	"slices"
)

// MaxBatchItems bounds a batch, and so the memory and the work between two records.
const MaxBatchItems = 20_000

// Batch is the unit of the saved plan, the audit log and the retry.
type Batch struct {
	// Rule is the name of one of the stage's rules, without the store's.
	Rule string `json:"rule"`
	// Scope is the part of the store that the items are in: a repository, a stream, a node.
	Scope string `json:"scope,omitempty"`
	// Consecutive batches with one non-empty Group take effect together; see Applier.Commit.
	Group string `json:"group,omitempty"`
	// Items have distinct IDs. Those that are merely too young are left out.
	Items []Item `json:"items,omitempty"`
	// Covered adds to the count of all that the rule covers, young items included. It is the base of max_percent.
	Covered int64 `json:"covered,omitempty"`
	// Facts go into the audit log for ever (a deleted head, a commit id), so they hold nothing personal.
	Facts map[string]string `json:"facts,omitempty"`
	// Watermarks are memos that apply saves once all that was due up to here is done.
	Watermarks map[string]string `json:"watermarks,omitempty"`
	// Data is whatever else the kind needs to act on the batch.
	Data json.RawMessage `json:"data,omitempty"`
	// Fresh is set by the engine if the run that scanned the batch is applying it, and no other stage or run has acted on the store since.
	// None of its items can then be counted as done elsewhere, so Check may leave to Act what Act can decide in the same transaction.
	Fresh bool `json:"-"`
}

// With returns the batch with other items.
func (b Batch) With(items []Item) Batch {
	b.Items = items
	return b
}

// Keep returns the batch with only the items for which keep is true.
func (b Batch) Keep(keep func(Item) bool) Batch {
	var items []Item
	for i, item := range b.Items {
		if keep(item) {
			items = append(slices.Grow(items, len(b.Items)-i), item)
		}
	}
	return b.With(items)
}

// Only returns the batch with only the items of one status. If that is all of them, the two batches share them.
func (b Batch) Only(status Status) Batch {
	for i := range b.Items {
		if b.Items[i].Status != status {
			return b.Keep(func(item Item) bool { return item.Status == status })
		}
	}
	return b.With(slices.Clip(b.Items))
}

// Tally counts the batch's items.
func (b Batch) Tally() Tally {
	var t Tally
	for _, item := range b.Items {
		t.Count(item)
	}
	return t
}

// freesFact is in the Facts of a batch whose bytes stay after the action.
const freesFact = "frees"

// FreeingNothing returns the batch marked as one whose bytes stay in storage, as they do in a versioned bucket.
// Its items keep their sizes for the limits, and its outcome has no bytes.
func (b Batch) FreeingNothing() Batch {
	facts := map[string]string{freesFact: "nothing yet"}
	maps.Copy(facts, b.Facts)
	b.Facts = facts
	return b
}

// FreesNothing reports whether the batch is marked so.
func (b Batch) FreesNothing() bool { return b.Facts[freesFact] != "" }

// DoneTally is Tally for items that are done.
func (b Batch) DoneTally() Tally {
	if b.FreesNothing() {
		return Tally{Items: b.Tally().Items}
	}
	return b.Tally()
}

// whole reports whether part has all of the batch's items, whole and in order. That is the usual case, and needs no map.
func (b Batch) whole(part Batch) bool {
	if len(part.Items) != len(b.Items) {
		return false
	}
	for i := range b.Items {
		if b.Items[i].ID != part.Items[i].ID || b.Items[i].Count != part.Items[i].Count {
			return false
		}
	}
	return true
}

// Without returns what is left of the batch when a part of it is taken out. If that is empty, the two batches share their items.
func (b Batch) Without(part Batch) Batch {
	if b.whole(part) {
		return b.With(nil)
	}
	if len(part.Items) == 0 {
		return b.With(slices.Clip(b.Items))
	}
	taken := make(map[ID]Item, len(part.Items))
	for _, item := range part.Items {
		taken[item.ID] = item
	}
	var left []Item
	for _, item := range b.Items {
		if out, ok := taken[item.ID]; ok {
			item.Count = item.Things() - out.Things()
			if item.Count <= 0 {
				continue
			}
			if item.Bytes != nil && out.Bytes != nil {
				item.Bytes = new(max(*item.Bytes-*out.Bytes, 0))
			} else {
				item.Bytes = nil
			}
		}
		left = append(left, item)
	}
	return b.With(left)
}

// SameItems reports whether neither batch has anything that the other lacks.
func (b Batch) SameItems(other Batch) bool { return b.Includes(other) && other.Includes(b) }

// Includes reports whether part is what shrinking the batch could give: no new item, and none larger or twice.
func (b Batch) Includes(part Batch) bool {
	if len(part.Items) == 0 {
		return true
	}
	if part.Rule != b.Rule || part.Scope != b.Scope {
		return false
	}
	if b.whole(part) {
		return true
	}
	room := make(map[ID]int64, len(b.Items))
	for _, item := range b.Items {
		room[item.ID] += item.Things()
	}
	for _, item := range part.Items {
		room[item.ID] -= item.Things()
		if room[item.ID] < 0 {
			return false
		}
	}
	return true
}
