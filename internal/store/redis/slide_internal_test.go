package redis

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/expiries"
)

// modelKey is a key on a primary and a replica, which keep whole seconds.
type modelKey struct{ access, primary, replica, expiry time.Time }

func idleAt(now, touched time.Time) time.Duration {
	return now.Truncate(time.Second).Sub(touched.Truncate(time.Second))
}

// TestSlidingPromise runs months of reads, writes and scheduled runs, and holds each key's end to both bounds.
func TestSlidingPromise(t *testing.T) {
	t.Parallel()
	closest := time.Duration(1 << 62)
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := []struct {
			ttl retention.Duration
			// lag is the most time from a plan's instant to the look at a key.
			interval, margin, lag time.Duration
		}{
			{retention.Duration{Months: 1}, time.Hour, 3 * time.Hour, time.Minute},
			{retention.Span(90 * time.Minute), time.Hour, 3 * time.Hour, time.Minute},
			{retention.Span(retention.Day), 5 * time.Minute, time.Hour, 4 * time.Minute},
			{retention.Span(time.Minute), time.Second, 8 * time.Second, time.Millisecond},
			{retention.Duration{Months: 1}, time.Hour, 0, time.Minute},
			{retention.Span(retention.Day), 5 * time.Minute, 0, 4 * time.Minute},
		}[random.IntN(6)]
		ttl, interval := c.ttl, c.interval
		r := &rule{TTL: ttl}
		if c.margin > 0 {
			r.Margin = new(retention.Span(c.margin))
		}
		s, replicated, saving := r.slide(interval), seed%2 == 0, seed%5 == 0
		// This is what prove counts on, and the time that a run takes.
		latest := 2*interval + s.slack() + c.lag + 2*tick
		now := time.Date(2030, 1, 25, 0, 0, 0, 0, time.UTC).Add(time.Duration(random.Int64N(int64(10 * retention.Day))))
		key := modelKey{access: now, primary: now, replica: now}
		// Accesses crowd round the end of the window, where a mistake would show. Then they stop.
		accesses := random.IntN(8)
		nextAccess := func() time.Time {
			accesses--
			if accesses < 0 {
				return now.AddDate(100, 0, 0)
			}
			return key.access.Add(max(ttl.AtMost()-3*interval+time.Duration(random.Int64N(int64(4*interval))), 10*time.Second))
		}
		for next := nextAccess(); ; {
			for now = now.Add(interval); next.Before(now); next = nextAccess() {
				if !key.expiry.IsZero() && key.expiry.Before(next) {
					break
				}
				key.access = next
				switch {
				case random.IntN(3) == 0: // the application writes, with a TTL of its own or none
					key.primary, key.replica, key.expiry = next, next, []time.Time{{}, ttl.After(next)}[random.IntN(2)]
				case replicated && random.IntN(2) == 0:
					key.replica = next
				default:
					key.primary = next
				}
			}
			if !key.expiry.IsZero() && key.expiry.Before(now) {
				t.Fatalf("seed %d: the expiry ended the key while keeptil was on schedule: %+v", seed, key)
			}
			seen, trusted := keyState{from: now, to: now, expiry: key.expiry, idle: idleAt(now, key.primary)}, trust{uptime: 2 * counterWrap}
			if replicated {
				seen.onReplicas = []time.Duration{idleAt(now, key.replica)}
			}
			if saving {
				trusted.LastFork = now
			}
			f := s.lifespanOf(seen, trusted)
			late := now.Sub(s.end(key.access))
			ended := over(f.until, now.Add(-time.Duration(random.Int64N(int64(c.lag)))))
			if ended && late < 0 || late > latest {
				t.Fatalf("seed %d: %s after its window, the key is ended: %v: %+v", seed, late, ended, key)
			} else if ended {
				closest = min(closest, late)
				break
			}
			if !s.armed(seen, f) {
				key.expiry, key.replica = s.deadline(f.until, now), now
				if replicated {
					key.expiry = s.sign(key.expiry, now)
				}
			}
		}
	}
	if closest > 2*tick {
		t.Errorf("no key went right at the end of its window, but %s after", closest)
	}
}

func TestWindowNeverEndsSoonerForStartingLater(t *testing.T) {
	t.Parallel()
	r := rule{TTL: retention.Duration{Months: 1, Fixed: time.Hour}}
	for at := time.Date(2030, 1, 1, 0, 30, 0, 0, time.UTC); at.Year() == 2030; at = at.Add(time.Hour) {
		end := r.end(at)
		if end.Before(r.TTL.After(at)) || end.After(r.end(at.Add(time.Hour))) {
			t.Fatalf("a window from %s ends at %s", at, end)
		}
	}
}

func TestSharedValueCountsAsJustRead(t *testing.T) {
	t.Parallel()
	s, now := (&rule{TTL: retention.Span(retention.Day)}).slide(0), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	f := s.lifespanOf(keyState{from: now, to: now, idle: 35 * retention.Day, shared: true}, trust{})
	if !f.until.Equal(now.Add(retention.Day)) || f.doubt != doubtShared {
		t.Errorf("the lifespan is %+v", f)
	}
}

