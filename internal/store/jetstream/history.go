package jetstream

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// historyMemo goes on with STREAM/CREATED.
const historyMemo = "sample/"

// history is what plans have seen of a stream. The server remembers neither its rate nor what it has dropped.
type history struct {
	// Older is one to two days old, once there is a sample so old.
	Older sample `json:"older"`
	Newer sample `json:"newer"`
	// Last is the stream at the last plan.
	Last extent        `json:"last,omitzero"`
	Lost storekit.Loss `json:"lost,omitzero"`
	storekit.Author
}

// sample is a stream's last sequence at some time.
type sample struct {
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
}

// extent is which messages a stream had at some time.
type extent struct {
	sample
	// Removed is the sequence before the first message.
	Removed   uint64    `json:"removed"`
	FirstTime time.Time `json:"first_time"`
	LastTime  time.Time `json:"last_time"`
	Holes     int       `json:"holes"`
}

func (s *stream) historyKey() string { return historyMemo + s.Name + "/" + s.version() }

// loadHistory brings the samples up to date, and saves nothing.
func loadHistory(ctx context.Context, run retention.Run, s *stream) (history, error) {
	h, known, err := storekit.LoadOneJSON[history](ctx, run.Memos, s.historyKey())
	now := sample{s.State.LastSeq, s.Now}
	if !known || h.Newer.Seq > now.Seq {
		h.Older, h.Newer = now, now
	} else if now.Time.Sub(h.Newer.Time) >= retention.Day {
		h.Older, h.Newer = h.Newer, now
	}
	return h, err
}

// currentHistory adds what a stream has lost since the last plan. It also returns the gaps that no run has recorded yet.
func (s *store) currentHistory(ctx context.Context, run retention.Run, c covered) (history, []retention.Gap, error) {
	h, err := loadHistory(ctx, run, c.stream)
	if err != nil {
		return h, nil, err
	}
	erased, err := loadErased(ctx, run, c.stream)
	var at position
	if err == nil && c.allArchived() {
		at, err = s.position(ctx, run, c)
	}
	if !at.known && c.sparse() == "" {
		lost := c.removedSince(h.Last, erased)
		if c.rule.archived() && !c.allArchived() {
			lost.After = time.Time{} // they may all have had the subjects that are archived
		}
		h.Lost = h.Lost.And(lost)
	}
	// No run records a gap if the rule loses its archive first, so the history remembers it too.
	for _, gap := range at.gaps {
		h.Lost = h.Lost.And(storekit.Loss{Before: gap.To})
	}
	h.Last = extent{sample{c.State.LastSeq, c.Now}, c.before(), c.State.FirstTime, c.State.LastTime, c.holes(erased)}
	h.Author = s.author(run)
	return h, at.gaps, err
}

// holes counts the messages that are missing between a stream's first and last, and were not erased on request.
func (s *stream) holes(erased sequences) int {
	return max(s.State.NumDeleted-len(erased.between(s.before(), s.State.LastSeq)), 0)
}

// removedSince tells what it can of the messages that have left a stream since an earlier look, or else since it was made.
func (c covered) removedSince(was extent, erased sequences) (lost storekit.Loss) {
	if was.Time.IsZero() {
		start := c.startsAfter()
		was = extent{sample: sample{start, c.Created}, Removed: start}
	}
	if c.holes(erased) > was.Holes && !c.AllowTTL { // behind a message that never expires, max_age leaves holes too
		lost = storekit.Loss{After: c.State.FirstTime, Before: c.State.LastTime}
	}
	if c.before() <= was.Removed+uint64(len(erased.between(was.Removed, c.before()))) {
		return lost
	}
	if c.State.Msgs == 0 {
		return storekit.Loss{After: c.State.LastTime, Before: c.State.LastTime}
	}
	oldest := storekit.Loss{After: was.FirstTime, Before: c.State.FirstTime}
	if c.before() > was.Seq {
		oldest.After = was.Time
	} else if c.before() == was.Seq {
		oldest.After = was.LastTime
	}
	if oldest.After.After(oldest.Before) { // a mirror has older messages than itself, as has a stream whose creation time has changed
		oldest.After = time.Time{}
	}
	// Where no limit on size binds, max_age took them.
	w := c.withLimits(limits{}).window(rate{})
	expired := c.Now.Add(-c.MaxAge)
	if c.MaxAge > 0 && (!w.full || w.rejects) && expired.Before(oldest.Before) {
		oldest.Before = expired
	}
	return lost.And(oldest)
}

// lossesOfDeleted returns, by name, what went with the streams that a plan has seen and that are not among the present ones.
func (s *store) lossesOfDeleted(ctx context.Context, run retention.Run, present []covered) (map[string]storekit.Loss, error) {
	histories, err := storekit.LoadJSON[history](ctx, run.Memos, historyMemo)
	for _, c := range present {
		delete(histories, strings.TrimPrefix(c.historyKey(), historyMemo))
	}
	losses := map[string]storekit.Loss{}
	for key, h := range histories {
		if !h.IsAuthor(s.author(run)) {
			continue
		}
		name, _, _ := strings.Cut(key, "/")
		// A stream that still has messages from then has only changed its creation time; see continues.
		continues := slices.ContainsFunc(present, func(c covered) bool {
			return c.Name == name && c.State.Msgs > 0 && !c.State.FirstTime.After(h.Last.LastTime)
		})
		switch {
		case continues:
		case s.ruleFor(name).archived():
			h.Lost = h.Lost.And(storekit.Loss{Before: h.Last.LastTime})
		default:
			h.Lost = h.Lost.And(storekit.Loss{After: h.Last.LastTime, Before: h.Last.LastTime})
		}
		losses[name] = losses[name].And(h.Lost)
	}
	return losses, err
}
