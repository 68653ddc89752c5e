package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// The memos. A cursor's key goes on with STREAM/CREATED/ARCHIVE.
const (
	cursorMemo = "cursor/"
	// sinceMemo, for each rule's patterns, is when archiving began.
	sinceMemo = "since/"
)

// cursor is how far a stream has been archived.
type cursor struct {
	// Copied is the sequence up to which the messages that Subjects select are in the archive.
	Copied   uint64 `json:"copied"`
	Subjects string `json:"subjects,omitempty"`
	// Seen is the sequence up to which each message was read, or is in a recorded gap.
	// It is past Copied while a stream is read again for other subjects.
	Seen uint64 `json:"seen"`
	// Time is that of the last message seen.
	Time time.Time `json:"time,omitzero"`
	storekit.Author
}

func (c covered) memoKey() string { return c.Name + "/" + c.version() + "/" + c.rule.Archive.To }

func (r *rule) sinceKey() string { return fmt.Sprint(sinceMemo, r.Archive.To, "/", r.Match) }

// save is not cancelled, since a memo says what has already happened.
func save[T any](ctx context.Context, run retention.Run, key string, value T) error {
	return storekit.SaveJSON(context.WithoutCancel(ctx), run.Memos, key, value)
}

// position is where archiving must go on, with what was lost before that.
type position struct {
	cursor
	gaps []retention.Gap
	// known is false until a run has saved the cursor.
	known bool
	// erased are the holes that are no gaps.
	erased sequences
}

const reasonRemoved = "they were removed from the stream"

// position finds where a stream's archiving stands, and saves nothing.
func (s *store) position(ctx context.Context, run retention.Run, c covered) (p position, err error) {
	p.cursor, p.known, err = storekit.LoadOneJSON[cursor](ctx, run.Memos, cursorMemo+c.memoKey())
	if err == nil && !p.known {
		p.cursor, p.known, err = s.inherit(ctx, run, c)
	}
	if err != nil {
		return p, err
	}
	p.erased, err = loadErased(ctx, run, c.stream)
	if err != nil {
		return p, err
	}
	var reset bool
	if p.known {
		reset, err = s.wasReset(ctx, c, p.cursor)
	} else {
		p.Seen, err = start(ctx, run, c)
	}
	if reset {
		p.gaps = append(p.gaps, retention.Gap{Reason: "the stream was reset, or restored from a backup", From: p.Time, To: c.Now})
		p.cursor = cursor{Seen: c.before()}
		p.erased = nil
	}
	subjects := c.rule.Archive.Subjects.String()
	if subjects != p.Subjects {
		p.Copied, p.Subjects = 0, subjects
	}
	p.Author = s.author(run)
	p.passTo(c, c.before(), c.State.FirstTime)
	return p, err
}

// start is where a stream that is seen for the first time begins. What a stream lost before
// the rule was first applied is no gap, but one that was made since then should have all its messages archived.
func start(ctx context.Context, run retention.Run, c covered) (uint64, error) {
	since, known, err := storekit.LoadOneJSON[time.Time](ctx, run.Memos, c.rule.sinceKey())
	if known && c.Created.After(since) {
		return c.startsAfter(), err
	}
	return c.before(), err
}

// wasReset notices a stream that kept its creation time and lost its history.
func (s *store) wasReset(ctx context.Context, c covered, at cursor) (bool, error) {
	if c.State.LastSeq < at.Seen {
		// Another process may have moved the cursor since the stream was read.
		fresh, err := s.reload(ctx, c.stream)
		if err != nil || fresh.State.LastSeq < at.Seen {
			return err == nil, err
		}
	}
	if at.Time.IsZero() || at.Seen <= c.before() {
		return false, nil
	}
	m, err := s.next(ctx, c.Name, at.Seen-1)
	return m != nil && m.seq == at.Seen && !m.time.Equal(at.Time), err
}

// maxGaps bounds a manifest. The last gap takes in all the later ones.
const maxGaps = 100

// passTo moves over sequences that have no message. next is the time of the message after them, if there is one.
func (p *position) passTo(c covered, seq uint64, next time.Time) {
	p.Copied = max(p.Copied, seq)
	for _, erased := range p.erased.between(p.Seen, seq) {
		p.loseUpTo(c, erased-1, next)
		p.Seen = erased
	}
	p.loseUpTo(c, seq, next)
}

// loseUpTo records the sequences that have not been seen as a gap.
func (p *position) loseUpTo(c covered, seq uint64, next time.Time) {
	if seq <= p.Seen {
		return
	}
	gap := retention.Gap{Reason: reasonRemoved, Count: int64(seq - p.Seen), FirstSeq: p.Seen + 1, LastSeq: seq, From: p.Time, To: next}
	if next.Unix() <= 0 { // an empty stream's first time is zero, or 1970
		gap.To = c.Now
	}
	p.Seen = seq
	if len(p.gaps) == maxGaps {
		last := &p.gaps[maxGaps-1]
		last.Count, last.LastSeq, last.To = last.Count+gap.Count, gap.LastSeq, gap.To
	} else if c.sparse() == "" {
		p.gaps = append(p.gaps, gap)
	}
}

// sparse says why a stream's sequence has holes by design, so that a loss cannot be told from them.
func (s *stream) sparse() string {
	switch {
	case s.isQueue():
		return s.queueKind() + ", so what was consumed or dropped between two runs is missing"
	case s.Mirror != nil && (s.Mirror.Filter != "" || len(s.Mirror.Transforms) > 0):
		return "a mirror of part of " + s.Mirror.Name + ", so what it dropped between two runs cannot be told"
	}
	return ""
}
