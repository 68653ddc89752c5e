package redis

import (
	"context"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// erasureStage deletes the keys of the people whose erasure is requested. It has the Look of keysStage.
type erasureStage struct{ *keysStage }

func (e erasureStage) Info() retention.StageInfo {
	info := personal.StageInfo(len(e.Personal) > 0, "the keys of people whose erasure is requested")
	info.Names = itemNames
	return info
}

func erasureItem(run retention.Run, hit retention.Hit) retention.Item {
	item, _ := personal.Decide(run, hit, retention.Item{ID: retention.ID(keyOfHit(hit))}) // no rule's window keeps a hit
	return item
}

func (e erasureStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	batch := retention.Batch{Rule: retention.ErasureRule, Data: storekit.Encode(operation{Verb: erasing})}
	batcher := newKeyBatcher(batch, emit)
	_, err := e.Find(ctx, run, retention.Search{People: run.Erasing}, func(hit retention.Hit) error {
		return batcher.AddOnce(erasureItem(run, hit))
	})
	return batcher.Finish(err)
}

func (e erasureStage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	check := func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
		return e.check(ctx, run, batch)
	}
	return retention.Applier{Check: check, Act: e.act}, nil
}

func (e erasureStage) check(ctx context.Context, run retention.Run, batch retention.Batch) (retention.Batch, error) {
	f := &finder{store: e.store, run: run, people: run.Erasing}
	var items []retention.Item
	err := e.eachPage(ctx, keysOf(batch.Items), func(node *goredis.Client, keys []string) error {
		ttls, err := timeToLive.ask(ctx, e.client, keys)
		if err != nil {
			return err
		}
		var present []string
		for i, ttl := range ttls {
			if ttl != missing {
				present = append(present, keys[i])
			}
		}
		hits, err := f.hits(ctx, node, present)
		for _, hit := range hits {
			items = append(items, erasureItem(run, hit))
		}
		return err
	})
	return batch.With(items), transient(err)
}

// act reads each key back in the same pipeline, as the application may soon write it again.
func (e erasureStage) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	e.readBack = make(map[retention.ID]bool, len(batch.Items))
	for page := range slices.Chunk(keysOf(batch.Items), pageSize) {
		pipe := e.client.Pipeline()
		left := storekit.Map(page, func(key string) *goredis.IntCmd {
			pipe.Unlink(ctx, key)
			return pipe.Exists(ctx, key)
		})
		if _, err := pipe.Exec(ctx); err != nil {
			return batch, err
		}
		for i, key := range page {
			e.readBack[retention.ID(key)] = left[i].Val() == 0
		}
	}
	return batch, nil
}

// withoutErased leaves out the keys that must get into no archive, since they are to be erased and nothing can keep them.
func (c *Config) withoutErased(run retention.Run, keys []string) []string {
	if run.Erasing.Len() == 0 {
		return keys
	}
	return storekit.Filter(keys, func(key string) bool {
		return !c.isTheirs(run.Erasing, key) || isHeld(run.Holds, key) || len(minimumsOn(run, key)) > 0
	})
}
