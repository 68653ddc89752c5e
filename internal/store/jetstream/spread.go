package jetstream

import (
	"context"
	"encoding/json"

	"github.com/keeptil/keeptil/internal/retention"
)

func (s *store) isCopying(stage string) bool { return stage == copyStage{store: s}.Info().Name }

// Split gives each covered stream a part, named after it.
func (s *store) Split(ctx context.Context, _ retention.Run) (parts []retention.Part, err error) {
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
	wanted, plan := hasLimits, limitStage{s}.plan
	if s.isCopying(stage) {
		wanted, plan = hasArchive, copyStage{store: s}.plan
	}
	return s.visitOne(ctx, run, part.Name, wanted, func(c covered) error { return plan(ctx, run, c, emit) })
}

// Sharing keeps each stream, and so its cursor, with one worker.
func (*store) Sharing(stage string) retention.Sharing {
	if stage == retention.ErasureRule {
		return retention.Unshared
	}
	return retention.ByScope
}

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