func TestConfigSetOnAnOldServerShortensNoLife(t *testing.T) {
	t.Parallel()
	s, now := (&rule{TTL: retention.Span(30 * retention.Day)}).slide(0), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(now time.Time, calls int) shard {
		return shard{now: now, members: []info{{"uptime_in_seconds": "9000000", "cmdstat_config|set": fmt.Sprintf("calls=%d,usec=9", calls)}}}
	}
	key := keyState{from: now, to: now, idle: 80 * retention.Day, expiry: now.Add(5*retention.Day + s.margin)}
	f := s.lifespanOf(key, at(now, 1).update(at(now, 1).initialTrust(false), nil))
	if !f.until.Equal(s.end(now)) {
		t.Errorf("at the first look the lifespan is %+v", f)
	}
	before := at(now.Add(-time.Hour), 0)
	known := before.update(before.initialTrust(false), nil)
	f = s.lifespanOf(key, at(now, 1).update(known, nil))
	if !s.armed(key, f) || over(f.until, now) {
		t.Errorf("between two runs the lifespan is %+v", f)
	}
	f = s.lifespanOf(key, at(now, 0).update(known, nil))
	if !over(f.until, now) {
		t.Errorf("without CONFIG SET the lifespan is %+v", f)
	}
}

func TestShareOfTimeInSaves(t *testing.T) {
	t.Parallel()
	month, hour := retention.Span(30*retention.Day), retention.Span(time.Hour)
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		every           time.Duration
		seconds         string
		rewrites        bool
		inMonth, inHour bool
	}{
		{time.Hour, "3", false, false, false},
		{time.Hour, "4", false, true, true},
		{time.Hour, "4", true, true, true},
		{5 * time.Minute, "0", false, false, false},
		{time.Minute, "0", false, true, true},
		{retention.Day, "60", false, false, true},
	} {
		at := func(uptime time.Duration) shard {
			saves := fmt.Sprint(int64(uptime / c.every))
			member := info{"hz": "10", "uptime_in_seconds": fmt.Sprint(int64(uptime.Seconds())), "total_forks": saves, "rdb_last_bgsave_time_sec": c.seconds}
			if c.rewrites {
				member["aof_rewrites"], member["aof_last_rewrite_time_sec"], member["rdb_last_bgsave_time_sec"] = saves, c.seconds, "-1"
			}
			return shard{now: start.Add(uptime), members: []info{member}}
		}
		windows := []retention.Duration{month, hour}
		first := at(10*retention.Day).update(trust{}, windows)
		watched := first
		for uptime := 10*retention.Day + time.Hour; uptime <= 50*retention.Day; uptime += time.Hour {
			watched = at(uptime).update(watched, windows)
		}
		if first.savesOften[month] != c.inMonth || watched.savesOften[month] != c.inMonth || watched.savesOften[hour] != c.inHour {
			t.Errorf("%+v gives %v at first, and then %v", c, first.savesOften, watched.savesOften)
		}
	}
}

func TestSampleOfManyKeysIsBoundedAndClose(t *testing.T) {
	t.Parallel()
	const keys = 3 * expiries.MaxItems
	r := &rule{Name: "runs", Sliding: fixed}
	// watchAfter compares the keys in a range with a stored sample. Each has an expiry of its own, or none.
	watchAfter := func(memos map[string]string, from, to int, expires bool) *ttlWatch {
		w := &ttlWatch{rule: r, next: &expiries.Sample{Window: 3000}}
		if memos != nil {
			var err error
			w.last, err = expiries.Parse(memos["census/runs"], memos["expiries/runs"])
			if err != nil {
				t.Fatal(err)
			}
		}
		for i := from; i < to; i++ {
			key := decision{key: fmt.Sprint("run_", i), ttl: int64(i), expires: expires}
			if !expires {
				key.shorten = &retention.Item{}
			}
			w.add(key, time.Hour.Milliseconds())
		}
		return w
	}
	memos := watchAfter(nil, 0, keys, true).next.Memos(r.Name)
	for name, memo := range memos {
		if len(memo) > 6*expiries.MaxItems {
			t.Errorf("the memo %s has %d bytes", name, len(memo))
		}
	}
	if watchAfter(memos, 0, keys+keys/2, true).sawRestarts() || watchAfter(memos, keys, 2*keys, false).sawRestarts() {
		t.Error("keys that only share a checksum count as restarted")
	}

	delete(memos, "expiries/runs") // a state need not have it
	if watchAfter(memos, 0, 10_000, true).sawRestarts() {
		t.Error("keys whose earlier expiry is not known count as renewed")
	}
	second := watchAfter(memos, keys-10_000, keys+10_000, false)
	var note retention.Note
	var loss ttlLoss
	second.report(retention.Run{Note: func(n retention.Note) { note = n }})
	if err := json.Unmarshal(note.Data, &loss); err != nil || !loss.Estimated || loss.Lost < 9500 || loss.Lost > 10_500 || !second.sawRestarts() {
		t.Errorf("the note is %s", note.Data)
	}
}
