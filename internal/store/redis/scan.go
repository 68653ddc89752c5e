package redis

import (
	"context"
	"iter"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// keysStage sets TTLs, and deletes the idle keys of sliding rules.
type keysStage struct {
	*store
	// readBack holds the keys on which the last Act saw its command in effect; see Look.
	readBack map[retention.ID]bool
}

func (k *keysStage) Info() retention.StageInfo {
	stage := retention.StageInfo{Name: "keys"}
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
	batchers map[part]*batcher
	// census is nil for a rule that slides by idle time.
	census *census
	shared int
}

func (k *keysStage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return retention.Walking(func(emit retention.Emit) error {
		d := decider{store: k.store, run: run}
		if err := d.inspect(ctx); err != nil {
			return err
		}
		scans := map[*rule]*ruleScan{}
		for _, r := range k.Keys {
			scan, err := startRule(ctx, run, r, emit)
			if err != nil {
				return err
			}
			scans[r] = scan
		}
		var immortal strays
		err := k.eachScanned(ctx, "", func(node *goredis.Client, keys []string) error {
			byRule := k.byRule(keys)
			for _, r := range k.Keys {
				if len(byRule[r]) == 0 {
					continue
				}
				decisions, err := d.decide(ctx, node, r, byRule[r])
				if err == nil {
					err = scans[r].add(decisions)
				}
				if err != nil {
					return err
				}
			}
			return immortal.add(ctx, k.client, run.Holds, byRule[nil])
		})
		for i := 0; err == nil && i < len(k.Keys); i++ {
			err = scans[k.Keys[i]].finish(run)
		}
		if err == nil {
			immortal.warn(run)
		}
		return err
	})
}

// byRule sorts keys by their rule, which is nil for those that have none.
func (c *config) byRule(keys []string) map[*rule][]string {
	sorted := map[*rule][]string{}
	for _, key := range keys {
		r := c.ruleFor(key)
		sorted[r] = append(sorted[r], key)
	}
	return sorted
}

// inspect looks at the servers themselves, and reports what bears on the rules.
func (d *decider) inspect(ctx context.Context) error {
	nodes, err := d.primaries(ctx)
	sliding := d.longestSliding()
	if err == nil && sliding != nil {
		d.trust, err = d.survey(ctx, d.run)
	}
	for i := 0; err == nil && i < len(nodes); i++ {
		if err = warnOfEviction(ctx, d.run, nodes[i]); sliding != nil {
			d.trust[addressOf(nodes[i])].warn(d.run, addressOf(nodes[i]), sliding)
		}
	}
	return err
}

func startRule(ctx context.Context, run retention.Run, r *rule, emit retention.Emit) (scan *ruleScan, err error) {
	scan = &ruleScan{rule: r, batchers: map[part]*batcher{}}
	facts := map[string]string{"ttl": r.TTL.String(), "sliding": string(r.Sliding)}
	start := func(p part, op operation) {
		scan.batchers[p] = newBatcher(retention.Batch{Rule: r.line(p), Facts: facts, Data: encode(op)}, emit)
	}
	if r.Sliding != byIdleTime {
		start(shorten, operation{Verb: capping, Window: r.window(run.Now)})
		scan.census, err = loadCensus(ctx, run.Memos, r)
		return scan, err
	}
	s := r.slide(run.Interval)
	s.state(run)
	facts["margin"] = retention.Span(s.margin).String()
	start(shorten, operation{Verb: arming})
	start(extend, operation{Verb: arming})
	start(remove, operation{Verb: deleting})
	return scan, nil
}

func (r *ruleScan) add(decisions []decision) error {
	for p, b := range r.batchers {
		b.Batch.Covered += int64(len(decisions))
		for _, d := range decisions {
			if item := d.on(p); item != nil {
				if err := b.add(*item); err != nil {
					return err
				}
			}
		}
	}
	for _, d := range decisions {
		if d.shared {
			r.shared++
		}
		if r.census != nil && !d.held {
			r.census.add(d.key, d.expires)
		}
	}
	return nil
}

func (r *ruleScan) finish(run retention.Run) (err error) {
	if r.census != nil {
		r.census.report(run)
		return r.batchers[shorten].finish(r.census.memo())
	}
	if r.shared > 0 {
		run.Warnf("shared_values", "%s: this server keeps no idle time for a small integer, so %s with such a value will stay; for those, %s",
			r.Name, count(r.shared), useAppSliding)
	}
	for _, p := range r.parts() {
		if err == nil {
			err = r.batchers[p].finish(nil)
		}
	}
	return err
}
