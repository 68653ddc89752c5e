package jetstream

import (
	"math"
	"time"

	"github.com/keeptil/keeptil/internal/storekit"
)

// window is how long a stream really keeps a message, under the limits that the policy gives it. It is a note's data.
type window struct {
	Stream   string `json:"stream"`
	Messages uint64 `json:"messages"`
	// Observed is the age of the oldest message. All lengths of time are in seconds.
	Observed float64 `json:"observed_seconds"`
	Rate     float64 `json:"messages_per_second"`
	RateOver float64 `json:"rate_over_seconds"`
	MaxAge   float64 `json:"max_age_seconds,omitempty"`
	// Window is 0 where nothing ends it.
	Window float64 `json:"window_seconds,omitempty"`
	// Binds is the limit that ends it, from BindsAt on.
	Binds   string    `json:"binds,omitempty"`
	BindsAt time.Time `json:"binds_at,omitzero"`
	// Allows is the highest rate at which the stream's capacity lasts for max_age.
	Allows float64 `json:"allows_per_second,omitempty"`
	// NeedsMessages and NeedsBytes are the limits that would keep max_age at this rate, where those given do not.
	// They are rounded up, and are left out unless the rate is steady.
	NeedsMessages int64 `json:"needs_max_messages,omitempty"`
	NeedsBytes    int64 `json:"needs_max_bytes,omitempty"`

	now time.Time
	// rejects is set for a stream that refuses new messages when it is full.
	rejects, full bool
	isSteady      bool
	// capacity is in messages; 0 where there is no limit.
	capacity float64
}

// seconds keeps a forecast within what a time.Duration holds.
func seconds(s float64) time.Duration {
	return time.Duration(min(s, storekit.Forever.Seconds()) * float64(time.Second))
}

func (c covered) window(r rate) window {
	l, count := c.want(), float64(c.State.Msgs)
	w := window{
		Stream: c.Name, Messages: c.State.Msgs, Rate: r.perSecond, RateOver: r.over.Seconds(), MaxAge: l.MaxAge.Seconds(),
		now: c.Now, rejects: c.Discard == "new", isSteady: r.isSteady,
	}
	if count > 0 {
		w.Observed = c.Now.Sub(c.State.FirstTime).Seconds()
	}
	if w.MaxAge > 0 {
		w.Window, w.Binds, w.BindsAt = w.MaxAge, "max_age", c.Now.Add(seconds(max(w.MaxAge-w.Observed, 0)))
	}
	capacity, limit, meanSize := float64(l.MaxMessages), "max_messages", float64(c.State.Bytes)/max(count, 1)
	if l.MaxBytes > 0 && count > 0 && (capacity == 0 || float64(l.MaxBytes)/meanSize < capacity) {
		capacity, limit = max(math.Floor(float64(l.MaxBytes)/meanSize), 1), "max_bytes"
	}
	// Messages differ in size, so a stream that drops them by bytes is never quite at its limit.
	w.capacity = capacity
	w.full = capacity > 0 && (count >= capacity || limit == "max_bytes" && c.State.FirstSeq > 1 && count >= capacity*0.99)
	if w.full && w.Observed > 0 && count/w.Observed > w.Rate { // a burst has pushed out what the longer average would keep
		w.Rate, w.RateOver = count/w.Observed, w.Observed
	}
	if capacity > 0 && w.MaxAge > 0 {
		w.Allows = capacity / w.MaxAge
	}
	if capacity == 0 || w.Rate == 0 || w.MaxAge > 0 && w.Rate <= w.Allows {
		return w
	}
	growth := w.Rate
	if w.MaxAge > 0 && w.Observed >= w.MaxAge*0.99 { // the oldest are expiring meanwhile
		growth -= min(count, capacity) / w.MaxAge
	}
	w.Window, w.Binds, w.BindsAt = capacity/w.Rate, limit, c.Now.Add(seconds(max(capacity-count, 0)/growth))
	if w.full {
		w.BindsAt = c.Now
	}
	needs := math.Ceil(w.Rate * w.MaxAge)
	if r.isSteady && needs < 1<<50 {
		if l.MaxMessages > 0 && needs > float64(l.MaxMessages) {
			w.NeedsMessages = roundUp(needs)
		}
		if l.MaxBytes > 0 && needs*meanSize > float64(l.MaxBytes) {
			w.NeedsBytes = roundUp(min(needs*meanSize, 1<<62))
		}
	}
	return w
}
