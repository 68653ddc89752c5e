package redis

import (
	"context"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/expiries"
)

// ttlWatch tells a key whose window has restarted from a new one, by comparing with what the last apply left.
type ttlWatch struct {
	rule *rule
	// last is nil before the rule's first apply.
	last, next *expiries.Sample
	// bare counts the keys without a TTL, and fresh the sampled keys that are not in last.
	bare, fresh int
	// Of the keys that are in last, lost counts those that no longer have a TTL, and renewed the others
	// whose window starts anew. example is one of them.
	lost, renewed int
	example       string
}

func loadWatch(ctx context.Context, run retention.Run, r *rule) (*ttlWatch, error) {
	last, err := expiries.Load(ctx, run.Memos, r.Name)
	next := &expiries.Sample{Window: uint32(min(r.window(run.Now)/1000, expiries.Waiting))}
	return &ttlWatch{rule: r, last: last, next: next}, err
}

// addAll takes a time that is just after the keys' TTLs were read.
func (w *ttlWatch) addAll(decisions []decision, now time.Time) {
	for _, key := range decisions {
		if !key.restored {
			w.add(key, now.UnixMilli())
		}
	}
}

func (w *ttlWatch) add(key decision, nowMillis int64) {
	sum := expiries.ChecksumOf(key.key)
	if key.earlier != nil && !key.expires { // its window goes on, although a hold has lifted its expiry
		key.expires = true
		key.ttl = key.earlier.Expiry - nowMillis
	}
	expiry := (nowMillis + key.ttl) / 1000
	switch {
	case key.held && key.expires:
		w.addHeld(sum, uint32(min(expiry, expiries.Waiting)))
		return
	case key.shorten == nil, key.earlier != nil:
		w.next.Add(sum, uint32(min(expiry, expiries.Waiting)))
	case isDue(key.shorten):
		w.next.Add(sum, expiries.Waiting)
	default:
		w.next.Add(sum, expiries.Withheld)
		return
	}
	if !key.expires {
		w.bare++
	}
	if w.last == nil || !w.last.Takes(sum) {
		return
	}
	before, found := w.last.Find(sum)
	// An expiry is worked out from a TTL, and so is late by however long the reply took.
	tolerance := int64(2 + min(w.last.Window/4, 60))
	switch {
	case !found:
		w.fresh++
	case !key.expires && before != expiries.Withheld:
		w.lost++
		w.example = key.key
	case before == expiries.Withheld, expiry > int64(before)+tolerance, key.ttl/1000 > int64(w.last.Window)+tolerance:
		w.renewed++
		w.example = key.key
	}
}

// addHeld keeps the first expiry that a held key was seen with, so that a later one shows as a restart once the key is released.
func (w *ttlWatch) addHeld(sum expiries.Checksum, expiry uint32) {
	if w.last != nil {
		before, found := w.last.Find(sum)
		if found {
			expiry = min(expiry, before)
		}
	}
	w.next.Add(sum, expiry)
}

func (w *ttlWatch) sawRestarts() bool {
	return w.last != nil && w.rule.Sliding == fixed && w.last.BeyondChance(w.lost+w.renewed, w.fresh)
}

// ttlLoss is the Data of a lost_ttl note.
type ttlLoss struct {
	Rule      string `json:"rule"`
	Lost      int    `json:"lost"`
	New       int    `json:"new"`
	Estimated bool   `json:"estimated"`
}

func (w *ttlWatch) report(run retention.Run) {
	if w.last == nil {
		return
	}
	loss := ttlLoss{Rule: w.rule.Name, Lost: min(w.last.Scale(w.lost), w.bare), Estimated: !w.last.IsWhole()}
	loss.New = w.bare - loss.Lost
	lost := count(loss.Lost)
	if loss.Estimated {
		lost = "about " + lost
	}
	if loss.Lost > 0 {
		storekit.Notef(run, retention.Warning, "lost_ttl", loss,
			"Rule %s will restart the window of %s whose TTL was dropped since the last run, as a plain SET does. Have the application write with KEEPTTL.", loss.Rule, lost)
		return
	}
	storekit.Notef(run, retention.Info, "lost_ttl", loss, "%s: %s had lost their TTL since the last run, and %d came new without one", loss.Rule, lost, loss.New)
}
