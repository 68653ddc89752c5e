package redis

import (
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// mostSaving is the share of its time that a server may spend in background saves before its idle times count for nothing.
// It is also the chance that a read goes unrecorded.
const mostSaving = 0.001

// saveLog is how much of its time a shard spends in background saves and AOF rewrites. It is part of the trust memo.
type saveLog struct {
	// Counts has each member's saves up to Measured, by its run_id.
	Counts   map[string]saveCount `json:"save_counts,omitempty"`
	Measured time.Time            `json:"measured,omitzero"`
	// Shares has a moving average for each window, since a nightly save fills much of an hour and little of a month.
	Shares map[retention.Duration]share `json:"shares,omitempty"`

	// savesOften has the windows in which saves took more than mostSaving.
	savesOften map[retention.Duration]bool
}

// saveCount counts the child processes that have ended.
type saveCount struct {
	All      int64 `json:"all"`
	Rewrites int64 `json:"rewrites"`
}

func (c saveCount) since(before saveCount) saveCount {
	if c.All < before.All { // CONFIG RESETSTAT has started the count again
		return c
	}
	all := c.All - before.All
	return saveCount{All: all, Rewrites: min(max(c.Rewrites-before.Rewrites, 0), all)}
}

type share struct {
	Saving  time.Duration `json:"saving"`
	Watched time.Duration `json:"watched"`
}

func (s share) ratio() float64 { return float64(s.Saving) / float64(max(s.Watched, time.Second)) }

// within gives the share no more weight than one that was watched for the given time.
func (s share) within(limit time.Duration) share {
	if s.Watched <= limit {
		return s
	}
	return share{Saving: time.Duration(s.ratio() * float64(limit)), Watched: limit}
}

// endedSaves leaves out those that fed a replica, which show in that replica's own idle times.
func (i info) endedSaves() saveCount {
	all := i.number("total_forks") - i.number("sync_full")
	if i.forking() {
		all--
	}
	all = max(all, 0)
	rewrites := i.number("aof_rewrites") - i.number("aof_rewrite_in_progress")
	return saveCount{All: all, Rewrites: min(max(rewrites, 0), all)}
}

// saveLength reads a field that has whole seconds. However quick a child is, the server sees that it has ended only on its next tick.
func (i info) saveLength(field string) time.Duration {
	serverTick := time.Second / time.Duration(max(i.number("hz"), 1))
	return max(time.Duration(i.number(field))*time.Second, serverTick)
}

// timeSaving takes each save to have been as long as the last of its sort, which is all that the server tells.
func (i info) timeSaving(count saveCount) time.Duration {
	snapshots := time.Duration(count.All-count.Rewrites) * i.saveLength("rdb_last_bgsave_time_sec")
	rewrites := time.Duration(count.Rewrites) * i.saveLength("aof_last_rewrite_time_sec")
	return snapshots + rewrites
}

func (i info) runningSave() time.Duration {
	if !i.forking() {
		return 0
	}
	return max(i.saveLength("rdb_current_bgsave_time_sec"), i.saveLength("aof_current_rewrite_time_sec"))
}

// logSaves brings an earlier log up to now. The member that saves most counts, since a key may be read on that one alone.
func (s shard) logSaves(was saveLog, lastFork time.Time, windows []retention.Duration) saveLog {
	log := saveLog{Counts: map[string]saveCount{}, Measured: s.now, Shares: map[retention.Duration]share{}, savesOften: map[retention.Duration]bool{}}
	var sinceMeasured, running time.Duration
	var sinceStart share
	for _, member := range s.members {
		count := member.endedSaves()
		log.Counts[member["run_id"]] = count
		sinceMeasured = max(sinceMeasured, member.timeSaving(count.since(was.Counts[member["run_id"]])))
		running = max(running, member.runningSave())
		own := share{Saving: member.timeSaving(count), Watched: member.uptime()}
		if own.Saving > 0 && own.ratio() > sinceStart.ratio() || sinceStart == (share{}) {
			sinceStart = own
		}
	}
	for _, window := range windows {
		average, known := was.Shares[window]
		if known {
			average.Saving += sinceMeasured
			average.Watched += max(s.now.Sub(was.Measured), 0)
		} else {
			// This rests on the length of one save, so the runs to come must be able to outweigh it.
			average = sinceStart.within(retention.Day)
		}
		average = average.within(window.AtMost())
		log.Shares[window] = average
		average.Saving += running
		log.savesOften[window] = average.ratio() > mostSaving && window.After(lastFork).After(s.now)
	}
	return log
}
