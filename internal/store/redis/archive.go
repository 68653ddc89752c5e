package redis

import (
	"context"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/digests"
)

// archiveStage copies keys a few runs before the server expires them. A rule with `sliding: true` has no part in it: keeptil deletes its keys.
type archiveStage struct {
	*store
	storekit.CopyOnly
}

// copied has the values that are in an archive already, until their keys expire, so that a key is copied again only when it has changed.
const copied digests.Prefix = "copies/"

// loadCopied believes a memo only while the segment that it names is intact, so that a key whose copy is lost is copied again.
func loadCopied(ctx context.Context, run retention.Run) (digests.Set, error) {
	return copied.LoadWhere(ctx, run.Memos, run.Now, func(name string) bool {
		archive, segment, _ := strings.Cut(name, "/")
		return run.HasCopy(ctx, archive, segment)
	})
}

// A memo under uncopiedPrefix is the soonest that a key can expire which the rule's last run did not copy.
const uncopiedPrefix = "uncopied/"

// lead is how long before its expiry a key is copied.
func (r *rule) lead(run retention.Run) time.Duration { return fewRuns(r.Archive.Before, run.Interval) }

// copiesAtOnce reports whether the window is so short that a key must be copied before it is given it.
func (r *rule) copiesAtOnce(run retention.Run) bool {
	return r.Archive != nil && r.window(run.Now) <= r.lead(run).Milliseconds()
}

func (a archiveStage) rules() []*rule {
	return storekit.Filter(a.Keys, func(r *rule) bool { return r.Archive != nil && r.Sliding != byIdleTime })
}

func (a archiveStage) Info() retention.StageInfo {
	lines := storekit.Map(a.rules(), func(r *rule) retention.Rule { return r.describe(copyOut) })
	return retention.StageInfo{Name: "archive", Rules: lines, Names: itemNames}
}

// archiveScan is one rule's part of a scan.
type archiveScan struct {
	*rule
	*keyBatcher
	// soonest is the least life, in milliseconds, among the keys that are not yet due; 0 if there are none.
	soonest int64
}

func (a archiveStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	known, err := loadCopied(ctx, run)
	if err != nil {
		return err
	}
	ledger, err := a.loadRestored(ctx, run)
	if err != nil {
		return err
	}
	deadlines, err := a.loadDeadlines(ctx, run)
	if err != nil {
		return err
	}
	nodes, err := a.primaries(ctx)
	if err != nil {
		return err
	}
	scans := map[*rule]*archiveScan{}
	for _, r := range a.rules() {
		scans[r] = &archiveScan{rule: r, keyBatcher: newKeyBatcher(retention.Batch{Rule: r.line(copyOut)}, emit)}
		reach := min(r.lead(run), r.TTL.AtMost())
		if run.Interval == 0 || run.Interval > reach/2 {
			run.Warnf("short_lead", "Keys of rule %s will expire without a copy unless keeptil runs at least every %s. Set a shorter `schedule`, or a longer `archive.before`.",
				r.Name, retention.Span(reach/2))
		}
	}
	failed, err := a.scanRules(ctx, run, nodes, a.rules(), func(_ *goredis.Client, r *rule, keys []string) error {
		// A restored key is in the archive already, and does not expire.
		_, keys, err := a.splitRestored(ctx, ledger, a.withoutErased(run, keys))
		if err != nil {
			return err
		}
		return a.scanPage(ctx, run, scans[r], known, deadlines, keys)
	})
	if err != nil {
		return err
	}
	a.uncopied = map[*rule]bool{}
	for _, r := range a.rules() {
		var watermarks map[string]string
		if whole(failed, r) {
			watermarks = scans[r].memo(run.Now)
		} else {
			a.uncopied[r] = true
		}
		if err := scans[r].FlushWith(watermarks); err != nil {
			return err
		}
	}
	return nil
}

func (s *archiveScan) memo(now time.Time) map[string]string {
	soonest := ""
	if s.soonest > 0 {
		soonest = retention.FormatTime(now.Add(time.Duration(s.soonest) * time.Millisecond))
	}
	return map[string]string{uncopiedPrefix + s.Name: soonest}
}

func (a archiveStage) scanPage(ctx context.Context, run retention.Run, scan *archiveScan, known digests.Set, deadlines *liftedDeadlines, keys []string) error {
	ttls, err := a.remaining(ctx, run, keys)
	if err != nil {
		return err
	}
	window, lead := scan.window(run.Now), scan.lead(run).Milliseconds()
	var near []string
	for i, life := range ttls {
		if life == missing {
			continue
		}
		scan.Batch.Covered++
		if life == noExpiry && isHeld(run.Holds, keys[i]) {
			continue
		}
		if life == noExpiry && deadlines.owed(keys[i]) {
			life = max(deadlines.lifted[keys[i]].Expiry-a.serverTime().UnixMilli(), 0)
		}
		if !within(life, window) {
			life = window // the next stage sees to that
		}
		if life <= lead {
			near = append(near, keys[i])
		} else if (scan.soonest == 0 || life < scan.soonest) && !isHeld(run.Holds, keys[i]) {
			scan.soonest = life
		}
	}
	if len(known) > 0 {
		return a.eachUncopied(ctx, scan.rule, known, near, func(record retention.Record, _ digests.Digest) error {
			return scan.AddOnce(retention.Item{ID: record.ID})
		})
	}
	for i := 0; err == nil && i < len(near); i++ {
		err = scan.AddOnce(retention.Item{ID: retention.ID(near[i])})
	}
	return err
}

