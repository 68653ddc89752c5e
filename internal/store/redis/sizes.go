package redis

import (
	"context"
	"fmt"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A name or a value can have up to 512 MB, so a count alone does not bound what a page or a batch takes.

// pageBytes is about how many bytes of names or of values are in hand at once.
const pageBytes = 4 << 20

// firstScanCount is small, since nothing is known of the names yet.
const firstScanCount = 16

// nextScanCount grows by steps up to pageSize, and shrinks where a page had long names.
func nextScanCount(last int64, keys []string) int64 {
	bytes := int64(1)
	for _, key := range keys {
		bytes += int64(len(key))
	}
	return max(min(8*last, pageSize, last*pageBytes/bytes), 1)
}

// keyBatcher also ends a batch once its names have pageBytes.
type keyBatcher struct {
	storekit.Batcher
	bytes int
}

func newKeyBatcher(batch retention.Batch, emit retention.Emit) *keyBatcher {
	return &keyBatcher{Batcher: storekit.Batcher{Batch: batch, Size: batchSize, Emit: emit}}
}

// AddOnce passes over a key that the batch has already, since SCAN can repeat itself.
func (b *keyBatcher) AddOnce(item retention.Item) error {
	if len(b.Batch.Items) == 0 {
		b.bytes = 0
	}
	b.bytes += len(item.ID)
	if err := b.Batcher.AddOnce(item); err != nil || b.bytes < pageBytes {
		return err
	}
	return b.Flush()
}

// startReadings leaves out the keys that are gone. A size is zero where the user may not run MEMORY USAGE.
func (s *server) startReadings(ctx context.Context, keys []string) (readings []*reading, _ error) {
	pipe := s.client.Pipeline()
	types := storekit.Map(keys, func(key string) *goredis.StatusCmd { return pipe.Type(ctx, key) })
	sizes := make([]*goredis.IntCmd, len(keys))
	for i, key := range keys {
		sizes[i] = goredis.NewIntCmd(ctx)
		if len(keys) > 1 && !s.refusesSizes {
			sizes[i] = pipe.MemoryUsage(ctx, key)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil && !refused(err) {
		return nil, fmt.Errorf("TYPE: %w", err)
	}
	for i, key := range keys {
		keyType, err := types[i].Result()
		if err != nil {
			return nil, fmt.Errorf("TYPE: %w", err)
		}
		if keyType != "none" {
			readings = append(readings, &reading{key: key, size: sizes[i].Val(), value: value{Type: keyType}})
			s.refusesSizes = s.refusesSizes || goredis.IsPermissionError(sizes[i].Err())
		}
	}
	return readings, nil
}

// takePipeline takes the first readings that fit in one pipeline, and at least one. It frees their places in the list.
func takePipeline(readings []*reading) (first, rest []*reading) {
	n, bytes := 1, readings[0].size
	for n < len(readings) && bytes+readings[n].size <= pageBytes {
		bytes += readings[n].size
		n++
	}
	first = slices.Clone(readings[:n])
	clear(readings[:n])
	return first, readings[n:]
}
