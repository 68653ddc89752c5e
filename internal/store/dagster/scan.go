package dagster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	// rangeSize is how many ids are read at once, and the most rows that one transaction deletes.
	rangeSize = 10_000
	// fewRows are as quick to read again as a summary of them is to confirm.
	fewRows = 100
)

// scanner makes one pass over the logs, a range of ids at a time.
type scanner struct {
	*judge
	basis string
	// memos loses each summary as it is used, which leaves those of ranges and files that are gone.
	memos    map[string]string
	out      *collector
	findings findings
	space    space
}

func (s stage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return s.scanning(ctx, run, func(sc *scanner) error { return sc.scan(ctx) })
}

// scanning makes a scan of work, which gets a scanner that has its memos.
func (s *store) scanning(ctx context.Context, run retention.Run, work func(*scanner) error) iter.Seq2[retention.Batch, error] {
	return func(yield func(retention.Batch, error) bool) {
		sc := &scanner{
			judge: s.newJudge(run, protections{UnfinishedRuns: s.Protect.UnfinishedRuns, Retries: true, PartitionStatus: true}),
			out:   &collector{yield: yield, anyRule: s.rules[0].name}, findings: findings{},
		}
		err := sc.begin(ctx)
		if err == nil {
			err = work(sc)
		}
		if err != nil && !errors.Is(err, errEnough) {
			yield(retention.Batch{}, err)
		}
	}
}

func (s *scanner) begin(ctx context.Context) error {
	if _, err := s.hasRunRecords(ctx); err != nil {
		return err
	}
	epoch, err := s.run.Memos.Load(ctx, epochMemo)
	if err != nil {
		return err
	}
	s.basis = s.config.basis(epoch[epochMemo])
	s.memos, err = s.run.Memos.Load(ctx, summaryPrefix)
	return err
}

func (s *scanner) scan(ctx context.Context) error {
	files, err := s.files()
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := s.scanFile(ctx, file); err != nil {
			return err
		}
	}
	for key := range s.memos {
		s.out.mark(key, "")
	}
	s.findings.report(s.run)
	s.space.report(s.run, s.config)
	return s.out.flush()
}

// recall returns a summary if it still holds, and a function that plans its successor. nil removes it.
func (s *scanner) recall(key string) (old summary, holds bool, replace func(*summary)) {
	text := s.memos[key]
	delete(s.memos, key)
	holds = json.Unmarshal([]byte(text), &old) == nil && old.Basis == s.basis && s.quiet(old)
	return old, holds, func(next *summary) {
		var value string
		if next != nil {
			value = encode(*next)
		}
		if value != text {
			s.out.mark(key, value)
		}
	}
}

func (s *scanner) blank() summary {
	return summary{Basis: s.basis, Until: s.run.Now.Add(summaryLife).Unix()}
}

// scanFile leaves a SQLite file unopened while it is unchanged and nothing in it can be due.
func (s *scanner) scanFile(ctx context.Context, file string) error {
	whole, settled := s.blank(), true
	whole.Stamp, whole.Young = s.fileStamp(file), map[string]youngRows{}
	old, holds, replace := s.recall(summaryPrefix + file)
	if holds && old.Stamp == whole.Stamp {
		s.space.add(old.Space)
		s.out.cover(old.Young)
		return ctx.Err()
	}
	err := s.withLog(ctx, file, func(log *database) (err error) {
		if whole.Space, err = log.space(ctx); err != nil {
			return err
		}
		s.space.add(whole.Space)
		return log.eachRange(ctx, s.memos, func(first, last int64) error {
			left, selected, err := s.scanRange(ctx, log, first, last)
			settled, whole.Until = settled && !selected, min(whole.Until, left.Until)
			for rule, young := range left.Young {
				whole.Young[rule] = whole.Young[rule].plus(young)
			}
			return err
		})
	})
	if settled && whole.Stamp != "" {
		replace(&whole)
	} else {
		replace(nil)
	}
	return err
}

func rangeKey(file string, first int64) string { return fmt.Sprint(summaryPrefix, file, "/", first) }

// eachRange visits each range that has rows. It does not chase rows that arrive meanwhile.
func (d *database) eachRange(ctx context.Context, memos map[string]string, visit func(first, last int64) error) error {
	end, err := column[int64](ctx, d, "SELECT id FROM event_logs ORDER BY id DESC LIMIT 1")
	if err != nil || len(end) == 0 {
		return err
	}
	return d.eachRangeIn(ctx, memos, 0, end[0], visit)
}

// eachRangeIn goes from the start of a range up to an id, and jumps gaps.
// A range that has a summary among the memos is taken to have rows.
func (d *database) eachRangeIn(ctx context.Context, memos map[string]string, start, end int64, visit func(first, last int64) error) error {
	for first := start; first <= end; first += rangeSize {
		if _, known := memos[rangeKey(d.file, first)]; !known {
			next, err := column[int64](ctx, d, fmt.Sprintf("SELECT id FROM event_logs WHERE id BETWEEN %d AND %d ORDER BY id LIMIT 1", first, end))
			if err != nil || len(next) == 0 {
				return err
			}
			first = next[0] - next[0]%rangeSize
		}
		last := first + min(rangeSize-1, end-first)
		if err := visit(first, last); err != nil || last == end {
			return err
		}
	}
	return nil
}

// scanRange plans one range. It returns what will be left, and whether any row was due, held or blocked.
func (s *scanner) scanRange(ctx context.Context, log *database, first, last int64) (left summary, selected bool, err error) {
	left, holds, replace := s.recall(rangeKey(log.file, first))
	var rows []row
	if holds {
		if rows, err = log.rows(ctx, fmt.Sprintf("%s OR id > %d AND id <= %d", log.Dialect.Among("id", left.toRead()), left.Last.ID, last), 0); err != nil {
			return left, false, err
		}
		holds = left.confirmedBy(rows)
		rows = filter(rows, func(r row) bool { return r.id > left.Last.ID || left.Revisit.has(r.id) })
	}
	if !holds {
		left = s.blank()
		if rows, err = log.between(ctx, first, last); err != nil {
			return left, false, err
		}
	}
	verdicts, err := s.weigh(ctx, log, rows)
	if err != nil {
		return left, false, err
	}
	if err := s.out.add(log.file, rows, verdicts); err != nil {
		return left, false, err
	}
	remaining := 0
	for i, v := range verdicts {
		s.findings.count(log.file, rows[i], v)
		if selected = selected || v.selected(); !v.due() {
			remaining++
		}
	}
	left = left.with(rows, verdicts, s.run.Now)
	s.out.cover(left.Young)
	if holds || remaining > fewRows {
		replace(&left)
	} else {
		replace(nil)
	}
	return left, selected, nil
}