func (a archiveStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	known, err := loadCopied(ctx, run)
	if err == nil {
		err = copied.ForgetBefore(ctx, run.Memos, run.Now)
	}
	for _, r := range a.rules() {
		if err == nil {
			err = recordGap(ctx, run, r)
		}
	}
	c := &copier{store: a.store, run: run, known: known}
	return retention.Applier{Check: a.Check, Export: c.Export, Act: c.Act}, err
}

// noteUncopied is for a key that gets its expiry between two runs, so that a gap is recorded if none comes in time to copy it.
func noteUncopied(ctx context.Context, run retention.Run, r *rule, expiry time.Time) error {
	memo := uncopiedPrefix + r.Name
	soonest, err := storekit.LoadTime(ctx, run.Memos, memo)
	if err != nil || !soonest.IsZero() && soonest.Before(expiry) {
		return err
	}
	return run.Memos.Save(ctx, map[string]string{memo: retention.FormatTime(expiry)})
}

// recordGap records a gap in the archive if a key was due to expire, uncopied, since the last run.
func recordGap(ctx context.Context, run retention.Run, r *rule) error {
	memo := uncopiedPrefix + r.Name
	soonest, err := storekit.LoadTime(ctx, run.Memos, memo)
	now := run.Clock()
	if err != nil || soonest.IsZero() || !soonest.Before(now) {
		return err
	}
	gap := retention.Gap{Reason: "keys were due to expire while no run was there to copy them", From: soonest, To: now.UTC()}
	return storekit.RecordGap(ctx, run, r.line(copyOut), "", gap, memo)
}

type copier struct {
	*store
	run   retention.Run
	known digests.Set
	// exported is what the last Export added.
	exported map[retention.ID]digests.Digest
}

func (c *copier) Export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	r, _, err := c.ruleOn(batch.Rule)
	if err != nil {
		return batch, err
	}
	var added []retention.Item
	c.exported = map[retention.ID]digests.Digest{}
	err = c.eachUncopied(ctx, r, c.known, c.withoutErased(c.run, keysOf(batch.Items)), func(record retention.Record, id digests.Digest) error {
		added = append(added, retention.Item{ID: record.Item})
		c.exported[record.Item] = id
		return to.Add(record)
	})
	return batch.With(added), err
}

func (c *copier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, _, err := c.ruleOn(batch.Rule)
	if err != nil {
		return batch, err
	}
	until := c.run.Clock().Add(r.lead(c.run) + time.Minute)
	values := storekit.Map(batch.Items, func(item retention.Item) digests.Digest { return c.exported[item.ID] })
	return batch, c.run.Memos.Save(ctx, copied.NamedMemo(until, r.Archive.To+"/"+batch.Facts[retention.SegmentFact], values))
}

// Export copies the keys that are about to be deleted, and those that must be in the archive before they get their TTL.
func (a *keysApplier) Export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	r, p, err := a.ruleOn(batch.Rule)
	if err != nil {
		return batch, err
	}
	if p == shorten {
		return batch, a.exportBeforeTTL(ctx, r, batch.Items, to)
	}
	added := map[retention.ID]bool{}
	err = a.eachUncopied(ctx, r, nil, a.withoutErased(a.run, keysOf(batch.Items)), func(record retention.Record, _ digests.Digest) error {
		added[record.Item] = true
		return to.Add(record)
	})
	return batch.Keep(func(item retention.Item) bool { return added[item.ID] }), err
}

// exportBeforeTTL leaves out the values that the archive stage has copied.
func (a *keysApplier) exportBeforeTTL(ctx context.Context, r *rule, items []retention.Item, to retention.Segment) error {
	keys := keysOf(storekit.Filter(items, func(item retention.Item) bool {
		givesBack := item.Data != nil // its earlier deadline, which may have passed by now
		return givesBack || r.copiesFirst(a.run, keyOf(item))
	}))
	if len(keys) == 0 {
		return nil
	}
	known, err := loadCopied(ctx, a.run)
	if err != nil {
		return err
	}
	return a.eachUncopied(ctx, r, known, a.withoutErased(a.run, keys), func(record retention.Record, _ digests.Digest) error { return to.Add(record) })
}

// eachUncopied visits the keys whose present value is not in the rule's archive.
func (s *store) eachUncopied(ctx context.Context, r *rule, known digests.Set, keys []string, visit func(retention.Record, digests.Digest) error) error {
	return s.eachValue(ctx, keys, func(key string, v value) error {
		record := recordOf(key, v)
		id := digests.Of(r.Archive.To, key, record.Data)
		if known[id] {
			return nil
		}
		return visit(record, id)
	})
}
