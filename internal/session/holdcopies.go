package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
)

// Copies wait in memory until there are enough for a segment.
const (
	maxWaitingCopies = 10_000
	maxWaitingBytes  = 16 << 20
)

// holdCopier implements retention.HoldCopies, for one call of Enforce.
type holdCopier struct {
	session *Session
	ctx     context.Context
	ledger  *copyLedger

	// waiting has the next segment of each rule.
	waiting        map[string]*waitingCopies
	records, bytes int
	// err is the first failure. It fails the call even if the kind ignores it.
	err error
}

type waitingCopies struct {
	records []retention.Record
	holds   map[string]bool
	// versions are those of the records that can change.
	versions []version
}

func (s *Session) newHoldCopier(ctx context.Context) (*holdCopier, error) {
	ledger, err := s.loadCopyLedger(ctx)
	return &holdCopier{session: s, ctx: ctx, ledger: ledger, waiting: map[string]*waitingCopies{}}, err
}

func (c *holdCopier) Lost() bool { return len(c.ledger.lost) > 0 }

func (c *holdCopier) Add(rule string, hold retention.Hold, record retention.Record) error {
	v := versionOf(record)
	if c.err != nil || c.ledger.hasLatest(v) || c.refuses(hold, record) {
		return c.err
	}
	c.ledger.note(v)
	segment := c.waitingFor(rule)
	segment.versions = append(segment.versions, v)
	return c.Append(rule, hold, record)
}

// refuses reports a record that is too large to copy. The others are still copied.
func (c *holdCopier) refuses(hold retention.Hold, record retention.Record) bool {
	err := c.session.Margins.CheckSize(record)
	if err != nil {
		c.session.Run.Failf("held_too_large", "hold %s has no copy of one item, since %v", hold.Name, err)
	}
	return err != nil
}

func (c *holdCopier) waitingFor(rule string) *waitingCopies {
	if c.waiting[rule] == nil {
		c.waiting[rule] = &waitingCopies{holds: map[string]bool{}}
	}
	return c.waiting[rule]
}

func (c *holdCopier) Append(rule string, hold retention.Hold, record retention.Record) error {
	if c.err != nil || c.refuses(hold, record) {
		return c.err
	}
	record.Data = slices.Clone(record.Data)
	segment := c.waitingFor(rule)
	segment.records = append(segment.records, record)
	segment.holds[hold.ID] = true
	c.records++
	c.bytes += record.Size()
	if c.records < maxWaitingCopies && c.bytes < maxWaitingBytes {
		return nil
	}
	return c.Flush()
}

func (c *holdCopier) Flush() error {
	for _, rule := range slices.Sorted(maps.Keys(c.waiting)) {
		if c.err == nil {
			c.err = c.write(rule, c.waiting[rule])
		}
	}
	clear(c.waiting)
	c.records = 0
	c.bytes = 0
	return c.err
}

func (c *holdCopier) write(rule string, copies *waitingCopies) error {
	s := c.session
	origin := s.origin(archive.HoldCopiesOf(rule))
	origin.Holds = slices.Sorted(maps.Keys(copies.holds))
	m, err := s.writeSegment(c.ctx, s.Run.HoldArchive, origin, func(to retention.Segment) error {
		for _, record := range copies.records {
			if err := to.Add(record); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.rememberVersions(c.ctx, s.Run.HoldArchive, *m, copies.versions)
}
