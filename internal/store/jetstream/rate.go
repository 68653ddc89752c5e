package jetstream

import (
	"context"
	"time"
)

// rate is how many messages a second arrived over some time.
type rate struct {
	perSecond float64
	over      time.Duration
	// after is the sequence at which the measuring starts.
	after uint64
	// isSteady is set once the sample is known to be long and even enough to advise from.
	isSteady bool
}

// rate measures from the older sample if that is an hour old, else from the stream's oldest message.
func (h history) rate(s *stream) rate {
	from := h.Older
	if s.Now.Sub(from.Time) < time.Hour {
		from = sample{s.State.FirstSeq, s.State.FirstTime}
	}
	over := s.Now.Sub(from.Time)
	if s.State.Msgs == 0 || over <= 0 {
		return rate{}
	}
	return rate{perSecond: float64(s.State.LastSeq-from.Seq) / over.Seconds(), over: over, after: from.Seq}
}

const (
	// steadyOver is the shortest sample that keeptil advises from.
	steadyOver = time.Hour
	// burstFactor is how many times faster than the average a burst is. Office hours are about four times as fast.
	burstFactor = 10
)

// judge finds out whether a rate is steady. It is not if the sample is short, or if half of its messages came in a burst.
func (c *client) judge(ctx context.Context, s *stream, r rate) (rate, error) {
	if r.over < steadyOver || s.State.LastSeq-r.after < rateMessages {
		return r, nil
	}
	// Only the messages that are still there tell when they came.
	first := max(r.after, s.before())
	quarter := (s.State.LastSeq - first) / 4
	early, err := c.next(ctx, s.Name, first+quarter)
	if early == nil {
		return r, err
	}
	late, err := c.next(ctx, s.Name, first+3*quarter)
	if late == nil {
		return r, err
	}
	r.isSteady = r.explains(*early, *late)
	return r, nil
}

// explains reports whether the messages between two came at something like this rate.
func (r rate) explains(early, late message) bool {
	return late.seq > early.seq && float64(late.seq-early.seq) <= burstFactor*r.perSecond*late.time.Sub(early.time).Seconds()
}
