package storekit

import "github.com/keeptil/keeptil/internal/retention"

// batchBytes bounds the names and data of a batch's items, since a name can be as long as a payload.
const batchBytes = 8 << 20

// Batcher cuts a stream of items into batches for a Scan, by their count and by their bytes.
type Batcher struct {
	// Batch is the one being filled. Set its Rule and Scope first, and add to its Covered.
	Batch retention.Batch
	Size  int
	Emit  retention.Emit
	// last is the length of the batch before, and so the likely one of the next.
	last int
	// bytes are those of the items in hand.
	bytes int
	// places has the first `indexed` items in hand. Only Find needs it.
	places  map[retention.ID]int
	indexed int
}

// Add takes one item.
func (b *Batcher) Add(item retention.Item) error {
	if b.Batch.Items == nil {
		b.Batch.Items = make([]retention.Item, 0, b.last)
	}
	b.Batch.Items = append(b.Batch.Items, item)
	b.bytes += len(item.ID) + len(item.Data)
	if len(b.Batch.Items) < b.Size && b.bytes < batchBytes {
		return nil
	}
	return b.Flush()
}

// AddOnce is Add for a listing that can repeat itself. It passes over an id that the batch has already.
func (b *Batcher) AddOnce(item retention.Item) error {
	if b.Find(item.ID) != nil {
		return nil
	}
	return b.Add(item)
}

// AddIn is Add for an item of the given scope. It starts a new batch for another scope, and for an id that the batch has already.
func (b *Batcher) AddIn(scope string, item retention.Item) error {
	if b.Batch.Scope != scope || b.Find(item.ID) != nil {
		if err := b.Flush(); err != nil {
			return err
		}
		b.Batch.Scope = scope
	}
	return b.Add(item)
}

// Find returns the item in hand that has an id, or nil. A batch must not have an id twice.
func (b *Batcher) Find(id retention.ID) *retention.Item {
	if b.places == nil {
		b.places = map[retention.ID]int{}
	}
	for ; b.indexed < len(b.Batch.Items); b.indexed++ {
		b.places[b.Batch.Items[b.indexed].ID] = b.indexed
	}
	if i, found := b.places[id]; found {
		return &b.Batch.Items[i]
	}
	return nil
}

// Flush emits what is in hand.
func (b *Batcher) Flush() error {
	full := b.Batch
	b.last, b.indexed = len(full.Items), 0
	b.bytes = 0
	clear(b.places)
	b.Batch.Items, b.Batch.Covered, b.Batch.Watermarks = nil, 0, nil
	if len(full.Items) == 0 && full.Covered == 0 && full.Watermarks == nil {
		return nil
	}
	return b.Emit(full)
}

// FlushWith emits what is in hand, with the memos that apply saves once it is done.
func (b *Batcher) FlushWith(watermarks map[string]string) error {
	b.Batch.Watermarks = watermarks
	return b.Flush()
}

// Finish takes the error of the walk that added the items, and flushes if there was none.
func (b *Batcher) Finish(err error) error {
	if err != nil {
		return err
	}
	return b.Flush()
}

// NamedByID is a StageInfo.Names for items whose ID is their name.
func NamedByID(_ retention.Batch, item retention.Item) retention.Names {
	return retention.Named(string(item.ID), item.Time)
}
