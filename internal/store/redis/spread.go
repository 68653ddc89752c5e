package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/expiries"
)

// Split gives each primary of a cluster a part, named by its address. The archive stage keeps one memo for all nodes, and stays whole.
func (s *store) Split(ctx context.Context, _ retention.Run) ([]retention.Part, error) {
	if s.cluster == nil {
		return nil, nil
	}
	nodes, err := s.primaries(ctx)
	return storekit.Map(nodes, func(node *goredis.Client) retention.Part {
		return retention.Part{Name: addressOf(node), Stages: []string{retention.ErasureRule, keysStageName}}
	}), err
}

// ScanPart scans a cluster as if the part's node were its only primary.
func (s *store) ScanPart(ctx context.Context, run retention.Run, stageName string, part retention.Part, _ retention.Worker, emit retention.Emit) error {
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
	run.Memos = storekit.ReadOnly{Memos: run.Memos} // what one node shows must not be saved as if it were the cluster
	stage := &keysStage{store: &store{Config: s.Config, server: &alone, write: s.write, oneNode: true}}
	if stageName == retention.ErasureRule {
		return erasureStage{stage}.Scan(ctx, run, emit)
	}
	return stage.Scan(ctx, run, func(batch retention.Batch) error {
		own := map[string]string{}
		for name, value := range batch.Watermarks {
			if !strings.HasPrefix(name, marginPrefix) { // which is one node's already
				name = expiries.KeyInPart(part.Name, name)
			}
			own[name] = value
		}
		batch.Watermarks = own
		return emit(batch)
	})
}

// Sharing stops at an archive, since the memos of what has been copied are one worker's.
func (s *store) Sharing(stage string) retention.Sharing {
	archives := slices.ContainsFunc(s.Keys, func(r *rule) bool { return r.Archive != nil })
	if stage == retention.ErasureRule || stage == keysStageName && !archives {
		return retention.ByBatch
	}
	return retention.Unshared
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
	return errors.Join(expiries.JoinParts(ctx, run.Memos), applier.Close(ctx))
}
