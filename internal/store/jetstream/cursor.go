package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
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
	// Store and Location say who wrote the memo; see identity.
	Store    string `json:"store"`
	Location string `json:"location"`
}

func (c covered) memoKey() string { return c.Name + "/" + c.version() + "/" + c.rule.Archive.To }

func (r *rule) sinceKey() string { return fmt.Sprint(sinceMemo, r.Archive.To, "/", r.Match) }

// load reports whether there is such a memo.
func load[T any](ctx context.Context, run retention.Run, key string, into *T) (bool, error) {
	memos, err := run.Memos.Load(ctx, key)
	if err != nil || memos[key] == "" {
		return false, err
	}
	return true, json.Unmarshal([]byte(memos[key]), into)
}

// save is not cancelled: a memo says what has already happened.
func save[T any](ctx context.Context, run retention.Run, key string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return run.Memos.Save(context.WithoutCancel(ctx), map[string]string{key: string(text)})
}

// position is where archiving must go on, with what was lost before that.
type position struct {
	cursor
	gaps []retention.Gap
}

const reasonRemoved = "they were removed from the stream"

// position only reads.
func (s *store) position(ctx context.Context, run retention.Run, c covered) (p position, err error) {
	known, err := load(ctx, run, cursorMemo+c.memoKey(), &p.cursor)
	if err == nil && !known {
		known, err = s.inherit(ctx, run, c, &p.cursor)
	}
	if err != nil {
		return p, err
	}
	var reset bool
	if known {
		reset, err = s.wasReset(ctx, c, p.cursor)
	} else {
		p.Seen, err = start(ctx, run, c)
	}
	if reset {
		p.gaps = append(p.gaps, retention.Gap{Reason: "the stream was reset, or restored from a backup", From: p.Time, To: c.Now})
		p.cursor = cursor{Seen: c.before()}
	}
	if subjects := c.rule.Archive.Subjects.String(); subjects != p.Subjects {
		p.Copied, p.Subjects = 0, subjects
	}
	p.Store, p.Location = run.Store, s.Location()
	p.passTo(c, c.before(), c.State.FirstTime)
	return p, err
}

// start is where a stream that is seen for the first time begins. What a stream lost before
// the rule was first applied is no gap, but one that was made since then owes all its messages.
func start(ctx context.Context, run retention.Run, c covered) (uint64, error) {
	var since time.Time
	known, err := load(ctx, run, c.rule.sinceKey(), &since)
	if known && c.Created.After(since) && c.Mirror == nil {
		return max(c.FirstSeq, 1) - 1, err
	}
	return c.before(), err
}

// wasReset notices a stream that kept its creation time and lost its history.
func (s *store) wasReset(ctx context.Context, c covered, at cursor) (bool, error) {
	if c.State.LastSeq < at.Seen {
		// Another process may have moved the cursor since the stream was read.
		fresh, err := s.again(ctx, c.stream)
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
