package redis

import (
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const batchSize = 10 * pageSize

// batcher gathers the batches of one line of a plan.
type batcher struct{ storekit.Batcher }

func newBatcher(first retention.Batch, emit retention.Emit) *batcher {
	return &batcher{storekit.Batcher{Batch: first, Size: batchSize, Emit: emit}}
}

// add passes over a key that SCAN has repeated.
func (b *batcher) add(item retention.Item) error {
	if b.Find(item.ID) != nil {
		return nil
	}
	return b.Add(item)
}

func (b *batcher) finish(watermarks map[string]string) error {
	b.Batch.Watermarks = watermarks
	return b.Flush()
}
