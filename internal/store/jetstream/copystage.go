package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// copyStage archives every new message, due or not. A batch is one stream, and its one item a range of sequences.
type copyStage struct{ *store }

// span is the data of an item.
type span struct {
	Last uint64 `json:"last"`
}

func rangeID(stream string, first, last uint64) retention.ID {
	return retention.ID(fmt.Sprintf("%s/#%d-%d", stream, first, last))
}

func (s copyStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: "archive"}
	for _, r := range s.Streams {
		if !r.archived() {
			continue
		}
		summary := fmt.Sprintf("copy the new messages of %s to archive %s", r.selection(), r.Archive.To)
		if len(r.Archive.Subjects) > 0 {
			summary += ", skipping those outside subjects " + r.Archive.Subjects.String()
		}
		info.Rules = append(info.Rules, retention.Rule{Name: r.archiveName(), Action: retention.Archive, Archive: r.Archive.To, Summary: summary})
	}
	return info
}

func (s copyStage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return func(yield func(retention.Batch, error) bool) {
		streams, err := s.streams(ctx, withArchive)
		var gone []vanished
		if err == nil {
			gone, err = s.vanished(ctx, run, streams)
		}
		if err != nil {
			yield(retention.Batch{}, err)
			return
		}
		for _, v := range gone {
			if !v.inherited {
				run.Warnf("gap", "stream %s: %s; apply records that as a gap, and fails", v.stream, v.gap.Reason)
			}
		}
		for _, c := range streams {
			if batch, err := s.plan(ctx, run, c); !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

func (s copyStage) plan(ctx context.Context, run retention.Run, c covered) (retention.Batch, error) {
	batch := retention.Batch{Rule: c.rule.archiveName(), Scope: c.Name, Covered: int64(c.State.Msgs)}
	at, err := s.position(ctx, run, c)
	for _, gap := range at.gaps {
		lost := "messages"
		if gap.Count > 0 {
			lost = fmt.Sprintf("%d messages (sequence %d to %d)", gap.Count, gap.FirstSeq, gap.LastSeq)
		}
		run.Warnf("gap", "stream %s lost %s before they were archived: %s; apply records that as a gap, and fails", c.Name, lost, gap.Reason)
	}
	for _, filter := range c.rule.Archive.Subjects {
		if c.Transform == nil && len(c.Sources) == 0 && c.Mirror == nil && !slices.ContainsFunc(c.Subjects, func(s string) bool { return filter.overlaps(s, true) }) {
			run.Warnf("subject_matches_nothing", "stream %s can have no subject that fits %s, so that filter archives nothing there", c.Name, filter)
		}
	}
	if err != nil || at.Copied >= c.State.LastSeq {
		return batch, err
	}
	item := retention.Item{
		ID: rangeID(c.Name, at.Copied+1, c.State.LastSeq), Version: c.version(), Time: c.State.LastTime,
		Count: int64(min(c.State.LastSeq-at.Copied, c.State.Msgs)),
	}
	item.Data, err = json.Marshal(span{c.State.LastSeq})
	return batch.With([]retention.Item{item}), err
}

// Look is never asked, since copying leaves no intent.
func (copyStage) Look(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	return batch, nil
}

// Open records what was lost, and gives each stream a cursor, so that a later loss is noticed in an empty one too.
func (s copyStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	streams, err := s.streams(ctx, withArchive)
	if err != nil {
		return nil, err
	}
	gone, err := s.vanished(ctx, run, streams)
	if err != nil {
		return nil, err
	}
	for _, c := range streams {
		if _, err := s.catchUp(ctx, run, c, 0); err != nil {
			return nil, err
		}
	}
	for _, v := range gone {
		if !v.inherited {
			err = run.Copy(ctx, v.rule.archiveName(), v.stream, func(to retention.Segment) error {
				to.Gap(v.gap)
				return nil
			})
		}
		if err == nil {
			err = run.Memos.Save(context.WithoutCancel(ctx), map[string]string{v.key: ""})
		}
		if err != nil {
			return nil, err
		}
	}
	return copier{s.store, run}, s.noteStart(ctx, run)
}

func (s copyStage) noteStart(ctx context.Context, run retention.Run) error {
	for _, r := range s.Streams {
		if !r.archived() {
			continue
		}
		known, err := load(ctx, run, r.sinceKey(), new(time.Time))
		if err == nil && !known {
			err = save(ctx, run, r.sinceKey(), run.Clock().UTC())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type copier struct {
	*store
	run retention.Run
}

func (copier) Check(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	return batch, nil
}

func (a copier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	item := batch.Items[0]
	var planned span
	if err := json.Unmarshal(item.Data, &planned); err != nil {
		return batch, err
	}
	c, err := a.planned(ctx, batch)
	if err != nil || c == nil || !c.rule.archived() {
		return batch.With(nil), err
	}
	copied, err := a.catchUp(ctx, a.run, *c, planned.Last)
	if item.Count = min(copied, item.Things()); copied == 0 {
		return batch.With(nil), err
	}
	return batch.With([]retention.Item{item}), err
}

func (copier) Close(context.Context) error { return nil }
