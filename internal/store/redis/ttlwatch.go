package redis

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// ttlWatch tells a key whose window has restarted from a new one, by comparing with what the last apply left.
type ttlWatch struct {
	rule *rule
	// last is nil before the rule's first apply.
	last, next *sample
	// bare counts the keys without a TTL, and fresh the sampled keys that are not in last.
	bare, fresh int
	// Of the keys that are in last, lost counts those that no longer have a TTL, and renewed the others
	// whose window starts anew. example is one of them.
	lost, renewed int
	example       string
}

func loadWatch(ctx context.Context, run retention.Run, r *rule) (*ttlWatch, error) {
	w := &ttlWatch{rule: r, next: &sample{window: uint32(min(r.window(run.Now)/1000, waiting))}}
	sums, sumsErr := run.Memos.Load(ctx, checksumsPrefix+r.Name)
	expiries, err := run.Memos.Load(ctx, expiriesPrefix+r.Name)
	if err := errors.Join(sumsErr, err); err != nil || sums[checksumsPrefix+r.Name] == "" {
		return w, err
	}
	w.last, err = parseSample(sums[checksumsPrefix+r.Name], expiries[expiriesPrefix+r.Name])
	return w, err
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
	digest := sha256.Sum256([]byte(key.key)) // a CRC would sample numbered keys unevenly
	sum := binary.BigEndian.Uint32(digest[:])
	expiry := (nowMillis + key.ttl) / 1000
	switch {
	case key.shorten == nil:
		w.next.add(newSampledKey(sum, uint32(min(expiry, waiting))))
	case isDue(key.shorten):
		w.next.add(newSampledKey(sum, waiting))
	default:
		w.next.add(newSampledKey(sum, withheld))
		return
	}
	if !key.expires {
		w.bare++
	}
	if w.last == nil || !w.last.takes(sum) {
		return
	}
	before, found := w.last.find(sum)
	// An expiry is worked out from a TTL, and so is late by however long the reply took.
	tolerance := int64(2 + min(w.last.window/4, 60))
	switch {
	case !found:
		w.fresh++
	case !key.expires && before.expiry() != withheld:
		w.lost++
		w.example = key.key
	case before.expiry() == withheld, expiry > int64(before.expiry())+tolerance, key.ttl/1000 > int64(w.last.window)+tolerance:
		w.renewed++
		w.example = key.key
	}
}

// sawRestarts is false where chance could have given that many new keys the checksum of an old one.
func (w *ttlWatch) sawRestarts() bool {
	if w.last == nil || w.rule.Sliding != fixed {
		return false
	}
	byChance := float64(w.fresh<<w.last.shift) * float64(len(w.last.keys)) / (1 << 32)
	return float64(w.lost+w.renewed) > byChance+10*math.Sqrt(byChance)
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
	loss := ttlLoss{Rule: w.rule.Name, Lost: min(w.lost<<w.last.shift, w.bare), Estimated: w.last.shift > 0}
	loss.New = w.bare - loss.Lost
	note := retention.Note{Level: retention.Info, Topic: "lost_ttl", Data: storekit.Encode(loss), Text: w.rule.Name + ": "}
	if loss.Estimated {
		note.Text += "about "
	}
	if loss.Lost == 1 {
		note.Text += "1 key had lost its TTL since the last run"
	} else {
		note.Text += count(loss.Lost) + " had lost their TTL since the last run"
	}
	if loss.Lost > 0 {
		note.Level = retention.Warning
		note.Text += " (a plain SET drops it)"
	}
	if loss.New > 0 {
		note.Text += fmt.Sprintf(", and %d came new without one", loss.New)
	}
	run.Note(note)
}
