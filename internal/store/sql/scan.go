package sql

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// partitionsSuffix ends the name of the plan's line for the partitions that a rule has emptied.
const partitionsSuffix = ".partitions"

const (
	// batchRows is about the most rows that one transaction deletes by their keys.
	batchRows = 1000
	// spansInBatch share one intent. Each has a transaction of its own.
	spansInBatch = 40
)

// itemData says what an item is: one row with its family, the due rows of a span of keys, or a partition.
type itemData struct {
	Key       sqlrows.Key        `json:"key,omitempty"`
	Span      *sqlrows.Span      `json:"span,omitempty"`
	Partition *sqlrows.Partition `json:"partition,omitempty"`
	// Horizon spares the rows of a span or partition that were written after the plan.
	Horizon int64 `json:"horizon,omitempty"`
	// Counted is set once the item's count is the server's own, of the rows that it deleted and committed. Such a span needs no look.
	Counted bool `json:"counted,omitempty"`
}

func (s stage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	if s.misfit != nil {
		return s.misfit
	}
	if err := s.checkRights(ctx, run); err != nil {
		return err
	}
	for _, r := range s.rules {
		scan := &scan{store: s.store, r: r, run: run, bulk: s.inBulk(run, r)}
		scan.out = storekit.Batcher{Batch: retention.Batch{Rule: r.Name, Scope: r.table.String()}, Size: batchRows, Emit: emit}
		if err := scan.table(ctx); err != nil {
			return fmt.Errorf("rule %s: %w", r.Name, err)
		}
	}
	return nil
}

// inBulk reports whether a row's time and the rule's condition are all that decide it, so that the server can do that as it deletes.
func (s *store) inBulk(run retention.Run, r *rule) bool {
	mayKeep := func(m retention.Minimum) bool {
		isOwn := m.Rule == "" || m.Config == retention.Config(s.Config) && m.Rule == r.Name
		return !isOwn || m.From == retention.FromDeleted || !r.OlderThan.Covers(m.Length)
	}
	return r.table.Plain && r.time.Comparable() && r.table.Referrers == nil && r.clear == nil && r.archive == "" && r.obstacle == "" &&
		len(run.Restored) == 0 && !slices.ContainsFunc(run.Minimums, mayKeep) && !s.mayHold(run.Holds, r.table) && s.lostTable(run.Holds) == ""
}

// scan plans one rule.
type scan struct {
	*store
	r    *rule
	run  retention.Run
	bulk bool
	out  storekit.Batcher
	// filled is how much work the batch in hand is, in rows.
	filled int64
	// emptied are the partitions all of whose rows are due, as far as is known.
	emptied []sqlrows.Partition
	// nameless counts the old rows of a table that has no key.
	nameless int64
}

func (s *scan) table(ctx context.Context) error {
	selects, err := s.partitions(ctx)
	if err != nil {
		return err
	}
	summaries, err := s.db.Summaries(ctx, s.r.time, selects, s.r.cutoff(s.run))
	for i := 0; err == nil && i < len(summaries); i++ {
		err = s.span(ctx, summaries[i], selects)
	}
	if err == nil && s.nameless > 0 {
		err = s.out.Add(retention.Item{ID: retention.ID(s.r.table.Prefix()), Count: s.nameless}.Block(s.r.obstacle))
	}
	if err := s.out.Finish(err); err != nil {
		return err
	}
	s.out.Batch.Rule += partitionsSuffix
	for _, p := range s.emptied {
		if err := s.add(retention.Item{ID: retention.ID(p.String()), Data: storekit.Encode(itemData{Partition: &p})}, batchRows); err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) add(item retention.Item, work int64) error {
	err := s.out.AddIn(s.out.Batch.Scope, item)
	s.filled += work
	if err != nil || s.filled < batchRows {
		return err
	}
	s.filled = 0
	return s.out.Flush()
}

// partitions plans those that can be dropped with their rows, and returns the condition for the rule's other rows.
func (s *scan) partitions(ctx context.Context) (selects string, err error) {
	selects = s.r.selects
	if !s.r.partitioned {
		return selects, nil
	}
	old, err := s.db.DuePartitions(ctx, s.r.time, selects, s.r.cutoff(s.run))
	for i := 0; err == nil && i < len(old); i++ {
		p := old[i]
		if !s.bulk || p.Published || p.Due == 0 {
			s.emptied = append(s.emptied, p.Partition)
			continue
		}
		selects += " AND NOT " + p.Has(s.r.time)
		s.out.Batch.Covered += p.Due
		data := itemData{Partition: &p.Partition, Horizon: p.Horizon}
		err = s.add(retention.Item{ID: retention.ID(p.String()), Time: p.Newest, Count: p.Due, Data: storekit.Encode(data)}, batchRows)
	}
	return selects, err
}

// span reads only the rows that may be due, and none where many are and the rule works in bulk.
func (s *scan) span(ctx context.Context, sum *sqlrows.Summary, selects string) error {
	t, cutoff := s.r.table, s.r.cutoff(s.run)
	where := t.Within(sum.Span).And(selects)
	s.out.Batch.Covered += sum.Rows
	switch {
	case !sum.Readable:
	case sum.Due == 0:
		return nil
	case s.bulk && sum.Due > batchRows:
		data := storekit.Encode(itemData{Span: &sum.Span, Horizon: sum.Horizon})
		return s.add(retention.Item{ID: retention.ID(t.Prefix() + sum.Span.String()), Time: sum.Newest, Count: sum.Due, Data: data}, batchRows/spansInBatch)
	default:
		where = where.And(s.r.time.Before(cutoff))
	}
	return s.db.ReadChunks(ctx, t, s.fields(t), where, func(rows []*sqlrows.Node) error {
		if !s.r.time.Comparable() {
			s.out.Batch.Covered += int64(len(rows))
		}
		return s.rows(ctx, storekit.Filter(rows, func(n *sqlrows.Node) bool { return s.r.timeOf(n).Before(cutoff) }))
	})
}

func (s *scan) rows(ctx context.Context, rows []*sqlrows.Node) error {
	var v view
	var verdicts map[*sqlrows.Node]verdict
	err := s.db.View(ctx, func(tx sqlrows.Tx) (err error) {
		v = s.view(tx, s.run, s.fields, rows...)
		verdicts, err = v.judge(ctx, s.r, rows)
		return err
	})
	// Families can overlap, and a row counts once.
	planned := map[*sqlrows.Node]bool{}
	for i := 0; err == nil && i < len(rows); i++ {
		d := verdicts[rows[i]]
		item, selected := v.decide(d)
		switch {
		case !selected || planned[rows[i]]:
			continue
		case s.r.table.Key == nil:
			s.nameless++
			continue
		case item.Status != retention.Due:
			s.keepPartitionOf(item.Time)
		default:
			for _, n := range d.Rows {
				if planned[n] {
					item.Count--
				}
				planned[n] = true
			}
		}
		s.out.Batch.Covered += item.Things() - 1
		err = s.add(item, item.Things())
	}
	return err
}

func (s *scan) keepPartitionOf(at time.Time) {
	s.emptied = slices.DeleteFunc(s.emptied, func(p sqlrows.Partition) bool { return !at.Before(p.From) && at.Before(p.To) })
}
