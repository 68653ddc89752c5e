package dagster

import (
	"context"
	"time"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// survey has the oldest row of each class, with the count of that class.
type survey map[class]*retention.Sighting

type class struct {
	rule, hold, pin  string
	overdue, undated bool
}

// Observe implements retention.Witness.
func (s *store) Observe(ctx context.Context, run retention.Run, inquiry retention.Inquiry, see func(retention.Sighting)) (retention.Method, error) {
	method := retention.Method{How: "read every row of event_logs", NotObserved: []string{
		"backups and replicas", "dead rows, free pages and write-ahead or binary logs", "run records", "captured stdout and stderr",
	}}
	if inquiry.From == retention.FromDeleted {
		method.How = "read no rows, since event_logs has none that were deleted"
		return method, nil
	}
	found, known := s.surveys[inquiry.Cutoff.UnixMicro()]
	if !known {
		var err error
		if found, err = s.survey(ctx, run, inquiry.Cutoff); err != nil {
			return method, err
		}
		s.surveys[inquiry.Cutoff.UnixMicro()] = found
	}
	for class, sighting := range found {
		if class.rule == inquiry.Rule {
			see(*sighting)
		}
	}
	return method, nil
}

// eachPage visits every row of every log, whatever the summaries say.
func (s *store) eachPage(ctx context.Context, visit func(*database, []row) error) error {
	files, err := s.files()
	for i := 0; err == nil && i < len(files); i++ {
		err = s.withLog(ctx, files[i], func(log *database) error {
			end, err := log.lastID(ctx)
			if err != nil {
				return err
			}
			read := func(ctx context.Context, ids idRange) ([]row, error) { return log.between(ctx, ids.first, ids.last) }
			for rows, err := range overlap.Map(ctx, rangesAhead, log.ranges(ctx, nil, idRange{0, end}), read) {
				if err == nil {
					err = visit(log, rows)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return err
}

func (s *store) survey(ctx context.Context, run retention.Run, cutoff time.Time) (survey, error) {
	found, judge := survey{}, s.newJudge(run, s.Protect)
	return found, s.eachPage(ctx, func(log *database, rows []row) error {
		if err := log.readEntries(ctx, rows, func(r row) bool { return near(r.stamp, cutoff) }); err != nil {
			return err
		}
		verdicts, err := judge.weighWithoutDelays(ctx, log, rows)
		for i, v := range verdicts {
			r := rows[i]
			key := class{overdue: r.at.Before(cutoff), undated: r.at.IsZero()}
			// Only a row that is past its rule counts as pinned: every run is unfinished at first.
			if v.status == retention.Blocked {
				key.pin = v.reason
			} else if v.due() {
				key.pin = outlasting(judge.delays(log.file, r, v.rule), r.at.Add(run.Now.Sub(cutoff)))
			}
			if len(run.Holds) > 0 {
				hold, _ := run.Holds.Covering(retention.Name{Text: r.name(), Time: r.at})
				key.hold = hold.Name
			}
			if v.rule == nil {
				found.add(key, r)
				continue
			}
			for _, rule := range s.rules { // an entry of unknown level may be that of any log rule
				if key.rule = rule.name; rule == v.rule || r.lacksLevel() && rule.types == nil {
					found.add(key, r)
				}
			}
		}
		return err
	})
}

// outlasting returns the reason of a delay that keeps a row beyond its deadline, if there is one.
func outlasting(delays []delay, deadline time.Time) string {
	for _, d := range delays {
		if d.Until.IsZero() || d.Until.After(deadline) {
			return d.reason
		}
	}
	return ""
}

func (s survey) add(key class, r row) {
	oldest := s[key]
	if oldest == nil {
		oldest = &retention.Sighting{Hold: key.hold, Pin: key.pin}
		s[key] = oldest
	}
	if oldest.Count++; oldest.Count == 1 || r.at.Before(oldest.Time) {
		oldest.Item, oldest.Time = r.name(), r.at
	}
}
