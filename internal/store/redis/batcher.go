package redis

import (
	"errors"
	"iter"

	"github.com/keeptil/keeptil/internal/retention"
)

const batchSize = 10 * pageSize

// errStopped ends a scan whose reader wants no more.
var errStopped = errors.New("stopped")

// scanning turns a function that fills batchers into a Scan.
func scanning(scan func(yield func(retention.Batch, error) bool) error) iter.Seq2[retention.Batch, error] {
	return func(yield func(retention.Batch, error) bool) {
		if err := scan(yield); err != nil && !errors.Is(err, errStopped) {
			yield(retention.Batch{}, err)
		}
	}
}

// batcher gathers the batches of one line of a plan.
type batcher struct {
	retention.Batcher
	// inHand keeps a key that SCAN repeats from being in a batch twice.
	inHand map[retention.ID]bool
}

func newBatcher(first retention.Batch, yield func(retention.Batch, error) bool) *batcher {
	return &batcher{retention.Batcher{Batch: first, Size: batchSize, Yield: yield}, map[retention.ID]bool{}}
}

func (b *batcher) add(item retention.Item) error {
	if len(b.Batch.Items) == 0 {
		clear(b.inHand)
	}
	if b.inHand[item.ID] {
		return nil
	}
	if b.inHand[item.ID] = true; !b.Add(item) {
		return errStopped
	}
	return nil
}

func (b *batcher) finish(watermarks map[string]string) error {
	if b.Batch.Watermarks = watermarks; !b.Flush() {
		return errStopped
	}
	return nil
}
