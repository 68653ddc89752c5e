package dagster

import (
	"context"
	"encoding/json"
	"iter"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	// rangeSize is how many ids are read at once, and the most rows that one transaction deletes.
	rangeSize = 4000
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
	return retention.Walking(func(emit retention.Emit) error {
		sc := &scanner{
			judge: s.newJudge(run, protections{UnfinishedRuns: s.Protect.UnfinishedRuns, Retries: true, PartitionStatus: true}),
			out:   &collector{emit: emit, anyRule: s.rules[0].name}, findings: findings{},
		}
		if err := sc.begin(ctx); err != nil {
			return err
		}
		return work(sc)
	})
}

func (s *scanner) begin(ctx context.Context) error {
	if _, err := s.runRecords(ctx); err != nil {
		return err
	}
	epoch, err := s.run.Memos.Load(ctx, epochMemo)
	if err != nil {
		return err
	}
	s.basis = s.Config.basis(epoch[epochMemo])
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
	s.space.report(s.run, s.Config)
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
		end, err := log.lastID(ctx)
		if err != nil {
			return err
		}
		return s.scanRanges(ctx, log, idRange{0, end}, func(left summary, selected bool) {
			settled, whole.Until = settled && !selected, min(whole.Until, left.Until)
			for rule, young := range left.Young {
				whole.Young[rule] = whole.Young[rule].plus(young)
			}
		})
	})
	if settled && whole.Stamp != "" {
		replace(&whole)
	} else {
		replace(nil)
	}
	return err
}
