package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
)

// limits are a stream's, where zero is no limit, or a rule's, where zero leaves the stream's own.
type limits struct {
	MaxAge      time.Duration `json:"max_age,omitempty"`
	MaxMessages int64         `json:"max_messages,omitempty"`
	MaxBytes    int64         `json:"max_bytes,omitempty"`
}

// unlimited, in place of a rule's limit, takes the stream's own away.
const unlimited = -1

// or fills in what l leaves out.
func (l limits) or(other limits) limits {
	return limits{cmp.Or(l.MaxAge, other.MaxAge), cmp.Or(l.MaxMessages, other.MaxMessages), cmp.Or(l.MaxBytes, other.MaxBytes)}
}

// without leaves out the limits that other has.
func (l limits) without(other limits) limits {
	if other.MaxAge != 0 {
		l.MaxAge = 0
	}
	if other.MaxMessages != 0 {
		l.MaxMessages = 0
	}
	if other.MaxBytes != 0 {
		l.MaxBytes = 0
	}
	return l
}

// capacity returns only the limits on size.
func (l limits) capacity() limits { return limits{MaxMessages: l.MaxMessages, MaxBytes: l.MaxBytes} }

// withLimits returns the stream under a copy of its rule that has other limits.
func (c covered) withLimits(want limits) covered {
	other := *c.rule.orZero()
	other.want = want
	return covered{c.stream, &other}
}

// want is what the stream's limits are to be.
func (c covered) want() limits {
	l := c.rule.want.or(c.limits())
	return limits{max(l.MaxAge, 0), max(l.MaxMessages, 0), max(l.MaxBytes, 0)}
}

// lowered returns only those limits that become stricter.
func (c covered) lowered() limits {
	own, want := c.limits(), c.want()
	return limits{lower(own.MaxAge, want.MaxAge), lower(own.MaxMessages, want.MaxMessages), lower(own.MaxBytes, want.MaxBytes)}
}

func lower[T ~int64](own, want T) T {
	if own == 0 || want < own {
		return want
	}
	return 0
}

func (l limits) String() string {
	var parts []string
	if l.MaxAge != 0 {
		parts = append(parts, "max_age "+retention.Span(l.MaxAge).String())
	}
	if l.MaxMessages != 0 {
		parts = append(parts, "max_messages "+humanize.Comma(l.MaxMessages))
	}
	if l.MaxBytes != 0 {
		parts = append(parts, "max_bytes "+humanize.Comma(l.MaxBytes))
	}
	return cmp.Or(strings.Join(parts, ", "), "no limits")
}

// drop is the messages that some limits remove at once.
type drop struct {
	first, last     uint64
	messages, bytes int64
	newest          time.Time
	// neverExpiring counts the messages that are past max_age, and stay.
	neverExpiring int64
	// unbroken is the last message that goes before the first of those.
	unbroken uint64
}

// takes reports whether a message is one of those that go.
func (d drop) takes(s *stream, m message) bool {
	return m.seq <= d.unbroken || m.seq <= d.last && !s.outlivesMaxAge(m)
}

// measure walks a stream from its oldest message as the server would under the limits, up to a sequence at most.
func (c *client) measure(ctx context.Context, s *stream, l limits, now time.Time, upTo uint64) (drop, error) {
	return c.measureUntil(ctx, s, l, now, upTo, func(message) bool { return false })
}

// measureUntil also ends at the first message that the limits would take and that must stay.
func (c *client) measureUntil(ctx context.Context, s *stream, l limits, now time.Time, upTo uint64, stays func(message) bool) (d drop, err error) {
	messages, size := int64(s.State.Msgs), int64(s.State.Bytes)
	over := func() bool {
		return l.MaxMessages > 0 && messages > l.MaxMessages || l.MaxBytes > 0 && size > l.MaxBytes
	}
	old := func(t time.Time) bool { return l.MaxAge > 0 && !t.After(now.Add(-l.MaxAge)) }
	if messages == 0 || !over() && !old(s.State.FirstTime) {
		return d, nil
	}
	seen := s.before()
	err = c.eachHeader(ctx, s, seen, upTo, func(m message) error {
		// What the old limits have removed since the stream was counted does not count either.
		if seen == s.before() && s.State.NumDeleted == 0 {
			messages -= int64(m.seq - seen - 1)
		}
		seen = m.seq
		if !over() && !old(m.time) || stays(m) {
			return retention.ErrEnough
		}
		if !over() && s.outlivesMaxAge(m) {
			d.neverExpiring++
			return nil
		}
		if d.neverExpiring == 0 {
			d.unbroken = m.seq
		}
		messages, size = messages-1, size-s.size(m)
		d.first, d.last, d.newest = cmp.Or(d.first, m.seq), m.seq, m.time
		d.messages, d.bytes = d.messages+1, d.bytes+s.size(m)
		return nil
	})
	return d, err
}

// update sends the server's own config back with only the limits changed, and returns the stream as it is afterwards.
func (c *client) update(ctx context.Context, run retention.Run, was covered) (*stream, error) {
	want, raw := was.rule.want, maps.Clone(was.Raw)
	changes := map[string]int64{"max_age": int64(want.MaxAge), "max_msgs": want.MaxMessages, "max_bytes": want.MaxBytes}
	if want.MaxAge > 0 && was.DuplicateWindow > want.MaxAge { // the server refuses the one without the other
		changes["duplicate_window"] = int64(want.MaxAge)
	}
	for key, value := range changes {
		if value != 0 {
			raw[key] = strconv.AppendInt(nil, value, 10)
		}
	}
	if want.MaxAge == unlimited { // the server takes -1 only for the other two
		raw["max_age"] = []byte("0")
	}
	if _, err := callOnce[struct{}](ctx, c, "STREAM.UPDATE."+was.Name, raw); err != nil {
		return nil, err
	}
	is, err := c.reload(ctx, was.stream)
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		if _, ours := changes[key]; !ours && key != "metadata" && !bytes.Equal(raw[key], is.Raw[key]) {
			run.Warnf("setting_changed", "The setting %s of stream %s changed while keeptil set the limits. Check it with `nats stream info`.", key, was.Name)
		}
	}
	return is, nil
}

// purge deletes a stream's messages up to a sequence.
func (c *client) purge(ctx context.Context, s *stream, upTo uint64) error {
	_, err := callOnce[struct{}](ctx, c, "STREAM.PURGE."+s.Name, purgeRequest{Before: upTo + 1})
	return err
}

func (c covered) facts() map[string]string {
	return map[string]string{"stream": c.Name, "limits_were": c.limits().String(), "limits": c.want().String()}
}
