package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// copyStage archives every new message, due or not. A batch is one stream, and its one item a range of sequences.
type copyStage struct {
	*store
	storekit.CopyOnly
}

// span is the data of an item that is a range of sequences.
type span struct {
	Last uint64 `json:"last"`
}

func lastSeq(item retention.Item) (uint64, error) {
	var planned span
	err := json.Unmarshal(item.Data, &planned)
	return planned.Last, err
}

func rangeID(stream string, first, last uint64) retention.ID {
	return retention.ID(fmt.Sprintf("%s/#%d-%d", stream, first, last))
}

func (s copyStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: "archive"}
	for _, r := range storekit.Filter(s.Streams, (*rule).archived) {
		summary := fmt.Sprintf("copy the new messages of %s to archive %s", storekit.Patterns(r.Match), r.Archive.To)
		if len(r.Archive.Subjects) > 0 {
			summary += ", skipping those outside subjects " + r.Archive.Subjects.String()
		}
		info.Rules = append(info.Rules, retention.Rule{Name: r.archiveName(), Action: retention.Archive, Archive: r.Archive.To, Summary: summary})
	}
	return info
}

func (s copyStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	var streams []covered
	err := s.visit(ctx, run, hasArchive, func(c covered) error {
		streams = append(streams, c)
		return s.plan(ctx, run, c, emit)
	})
	if err != nil {
		return err
	}
	gone, err := s.vanished(ctx, run, streams)
	for _, v := range gone {
		if !v.harmless {
			run.Warnf("gap", "The archive of stream %s will have a gap, since %s. Run `apply`, which records the gap and fails once.", v.stream, v.gap.Reason)
		}
	}
	return err
}

func (s copyStage) plan(ctx context.Context, run retention.Run, c covered, emit retention.Emit) error {
	batch := retention.Batch{Rule: c.rule.archiveName(), Scope: c.Name, Covered: int64(c.State.Msgs)}
	at, err := s.position(ctx, run, c)
	if err != nil {
		return err
	}
	for _, gap := range at.gaps {
		lost := "some messages"
		if gap.Count > 0 {
			lost = fmt.Sprintf("%d messages (sequence %d to %d)", gap.Count, gap.FirstSeq, gap.LastSeq)
		}
		run.Warnf("gap", "The archive of stream %s will lack %s, since %s. Run `apply`, which records this gap and fails once.", c.Name, lost, gap.Reason)
	}
	for _, filter := range c.rule.Archive.Subjects {
		if c.Transform == nil && len(c.Sources) == 0 && c.Mirror == nil && !slices.ContainsFunc(c.Subjects, filter.overlaps) {
			run.Warnf("subject_matches_nothing", "The filter %s will archive nothing from stream %s, which has no such subject. Correct archive.subjects in rule %s.", filter, c.Name, c.rule.Name)
		}
	}
	if at.Copied >= c.State.LastSeq {
		return emit(batch)
	}
	item := retention.Item{
		ID: rangeID(c.Name, at.Copied+1, c.State.LastSeq), Version: c.version(), Time: c.State.LastTime,
		Count: int64(min(c.State.LastSeq-at.Copied, c.State.Msgs)), Data: storekit.Encode(span{c.State.LastSeq}),
	}
	return emit(batch.With([]retention.Item{item}))
}

// Open records what was lost, and gives each stream a cursor, so that a later loss is noticed in an empty one too.
func (s copyStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	// A stream's old cursor is forgotten only once it has a new one.
	var streams []covered
	failed := map[string]bool{}
	err := s.visit(ctx, run, hasArchive, func(c covered) error {
		streams = append(streams, c)
		_, err := s.catchUp(ctx, run, c, 0)
		failed[c.Name] = err != nil
		return err
	})
	if err != nil {
		return retention.Applier{}, err
	}
	gone, err := s.vanished(ctx, run, streams)
	if err != nil {
		return retention.Applier{}, err
	}
	for _, v := range gone {
		if failed[v.stream] {
			continue
		}
		if err := s.failStream(ctx, run, v.stream, v.record(ctx, run)); err != nil {
			return retention.Applier{}, err
		}
	}
	return s.applier(run), s.noteStart(ctx, run)
}

// noteStart remembers when each rule began to archive.
func (s copyStage) noteStart(ctx context.Context, run retention.Run) error {
	for _, r := range storekit.Filter(s.Streams, (*rule).archived) {
		_, known, err := storekit.LoadOneJSON[time.Time](ctx, run.Memos, r.sinceKey())
		if err == nil && !known {
			err = save(ctx, run, r.sinceKey(), run.Clock().UTC())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s copyStage) applier(run retention.Run) retention.Applier {
	return retention.Applier{
		Check: s.Check,
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			return s.act(ctx, run, batch)
		},
	}
}

// act also copies what has arrived since the plan, which is a ceiling only on what is deleted.
func (s copyStage) act(ctx context.Context, run retention.Run, batch retention.Batch) (retention.Batch, error) {
	var copied int64
	c, err := s.planned(ctx, batch)
	if c != nil && c.rule.archived() {
		copied, err = s.catchUp(ctx, run, *c, c.State.LastSeq)
	}
	item := batch.Items[0]
	item.Count = min(copied, item.Things())
	done := batch.With([]retention.Item{item}).Keep(func(retention.Item) bool { return copied > 0 })
	return done, s.failStream(ctx, run, batch.Scope, err)
}
