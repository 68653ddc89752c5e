package dagster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

const (
	runsTable    = "runs"
	runTagsTable = "run_tags"
)

// archivedRun is the Record.Data of a run's record: its row of runs, with its rows of run_tags.
type archivedRun struct {
	Run     sqlrows.Row   `json:"run"`
	RunTags []sqlrows.Row `json:"run_tags,omitempty"`
}

func (s *store) runTable(name string) sqlrows.Table {
	return sqlrows.Table{DB: s.runs, Name: name, Key: "id"}
}

// eachRunRecord visits the records of some runs as an archive has them. They have no time, and so are in the period of every hold on their run.
func (s *store) eachRunRecord(ctx context.Context, all []string, visit func(id string, record retention.Record) error) error {
	if found, err := s.runs.Has(ctx, runsTable); !found {
		return err
	}
	for ids := range slices.Chunk(all, sqlrows.MaxValues) {
		list, args := s.runs.List(ids...)
		tags := map[string][]sqlrows.Row{}
		err := s.runTable(runTagsTable).EachRowWhere(ctx, "run_id IN "+list, args, isTime, func(tag sqlrows.Row) error {
			tags[tag.Text("run_id")] = append(tags[tag.Text("run_id")], tag)
			return nil
		})
		if err != nil {
			return fmt.Errorf("read the runs' tags: %w", err)
		}
		err = s.runTable(runsTable).EachRowWhere(ctx, "run_id IN "+list, args, isTime, func(whole sqlrows.Row) error {
			id := whole.Text("run_id")
			name := retention.ID(runPrefix + id)
			return visit(id, retention.Record{ID: name, Name: name, Data: json.RawMessage(encode(archivedRun{Run: whole, RunTags: tags[id]}))})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreRuns puts back the records of runs that have none. It leaves out
// a run that had not finished, which Dagster's daemon would launch or resume.
func (s *store) restoreRuns(ctx context.Context, run retention.Run, records []archivedRun) (total retention.Restored, err error) {
	if len(records) == 0 {
		return total, nil
	}
	found, err := s.runs.Has(ctx, runsTable)
	if err != nil {
		return total, err
	}
	if !found {
		run.Failf("not_restored", "the records of %s were not restored: this instance has no table runs", storekit.Counted(len(records), "run"))
		return total, nil
	}
	tagged, err := s.runs.Has(ctx, runTagsTable)
	if err != nil {
		return total, err
	}
	err = s.runs.Transact(ctx, func(tx sqldb.Querier) error {
		ids := storekit.Map(records, func(record archivedRun) string { return record.Run.Text("run_id") })
		present, err := runRecords{Querier: tx, db: s.runs}.statusesOf(ctx, ids)
		for i := 0; err == nil && i < len(records); i++ {
			status := runStatus(records[i].Run.Text("status"))
			_, isPresent := present[ids[i]]
			switch {
			case isPresent:
				total.Present++
			case !status.finished():
				run.Warnf("run_not_restored", "The record of %s%s stays in the archive, since it was copied as %s and Dagster would take the run up again. Read it with `keeptil archive cat`.", runPrefix, ids[i], status)
			default:
				total.Written++
				err = s.insertRun(ctx, tx, records[i], tagged)
			}
		}
		return err
	})
	if err != nil {
		return retention.Restored{}, fmt.Errorf("restore into runs: %w", err)
	}
	return total, nil
}

func (s *store) insertRun(ctx context.Context, tx sqldb.Querier, record archivedRun, tagged bool) error {
	if err := restoreUnderAnyID(ctx, tx, s.runTable(runsTable), record.Run); err != nil || !tagged {
		return err
	}
	// Where no foreign key cascades, the tags have outlived the run.
	list, args := s.runs.List(record.Run.Text("run_id"))
	left, err := sqldb.Column[string](ctx, tx, "SELECT COALESCE("+s.runs.Dialect.Quote("key")+", '') FROM run_tags WHERE run_id IN "+list, args...)
	if err != nil {
		return err
	}
	missing := storekit.Filter(record.RunTags, func(tag sqlrows.Row) bool { return !slices.Contains(left, tag.Text("key")) })
	return restoreUnderAnyID(ctx, tx, s.runTable(runTagsTable), missing...)
}
