package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// nodeMemo starts the name of one node's census, until Finish joins them. It goes on with NODE, a space and the census's name.
const nodeMemo = "node "

func (s *store) keysStageName() string { return (&keysStage{store: s}).Info().Name }

// Split gives each primary of a cluster a part, named by its address. The archive stage keeps one memo for all nodes, and stays whole.
func (s *store) Split(ctx context.Context, _ retention.Run) (parts []retention.Part, err error) {
	if s.cluster == nil {
		return nil, nil
	}
	nodes, err := s.primaries(ctx)
	for _, node := range nodes {
		parts = append(parts, retention.Part{Name: addressOf(node), Stages: []string{s.keysStageName()}})
	}
	return parts, err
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
		i := slices.IndexFunc(nodes, func(node *goredis.Client) bool { return addressOf(node) == part.Name })
		if i < 0 {
			return fmt.Errorf("%s is no longer a primary", part.Name)
		}
		alone := *s.server
		alone.cluster, alone.primary, run.Memos = nil, nodes[i], readOnly{run.Memos}
		for batch, err := range (&keysStage{store: &store{Config: s.Config, server: &alone, write: s.write}}).Scan(ctx, run) {
			own := map[string]string{}
			for name, value := range batch.Watermarks {
				if !strings.HasPrefix(name, marginPrefix) { // which is one node's already
					name = nodeMemo + part.Name + " " + name
				}
				own[name] = value
			}
			if batch.Watermarks = own; err == nil {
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
	if stage != s.keysStageName() || slices.ContainsFunc(s.Keys, func(r *rule) bool { return r.Archive != nil }) {
		return retention.Unshared
	}
	return retention.ByBatch
}

func (*store) OpenShare(ctx context.Context, run retention.Run, stage retention.Stage, _ json.RawMessage, _ retention.Scratch) (retention.Applier, error) {
	return stage.Open(ctx, run)
}

// Finish joins the nodes' censuses.
func (s *store) Finish(ctx context.Context, run retention.Run, stage string, _ retention.Tally) error {
	if stage != s.keysStageName() {
		return nil
	}
	if _, err := (&keysStage{store: s}).Open(ctx, run); err != nil { // it reports a refusal also when nothing is due
		return err
	}
	memos, err := run.Memos.Load(ctx, nodeMemo)
	if err != nil {
		return err
	}
	changes := map[string]string{}
	for _, r := range s.Keys {
		whole := census{rule: r.Name, next: &sample{}}
		for name, value := range memos {
			if changes[name] = ""; !strings.HasSuffix(name, " "+whole.name()) {
				continue
			}
			node, err := loadCensus(ctx, oneMemo{value: value}, r)
			if err != nil {
				return err
			}
			whole.last = node.last
			whole.next.join(node.last)
		}
		if whole.last != nil {
			maps.Copy(changes, whole.memo())
		}
	}
	return run.Memos.Save(ctx, changes)
}

// oneMemo has one value under any name.
type oneMemo struct {
	readOnly
	value string
}

func (m oneMemo) Load(_ context.Context, name string) (map[string]string, error) {
	return map[string]string{name: m.value}, nil
}

// join makes a sample as coarse as the coarser of the two.
func (s *sample) join(other *sample) {
	s.shift = max(s.shift, other.shift)
	s.sums = slices.DeleteFunc(s.sums, func(sum uint32) bool { return !s.takes(sum) })
	for _, sum := range other.sums {
		s.add(sum)
	}
}
