package redis

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// trust is what is known of the reads that a primary and its replicas did not record. Its exported fields are a memo.
type trust struct {
	// Address is the primary's.
	Address string `json:"address,omitempty"`
	// Every key counts as read at Restart, because of Cause.
	Restart time.Time `json:"restart,omitzero"`
	Cause   string    `json:"cause,omitempty"`
	// Forks counts the child processes so far. LastFork is when one was last noticed.
	Forks    int64     `json:"forks"`
	LastFork time.Time `json:"last_fork,omitzero"`
	Forking  bool      `json:"forking,omitempty"`
	// LoneFork is the last that came after a whole window without one. Every key counts as read then, unless it is archived.
	LoneFork time.Time `json:"lone_fork,omitzero"`
	saveLog
	// Switches and LastSwitch are the same for changes of configuration.
	Switches   int64     `json:"switches,omitempty"`
	LastSwitch time.Time `json:"last_switch,omitzero"`
	// Unrecorded is set while an eviction policy keeps no idle times.
	Unrecorded bool `json:"unrecorded,omitempty"`

	// fault is why the idle times cannot be used at all.
	fault error
	// primaryForks is the primary's part of Forks.
	primaryForks int64
	uptime       time.Duration
	loaded       bool
	replicas     []*goredis.Client
	// unreadReplica is the address of one that gave no answer this time.
	unreadReplica string
}

func causeUnread(replica string) string {
	return "replica " + replica + " cannot be asked about its reads (if the application never reads from replicas, set `replica_reads: false`)"
}

const (
	causePolicy   = "the eviction policy did not record reads"
	causeSwitch   = "CONFIG SET was used while keeptil was not looking, and may have ended an LFU policy"
	causeLoaded   = "the server loaded a snapshot, which lacks later reads"
	causePromoted = "the primary was a replica, and did not see the reads of the one before"
	causeChanged  = "a server restarted, failed over, joined or left"
	causeFork     = "reads during a background save are not recorded"
)

// shard is a primary and its replicas at one moment.
type shard struct {
	now time.Time
	// members has the primary first.
	members  []info
	replicas []*goredis.Client
	// unread is the address of a replica that did not answer.
	unread string
}

// signature changes whenever idle times may have been left behind on another process.
func (s shard) signature() string {
	ids := storekit.Map(s.members, func(member info) string { return member["run_id"] })
	slices.Sort(ids[1:])
	sum := sha256.Sum256(fmt.Append(nil, ids, s.members[0]["master_replid"], s.unread != ""))
	return hex.EncodeToString(sum[:12])
}

// initialTrust is the trust in a shard that has no memo. If others have, it took the place of one of them.
func (s shard) initialTrust(others bool) trust {
	var t trust
	for _, member := range s.members {
		// The fork that fed a replica shows in that replica's own idle times.
		t.Forks += min(member.number("sync_full"), member.number("total_forks"))
		if member.loaded() {
			t.Restart, t.Cause = retention.Latest(t.Restart, s.now.Add(-member.uptime())), causeLoaded
		}
	}
	primary := s.members[0]
	switch {
	case others:
		t.Restart, t.Cause = s.now, causeChanged
	case strings.Trim(primary["master_replid2"], "0") != "":
		t.Restart, t.Cause = s.now, causePromoted
	case primary.hiddenSwitches() > 0:
		t.Restart, t.Cause = s.now, causeSwitch
	}
	return t
}

// update brings an earlier trust up to now, for the windows that rest on it.
func (s shard) update(was trust, windows []retention.Duration) trust {
	var quiet time.Duration
	for _, window := range windows {
		quiet = max(quiet, window.AtMost())
	}
	t := was
	t.primaryForks = s.members[0].number("total_forks")
	t.Forks, t.Forking, t.Unrecorded = 0, false, false
	t.uptime, t.loaded, t.replicas = s.members[0].uptime(), s.members[0].loaded(), s.replicas
	t.Switches = s.members[0].hiddenSwitches()
	if t.Switches != was.Switches {
		t.LastSwitch = s.now
	}
	for _, member := range s.members {
		t.Forks += member.number("total_forks")
		t.Forking = t.Forking || member.forking()
		t.Unrecorded = t.Unrecorded || !member.recordsReads()
	}
	forks := t.Forks - was.Forks
	if forks != 0 || t.Forking || was.Forking {
		t.LastFork = s.now
		// A lone save can have the full benefit of the doubt. Routine ones cannot, or no key would ever go.
		if forks == 1 && s.now.Sub(was.LastFork) > quiet || forks == 0 && was.Forking && was.LoneFork.Equal(was.LastFork) {
			t.LoneFork = s.now
		}
	}
	t.saveLog = s.logSaves(was.saveLog, t.LastFork, windows)
	if t.Unrecorded || was.Unrecorded {
		t.Restart, t.Cause = s.now, causePolicy
	}
	t.unreadReplica = s.unread
	if s.unread != "" {
		t.Restart, t.Cause = s.now, causeUnread(s.unread)
	}
	return t
}

// warn tells of the doubts that still bear on a rule's window.
func (t trust) warn(run retention.Run, address string, r *rule) {
	countsAsRead := func(at time.Time, cause string) {
		run.Infof("idle_untrusted", "every sliding key on %s counts as read at %s: %s", address, retention.FormatTime(at), cause)
	}
	switch {
	case t.unreadReplica != "":
		run.Warnf("idle_untrusted", "No sliding key on %s will go while its replica %s cannot be asked about reads. Let keeptil reach it, or set `replica_reads: false` if the application never reads there.",
			address, t.unreadReplica)
	case r.end(t.Restart).After(run.Now):
		countsAsRead(t.Restart, t.Cause)
	}
	switch {
	case r.Archive != nil || !r.end(t.LastFork).After(run.Now):
	case t.savesOften[r.TTL]:
		run.Warnf("background_saves", "Rule %s will remove no key on %s, which spends over 0.1%% of its time in background saves that hide reads. Give the rule an `archive`, or use `sliding: app`.", r.Name, address)
	case t.LastFork.Equal(t.LoneFork):
		countsAsRead(t.LoneFork, causeFork)
	default:
		run.Warnf("background_saves", "Rule %s will delete a key on %s as unread if all its reads fall in background saves, which hide up to 1 read in 1,000. Give the rule an `archive`, or use `sliding: app`.", r.Name, address)
	}
}
