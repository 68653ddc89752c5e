package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// operation is a batch's Data. It lets Look settle a batch whose rule has since changed.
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
	// discarding deletes a restored key.
	discarding verb = "discard"
	erasing    verb = "erase"
)

func operationOf(batch retention.Batch) (op operation, err error) {
	err = json.Unmarshal(batch.Data, &op)
	known := op.Verb == arming || op.Verb == deleting || op.Verb == discarding || op.Verb == erasing || op.Verb == capping && op.Window > 0
	if err != nil || !known {
		return op, fmt.Errorf("a batch has the unknown operation %s", batch.Data)
	}
	return op, nil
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
		var data itemData
		if json.Unmarshal(item.Data, &data) == nil && data.Persist {
			return evidence == noExpiry || evidence == missing
		}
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
	// fingerprints are those of the restored and the released keys in the last Check.
	fingerprints map[string]string
}

func (k *keysStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	k.loadedDeadlines = nil // the holds may have changed
	if k.longestSliding() != nil {
		d, err := k.newDecider(ctx, run, k.Keys...)
		if err != nil {
			return retention.Applier{}, err
		}
		d.reportFaults()
	}
	a := &keysApplier{keysStage: k, run: run}
	return retention.Applier{Check: a.Check, Export: a.Export, Act: a.Act, Close: a.Close}, nil
}

// Close changes only what keeptil remembers.
func (a *keysApplier) Close(ctx context.Context) error {
	return errors.Join(a.forgetRestored(ctx, a.run), a.forgetDeadlines(ctx, a.run), a.updateRestarts(ctx, a.run))
}

func (a *keysApplier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	op, err := operationOf(batch)
	if err != nil {
		return batch, err
	}
	r, planned, err := a.ruleOn(batch.Rule)
	if err != nil {
		return batch, err
	}
	if op.Verb == discarding {
		planned = discard
	}
	d, err := a.newDecider(ctx, a.run, r) // a save or a failover may have begun since the last batch
	if err != nil {
		return batch, err
	}
	d.reportFaults()
	a.fingerprints = map[string]string{}
	items := make([]retention.Item, 0, len(batch.Items))
	err = eachPageOf(ctx, a.server, batch.Items, keyOf, func(node *goredis.Client, page []retention.Item) error {
		checked, err := a.checkPage(ctx, d, node, r, planned, keysOf(page))
		items = append(items, checked...)
		if err == nil || planned != extend || !a.confined(ctx, err) {
			return err
		}
		a.noteDown(node, err)
		a.run.Failf(topicPartial, "%s: keys on %s were not extended: %v", r.Name, addressOf(node), err)
		for _, item := range page {
			items = append(items, item.Block("server "+addressOf(node)+" could not be read"))
		}
		return nil
	})
	return batch.With(items), transient(err)
}

func (a *keysApplier) checkPage(ctx context.Context, d *decider, node *goredis.Client, r *rule, planned part, keys []string) ([]retention.Item, error) {
	if err := a.down[addressOf(node)]; err != nil {
		return nil, err
	}
	guarded := storekit.Filter(keys, func(key string) bool { return planned == discard || r.Sliding != byIdleTime && d.owed(key) })
	if err := a.takeFingerprints(ctx, guarded); err != nil {
		return nil, err
	}
	decisions, err := d.decide(ctx, node, r, keys)
	var items []retention.Item
	for _, found := range decisions {
		item := found.on(planned)
		switch {
		case found.held:
			item = found.shorten
		case found.discard != nil && !isDue(found.discard):
			item = found.discard
		case item == nil && planned == shorten:
			item = found.extend // it was read meanwhile, and its expiry may be near
		}
		if item != nil {
			items = append(items, *item)
		}
	}
	return items, err
}

// deleteScript removes a key unless it may have been touched since its idle time was read. It returns 0 for a key that it spares.
// During a background save not even a write shows in the idle time, so it also spares the key if one has begun since.
const deleteScript = `local idle = redis.call('OBJECT', 'IDLETIME', KEYS[1])
if not idle then return 1 end
if idle < tonumber(ARGV[1]) or redis.call('OBJECT', 'REFCOUNT', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
local stats = redis.call('INFO', 'stats')
local _, last = string.find(stats, 'total_forks:', 1, true)
if last and string.match(stats, '^%d+', last + 1) ~= ARGV[3] then return 0 end
redis.call('UNLINK', KEYS[1])
return 1`

func (a *keysApplier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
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
	err = eachPageOf(ctx, a.server, batch.Items, keyOf, func(node *goredis.Client, page []retention.Item) (err error) {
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
func (a *keysApplier) send(ctx context.Context, node *goredis.Client, r *rule, op operation, page []retention.Item, spared map[retention.ID]bool) (err error) {
	var now time.Time
	if op.Verb == arming {
		now, err = node.Time(ctx).Result()
		if err != nil {
			return err
		}
	}
	pipe := a.client.Pipeline()
	scripts := map[retention.ID]*goredis.Cmd{}
	evidence := make([]*goredis.IntCmd, len(page))
	for i, item := range page {
		key, data := string(item.ID), itemData{}
		givesBack := op.Verb == capping && item.Data != nil
		if op.Verb == arming || op.Verb == deleting || givesBack {
			if err := json.Unmarshal(item.Data, &data); err != nil || data.Until+data.Idle <= 0 && !data.Persist {
				return fmt.Errorf("an item has the unknown data %s", item.Data)
			}
		}
		switch {
		case givesBack:
			scripts[item.ID] = pipe.Eval(ctx, giveBackScript, []string{key}, a.fingerprints[key], data.Until)
		case op.Verb == capping:
			a.capTTL(ctx, pipe, key, op.Window)
		case op.Verb == arming && data.Persist:
			pipe.Persist(ctx, key)
		case op.Verb == arming:
			s := r.slideOf(a.run, key)
			deadline := s.deadline(time.UnixMilli(data.Until), now)
			if data.Signed {
				deadline = s.sign(deadline, now)
			}
			pipe.PExpireAt(ctx, key, deadline)
		case op.Verb == deleting:
			scripts[item.ID] = pipe.Eval(ctx, deleteScript, []string{key}, data.Idle, sharedReferences, data.Forks)
		case op.Verb == discarding:
			scripts[item.ID] = pipe.Eval(ctx, discardScript, []string{key}, a.fingerprints[key])
		}
		evidence[i] = op.evidence().about(ctx, key)
		_ = pipe.Process(ctx, evidence[i]) // it only queues
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	for i, item := range page {
		script := scripts[item.ID]
		if script != nil && script.Val() == int64(0) {
			spared[item.ID] = true
		} else if op.tookEffect(item, evidence[i].Val()) {
			a.readBack[item.ID] = true
		}
	}
	return nil
}
