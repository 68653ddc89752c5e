package jetstream

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// A segment ends at whichever comes first.
const (
	segmentMessages = 200_000
	segmentBytes    = 256 << 20
)

// copying is one pass that puts some of a stream's messages in its archive, a segment at a time.
type copying struct {
	covered
	upTo   uint64
	filter string
	// reached is told where the pass stands once a segment is safe.
	reached func(position) error
}

// copy returns how many messages it archived.
func (s *store) copy(ctx context.Context, run retention.Run, job copying, at position) (total int64, err error) {
	for first := true; first || at.Copied < job.upTo; first = false {
		var next position
		var copied int64
		err := run.Copy(ctx, job.rule.archiveName(), job.Name, func(to retention.Segment) (err error) {
			next = position{cursor: at.cursor, gaps: slices.Clone(at.gaps), erased: at.erased}
			copied, err = s.fill(ctx, run, job, &next, to)
			return err
		})
		if err == nil {
			at, total = position{cursor: next.cursor, erased: at.erased}, total+copied
			err = job.reached(at)
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

func (s *store) fill(ctx context.Context, run retention.Run, job copying, at *position, to retention.Segment) (copied int64, err error) {
	var bytes int
	var full bool
	var skipped sequences
	isToBeErased := s.erasureTest(ctx, run, job.stream)
	err = reading{client: s.client, stream: job.stream, after: at.Copied, upTo: job.upTo, visit: func(m message) error {
		at.passTo(job.covered, m.seq-1, m.time)
		at.Copied = m.seq
		if m.seq > at.Seen {
			at.Seen, at.Time = m.seq, m.time
		}
		if !job.rule.Archive.Subjects.match(m.subject) {
			return nil
		}
		if isToBeErased(m) {
			skipped = append(skipped, m.seq)
			return nil
		}
		record := job.record(m)
		err := to.Add(record)
		copied, bytes = copied+1, bytes+len(record.Data)
		full = copied == segmentMessages || bytes >= segmentBytes
		if full && err == nil {
			return retention.ErrEnough
		}
		return err
	}}.read(ctx)
	if err != nil {
		return 0, err
	}
	// Had the stream been replaced meanwhile, these could be the messages of two.
	job.stream, err = s.reload(ctx, job.stream)
	if err != nil {
		return 0, err
	}
	if !full {
		at.passTo(job.covered, job.upTo, job.Now)
	}
	for _, gap := range at.gaps {
		to.Gap(gap)
	}
	to.Filter(job.filter)
	return copied, job.addSkipped(ctx, run, skipped)
}

// mainCopy is the pass that a rule's archive key asks for.
func (c covered) mainCopy(upTo uint64) copying {
	subjects := c.rule.Archive.Subjects
	var filters []string
	if len(subjects) > 0 {
		filters = append(filters, "only subjects "+subjects.String())
	}
	if c.sparse() != "" {
		filters = append(filters, c.sparse())
	}
	return copying{covered: c, upTo: upTo, filter: strings.Join(filters, "; "), reached: func(position) error { return nil }}
}

// catchUp archives a stream from its cursor up to a sequence, and records what was lost on the way.
func (s *store) catchUp(ctx context.Context, run retention.Run, c covered, upTo uint64) (int64, error) {
	if err := s.copySkipped(ctx, run, c); err != nil {
		return 0, err
	}
	at, err := s.position(ctx, run, c)
	if err != nil {
		return 0, err
	}
	job := c.mainCopy(min(upTo, c.State.LastSeq))
	job.reached = func(at position) error { return save(ctx, run, cursorMemo+c.memoKey(), at.cursor) }
	if at.Copied >= job.upTo && len(at.gaps) == 0 {
		return 0, job.reached(at)
	}
	return s.copy(ctx, run, job, at)
}

// archiveNew puts all that the stream has now, and that the rule wants, in the archive.
func (s *store) archiveNew(ctx context.Context, run retention.Run, c covered) (err error) {
	if !c.rule.archived() {
		return nil
	}
	c.stream, err = s.reload(ctx, c.stream)
	if err != nil {
		return err
	}
	_, err = s.catchUp(ctx, run, c, c.State.LastSeq)
	return err
}

// verifyCopies reads back the copies of the messages up to a sequence, which may be weeks old, and makes them again if any is damaged.
func (s *store) verifyCopies(ctx context.Context, run retention.Run, c covered, upTo uint64) error {
	if !c.rule.archived() || upTo == 0 {
		return nil
	}
	if intact, err := run.Intact(ctx, c.rule.archiveName(), c.Name, c.State.FirstSeq, upTo); err != nil || intact {
		return err
	}
	copied, err := s.copy(ctx, run, c.mainCopy(upTo), position{cursor: cursor{Copied: c.before(), Seen: upTo}})
	run.Warnf("copied_again", "Stream %s had %d messages archived again, since their first copies are damaged. Run `keeptil archive verify` to check the other segments.", c.Name, copied)
	return err
}
