package dagster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// maxParts bounds the parts of a scan, each of which loads all the summaries.
const maxParts = 64

// idSpan is one worker's part of the log.
type idSpan struct {
	sqlrows.Range
	// The summaries of ranges from Low to High are this part's to remove. Together the parts leave none out.
	Low  int64 `json:"low"`
	High int64 `json:"high"`
}

// split cuts a server's log by id. A SQLite instance is files on one machine, and stays whole.
func (s *store) split(ctx context.Context, _ retention.Run) (parts []retention.Part, err error) {
	if s.Home != "" {
		return nil, nil
	}
	spans, err := s.centralLog().Split(ctx, maxParts)
	for i, ids := range spans {
		span := idSpan{Range: ids, Low: ids.First, High: ids.Last}
		if i == 0 {
			span.Low = 0
		}
		if i == len(spans)-1 {
			span.High = math.MaxInt64
		}
		name := fmt.Sprintf("ids %d to %d", ids.First, ids.Last)
		parts = append(parts, retention.Part{Name: name, Stages: []string{eventsTable}, Data: json.RawMessage(encode(span))})
	}
	return parts, err
}

func (s *store) scanPart(ctx context.Context, run retention.Run, _ string, part retention.Part, _ retention.Worker, emit retention.Emit) error {
	return s.scanning(ctx, run, emit, func(sc *scanner) error {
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
	err := s.scanRanges(ctx, s.centralLog(), span.Range, func(summary, bool) {})
	if err != nil || span.Low > 0 { // the first part reports the space for all
		return err
	}
	space, err := s.centralLog().Space(ctx)
	s.space = &space
	return err
}

func (s *store) sharing(stage string) retention.Sharing {
	if s.Home != "" || stage != eventsTable && stage != retention.ErasureRule {
		return retention.Unshared
	}
	return retention.ByBatch
}

// openShare leaves giving space back to finish.
func (s *store) openShare(ctx context.Context, run retention.Run, stage retention.Stage, _ json.RawMessage, _ retention.Scratch) (retention.Applier, error) {
	if stage.Info().Erases {
		return stage.Open(ctx, run)
	}
	a, err := s.newApplier(ctx, run)
	return retention.Applier{Check: a.check, Export: a.export, Act: a.act, Close: a.close}, err
}

// finish gives space back, once for all the workers.
func (s *store) finish(ctx context.Context, run retention.Run, stage string, done retention.Tally) error {
	if stage != eventsTable || s.sharing(stage) == retention.Unshared {
		return nil
	}
	a, err := s.newApplier(ctx, run)
	if err != nil {
		return err
	}
	a.freed[""] = done.Bytes
	return a.reclaimAndClose(context.WithoutCancel(ctx))
}
