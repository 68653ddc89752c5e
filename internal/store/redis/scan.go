package redis

import (
	"context"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const keysStageName = "keys"

const batchSize = 10 * pageSize

// keysStage sets TTLs, and deletes the idle keys of sliding rules.
type keysStage struct {
	*store
	// readBack holds the keys on which the last Act saw its command in effect; see Look.
	readBack map[retention.ID]bool
}

func (k *keysStage) Info() retention.StageInfo {
	stage := retention.StageInfo{Name: keysStageName, Names: itemNames}
	for _, r := range k.Keys {
		for _, p := range r.parts() {
			if p != copyOut {
				stage.Rules = append(stage.Rules, r.describe(p))
			}
		}
	}
	return stage
}

// ruleScan is one rule's part of a scan.
type ruleScan struct {
	*rule
	batchers map[part]*keyBatcher
	// watch is nil for a rule that slides by idle time.
	watch  *ttlWatch
	shared int
}

func (k *keysStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	nodes, err := k.primaries(ctx)
	if err != nil {
		return err
	}
	d, err := k.newDecider(ctx, run, k.Keys...)
	if err != nil {
		return err
	}
	if err := d.reportServers(ctx, nodes); err != nil {
		return err
	}
	scans := map[*rule]*ruleScan{}
	for _, r := range k.Keys {
		scans[r], err = startRule(ctx, run, r, emit)
		if err != nil {
			return err
		}
	}
	var immortal immortalKeys
	held := &heldScan{planned: run.Now, holds: run.Holds}
	failed, err := k.scanRules(ctx, run, nodes, append(slices.Clone(k.Keys), nil), func(node *goredis.Client, r *rule, keys []string) error {
		if r == nil {
			held.addKeys(keys)
			return immortal.add(ctx, k.client, run.Holds, keys)
		}
		decisions, err := d.decide(ctx, node, r, keys)
		if err != nil {
			return err
		}
		held.addDecided(keys, decisions)
		return scans[r].add(decisions, k.serverTime())
	})
	if err != nil {
		return err
	}
	for _, r := range k.Keys {
		if err := scans[r].finish(ctx, run, nodes, failed); err != nil {
			return err
		}
	}
	immortal.warn(run)
	if len(failed) == 0 && !run.AsOf {
		k.leaveHeldScan(held)
	}
	return nil
}

// byRule sorts keys by their rule, which is nil for those that have none.
func (c *Config) byRule(keys []string) map[*rule][]string {
	return storekit.GroupBy(keys, c.ruleFor)
}

// reportServers looks at the servers themselves, and reports what bears on the rules.
func (d *decider) reportServers(ctx context.Context, nodes []*goredis.Client) error {
	d.reportFaults()
	sliding := d.longestSliding()
	if sliding != nil && goredis.IsPermissionError(d.touches) {
		d.run.Warnf("touching_user", "`apply` will refuse rule %s, since this user may not run CLIENT NO-TOUCH. Grant +client|no-touch, or use `sliding: app`.", sliding.Name)
	}
	for _, node := range nodes {
		m, err := d.memoryOf(ctx, node)
		if err != nil && !d.confined(ctx, err) {
			return err
		}
		if err != nil {
			d.run.Failf(topicPartial, "%v", err)
			continue
		}
		if err := m.report(ctx, d.run, addressOf(node)); err != nil {
			return err
		}
		for _, r := range d.Keys {
			if r.Sliding == byIdleTime {
				d.trust[addressOf(node)].warn(d.run, addressOf(node), r)
			}
		}
	}
	return nil
}

func startRule(ctx context.Context, run retention.Run, r *rule, emit retention.Emit) (scan *ruleScan, err error) {
	scan = &ruleScan{rule: r, batchers: map[part]*keyBatcher{}}
	facts := map[string]string{"ttl": r.TTL.String(), "sliding": string(r.Sliding)}
	start := func(p part, op operation) {
		scan.batchers[p] = newKeyBatcher(retention.Batch{Rule: r.line(p), Facts: facts, Data: storekit.Encode(op)}, emit)
	}
	start(discard, operation{Verb: discarding})
	if r.Sliding != byIdleTime {
		start(shorten, operation{Verb: capping, Window: r.window(run.Now)})
		scan.watch, err = loadWatch(ctx, run, r)
		return scan, err
	}
	s := r.slide(run.Interval)
	s.report(run)
	if r.Archive == nil {
		facts["margin"] = retention.Span(s.margin).String()
	}
	start(shorten, operation{Verb: arming})
	start(extend, operation{Verb: arming})
	start(remove, operation{Verb: deleting})
	return scan, nil
}

// batchOrder is fixed, so that two scans of the same keys give the same plan.
var batchOrder = []part{shorten, extend, remove, discard}

func (r *ruleScan) add(decisions []decision, now time.Time) error {
	for _, p := range batchOrder {
		b := r.batchers[p]
		if b == nil {
			continue
		}
		if slices.Contains(r.parts(), p) {
			b.Batch.Covered += int64(len(decisions))
		}
		for _, d := range decisions {
			item := d.on(p)
			if item == nil {
				continue
			}
			item.Data = nil // it varies with the second, and Check works it out again
			if err := b.AddOnce(*item); err != nil {
				return err
			}
		}
	}
	for _, d := range decisions {
		if d.state != nil && d.state.shared && !d.held {
			r.shared++
		}
	}
	if r.watch != nil {
		r.watch.addAll(decisions, now)
	}
	return nil
}

// finish emits what is in hand. A watermark vouches only for keys that the scan has seen all of.
func (r *ruleScan) finish(ctx context.Context, run retention.Run, nodes []*goredis.Client, failed map[ruleOnNode]bool) error {
	watermarks := map[part]map[string]string{}
	if r.watch != nil && whole(failed, r.rule) {
		r.watch.report(run)
		watermarks[shorten] = r.watch.next.Memos(r.Name)
	}
	if r.watch != nil && r.watch.sawRestarts() {
		if err := r.rememberRestart(ctx, run); err != nil {
			return err
		}
	}
	if r.Sliding == byIdleTime {
		watermarks[extend] = map[string]string{}
		for _, node := range nodes {
			if !failed[ruleOnNode{r.rule, node}] {
				name, margin := marginMemo(run, r.rule, node)
				watermarks[extend][name] = margin
			}
		}
	}
	if r.shared > 0 {
		run.Warnf("shared_values", "Rule %s will keep %s for ever, since this server has no idle time for a value that is a small integer. Use `sliding: app` for such keys.", r.Name, count(r.shared))
	}
	for _, p := range batchOrder {
		if r.batchers[p] == nil {
			continue
		}
		if err := r.batchers[p].FlushWith(watermarks[p]); err != nil {
			return err
		}
	}
	return nil
}
