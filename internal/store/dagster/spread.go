package dagster

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// maxParts bounds the parts of a scan, each of which loads all the summaries.
const maxParts = 64

// idSpan is a part of the log: whole ranges, from First to Last.
type idSpan struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	// The summaries of ranges from Low to High are this part's to remove. Together the parts leave none out.
	Low  int64 `json:"low"`
	High int64 `json:"high"`
}

// Split cuts a server's log by id. A SQLite instance is files on one machine, and stays whole.
func (s *store) Split(ctx context.Context, _ retention.Run) (parts []retention.Part, err error) {
	if s.Home != "" {
		return nil, nil
	}
	ends, err := query(ctx, s.central, func(e *idSpan) []any { return []any{&e.First, &e.Last} },
		"SELECT COALESCE(MIN(id), 0), COALESCE(MAX(id), 0) FROM event_logs WHERE id >= 0")
	if err != nil {
		return nil, err
	}
	first, end := ends[0].First-ends[0].First%rangeSize, ends[0].Last
	width := ((end-first)/rangeSize/maxParts + 1) * rangeSize
	for low := int64(0); ; {
		span := idSpan{First: first, Last: first + min(width-1, end-first), Low: low, High: math.MaxInt64}
		if span.Last < end {
			span.High = span.Last
		}
		data, err := json.Marshal(span)
		parts = append(parts, retention.Part{Name: fmt.Sprintf("ids %d to %d", span.First, span.Last), Stages: []string{stage{s}.Info().Name}, Data: data})
		if err != nil || span.Last == end {
			return parts, err
		}
		first, low = span.Last+1, span.Last+1
	}
}

func (s *store) ScanPart(ctx context.Context, run retention.Run, _ string, part retention.Part, _ retention.Worker) iter.Seq2[retention.Batch, error] {
	return s.scanning(ctx, run, func(sc *scanner) error {
		var span idSpan
		if err := json.Unmarshal(part.Data, &span); err != nil {
			return err
		}
		return sc.scanSpan(ctx, span)
	})
}

func (s *scanner) scanSpan(ctx context.Context, span idSpan) error {
	maps.DeleteFunc(s.memos, func(key, _ string) bool {
		first, err := strconv.ParseInt(strings.TrimPrefix(key, summaryPrefix+"/"), 10, 64)
		return err != nil || first < span.Low || first > span.High
	})
	err := s.scanRanges(ctx, s.central, idRange{span.First, span.Last}, func(summary, bool) {})
	if err != nil {
		return err
	}
	for key := range s.memos {
		s.out.mark(key, "")
	}
	if s.findings.report(s.run); span.Low == 0 {
		if s.space, err = s.central.space(ctx); err != nil {
			return err
		}
		s.space.report(s.run, s.Config)
	}
	return s.out.flush()
}

func (s *store) Sharing(string) retention.Sharing {
	if s.Home != "" {
		return retention.Unshared
	}
	return retention.ByBatch
}

// sharer leaves giving space back to Finish.
type sharer struct{ *applier }

func (s sharer) Close(context.Context) error { return s.lag.close() }

func (s *store) OpenShare(ctx context.Context, run retention.Run, _ retention.Stage, _ json.RawMessage, _ retention.Scratch) (retention.Applier, error) {
	a, err := s.newApplier(ctx, run)
	return retention.Applier{Check: a.Check, Export: a.Export, Act: a.Act, Close: sharer{a}.Close}, err
}

// Finish gives space back, once for all the workers.
func (s *store) Finish(ctx context.Context, run retention.Run, _ string, done retention.Tally) error {
	if s.Home != "" {
		return nil
	}
	a, err := s.newApplier(ctx, run)
	if err != nil {
		return err
	}
	a.freed[""] = done.Bytes
	return a.Close(context.WithoutCancel(ctx))
}
