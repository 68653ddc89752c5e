package redis

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
)

// trust is what is known of the reads that a primary and its replicas did not record. Its exported fields are a memo.
type trust struct {
	// Every key counts as read at Restart, because of Cause.
	Restart time.Time `json:"restart,omitzero"`
	Cause   string    `json:"cause,omitempty"`
	// Forks counts the child processes so far. LastFork is when one was last noticed.
	Forks    int64     `json:"forks"`
	LastFork time.Time `json:"last_fork,omitzero"`
	Forking  bool      `json:"forking,omitempty"`
	// Unrecorded is set while an eviction policy keeps no idle times.
	Unrecorded bool `json:"unrecorded,omitempty"`

	uptime   time.Duration
	replicas []*goredis.Client
}

const (
	causePolicy   = "the eviction policy did not record reads"
	causeLoaded   = "the server loaded a snapshot, which lacks later reads"
	causePromoted = "the primary was a replica, and did not see the reads of the one before"
	causeChanged  = "a server restarted, failed over, joined or left"
	causeFork     = "reads during a background save are not recorded"

	trustMemo = "idle-times"
)

// shard is a primary and its replicas at one moment.
type shard struct {
	now time.Time
	// members has the primary first.
	members  []info
	replicas []*goredis.Client
	// unread says which replica did not answer.
	unread string
}

// signature changes whenever idle times may have been left behind on another process.
func (s shard) signature() string {
	var ids []string
	for _, member := range s.members {
		ids = append(ids, member["run_id"])
	}
	slices.Sort(ids[1:])
	sum := sha256.Sum256(fmt.Append(nil, ids, s.members[0]["master_replid"], s.unread != ""))
	return hex.EncodeToString(sum[:12])
}

// firstSight is the trust in a shard that has no memo. If others have, it took the place of one of them.
func (s shard) firstSight(others bool) trust {
	var t trust
	for _, member := range s.members {
		// The fork that fed a replica shows in that replica's own idle times.
		t.Forks += min(member.number("sync_full"), member.number("total_forks"))
		if boot := s.now.Add(-time.Duration(member.number("uptime_in_seconds")) * time.Second); member.number("rdb_last_load_keys_loaded") > 0 {
			t.Restart, t.Cause = later(t.Restart, boot), causeLoaded
		}
	}
	if others {
		t.Restart, t.Cause = s.now, causeChanged
	} else if strings.Trim(s.members[0]["master_replid2"], "0") != "" {
		t.Restart, t.Cause = s.now, causePromoted
	}
	return t
}

// update brings an earlier trust up to now. A fork after `quiet` had passed without one stands alone.
func (s shard) update(was trust, quiet time.Duration) trust {
	t := was
	t.Forks, t.Forking, t.Unrecorded = 0, false, false
	t.uptime, t.replicas = time.Duration(s.members[0].number("uptime_in_seconds"))*time.Second, s.replicas
	for _, member := range s.members {
		t.Forks += member.number("total_forks")
		t.Forking = t.Forking || member.forking()
		t.Unrecorded = t.Unrecorded || !member.recordsReads()
	}
	if forks := t.Forks - was.Forks; forks != 0 || t.Forking || was.Forking {
		t.LastFork = s.now
		// A lone save can have the full benefit of the doubt. Routine ones cannot, or no key would ever go.
		if forks == 1 && s.now.Sub(was.LastFork) > quiet || forks == 0 && was.Forking && was.Restart.Equal(was.LastFork) {
			t.Restart, t.Cause = s.now, causeFork
		}
	}
	if t.Unrecorded || was.Unrecorded {
		t.Restart, t.Cause = s.now, causePolicy
	}
	if s.unread != "" {
		t.Restart, t.Cause = s.now, s.unread
	}
	return t
}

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
	if goredis.IsPermissionError(s.touches) {
		return nil, refuse("the user may not run CLIENT NO-TOUCH, without which keeptil's own commands count as access; allow +client|no-touch, or else")
	} else if s.touches != nil {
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
		t := shard.update(was, length(longest.TTL))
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

// warn tells of the doubts that still bear on a window.
func (t trust) warn(run retention.Run, address string, r *rule) {
	if r.end(t.Restart).After(run.Now) {
		run.Warnf("idle_untrusted", "every sliding key on %s counts as read at %s: %s", address, retention.FormatTime(t.Restart), t.Cause)
	}
	if r.end(t.LastFork).After(run.Now) && !t.LastFork.Equal(t.Restart) {
		run.Warnf("background_saves", "%s saves in the background and records no read meanwhile, so a sliding key whose only reads for a whole window "+
			"fall in saves goes as if unread; if that matters, %s", address, useAppSliding)
	}
}
