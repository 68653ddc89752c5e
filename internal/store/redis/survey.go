package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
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
				found.unread = "replica " + address + " cannot be asked about its reads (if the application never reads from replicas, set `replica_reads: false`)"
				continue
			}
			if found.members = append(found.members, member); member.recordsReads() {
				found.replicas = append(found.replicas, replica)
			}
		}
	}
	found.now, err = primary.Time(ctx).Result()
	return found, errors.Join(err, ctx.Err())
}

// survey returns the trust in each primary's idle times, by address. It refuses a server that cannot slide a window.
func (s *store) survey(ctx context.Context, run retention.Run) (map[string]trust, error) {
	longest := s.longestSliding()
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("rule %s cannot have `sliding: true`: %s; %s", longest.Name, fmt.Sprintf(format, args...), useAppSliding)
	}
	const mayNot = "the user may not run CLIENT NO-TOUCH (allow +client|no-touch), without which keeptil's own writes count as access"
	switch {
	case s.touches == nil:
	case goredis.IsPermissionError(s.touches) && !s.write:
		run.Warnf("touching_user", "apply will refuse rule %s as this user: %s", longest.Name, mayNot)
	case goredis.IsPermissionError(s.touches):
		return nil, refuse(mayNot)
	default:
		return nil, refuse("%s %s lacks CLIENT NO-TOUCH, which came in 7.2, so keeptil's own commands would count as access", s.product, s.version)
	}
	memos, err := run.Memos.Load(ctx, trustMemo)
	if err != nil {
		return nil, err
	}
	before, after, byAddress := map[string]trust{}, map[string]trust{}, map[string]trust{}
	if memo := memos[trustMemo]; memo != "" {
		if err := json.Unmarshal([]byte(memo), &before); err != nil {
			return nil, fmt.Errorf("read the memo %s: %w", trustMemo, err)
		}
	}
	primaries, err := s.primaries(ctx)
	if err != nil {
		return nil, transient(err)
	}
	var refusal error
	for _, primary := range primaries {
		shard, err := s.readShard(ctx, primary)
		if goredis.IsPermissionError(err) {
			return nil, refuse("%v", err)
		} else if err != nil {
			return nil, transient(err)
		}
		was, known := before[shard.signature()]
		if !known {
			was = shard.firstSight(len(before) > 0)
		}
		t := shard.update(was, longest.TTL.AtMost())
		after[shard.signature()], byAddress[addressOf(primary)] = t, t
		if own := shard.members[0]; !own.recordsReads() {
			refusal = refuse("%s has maxmemory-policy %s, and an LFU or LRM policy keeps no time of the last read", addressOf(primary), own.policy())
		}
	}
	// Also before a refusal: the run after the policy is put right must know that it was wrong.
	memo, err := json.Marshal(after)
	if err == nil && string(memo) != memos[trustMemo] {
		err = run.Memos.Save(ctx, map[string]string{trustMemo: string(memo)})
	}
	return byAddress, errors.Join(refusal, err)
}
