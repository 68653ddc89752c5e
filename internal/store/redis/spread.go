package redis

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// nodeMemo starts the name of a memo of one node's sample, until Finish joins them. It goes on with NODE, a space and the memo's usual name.
const nodeMemo = "node "

// Split gives each primary of a cluster a part, named by its address. The archive stage keeps one memo for all nodes, and stays whole.
func (s *store) Split(ctx context.Context, _ retention.Run) ([]retention.Part, error) {
	if s.cluster == nil {
		return nil, nil
	}
	nodes, err := s.primaries(ctx)
	return storekit.Map(nodes, func(node *goredis.Client) retention.Part {
		return retention.Part{Name: addressOf(node), Stages: []string{keysStageName}}
	}), err
}

// ScanPart scans a cluster as if the part's node were its only primary.
func (s *store) ScanPart(ctx context.Context, run retention.Run, _ string, part retention.Part, _ retention.Worker) iter.Seq2[retention.Batch, error] {
	return retention.Walking(func(emit retention.Emit) error {
		nodes, err := s.primaries(ctx)
		if err == nil {
			_, err = s.newDecider(ctx, run, s.Keys...) // it keeps the trust in all shards, and connects to their replicas as a cluster's
		}
		if err != nil {
			return err
		}
		primary := storekit.First(nodes, func(node *goredis.Client) bool { return addressOf(node) == part.Name })
		if primary == nil {
			return fmt.Errorf("%s is no longer a primary", part.Name)
		}
		alone := *s.server
		alone.cluster, alone.primary = nil, primary
		run.Memos = readOnly{run.Memos}
		for batch, err := range (&keysStage{store: &store{Config: s.Config, server: &alone, write: s.write}}).Scan(ctx, run) {
			own := map[string]string{}
			for name, value := range batch.Watermarks {
				if !strings.HasPrefix(name, marginPrefix) { // which is one node's already
					name = nodeMemo + part.Name + " " + name
				}
				own[name] = value
			}
			batch.Watermarks = own
			if err == nil {
				err = emit(batch)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// readOnly keeps what one node shows from being saved as if it were the cluster.
type readOnly struct{ retention.Memos }

func (readOnly) Save(context.Context, map[string]string) error { return nil }

// Sharing stops at an archive, since the memos of what has been copied are one worker's.
func (s *store) Sharing(stage string) retention.Sharing {
	if stage != keysStageName || slices.ContainsFunc(s.Keys, func(r *rule) bool { return r.Archive != nil }) {
		return retention.Unshared
	}
	return retention.ByBatch
}

func (*store) OpenShare(ctx context.Context, run retention.Run, stage retention.Stage, _ json.RawMessage, _ retention.Scratch) (retention.Applier, error) {
	return stage.Open(ctx, run)
}

// Finish joins the samples of the nodes.
func (s *store) Finish(ctx context.Context, run retention.Run, stage string, _ retention.Tally) error {
	if stage != keysStageName {
		return nil
	}
	// Opening reports a refusal, also when nothing is due.
	applier, err := (&keysStage{store: s}).Open(ctx, run)
	if err != nil {
		return err
	}
	memos, err := run.Memos.Load(ctx, nodeMemo)
	if err != nil {
		return err
	}
	changes, joined := map[string]string{}, map[string]*sample{}
	for name, sums := range memos {
		changes[name] = ""
		node, rule, isSums := strings.Cut(name, " "+checksumsPrefix)
		if !isSums {
			continue
		}
		part, err := parseSample(sums, memos[node+" "+expiriesPrefix+rule])
		if err != nil {
			return err
		}
		joined[rule] = cmp.Or(joined[rule], &sample{window: part.window})
		joined[rule].coarsen(part.shift)
		for _, key := range part.keys {
			joined[rule].add(key)
		}
	}
	for rule, whole := range joined {
		maps.Copy(changes, whole.memos(rule))
	}
	return errors.Join(run.Memos.Save(ctx, changes), applier.Close(ctx))
}
