package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// trustMemo holds each shard's trust, by its signature.
const trustMemo = "idle-times"

func (s *store) readShard(ctx context.Context, primary *goredis.Client) (shard, error) {
	own, err := readInfo(ctx, primary)
	if err != nil {
		return shard{}, err
	}
	found := shard{members: []info{own}}
	if own["role"] != "master" {
		return found, fmt.Errorf("%s is no longer a primary", addressOf(primary))
	}
	var asked []string
	for i := 0; s.ReplicaReads && i < len(found.members); i++ { // a replica can have replicas
		for _, address := range found.members[i].replicas() {
			if slices.Contains(asked, address) {
				continue
			}
			asked = append(asked, address)
			replica := s.replica(address)
			member, err := readInfo(ctx, replica)
			// Behind NAT, the address that a replica announces can lead to some other server.
			if err != nil || member["role"] == "master" || member["master_replid"] != own["master_replid"] {
				found.unread = address
				continue
			}
			found.members = append(found.members, member)
			if member.recordsReads() {
				found.replicas = append(found.replicas, replica)
			}
		}
	}
	found.now, err = primary.Time(ctx).Result()
	return found, errors.Join(err, ctx.Err())
}

// refuseSliding says why idle times cannot be used.
func (s *store) refuseSliding(reason error) error {
	longest := s.longestSliding()
	if longest == nil {
		return reason
	}
	return fmt.Errorf("rule %s cannot have `sliding: true`: %w; %s", longest.Name, reason, useAppSliding)
}

var errTouching = errors.New("the user may not run CLIENT NO-TOUCH (allow +client|no-touch), without which keeptil's own writes count as access")

// touchingFault is set where keeptil's own commands would spoil the idle times.
func (s *store) touchingFault() error {
	switch {
	case s.touches == nil:
		return nil
	case !goredis.IsPermissionError(s.touches):
		return s.refuseSliding(fmt.Errorf("%s %s lacks CLIENT NO-TOUCH, which came in 7.2, so keeptil's own commands would count as access", s.product, s.version))
	case s.write:
		return s.refuseSliding(errTouching)
	}
	return nil
}

// windows lists the lengths of time over which idle times must be right.
func (s *store) windows(run retention.Run) []retention.Duration {
	var windows []retention.Duration
	for _, r := range s.Keys {
		if r.Sliding == byIdleTime {
			windows = append(windows, r.TTL)
		}
	}
	for _, m := range run.Minimums {
		if m.From == retention.FromLastActivity {
			windows = append(windows, m.Length)
		}
	}
	return windows
}

// readTrust returns the trust in each primary's idle times, by address. One that cannot slide a window has a fault.
func (s *store) readTrust(ctx context.Context, run retention.Run) (map[string]trust, error) {
	before, _, err := storekit.LoadOneJSON[map[string]trust](ctx, run.Memos, trustMemo)
	if err != nil {
		return nil, err
	}
	after, byAddress := map[string]trust{}, map[string]trust{}
	primaries, err := s.primaries(ctx)
	if err != nil {
		return nil, transient(err)
	}
	unread := map[string]bool{}
	for _, primary := range primaries {
		address := addressOf(primary)
		shard, err := s.reachShard(ctx, primary)
		if err != nil && !s.confined(ctx, err) {
			return nil, transient(err)
		}
		if err != nil {
			byAddress[address] = trust{Address: address, fault: cmp.Or(s.touchingFault(), err)}
			unread[address] = true
			continue
		}
		was, known := before[shard.signature()]
		if !known {
			was = shard.initialTrust(len(before) > 0)
		}
		t := shard.update(was, s.windows(run))
		t.Address, t.fault = address, s.touchingFault()
		own := shard.members[0]
		if !own.recordsReads() {
			t.fault = s.refuseSliding(fmt.Errorf("%s has maxmemory-policy %s, and an LFU or LRM policy keeps no time of the last read", address, own.policy()))
		}
		after[shard.signature()], byAddress[address] = t, t
	}
	// A primary that could not be read keeps its memo, or its keys would all count as read when it is back.
	for signature, t := range before {
		_, updated := after[signature]
		if !updated && (unread[t.Address] || t.Address == "" && len(unread) > 0) {
			after[signature] = t
		}
	}
	// Also with a fault: the run after the eviction policy is put right must know that it was wrong.
	return byAddress, storekit.SaveJSON(ctx, run.Memos, trustMemo, after)
}

// reachShard is readShard, but waits only once for a node that is down.
func (s *store) reachShard(ctx context.Context, primary *goredis.Client) (shard, error) {
	if err := s.down[addressOf(primary)]; err != nil {
		return shard{}, err
	}
	found, err := s.readShard(ctx, primary)
	if goredis.IsPermissionError(err) {
		return found, s.refuseSliding(err)
	}
	s.noteDown(primary, err)
	return found, err
}

// reportFaults fails the run, without stopping it, for each primary on which a sliding rule cannot work.
func (d *decider) reportFaults() {
	if d.longestSliding() == nil {
		return
	}
	for _, address := range slices.Sorted(maps.Keys(d.trust)) {
		if err := d.trust[address].fault; err != nil {
			d.run.Failf(topicPartial, "%v", err)
		}
	}
}
