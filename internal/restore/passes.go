package restore

import (
	"context"
	"fmt"
	"math/big"
	"strings"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// A chunk is what a store is handed at once.
const (
	chunkRecords = 1000
	chunkBytes   = 4 << 20
)

// namedRecords is how many postponed records an error names.
const namedRecords = 5

// writer hands the records of an answer to a store.
type writer struct {
	session *session.Session
	answer  *archive.Answer
	request retention.Restoration
	total   *retention.Restored
}

// postponed are the records that a pass left for the next one. They stay on disk, since there can be any number of them.
type postponed struct {
	// positions has a bit for each record of the answer.
	positions big.Int
	count     int
	names     []string
}

// writeAll goes through the answer again for as long as that lets more of the postponed records in.
func (w *writer) writeAll(ctx context.Context) error {
	var left *postponed
	for {
		before := w.total.Written
		next, err := w.pass(ctx, left)
		if err != nil || next.count == 0 {
			return err
		}
		if w.total.Written == before {
			return next.failure()
		}
		left = next
	}
}

func (p *postponed) add(position int, record retention.Record) {
	p.positions.SetBit(&p.positions, position, 1)
	p.count++
	if len(p.names) < namedRecords {
		p.names = append(p.names, string(record.Name))
	}
}

func (p *postponed) failure() error {
	names := strings.Join(p.names, ", ")
	if p.count > len(p.names) {
		names += fmt.Sprintf(" and %d more", p.count-len(p.names))
	}
	return fmt.Errorf("not restored, for want of a row that is neither in the database nor among the chosen records: %s", names)
}

// chunk is the records that are gathered for the store, with the segment and the position in the answer of each.
type chunk struct {
	records   []retention.Record
	bytes     int
	sources   map[retention.ID]string
	positions map[retention.ID]int
}

func newChunk() chunk {
	return chunk{sources: map[retention.ID]string{}, positions: map[retention.ID]int{}}
}

// pass hands over the records that an earlier pass postponed, or all of them if there was none.
func (w *writer) pass(ctx context.Context, earlier *postponed) (*postponed, error) {
	left := &postponed{}
	next := newChunk()
	position := -1
	isBeingErased := w.session.BeingErased()
	err := w.answer.Each(ctx, func(found archive.Found) error {
		position++
		if earlier != nil && earlier.positions.Bit(position) == 0 {
			return nil
		}
		isErased, err := isBeingErased(found.Record)
		if isErased {
			w.session.Run.Warnf("being_erased", "The records of people whose erasure is requested were left out. Run `keeptil erase list` to see the requests.")
		}
		if err != nil || isErased {
			return err
		}
		next.records = append(next.records, found.Record)
		next.bytes += found.Size()
		next.sources[found.ID] = found.Segment
		next.positions[found.ID] = position
		if len(next.records) < chunkRecords && next.bytes < chunkBytes {
			return nil
		}
		full := next
		next = newChunk()
		return w.write(ctx, full, left)
	})
	if err == nil && len(next.records) > 0 {
		err = w.write(ctx, next, left)
	}
	return left, err
}

func (w *writer) write(ctx context.Context, c chunk, left *postponed) error {
	s := w.session
	request := w.request
	request.Remember = func(ctx context.Context, records []retention.Record) error {
		return s.RememberRestored(ctx, records, c.sources, request.Until)
	}
	request.Postpone = func(record retention.Record) { left.add(c.positions[record.ID], record) }
	restored, err := s.Features.Restore(ctx, s.Run, c.records, request)
	w.total.Written += restored.Written
	w.total.Present += restored.Present
	s.ShowProgress(session.Progress{Store: s.Config.Name, Stage: "restore", Done: w.total.Written + w.total.Present, Total: w.answer.Records})
	return err
}
