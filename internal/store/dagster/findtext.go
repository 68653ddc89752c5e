package dagster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// The tables that have text, by the storage that they belong to. An instance may lack any of them.
var (
	logTables = []string{eventsTable, tagsTable, "asset_keys", checksTable, "dynamic_partitions"}
	runTables = []string{runsTable, runTagsTable, "bulk_actions"}
)

// findText reads every row of the event logs and of the run records.
func (s *store) findText(ctx context.Context, run retention.Run, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	method := retention.Method{
		How:         "read every row of " + strings.Join(slices.Concat(logTables, runTables), ", "),
		NotObserved: append(slices.Clone(unseenCopies), "stored outputs", "Dagster's other tables, such as ticks and snapshots"),
	}
	search := func(db *sqlrows.DB, tables []string) error {
		for _, name := range tables {
			if err := findTextIn(ctx, sqlrows.Table{DB: db, Name: name, Key: "id"}, people, found); err != nil {
				return fmt.Errorf("read %s: %w", name, err)
			}
		}
		return nil
	}
	files, err := s.files()
	if err != nil {
		return method, err
	}
	for _, file := range files {
		err := s.withLog(ctx, file, func(log eventLog) error { return search(log.DB, logTables) })
		if err := s.unlessLeftOut(run, err); err != nil {
			return method, err
		}
	}
	return method, search(s.runs, runTables)
}

func findTextIn(ctx context.Context, table sqlrows.Table, people retention.People, found func(retention.Mention)) error {
	if exists, err := table.Has(ctx, table.Name); !exists {
		return err
	}
	if err := table.CheckVisible(ctx); err != nil {
		return err
	}
	end, err := table.LastID(ctx)
	if err != nil {
		return err
	}
	visit := func(whole sqlrows.Row) error {
		for column, text := range whole {
			isCounter := column == "id" || column == "event_id" || isTime(column)
			if text != nil && !isCounter && personal.MentionedInJSON(people, *text) {
				found(retention.Mention{Place: "column " + column + " of table " + table.Name, Items: 1})
			}
		}
		return nil
	}
	return storekit.Each(table.Ranges(ctx, sqlrows.Range{Last: end}, func(int64) bool { return false }), func(ids sqlrows.Range) error {
		return table.EachRowWhere(ctx, fmt.Sprintf("id BETWEEN %d AND %d", ids.First, ids.Last), nil, isTime, visit)
	})
}
