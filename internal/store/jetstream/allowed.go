package jetstream

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// allowed is the part of a rule's limits that a stream may be given. A limit is withheld if it would
// make the stream refuse its publishers, or drop what a keep_at_least obligation covers.
type allowed struct {
	// covered has a rule with only the limits that may be set.
	covered
	// withheld are the rule's other limits, and reasons say why.
	withheld limits
	reasons  []string
	// byPurge are those of them that keeptil enforces by a purge, which can stop at a message where the server cannot.
	byPurge limits
	// raise are new values for limits that do such harm already.
	raise    limits
	minimums retention.Minimums
	rate     rate
}

func (s *store) allowedLimits(ctx context.Context, run retention.Run, c covered) (allowed, error) {
	h, err := loadHistory(ctx, run, c.stream)
	p := allowed{covered: c.withLimits(c.rule.want), minimums: minimumsOn(run, c.Name), rate: h.rate(c.stream)}
	if err != nil || c.Sealed || !c.refusesWhenFull() && len(p.minimums) == 0 {
		return p, err
	}
	perSecond := c.expectedRate(p.rate)
	p.spareYoungFromMaxAge(run)
	if c.refusesWhenFull() {
		p.sparePublishers(perSecond)
		return p, nil
	}
	err = s.spareYoungFromCapacity(ctx, run, &p, perSecond)
	return p, err
}

func (p *allowed) withhold(l limits, reason string) {
	if l == (limits{}) {
		return
	}
	p.withheld = p.withheld.or(l)
	p.rule.want = p.rule.want.without(l)
	p.reasons = storekit.Union(p.reasons, reason)
}

// afterRun is the stream with all the limits that a run gives it.
func (p allowed) afterRun() covered { return p.withLimits(p.raise.or(p.rule.want)) }

func (p allowed) reason() string { return strings.Join(p.reasons, " and ") }

func (p allowed) warnOfWithheld(run retention.Run) {
	if slices.Contains(p.reasons, p.reasonRefuses()) {
		run.Warnf("withheld", "Stream %s will not get %s, since it has discard: new and would then refuse your application's writes. Set discard: old on the stream, or change rule %s.", p.Name, p.withheld, p.rule.Name)
		return
	}
	run.Warnf("withheld", "Stream %s will not get %s, which would break %s. Raise that limit in rule %s, or archive the stream.", p.Name, p.withheld, p.reason(), p.rule.Name)
}

func (s *stream) reasonRefuses() string {
	return "stream " + s.Name + " has discard: new, so the limit would make it refuse messages"
}

// refusesWhenFull is true for a stream on which only max_age removes messages.
func (s *stream) refusesWhenFull() bool { return s.Discard == "new" && !s.Sealed }

// sparePublishers withholds or raises the limits under which a stream with discard: new would refuse messages.
func (p *allowed) sparePublishers(perSecond float64) {
	// A stream cannot grow past its limit, so one that is over it was left so by an update.
	messages, size := int64(p.State.Msgs), int64(p.State.Bytes)
	var overfull limits
	if p.MaxMessages > 0 && messages > p.MaxMessages && p.rule.want.MaxMessages != 0 && p.rule.want.MaxMessages <= messages {
		overfull.MaxMessages = p.rule.want.MaxMessages
		p.raise.MaxMessages = unlimited
	}
	if p.MaxBytes > 0 && size > p.MaxBytes && p.rule.want.MaxBytes != 0 && p.rule.want.MaxBytes <= size {
		overfull.MaxBytes = p.rule.want.MaxBytes
		p.raise.MaxBytes = unlimited
	}
	p.withhold(overfull.or(p.lowered().capacity()), p.reasonRefuses())

	// Messages that stay longer take more room, and hold a subject's places for longer.
	after := p.afterRun().want()
	longer := p.MaxAge > 0 && (after.MaxAge == 0 || after.MaxAge > p.MaxAge)
	fills := after.capacity() != limits{} && (after.MaxAge == 0 || p.timeToFill(after, perSecond) < after.MaxAge)
	if longer && (fills || p.RefusesPerSubject) {
		p.raise.MaxAge = 0
		p.withhold(limits{MaxAge: p.rule.want.MaxAge}, p.reasonRefuses())
	}
}

// expectedRate is the measured rate. Before there is one, it takes what little has arrived for a minute's worth.
func (s *stream) expectedRate(sampled rate) float64 {
	if s.State.Msgs == 0 {
		return 1 / max(s.Now.Sub(s.Created).Seconds(), rateSeconds)
	}
	if !s.hasRate() {
		return float64(s.State.Msgs) / rateSeconds
	}
	return sampled.perSecond
}

// A rate is too rough to forecast from until a stream has this many messages, or one this old.
const (
	rateMessages = 100
	rateSeconds  = 60
)

func (s *stream) hasRate() bool {
	return s.State.Msgs >= rateMessages || s.State.Msgs > 0 && s.Now.Sub(s.State.FirstTime).Seconds() >= rateSeconds
}

// guessedSize stands for the size of a message while a stream has none.
const guessedSize = 1024

// timeToFill is how long it takes to fill the room that some limits give.
func (s *stream) timeToFill(l limits, perSecond float64) time.Duration {
	room, size := math.Inf(1), float64(guessedSize)
	if s.State.Msgs > 0 {
		size = float64(s.State.Bytes) / float64(s.State.Msgs)
	}
	if l.MaxMessages > 0 {
		room = float64(l.MaxMessages)
	}
	if l.MaxBytes > 0 {
		room = min(room, float64(l.MaxBytes)/size)
	}
	return seconds(room / perSecond)
}
