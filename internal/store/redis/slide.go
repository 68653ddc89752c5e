package redis

import (
	"cmp"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// slide decides a sliding window. It does no I/O.
//
// A TTL alone cannot slide: a key that is read after the last run and just before its TTL ends would be lost.
// So keeptil deletes an idle key itself, in a script that looks at the idle time once more. The key's expiry is only
// a backstop. It lies a margin past the end of the window, and is reached only if keeptil has stopped for that long.
type slide struct {
	*rule
	interval, margin time.Duration
	// minimums are the obligations that keep a key for longer than its rule does.
	minimums retention.Minimums
}

const (
	// tick bounds the error of an idle time: the server keeps whole seconds, from a cached clock.
	tick = 1200 * time.Millisecond
	// leastMargin leaves room for that error.
	leastMargin = 2 * time.Second
)

func (r *rule) slide(interval time.Duration) slide {
	margin := max(r.TTL.AtMost(), fewRuns(nil, interval))
	if r.Margin != nil {
		margin = max(r.Margin.AtMost(), leastMargin)
	}
	return slide{rule: r, interval: interval, margin: margin}
}

// under returns the window of a key that the given minimums cover.
func (s slide) under(minimums retention.Minimums) slide {
	if s.Archive != nil {
		return s
	}
	for _, m := range minimums {
		if m.From == retention.FromLastActivity && !s.onSchedule() {
			s.margin = max(s.margin, fewRuns(nil, s.interval))
		}
		if !s.TTL.Covers(m.Length) || m.From == retention.FromDeleted && !m.Length.IsZero() {
			s.minimums = append(s.minimums, m)
		}
	}
	return s
}

// end returns when a key that was last used at t may go. No key was created after its last use, so a minimum counts from t too.
func (s slide) end(t time.Time) time.Time {
	end := s.rule.end(t)
	for _, m := range s.minimums {
		end = retention.Latest(end, storekit.WindowEnd(m.Length, t))
	}
	return end
}

// slack is how much of the margin an expiry may lack. It saves rewriting the expiry after every read.
func (s slide) slack() time.Duration { return min(s.margin, fewRuns(nil, s.interval)) / 4 }

// reach is the least TTL that a run leaves a key with, and so how long runs can stop before a key in use expires.
func (s slide) reach() time.Duration { return s.margin - 2*s.slack() }

// onSchedule reports whether the next run is sure to come before any expiry does.
func (s slide) onSchedule() bool { return s.interval > 0 && s.interval <= s.reach() }

// lifespan is how long a key must stay.
type lifespan struct {
	// accessed is its last access for which there is evidence.
	accessed time.Time
	// until is the end of its window. Where that is later than accessed would give, doubt says why.
	until time.Time
	doubt string
	// endless is set where nothing may take the key, whatever until says.
	endless bool
}

const (
	doubtShared  = "its value is a small integer, which this server shares between keys"
	doubtReplica = "it may have been read on a replica"
	doubtForking = "a background save is running, during which reads are not recorded"
	doubtSaves   = "background saves take over 0.1% of the server's time, and it records no read during one"
)

func (s slide) lifespanOf(key keyState, t trust) lifespan {
	life := lifespan{accessed: key.access(key.idle)}
	// masked is the latest time at which our own write may have hidden an earlier read on a replica.
	var masked time.Time
	for _, idle := range key.onReplicas {
		if s.signed(key, idle) {
			masked = retention.Latest(masked, key.access(idle))
		} else {
			life.accessed = retention.Latest(life.accessed, key.access(idle))
		}
	}
	life.until = s.end(life.accessed)
	keep := func(until time.Time, doubt string) {
		if until.After(life.until) {
			life.until, life.doubt = until, doubt
		}
	}
	armed := key
	armed.expiry = cmp.Or(key.expiry, key.lifted)
	// A read up to `at` may be unrecorded. The key keeps the window that its expiry stands for, but gains no more:
	// these causes recur, and restarting the window each time would keep every key for ever.
	keepExpiry := func(at time.Time, doubt string) {
		until := s.end(at)
		if !armed.expiry.IsZero() {
			until = retention.Earliest(until, s.standing(armed, life.accessed))
		}
		keep(until, doubt)
	}
	keepExpiry(masked, doubtReplica)
	if s.Archive == nil { // an archive makes up for a read that a save has hidden
		keepExpiry(t.LastFork, causeFork)
		keep(s.end(t.LoneFork), causeFork)
	}
	keepExpiry(t.LastSwitch, causeSwitch)
	keep(s.end(t.Restart), t.Cause)
	keep(s.end(t.countedAccess(key)), causePolicy)
	if t.Forking {
		keep(key.to, doubtForking)
	}
	if key.unread != "" {
		keep(s.end(key.to), key.unread)
	}
	if key.shared {
		keep(s.end(key.to), doubtShared)
	}
	if s.Archive == nil && t.savesOften[s.TTL] {
		life.endless, life.doubt = true, doubtSaves
	}
	for _, m := range s.minimums {
		life.endless = life.endless || m.From == retention.FromDeleted
	}
	return life
}

// standing returns the end of the window that a key's expiry stands for.
//
// An expiry that keeptil wrote is a margin past that end. Any other is the end itself, such as one that the application
// wrote during a save. It gives itself away by being too near, unless the key has just been read and awaits its extension.
func (s slide) standing(key keyState, seen time.Time) time.Time {
	until := key.expiry.Add(s.slack() - s.margin)
	tooNear := until.Add(s.slack() + 2*tick).Before(s.end(seen))
	justRead := key.to.Sub(seen) <= fewRuns(nil, s.interval)
	if key.otherMargin || tooNear && !justRead {
		return key.expiry
	}
	return until
}

// reason says what keeps a key beyond its rule's window.
func (s slide) reason(life lifespan, t trust, now time.Time) string {
	for _, m := range s.minimums {
		if m.From == retention.FromDeleted || !over(storekit.WindowEnd(m.Length, life.accessed), now) {
			return m.Reason()
		}
	}
	return "on server " + t.Address + ", " + life.doubt
}

// over reports whether a window that ends at until is certainly over.
func over(until, now time.Time) bool { return until.Add(tick).Before(now) }

// deadline is the expiry for a key that must stay until then. It is never less than a margin away.
func (s slide) deadline(until, now time.Time) time.Time {
	return retention.Latest(until, now).Add(s.margin)
}

// armed reports whether a key's expiry will do. One whose window has only just ended need only be out of reach:
// were it given a new margin, keepExpiry would take that for a later window, again and again.
func (s slide) armed(key keyState, life lifespan) bool {
	least := retention.Latest(life.until.Add(s.margin-s.slack()), key.to.Add(s.reach()))
	return !key.expiry.Before(least) && !key.expiry.After(s.deadline(life.until, key.to).Add(2*tick))
}

// report tells the reader of a report what the rule promises under this schedule.
func (s slide) report(run retention.Run) {
	if s.Archive != nil {
		run.Infof("margin", "%s: a run archives and deletes a key %s after its last access; it gets no expiry, which could take it unarchived", s.Name, s.TTL)
		if s.Margin != nil || s.Archive.Before != nil {
			run.Warnf("unused_key", "`margin` and `archive.before` will have no effect in rule %s, whose keys get no expiry. Take them out of the rule.", s.Name)
		}
		return
	}
	margin := retention.Span(s.margin)
	run.Infof("margin", "%s: a run deletes a key %s after its last access; should none come, it expires a margin of %s later", s.Name, s.TTL, margin)
	if !s.onSchedule() {
		run.Warnf("short_margin", "Keys of rule %s can expire while in use unless keeptil runs at least every %s. Set a shorter `schedule`, or a longer `margin` than %s.", s.Name, retention.Span(s.reach()), margin)
	}
}
