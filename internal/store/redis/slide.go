package redis

import (
	"hash/crc32"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// slide decides a sliding window. It does no I/O.
//
// A TTL alone cannot slide: a key that is read after the last run and just before its TTL ends would be lost.
// So keeptil deletes an idle key itself, in a script that looks at the idle time once more. The TTL is set a margin
// later, where it ends only if keeptil has stopped.
type slide struct {
	*rule
	margin time.Duration
}

const (
	// tick bounds the error of an idle time: the server keeps whole seconds, from a cached clock.
	tick = 1200 * time.Millisecond
	// leastMargin leaves room for that error.
	leastMargin = 2 * time.Second
)

func (r *rule) slide(interval time.Duration) slide {
	return slide{r, max(fewRuns(r.Margin, interval), leastMargin)}
}

// slack is how much of the margin an expiry may lack. It saves rewriting the expiry after every read.
func (s slide) slack() time.Duration { return s.margin / 4 }

// sighting is what the servers said of one key.
type sighting struct {
	// The answers were given between from and to, by the primary's clock.
	from, to time.Time
	// expiry is zero when the key has none.
	expiry time.Time
	idle   time.Duration
	// onReplicas are the key's idle times there.
	onReplicas []time.Duration
	// shared is set when the value is an object that other keys use too, and so has no idle time of its own.
	shared bool
}

// access returns the second in which a key with that idle time was touched, erring late.
func (k sighting) access(idle time.Duration) time.Time { return k.to.Truncate(time.Second).Add(-idle) }

// fate is how long a key must stay.
type fate struct {
	// seen is its last access for which there is evidence.
	seen time.Time
	// until is the end of its window. Where that is later than seen would give, doubt says why.
	until time.Time
	doubt string
}

const doubtShared = "its value is a small integer, which this server shares between keys"

func (s slide) judge(key sighting, t trust) fate {
	f := fate{seen: key.access(key.idle)}
	// masked is the latest time at which our own write may have hidden an earlier read on a replica.
	var masked time.Time
	for _, idle := range key.onReplicas {
		if s.signed(key, idle) {
			masked = later(masked, key.access(idle))
		} else {
			f.seen = later(f.seen, key.access(idle))
		}
	}
	f.until = s.end(f.seen)
	keep := func(until time.Time, doubt string) {
		if until.After(f.until) {
			f.until, f.doubt = until, doubt
		}
	}
	// A read up to `at` may be unrecorded. The key keeps the expiry that it has, but gains no more:
	// these causes recur, and restarting the window each time would keep every key for ever.
	keepExpiry := func(at time.Time, doubt string) {
		until := s.end(at)
		if standing := key.expiry.Add(s.slack() - s.margin); !key.expiry.IsZero() && standing.Before(until) {
			until = standing
		}
		keep(until, doubt)
	}
	keepExpiry(masked, "it may have been read on a replica")
	keepExpiry(t.LastFork, causeFork)
	keepExpiry(t.LastSwitch, causeSwitch)
	keep(s.end(t.Restart), t.Cause)
	if at, found := counterTime(key, t.uptime); found && !t.loaded && t.uptime < counterWrap {
		keep(s.end(at), causePolicy)
	}
	if t.Forking {
		keep(key.to, "a background save is running, during which reads are not recorded")
	}
	if key.shared {
		keep(s.end(key.to), doubtShared)
	}
	return f
}

// over reports whether a window that ends at until is certainly over.
func over(until, now time.Time) bool { return until.Add(tick).Before(now) }

// deadline is the expiry for a key that must stay until then. It is never less than a margin away.
func (s slide) deadline(until, now time.Time) time.Time { return later(until, now).Add(s.margin) }

// armed reports whether a key's expiry will do. One whose window has only just ended need only last until the next run:
// were it given a new margin, keepExpiry would take that for a later window, again and again.
func (s slide) armed(key sighting, f fate) bool {
	least := later(f.until.Add(s.margin-s.slack()), key.to.Add(s.margin/2))
	return !key.expiry.Before(least) && !key.expiry.After(s.deadline(f.until, key.to).Add(2*tick))
}

// sign moves a deadline earlier, by less than the slack, so that its milliseconds tell in which second it was written.
//
// A replica counts our write as an access. If we did too, each run would extend the key on the strength of
// the one before, for ever. The signature lets a later run tell that touch from a read, with no memory per key.
func (s slide) sign(deadline, now time.Time) time.Time {
	return time.UnixMilli(deadline.UnixMilli() - s.offset(deadline, now.Unix()))
}

// signed reports whether a replica's idle time dates from our writing the key's expiry.
func (s slide) signed(key sighting, idle time.Duration) bool {
	first, last := key.from.Add(-idle-tick).Unix(), key.to.Add(tick-idle).Unix()
	return !key.expiry.IsZero() && s.offset(key.expiry, first) <= last-first
}

func (s slide) offset(expiry time.Time, second int64) int64 {
	// The expiry of a changed rule says nothing of when the key was read, so its signature must not fit.
	salt := int64(crc32.ChecksumIEEE([]byte(s.TTL.String())))
	return modulo(expiry.UnixMilli()-second-salt, s.slack().Milliseconds())
}

// counterWrap is when the minutes in an LFU counter wrap round.
const counterWrap = (1 << 16) * time.Minute

// counterTime reads an idle time as what an LFU policy left behind, if it can be that.
//
// The 24 bits that hold the second of the last access hold, under LFU, its minute and an 8-bit count. After a switch
// they read as a wild idle time: mostly longer than the uptime, and with a minute that lies within it.
func counterTime(key sighting, uptime time.Duration) (time.Time, bool) {
	next := key.to.Truncate(time.Minute).Add(time.Minute)
	age := time.Duration(modulo(next.Unix()/60-key.access(key.idle).Unix()>>8, 1<<16)) * time.Minute
	at := next.Add(time.Minute - age)
	if at.After(key.to) {
		at = key.to
	}
	return at, key.idle > uptime+2*tick && age <= uptime+2*time.Minute
}

func modulo(n, m int64) int64 { return (n%m + m) % m }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// state tells the reader of a report what the rule promises under this schedule.
func (s slide) state(run retention.Run) {
	margin := retention.Span(s.margin)
	run.Infof("margin", "%s: a key goes between %s and %s plus a margin of %s after its last access", s.Name, s.TTL, s.TTL, margin)
	if run.Interval == 0 || run.Interval > s.margin/2 {
		run.Warnf("short_margin", "%s: with a margin of %s, keeptil must run at least every %s, or a key that was just read can expire; "+
			"set `schedule` or the rule's `margin` to match", s.Name, margin, retention.Span(s.margin/2))
	}
}
