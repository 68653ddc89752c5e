package dagster

import (
	"context"
	"encoding/json"
	"path/filepath"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// scanner makes one pass over the logs, a range of ids at a time.
type scanner struct {
	*decider
	fingerprint string
	// memos loses each summary as it is used, which leaves those of ranges and files that are gone.
	memos    map[string]string
	out      *collector
	warnings warnings
	// spare has the emptied rows of ranges that are done.
	spare chan []row
	// space is nil in a part of a scan that leaves it to another to report.
	space *sqlrows.Space
	// readOnly are the runs' files that have old rows, and that apply could not write.
	readOnly []string
}

func (s stage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scanning(ctx, run, emit, func(sc *scanner) error { return sc.scanFiles(ctx) })
}

// scanning makes a scan of work, with all that comes before and after the reading.
func (s *store) scanning(ctx context.Context, run retention.Run, emit retention.Emit, work func(*scanner) error) error {
	d, err := s.newDecider(ctx, run, protections{UnfinishedRuns: s.Protect.UnfinishedRuns, Retries: true, PartitionStatus: true})
	if err != nil {
		return err
	}
	sc := &scanner{decider: d, out: &collector{emit: emit, anyRule: s.rules[0].name}, warnings: warnings{}, spare: make(chan []row, rangesAhead)}
	if err := sc.begin(ctx); err != nil {
		return err
	}
	if err := work(sc); err != nil {
		return err
	}
	for key := range sc.memos {
		sc.out.mark(key, "")
	}
	sc.warnings.report(run)
	warnOfReadOnly(run, sc.readOnly)
	if sc.space != nil {
		sc.space.Report(run, eventsTable, s.Reclaim)
	}
	return sc.out.flush()
}

func (s *scanner) begin(ctx context.Context) error {
	if _, err := s.runRecords(ctx); err != nil {
		return err
	}
	epoch, err := s.run.Memos.Load(ctx, epochMemo)
	if err != nil {
		return err
	}
	s.fingerprint = s.fingerprintAt(epoch[epochMemo])
	s.memos, err = s.run.Memos.Load(ctx, summaryPrefix)
	if err == nil && s.onPostgres() {
		s.out.horizon, err = s.central.Horizon(ctx)
	}
	return err
}

func (s *scanner) scanFiles(ctx context.Context) error {
	s.space = &sqlrows.Space{}
	files, err := s.files()
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := s.unlessLeftOut(s.run, s.scanFile(ctx, file)); err != nil {
			return err
		}
	}
	return nil
}

// takeSummary returns a stored summary, whether it is still valid, and a function that plans its successor. A nil one removes it.
func (s *scanner) takeSummary(key string) (old summary, valid bool, replace func(*summary)) {
	text := s.memos[key]
	delete(s.memos, key)
	valid = json.Unmarshal([]byte(text), &old) == nil && old.Fingerprint == s.fingerprint && s.nothingDueIn(old)
	return old, valid, func(next *summary) {
		var value string
		if next != nil {
			value = encode(*next)
		}
		if value != text {
			s.out.mark(key, value)
		}
	}
}

func (s *scanner) newSummary() summary {
	return summary{Fingerprint: s.fingerprint, Until: s.run.Now.Add(summaryLife).Unix(), Young: map[string]youngRows{}}
}

// scanFile leaves a SQLite file unopened while it is unchanged and nothing in it can be due.
func (s *scanner) scanFile(ctx context.Context, file string) error {
	whole, path := s.newSummary(), filepath.Join(s.logDir(), file)
	if s.Home != "" {
		whole.Stamp = sqlrows.FileStamp(path)
	}
	old, valid, replace := s.takeSummary(summaryPrefix + file)
	if valid && old.Stamp == whole.Stamp {
		s.space.Add(old.Space)
		s.out.cover(old.Young)
		return ctx.Err()
	}
	anySelected := false
	err := s.withLog(ctx, file, func(log eventLog) (err error) {
		whole.Space, err = log.Space(ctx)
		if err != nil {
			return err
		}
		s.space.Add(whole.Space)
		end, err := log.LastID(ctx)
		if err != nil {
			return err
		}
		return s.scanRanges(ctx, log, sqlrows.Range{Last: end}, func(left summary, selected bool) {
			anySelected = anySelected || selected
			whole.Until = min(whole.Until, left.Until)
			for rule, young := range left.Young {
				whole.Young[rule] = whole.Young[rule].plus(young)
			}
		})
	})
	if _, own := ownerOf(file); own && anySelected && sqlrows.IsReadOnlyFile(path) {
		s.readOnly = append(s.readOnly, path)
	}
	if err != nil || anySelected || whole.Stamp == "" {
		replace(nil)
	} else {
		replace(&whole)
	}
	return err
}
