package jetstream

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (s *store) isCopying(stage string) bool { return stage == copyStage{store: s}.Info().Name }

// erasureParts bounds the parts of an erasure's scan, each of which reads the config of every stream.
const erasureParts = 32

// splitErasure shares out the streams that can have someone's messages. A part has no name, since a stream's can be a person's.
func (s *store) splitErasure(ctx context.Context, run retention.Run) (parts []retention.Part) {
	if len(s.Personal) == 0 || run.Erasing.Len() == 0 {
		return nil
	}
	f, err := s.newFinder(ctx, run, run.Erasing)
	if err != nil { // the stage is then scanned whole, which reports it and lets the archiving go on
		return nil
	}
	names := storekit.Map(f.reached(), func(c covered) string { return c.Name })
	for some := range slices.Chunk(names, len(names)/erasureParts+1) {
		parts = append(parts, retention.Part{Stages: []string{retention.ErasureRule}, Data: storekit.Encode(some)})
	}
	return parts
}

// Split gives each covered stream a part, named after it.
func (s *store) Split(ctx context.Context, run retention.Run) ([]retention.Part, error) {
	parts := s.splitErasure(ctx, run)
	names, err := s.streamNames(ctx)
	for _, name := range names {
		if s.ruleFor(name) != nil && !isMarker(name) {
			parts = append(parts, retention.Part{Name: name, Stages: []string{copyStage{store: s}.Info().Name, limitStage{s}.Info().Name}})
		}
	}
	return parts, err
}

// ScanPart leaves streams that have vanished to Finish.
func (s *store) ScanPart(ctx context.Context, run retention.Run, stage string, part retention.Part, _ retention.Worker, emit retention.Emit) error {
	if stage == retention.ErasureRule {
		var names []string
		if err := json.Unmarshal(part.Data, &names); err != nil {
			return err
		}
		return erasureStage{s}.scanStreams(ctx, run, func(c covered) bool { return slices.Contains(names, c.Name) }, emit)
	}
	wanted, plan := hasLimits, limitStage{s}.plan
	if s.isCopying(stage) {
		wanted, plan = hasArchive, copyStage{store: s}.plan
	}
	return s.visitOne(ctx, run, part.Name, wanted, func(c covered) error { return plan(ctx, run, c, emit) })
}

// Sharing keeps each stream, and so its cursor, with one worker.
func (*store) Sharing(string) retention.Sharing { return retention.ByScope }

func (s *store) OpenShare(ctx context.Context, run retention.Run, stage retention.Stage, _ json.RawMessage, _ retention.Scratch) (retention.Applier, error) {
	if s.isCopying(stage.Info().Name) {
		return copyStage{store: s}.applier(run), nil
	}
	return stage.Open(ctx, run)
}

// Finish does what opening the archive stage does for all streams, once no worker is moving a cursor.
func (s *store) Finish(ctx context.Context, run retention.Run, stage string, _ retention.Tally) (err error) {
	if s.isCopying(stage) {
		_, err = copyStage{store: s}.Open(ctx, run)
	}
	return err
}
