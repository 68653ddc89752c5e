package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
)

// sampleMemo goes on with STREAM/CREATED.
const sampleMemo = "sample/"

// samples are two earlier sights of a stream's last sequence. The older is one to two days old, once there is one so old.
type samples struct {
	Older sample `json:"older"`
	Newer sample `json:"newer"`
}

type sample struct {
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
}

// rate is how many messages a second arrived over some time.
type rate struct {
	perSecond float64
	over      time.Duration
}

// sampleRate measures from the older sample if that is an hour old, else from the stream's oldest message.
func sampleRate(ctx context.Context, run retention.Run, s *stream) (rate, error) {
	key, now := sampleMemo+s.Name+"/"+s.version(), sample{s.State.LastSeq, s.Now}
	var seen samples
	known, err := load(ctx, run, key, &seen)
	switch {
	case err != nil:
	case !known || seen.Newer.Seq > now.Seq:
		seen = samples{now, now}
		err = save(ctx, run, key, seen)
	case now.Time.Sub(seen.Newer.Time) >= retention.Day:
		seen = samples{seen.Newer, now}
		err = save(ctx, run, key, seen)
	}
	from := seen.Older
	if now.Time.Sub(from.Time) < time.Hour {
		from = sample{s.State.FirstSeq, s.State.FirstTime}
	}
	over := now.Time.Sub(from.Time)
	if s.State.Msgs == 0 || over <= 0 {
		return rate{}, err
	}
	return rate{float64(now.Seq-from.Seq) / over.Seconds(), over}, err
}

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
	NeedsMessages int64 `json:"needs_max_messages,omitempty"`
	NeedsBytes    int64 `json:"needs_max_bytes,omitempty"`

	now time.Time
	// rejects is set for a stream that refuses new messages when it is full.
	rejects, full bool
	// capacity is in messages; 0 where there is no limit.
	capacity float64
}

// forever keeps a forecast within what a time.Duration holds.
const forever = 200 * 365 * 24 * 3600

func seconds(s float64) time.Duration { return time.Duration(min(s, forever) * float64(time.Second)) }

func (c covered) window(r rate) window {
	l, held := c.want(), float64(c.State.Msgs)
	w := window{
		Stream: c.Name, Messages: c.State.Msgs, Rate: r.perSecond, RateOver: r.over.Seconds(), MaxAge: l.MaxAge.Seconds(),
		now: c.Now, rejects: c.Discard == "new",
	}
	if held > 0 {
		w.Observed = c.Now.Sub(c.State.FirstTime).Seconds()
	}
	if w.MaxAge > 0 {
		w.Window, w.Binds, w.BindsAt = w.MaxAge, "max_age", c.Now.Add(seconds(max(w.MaxAge-w.Observed, 0)))
	}
	capacity, limit, meanSize := float64(l.MaxMessages), "max_messages", float64(c.State.Bytes)/max(held, 1)
	if l.MaxBytes > 0 && held > 0 && (capacity == 0 || float64(l.MaxBytes)/meanSize < capacity) {
		capacity, limit = max(math.Floor(float64(l.MaxBytes)/meanSize), 1), "max_bytes"
	}
	// Messages differ in size, so a stream that drops them by bytes is never quite at its limit.
	w.capacity, w.full = capacity, capacity > 0 && (held >= capacity || limit == "max_bytes" && c.State.FirstSeq > 1 && held >= capacity*0.99)
	if w.full && w.Observed > 0 && held/w.Observed > w.Rate { // a burst has pushed out what the longer average would keep
		w.Rate, w.RateOver = held/w.Observed, w.Observed
	}
	if capacity > 0 && w.MaxAge > 0 {
		w.Allows = capacity / w.MaxAge
	}
	if capacity == 0 || w.Rate == 0 || w.MaxAge > 0 && w.Rate <= w.Allows {
		return w
	}
	growth := w.Rate
	if w.MaxAge > 0 && w.Observed >= w.MaxAge*0.99 { // the oldest are expiring meanwhile
		growth -= min(held, capacity) / w.MaxAge
	}
	w.Window, w.Binds, w.BindsAt = capacity/w.Rate, limit, c.Now.Add(seconds(max(capacity-held, 0)/growth))
	if w.full {
		w.BindsAt = c.Now
	}
	if needs := math.Ceil(w.Rate * w.MaxAge); needs < 1<<50 {
		if l.MaxMessages > 0 && needs > float64(l.MaxMessages) {
			w.NeedsMessages = int64(needs)
		}
		if l.MaxBytes > 0 && needs*meanSize > float64(l.MaxBytes) {
			w.NeedsBytes = int64(min(needs*meanSize, 1<<62))
		}
	}
	return w
}

func (w window) note() retention.Note {
	note := retention.Note{Level: retention.Info, Topic: "window"}
	note.Data, _ = json.Marshal(w) // it has only finite numbers
	text := fmt.Sprintf("stream %s is empty", w.Stream)
	if w.Messages > 0 {
		text = fmt.Sprintf("stream %s reaches back %s and takes %s messages a second (over the last %s)", w.Stream, roughly(w.Observed), figure(w.Rate), roughly(w.RateOver))
	}
	from := "now"
	if w.BindsAt.After(w.now) {
		from = "from " + retention.FormatTime(w.BindsAt)
	}
	switch {
	case w.Binds == "":
		text += "; no limit ends its window"
	case w.Binds == "max_age" && w.Messages == 0:
		text += "; its window is " + roughly(w.Window)
	case w.Binds == "max_age" || w.MaxAge == 0:
		text += fmt.Sprintf("; its window is %s, and %s binds %s", roughly(w.Window), w.Binds, from)
	default:
		note.Level = retention.Warning
		text += fmt.Sprintf("; its window is %s, not %s, and %s binds %s", roughly(w.Window), roughly(w.MaxAge), w.Binds, from)
	}
	if w.rejects && w.Binds != "" && w.Binds != "max_age" {
		text += ", by refusing new messages (discard: new)"
	}
	if w.Allows > 0 {
		text += fmt.Sprintf("; it has room for %s a second over %s", figure(w.Allows), roughly(w.MaxAge))
	}
	if w.NeedsMessages > 0 {
		text += fmt.Sprintf("; to keep %s it needs max_messages: %s", roughly(w.MaxAge), typed(w.NeedsMessages))
	}
	if w.NeedsBytes > 0 {
		text += fmt.Sprintf("; to keep %s it needs max_bytes: %s", roughly(w.MaxAge), typed(w.NeedsBytes))
	}
	note.Text = text
	return note
}

// typed writes a number as the policy takes it.
func typed(n int64) string { return strings.ReplaceAll(humanize.Comma(n), ",", "_") }

// figure has three significant digits, and no exponent.
func figure(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// roughly gives a length of time in its two largest units.
func roughly(s float64) string {
	d, unit := seconds(s), time.Millisecond
	for _, step := range [][2]time.Duration{{10 * time.Second, time.Second}, {time.Hour, time.Minute}, {retention.Day, time.Hour}} {
		if d >= step[0] {
			unit = step[1]
		}
	}
	return retention.Span(d.Round(unit)).String()
}
