package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// operation is a batch's Data. It lets Look judge a batch whose rule has since changed.
type operation struct {
	Verb verb `json:"verb"`
	// Window is the TTL of a cap, in milliseconds.
	Window int64 `json:"window_ms,omitempty"`
}

type verb string

const (
	capping  verb = "cap"
	arming   verb = "arm"
	deleting verb = "delete"
)

func operationOf(batch retention.Batch) (op operation, err error) {
	if json.Unmarshal(batch.Data, &op) != nil || op.Verb != arming && op.Verb != deleting && (op.Verb != capping || op.Window <= 0) {
		err = fmt.Errorf("a batch has the unknown operation %s", batch.Data)
	}
	return op, err
}

// evidence is the question whose answer shows whether the operation took effect.
func (op operation) evidence() question {
	if op.Verb == arming {
		return expiryTime
	}
	return timeToLive
}

func (op operation) tookEffect(item retention.Item, evidence int64) bool {
	switch op.Verb {
	case capping:
		return within(evidence, op.Window)
	case arming:
		return evidence != noExpiry && version(time.UnixMilli(evidence)) != item.Version
	default:
		return evidence == missing
	}
}

// Look takes Act's word for the keys that it read back. By now the application may have written them
// again, and a busy key would fail every run.
func (k *keysStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	op, err := operationOf(batch)
	if err != nil {
		return batch, err
	}
	var left []retention.Item
	unseen := batch.Keep(func(item retention.Item) bool { return !k.readBack[item.ID] })
	for page := range slices.Chunk(unseen.Items, pageSize) {
		evidence, err := op.evidence().ask(ctx, k.client, keysOf(page))
		if err != nil {
			return batch, transient(err)
		}
		for i, item := range page {
			if !op.tookEffect(item, evidence[i]) {
				left = append(left, item)
			}
		}
	}
	k.readBack = nil
	return batch.With(left), nil
}

type keysApplier struct {
	*keysStage
	run retention.Run
}

func (k *keysStage) Open(ctx context.Context, run retention.Run) (_ retention.Applier, err error) {
	if k.longestSliding() != nil {
		_, err = k.survey(ctx, run) // a refusal comes before the first action
	}
	return keysApplier{k, run}, err
}

func (keysApplier) Close(context.Context) error { return nil }

func (a keysApplier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, planned, err := a.ruleOn(batch.Rule)
	d := decider{store: a.store, run: a.run}
	if err == nil && r.Sliding == byIdleTime {
		d.trust, err = a.survey(ctx, a.run) // a save or a failover may have begun since the last batch
	}
	if err != nil {
		return batch, err
	}
	items := make([]retention.Item, 0, len(batch.Items))
	err = a.eachPage(ctx, batch.Items, func(node *goredis.Client, page []retention.Item) error {
		decisions, err := d.decide(ctx, node, r, keysOf(page))
		for _, found := range decisions {
			item := found.on(planned)
			if found.held {
				item = found.shorten
			} else if item == nil && planned == shorten {
				item = found.extend // it was read meanwhile, and its expiry may be near
			}
			if item != nil {
				items = append(items, *item)
			}
		}
		return err
	})
	return batch.With(items), transient(err)
}

// deleteScript removes a key unless it was touched since its idle time was read. It returns 0 for a key that it spares.
const deleteScript = `local idle = redis.call('OBJECT', 'IDLETIME', KEYS[1])
if idle and (idle < tonumber(ARGV[1]) or redis.call('OBJECT', 'REFCOUNT', KEYS[1]) >= tonumber(ARGV[2])) then return 0 end
redis.call('UNLINK', KEYS[1])
return 1`

func (a keysApplier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	op, err := operationOf(batch)
	if err != nil {
		return batch, err
	}
	r, _, err := a.ruleOn(batch.Rule)
	if err != nil {
		return batch, err
	}
	a.readBack = make(map[retention.ID]bool, len(batch.Items))
	spared := map[retention.ID]bool{}
	err = a.eachPage(ctx, batch.Items, func(node *goredis.Client, page []retention.Item) (err error) {
		// The application can get between a command and its reading back, though hardly twice.
		for try := 0; try < 2 && len(page) > 0 && err == nil; try++ {
			err = a.send(ctx, node, r, op, page, spared)
			page = slices.DeleteFunc(page, func(item retention.Item) bool { return a.readBack[item.ID] || spared[item.ID] })
		}
		return err
	})
	if len(spared) > 0 {
		batch = batch.Keep(func(item retention.Item) bool { return !spared[item.ID] })
	}
	return batch, err
}

// send acts on a page of keys, and reads each back in the same pipeline.
func (a keysApplier) send(ctx context.Context, node *goredis.Client, r *rule, op operation, page []retention.Item, spared map[retention.ID]bool) (err error) {
	var now time.Time
	if op.Verb == arming {
		if now, err = node.Time(ctx).Result(); err != nil {
			return err
		}
	}
	pipe, deletions, evidence := a.client.Pipeline(), map[retention.ID]*goredis.Cmd{}, make([]*goredis.IntCmd, len(page))
	for i, item := range page {
		key, data := string(item.ID), slideData{}
		if op.Verb != capping && (json.Unmarshal(item.Data, &data) != nil || data.Until+data.Idle <= 0) {
			return fmt.Errorf("an item has the unknown data %s", item.Data)
		}
		switch op.Verb {
		case capping:
			a.capTTL(ctx, pipe, key, op.Window)
		case arming:
			s := r.slide(a.run.Interval)
			deadline := s.deadline(time.UnixMilli(data.Until), now)
			if data.Signed {
				deadline = s.sign(deadline, now)
			}
			pipe.PExpireAt(ctx, key, deadline)
		case deleting:
			deletions[item.ID] = pipe.Eval(ctx, deleteScript, []string{key}, data.Idle, sharedReferences)
		}
		evidence[i] = op.evidence().about(ctx, key)
		_ = pipe.Process(ctx, evidence[i]) // it only queues
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	for i, item := range page {
		if deletion := deletions[item.ID]; deletion != nil && deletion.Val() == int64(0) {
			spared[item.ID] = true
		} else if op.tookEffect(item, evidence[i].Val()) {
			a.readBack[item.ID] = true
		}
	}
	return nil
}
